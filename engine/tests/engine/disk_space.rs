//! The disk limit holds, a full disk loses nothing, and removed blocks give their space back.

use std::io::Write;

use blockyard::{Engine, Error, StorageLevel};

use crate::numbered::*;
use crate::site::{Site, disk_use_bytes, each_mode, eventually};
use crate::support::{KIB, MIB, payload};

const LIMIT_BYTES: usize = 8 * MIB;

/// Puts blocks from `first` on until the disk is full, and gives the number that was refused.
fn fill(engine: &Engine, first: u64, len: usize, level: StorageLevel) -> u64 {
    let failure = |number| Some((number, try_put(engine, number, len, level).err()?));
    let far_too_many = first + (2 * LIMIT_BYTES / len) as u64;
    let (refused, error) = (first..far_too_many).find_map(failure).expect("a limit");
    assert!(matches!(error, Error::DiskFull { .. }), "{error}");
    assert!(error.is_full() && !has(engine, refused));
    refused
}

#[track_caller]
fn assert_within_limit(site: &Site) {
    let used = disk_use_bytes(&site.store());
    assert!(used <= LIMIT_BYTES, "the folder takes {used} bytes");
}

fn fill_free_and_refill(site: &Site, memory_bytes: usize, len: usize, level: StorageLevel) {
    let builder = site.dir(memory_bytes).disk(LIMIT_BYTES as u64);
    let engine = builder.clone().open().unwrap();
    let full = fill(&engine, 0, len, level);
    assert!(full as usize * len >= LIMIT_BYTES / 2, "only {full} fit");
    check_all(&engine, 0..full, len);
    engine.blocking().close().unwrap();
    assert_within_limit(site);

    // With every other block gone no segment is empty, so the room has to come from compaction.
    let engine = builder.clone().open().unwrap();
    remove_all(&engine, (0..full).step_by(2));
    let full_again = fill(&engine, full, len, level);
    let refilled = full_again - full;
    assert!(refilled >= full / 3, "{refilled} fit after half of {full} went");
    engine.blocking().close().unwrap();
    assert_within_limit(site);

    let engine = builder.open().unwrap();
    let kept = || (1..full).step_by(2).chain(full..full_again);
    assert_eq!(engine.stats().blocks, kept().count() as u64);
    check_all(&engine, kept(), len);
}

#[test]
fn a_disk_full_of_spilled_blocks_recovers() {
    each_mode(|site| fill_free_and_refill(site, MIB, 5000, MEMORY_AND_DISK));
}

#[test]
fn a_disk_full_of_written_through_blocks_recovers() {
    each_mode(|site| fill_free_and_refill(site, MIB, 30_000, DISK_ONLY));
}

#[test]
fn a_disk_full_of_large_blocks_recovers() {
    each_mode(|site| fill_free_and_refill(site, MIB, 300_000, MEMORY_AND_DISK));
}

#[test]
fn memory_ten_times_the_disk_accepts_only_what_it_can_flush() {
    each_mode(|site| fill_free_and_refill(site, 10 * LIMIT_BYTES, 20_000, MEMORY_AND_DISK));
}

#[test]
fn a_full_scratch_folder_refuses_puts_and_drops_nothing() {
    each_mode(|site| {
        const LEN: usize = 20_000;
        let engine = site.scratch(MIB).disk(LIMIT_BYTES as u64).open().unwrap();
        let full = fill(&engine, 0, LEN, MEMORY_AND_DISK);
        check_all(&engine, 0..full, LEN);
        assert_within_limit(site);
        remove_all(&engine, (0..full).step_by(2));
        put_all(&engine, full..full + full / 4, LEN, MEMORY_AND_DISK);
        check_all(&engine, (1..full).step_by(2).chain(full..full + full / 4), LEN);
        engine.blocking().close().unwrap();
    });
}

#[test]
fn a_replacement_that_does_not_fit_keeps_the_old_block_and_frees_its_space() {
    each_mode(|site| {
        let engine = site.dir(MIB).disk(LIMIT_BYTES as u64).open().unwrap();
        put(&engine, 0, KIB, DISK_ONLY);
        let bytes = payload(1, LIMIT_BYTES + 1);
        let error = (engine.blocking().replace(&id(0), &bytes[..], DISK_ONLY)).unwrap_err();
        assert!(matches!(error, Error::DiskFull { .. }), "{error}");

        let mut writer = engine.blocking().writer(&id(0), DISK_ONLY).replacing();
        let error = writer.write_all(&bytes).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        drop(writer);

        check(&engine, 0, KIB);
        put(&engine, 1, LIMIT_BYTES / 2, DISK_ONLY);
    });
}

#[test]
fn a_full_folder_passes_its_puts_to_the_other() {
    each_mode(|site| {
        const LEN: usize = 50_000;
        let limited = site.dir(MIB).disk(LIMIT_BYTES as u64);
        let full = fill(&limited.clone().open().unwrap(), 0, LEN, MEMORY_AND_DISK);
        let engine = limited.dir(site.root.join("second")).open().unwrap();
        let both_full = fill(&engine, full, LEN, MEMORY_AND_DISK);
        assert!(both_full >= full * 19 / 10, "{full} fit one, {both_full} two");
        check_all(&engine, 0..both_full, LEN);
    });
}

#[test]
fn disk_use_settles_near_the_live_bytes() {
    const LEN: usize = 4 * KIB;
    const BLOCKS: u64 = 20 * 1000;
    // The limit is never reached. It is there to set the size of a segment.
    const ROOMY_LIMIT_BYTES: usize = 32 * MIB;
    const SEGMENT_BYTES: usize = ROOMY_LIMIT_BYTES / 32;
    const CORES: usize = 2;
    const BALLAST_BYTES: usize = MIB;
    each_mode(|site| {
        let builder = site.dir(MIB).disk(ROOMY_LIMIT_BYTES as u64).cores(CORES);
        let engine = builder.clone().open().unwrap();
        for first in (0..BLOCKS).step_by(1000) {
            let round = first..first + 1000;
            put_all(&engine, round.clone(), LEN, MEMORY_AND_DISK);
            engine.blocking().flush().unwrap();
            remove_all(&engine, round.filter(|number| number % 50 != 0));
        }
        let live_bytes = BLOCKS as usize / 50 * LEN;
        let allowed = 2 * live_bytes + CORES * SEGMENT_BYTES + BALLAST_BYTES;
        let used = || disk_use_bytes(&site.store());
        assert!(eventually(|| used() <= allowed), "{} > {allowed}", used());
        drop(engine);

        let engine = builder.open().unwrap();
        assert_eq!(engine.stats().blocks, BLOCKS / 50);
        check_all(&engine, (0..BLOCKS).step_by(50), LEN);
    });
}
