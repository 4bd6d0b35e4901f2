//! Which blocks memory keeps.

use std::ops::Range;

use blockyard::{Engine, ReadOptions, Source, Tier};

use crate::numbered::*;
use crate::site::{Site, each_mode};
use crate::support::{KIB, MIB};

const BUDGET_BYTES: usize = 4 * MIB;
const BLOCK_BYTES: usize = 16 * KIB;
const FITTING_BLOCKS: u64 = (BUDGET_BYTES / BLOCK_BYTES) as u64;

/// An engine with empty memory, and `numbers` on its disk.
fn cold_engine(site: &Site, numbers: Range<u64>) -> Engine {
    let engine = site.dir(BUDGET_BYTES).open().unwrap();
    put_all(&engine, numbers, BLOCK_BYTES, MEMORY_AND_DISK);
    drop(engine);
    site.dir(BUDGET_BYTES).open().unwrap()
}

/// Reads `numbers` in order, and counts those that memory held.
fn hits(engine: &Engine, numbers: Range<u64>) -> u64 {
    let is_hit = |&number: &u64| check(engine, number, BLOCK_BYTES).source() == Source::Memory;
    numbers.filter(is_hit).count() as u64
}

#[test]
fn a_disk_hit_is_cached_again_and_never_written_twice() {
    each_mode(|site| {
        let engine = cold_engine(site, 0..4 * FITTING_BLOCKS);
        assert_eq!(tier(&engine, 0), Tier::Disk);
        assert_eq!(hits(&engine, 0..10), 0);
        assert_eq!(tier(&engine, 0), Tier::MemoryAndDisk);
        assert_eq!(hits(&engine, 0..10), 10);

        hits(&engine, 0..4 * FITTING_BLOCKS);
        engine.blocking().flush().unwrap();
        assert_eq!(engine.stats().spilled_bytes, 0);
    });
}

#[test]
fn a_reader_caches_unless_it_is_told_not_to() {
    each_mode(|site| {
        let engine = cold_engine(site, 0..1);
        let options = ReadOptions::new().cache(false);
        let reader = engine.blocking().reader_with(&id(0), options).unwrap();
        std::io::copy(&mut reader.unwrap(), &mut std::io::sink()).unwrap();
        assert_eq!(tier(&engine, 0), Tier::Disk);
        check_streamed(&engine, 0, BLOCK_BYTES);
        assert_eq!(tier(&engine, 0), Tier::MemoryAndDisk);
    });
}

#[test]
fn a_scan_does_not_push_out_the_blocks_in_use() {
    each_mode(|site| {
        let (hot, end) = (FITTING_BLOCKS / 4, 6 * FITTING_BLOCKS);
        let engine = cold_engine(site, 0..end);
        for _ in 0..3 {
            hits(&engine, 0..hot);
        }
        hits(&engine, hot..end);
        let kept = hits(&engine, 0..hot);
        assert!(kept >= hot * 9 / 10, "{kept} of {hot} outlived the reads");

        put_all(&engine, end..2 * end, BLOCK_BYTES, MEMORY_AND_DISK);
        let kept = hits(&engine, 0..hot);
        assert!(kept >= hot * 9 / 10, "{kept} of {hot} outlived the puts");
    });
}

#[test]
fn a_loop_over_more_than_fits_keeps_a_stable_part() {
    each_mode(|site| {
        let engine = site.scratch(BUDGET_BYTES).open().unwrap();
        for blocks in [FITTING_BLOCKS * 3 / 2, 4 * FITTING_BLOCKS] {
            put_all(&engine, 0..blocks, BLOCK_BYTES, MEMORY_AND_DISK);
            let laps: Vec<_> = (0..5).map(|_| hits(&engine, 0..blocks)).collect();
            // LRU would score nothing on any lap.
            let is_stable = laps[2..].iter().all(|&hits| hits >= FITTING_BLOCKS / 2);
            assert!(is_stable, "hits in each lap of {blocks} blocks: {laps:?}");
            remove_all(&engine, 0..blocks);
        }
    });
}

#[test]
fn a_new_working_set_takes_over_from_an_old_one() {
    each_mode(|site| {
        let set = FITTING_BLOCKS * 3 / 4;
        let engine = cold_engine(site, 0..2 * set);
        for start in [0, set] {
            let laps: Vec<_> = (0..10).map(|_| hits(&engine, start..start + set)).collect();
            assert!(laps[9] >= set * 9 / 10, "hits in each lap of {set}: {laps:?}");
        }
    });
}
