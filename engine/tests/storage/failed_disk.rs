//! When one of two folders fails or vanishes, the engine carries on in the other.

use std::fs;

use blockyard::faults::{CallKind, Calls, Faults, Rule};
use blockyard::{Compression, Engine, Error, FolderState, StorageLevel};

use crate::sample::{CALLS, Call, Sample, assert_holds, put_all, remove_all};
use crate::several_disks::{both, folders};
use crate::site::{Site, each_mode};
use crate::support::MIB;

/// Packed into a segment, in a file of its own, and larger than memory.
const SIZES: [usize; 3] = [5000, 200_000, MIB + 1];
const LEVELS: [StorageLevel; 2] = [StorageLevel::DISK_ONLY, StorageLevel::MEMORY_AND_DISK];

const CHANGES: [CallKind; 7] = {
    use CallKind::{Allocate, Rename, Sync, SyncFolder, Truncate, Unlink, Write};
    [Allocate, Rename, Sync, SyncFolder, Truncate, Unlink, Write]
};

/// An engine on two folders, of which the first can be made to fail.
struct Pair<'a> {
    site: &'a Site,
    faults: Faults,
    engine: Engine,
}

impl<'a> Pair<'a> {
    fn open(site: &'a Site) -> Self {
        let faults = Faults::new(&site.root, 1).unwrap();
        let engine = both(site, MIB).disk(64 * MIB as u64).faults(faults.clone()).open().unwrap();
        Self { site, faults, engine }
    }

    fn fail(&self, kinds: &[CallKind], errno: i32) -> Rule {
        self.faults.fail(Calls::of(kinds).under(&folders(self.site)[0]), errno)
    }

    /// Closes the engine, and opens both folders again in good order.
    fn reopen(&self) -> Engine {
        self.engine.blocking().close().unwrap();
        both(self.site, MIB).open().unwrap()
    }

    /// Blocks of each kind of file, in both folders.
    fn stock(&self) -> Vec<Sample> {
        let put = |numbers, len| put_all(&self.engine, numbers, len, StorageLevel::DISK_ONLY);
        [put(0..10, SIZES[0]), put(10..16, SIZES[1])].concat()
    }
}

fn empty_both(site: &Site) {
    folders(site).iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
}

/// Each put meets the failure in a new engine, which has had no warning of it.
fn assert_puts_carry_on(site: &Site, kinds: &[CallKind], errno: i32, cases: &[(Call, usize)]) {
    for (turn, &(call, len)) in cases.iter().enumerate() {
        let compression = [Compression::None, Compression::Lz4][turn % 2];
        let options = LEVELS[turn / 2 % 2].compressed(compression);
        eprintln!("{call:?} of {len} bytes with {options:?}");
        let pair = Pair::open(site);
        let failure = pair.fail(kinds, errno);
        let mut blocks = Vec::new();
        while failure.hits() == 0 {
            let block = Sample::noise(blocks.len(), len);
            block.store(&pair.engine, call, options).unwrap();
            pair.engine.blocking().flush().unwrap();
            blocks.push(block);
        }
        assert_eq!(pair.engine.stats().folders[0].state, FolderState::Failing);
        assert_holds(&pair.reopen(), &blocks);
        empty_both(site);
    }
}

fn every_call_with(sizes: &[usize]) -> Vec<(Call, usize)> {
    sizes.iter().flat_map(|&len| CALLS.map(|call| (call, len))).collect()
}

#[test]
fn every_kind_of_put_passes_a_dead_disk() {
    each_mode(|site| assert_puts_carry_on(site, &CHANGES, libc::EIO, &every_call_with(&SIZES)));
}

#[test]
fn every_kind_of_put_passes_a_full_filesystem() {
    let growth = [CallKind::Allocate, CallKind::Write];
    each_mode(move |site| {
        assert_puts_carry_on(site, &growth, libc::ENOSPC, &every_call_with(&SIZES))
    });
}

#[test]
fn a_block_that_is_whole_in_memory_passes_a_disk_that_fails_to_sync() {
    let cases =
        [Call::Put, Call::Replace, Call::Writer, Call::Replace].map(|call| (call, SIZES[0]));
    each_mode(move |site| assert_puts_carry_on(site, &[CallKind::Sync], libc::EIO, &cases));
}

#[test]
fn a_put_whose_bytes_are_at_hand_passes_a_disk_that_allocates_but_cannot_write() {
    let cases = [(Call::Put, SIZES[1]), (Call::Replace, SIZES[2])];
    each_mode(move |site| assert_puts_carry_on(site, &[CallKind::Write], libc::EIO, &cases));
}

#[test]
fn blocks_that_wait_for_a_dead_disk_go_to_the_other_under_pressure_or_at_close() {
    each_mode(|site| {
        for count in [10, 600] {
            let pair = Pair::open(site);
            let _failure = pair.fail(&CHANGES, libc::EIO);
            let blocks = put_all(&pair.engine, 0..count, SIZES[0], StorageLevel::MEMORY_AND_DISK);
            assert_holds(&pair.reopen(), &blocks);
            empty_both(site);
        }
    });
}

#[test]
fn what_was_removed_or_replaced_stays_so_when_the_disk_is_back() {
    each_mode(|site| {
        let pair = Pair::open(site);
        let (mut kept, removed): (Vec<_>, _) =
            pair.stock().into_iter().partition(|b| b.seed % 3 == 0);
        let _failure = pair.fail(&CHANGES, libc::EIO);
        for block in &removed {
            assert!(pair.engine.blocking().remove(&block.id).unwrap());
        }
        for block in &mut kept {
            block.seed += 1000;
            block.store(&pair.engine, Call::Replace, StorageLevel::DISK_ONLY).unwrap();
        }
        remove_all(&pair.engine, &kept.split_off(3));
        // The other folder's tombstones have to outlive the segments that first held them.
        remove_all(
            &pair.engine,
            &put_all(&pair.engine, 100..200, 50_000, StorageLevel::MEMORY_AND_DISK),
        );
        let engine = pair.reopen();
        assert_holds(&engine, &kept);

        kept.extend(put_all(&engine, 1..3, 77, StorageLevel::DISK_ONLY));
        engine.blocking().close().unwrap();
        assert_holds(&both(site, MIB).open().unwrap(), &kept);
    });
}

#[test]
fn a_folder_whose_removal_was_recorded_elsewhere_still_takes_blocks_after_a_restart() {
    each_mode(|site| {
        let pair = Pair::open(site);
        let blocks = pair.stock();
        let _failure = pair.fail(&CHANGES, libc::EIO);
        remove_all(&pair.engine, &blocks);
        let mut engine = pair.reopen();
        let mut blocks = Vec::new();
        for first in [100, 200] {
            blocks.extend(put_all(&engine, first..first + 8, SIZES[1], StorageLevel::DISK_ONLY));
            engine.blocking().close().unwrap();
            engine = both(site, MIB).open().unwrap();
            assert_holds(&engine, &blocks);
        }
    });
}

#[test]
fn the_blocks_of_a_deleted_folder_are_reported_lost_and_new_ones_go_to_the_other() {
    each_mode(|site| {
        let pair = Pair::open(site);
        let (engine, blocks) = (&pair.engine, pair.stock());
        fs::remove_dir_all(&folders(site)[0]).unwrap();
        let stats = engine.stats();
        let states = Vec::from_iter(stats.folders.iter().map(|folder| folder.state));
        assert_eq!(states, [FolderState::Lost, FolderState::Healthy]);
        assert!((1..blocks.len() as u64).contains(&stats.lost_blocks), "{stats:?}");

        for block in &blocks {
            // A file that is still open may be read to its end.
            match engine.blocking().get(&block.id) {
                Err(Error::Lost { id, dir }) => {
                    assert_eq!((&id, &*dir), (&block.id, &*folders(site)[0]))
                }
                _ => block.assert_in(engine),
            }
        }
        let mut kept = Vec::new();
        for (call, len) in every_call_with(&SIZES) {
            let block = Sample::noise(100 + kept.len(), len);
            block.store(engine, call, LEVELS[kept.len() % 2]).unwrap();
            kept.push(block);
        }
        let (replaced, removed) = blocks.split_at(5);
        remove_all(engine, removed);
        for block in replaced {
            block.store(engine, Call::Replace, StorageLevel::DISK_ONLY).unwrap();
        }
        assert_eq!(engine.stats().lost_blocks, 0);
        assert_holds(&pair.reopen(), &[&kept, replaced].concat());
    });
}

#[test]
fn a_put_after_a_folder_was_deleted_is_durable_although_nobody_has_looked() {
    each_mode(|site| {
        let pair = Pair::open(site);
        let old = pair.stock();
        fs::remove_dir_all(&folders(site)[0]).unwrap();
        let new = put_all(&pair.engine, 100..110, SIZES[0], StorageLevel::DISK_ONLY);
        remove_all(&pair.engine, &old);
        assert_holds(&pair.reopen(), &new);
    });
}

#[test]
fn a_flush_saves_the_cached_blocks_of_a_deleted_folder() {
    each_mode(|site| {
        let pair = Pair::open(site);
        let blocks = put_all(&pair.engine, 0..20, SIZES[0], StorageLevel::MEMORY_AND_DISK);
        pair.engine.blocking().flush().unwrap();
        fs::remove_dir_all(&folders(site)[0]).unwrap();
        assert_eq!(pair.engine.stats().lost_blocks, 0);
        pair.engine.blocking().flush().unwrap();
        assert_holds(&pair.reopen(), &blocks);
    });
}

#[test]
fn a_block_that_was_saved_from_a_lost_folder_stays_removed_when_that_is_back() {
    each_mode(|site| {
        let (pair, [first, _]) = (Pair::open(site), folders(site));
        let blocks = put_all(&pair.engine, 0..20, SIZES[0], StorageLevel::MEMORY_AND_DISK);
        pair.engine.blocking().flush().unwrap();
        let away = first.with_extension("away");
        fs::rename(&first, &away).unwrap();
        pair.engine.blocking().flush().unwrap();
        remove_all(&pair.engine, &blocks);
        // This fills and empties enough segments for ordinary tombstones to be dropped.
        for number in 100..200 {
            remove_all(
                &pair.engine,
                &put_all(&pair.engine, number..number + 1, 100_000, LEVELS[0]),
            );
        }
        pair.engine.blocking().close().unwrap();

        fs::rename(&away, &first).unwrap();
        assert_eq!(pair.reopen().list("").unwrap(), []);
    });
}
