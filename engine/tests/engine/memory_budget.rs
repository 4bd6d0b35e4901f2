//! The budget is real: all of it can be used, it is never passed, and pins cannot hang the engine.

use std::io::Write;
use std::ops::Range;
use std::thread;

use blockyard::{Engine, Error, Tier};

use crate::child::in_child;
use crate::numbered::*;
use crate::resident::assert_resident_within_formula;
use crate::site::each_mode;
use crate::support::{KIB, MIB, payload};

const ENTRY_BYTES: usize = Engine::MEMORY_ENTRY_BYTES as usize;

const PINNED_BUDGET_BYTES: usize = 8 * MIB;
const ON_DISK: u64 = 9000;

/// Checks an engine whose callers have pinned nearly all of its memory.
fn assert_works_while_pinned(engine: &Engine) {
    check(engine, ON_DISK, MIB);
    assert!(engine.stats().caller_owned_bytes >= MIB as u64);
    check_streamed(engine, ON_DISK, MIB);

    put(engine, ON_DISK + 1, MIB, MEMORY_AND_DISK);
    assert_eq!(tier(engine, ON_DISK + 1), Tier::Disk);
    check(engine, ON_DISK + 1, MIB);

    let error = try_put(engine, ON_DISK + 2, MIB, MEMORY_ONLY).unwrap_err();
    let Error::MemoryFull { pinned_bytes, .. } = error else {
        panic!("{error}");
    };
    let nearly_all = (PINNED_BUDGET_BYTES - MIB) as u64..=PINNED_BUDGET_BYTES as u64;
    assert!(nearly_all.contains(&pinned_bytes), "{error}");
}

#[test]
fn blocks_that_pin_the_whole_arena_hang_nothing() {
    each_mode(|site| {
        let engine = site.dir(PINNED_BUDGET_BYTES).open().unwrap();
        put(&engine, ON_DISK, MIB, DISK_ONLY);
        let pins = pin_whole_arena(&engine, 0);
        assert_works_while_pinned(&engine);
        put_all(&engine, 1000..1100, 16 * KIB, MEMORY_AND_DISK);
        check_all(&engine, 1000..1100, 16 * KIB);
        drop(pins);
        put(&engine, ON_DISK + 2, MIB, MEMORY_ONLY);
    });
}

#[test]
fn unfinished_writers_that_pin_the_whole_arena_hang_nothing() {
    each_mode(|site| {
        const LEN: usize = PINNED_BUDGET_BYTES / 21;
        let engine = site.dir(PINNED_BUDGET_BYTES).open().unwrap();
        put(&engine, ON_DISK, MIB, DISK_ONLY);
        let start = |number| {
            let writer = engine.blocking().writer(&id(number), MEMORY_ONLY);
            let mut writer = writer.size_hint(LEN as u64);
            writer.write_all(&payload(number, LEN)).unwrap();
            writer
        };
        let writers: Vec<_> = (0..20).map(start).collect();
        assert_works_while_pinned(&engine);
        for (number, writer) in (0..).zip(writers) {
            writer.finish().unwrap();
            check(&engine, number, LEN);
        }
    });
}

#[test]
fn writers_that_together_outgrow_memory_go_on_to_disk() {
    each_mode(|site| {
        const LEN: usize = 500_000;
        let engine = site.scratch(2 * MIB).open().unwrap();
        let start = |n| (payload(n, LEN), engine.blocking().writer(&id(n), MEMORY_AND_DISK));
        let mut writers: Vec<_> = (0..20).map(start).collect();
        for offset in (0..LEN).step_by(LEN / 50) {
            for (bytes, writer) in &mut writers {
                writer.write_all(&bytes[offset..][..LEN / 50]).unwrap();
            }
            assert!(engine.stats().memory_used_bytes <= 2 * MIB as u64);
        }
        for (_, writer) in writers {
            writer.finish().unwrap();
        }
        check_all(&engine, 0..20, LEN);
    });
}

const REFILLED_BUDGET_BYTES: usize = 128 * MIB;

/// Puts more blocks than fit, checks that those kept use 90% of `free_bytes`, and gives their numbers.
fn fill(engine: &Engine, len: usize, threads: usize, free_bytes: usize) -> Vec<u64> {
    let numbers: Range<u64> = 0..(REFILLED_BUDGET_BYTES * 9 / 8 / (len + ENTRY_BYTES)) as u64;
    thread::scope(|scope| {
        for first in 0..threads {
            let share = numbers.clone().skip(first).step_by(threads);
            scope.spawn(move || put_all(engine, share, len, MEMORY_ONLY));
        }
    });
    let kept: Vec<_> = numbers.filter(|&number| has(engine, number)).collect();
    let used_bytes = kept.len() * (len + ENTRY_BYTES);
    assert!(
        (free_bytes * 9 / 10..=free_bytes).contains(&used_bytes),
        "blocks of {len} bytes from {threads} threads use {used_bytes} of {free_bytes} bytes"
    );
    kept
}

#[test]
fn memory_freed_by_small_blocks_is_usable_by_large_ones() {
    each_mode(|site| {
        let engine = site.scratch(REFILLED_BUDGET_BYTES).open().unwrap();
        for (threads, pin_some) in [(4, false), (4, true), (1, true)] {
            let small = fill(&engine, KIB, threads, REFILLED_BUDGET_BYTES);
            let pinned = small.iter().step_by(100).filter(|_| pin_some);
            let pins: Vec<_> = pinned.map(|&number| get(&engine, number)).collect();
            remove_all(&engine, small);

            let free_bytes = REFILLED_BUDGET_BYTES - pins.len() * KIB;
            let large = fill(&engine, 8 * MIB, threads, free_bytes);
            check(&engine, large[0], 8 * MIB);
            remove_all(&engine, large);
        }
    });
}

#[test]
fn a_million_tiny_blocks_stay_within_the_formula() {
    in_child(|site| {
        const BLOCKS: u64 = 1_000_000;
        assert_resident_within_formula(32 * MIB, BLOCKS, || {
            let engine = site.dir(32 * MIB).open().unwrap();
            put_all(&engine, 0..BLOCKS, 16, MEMORY_AND_DISK);
            engine.blocking().flush().unwrap();
            assert_eq!(engine.stats().blocks, BLOCKS);
            check_all(&engine, (0..BLOCKS).step_by(997), 16);
        });
    });
}

#[test]
fn a_spill_and_its_read_back_stay_within_the_formula() {
    in_child(|site| {
        const BLOCKS: u64 = 400;
        let len = |number: u64| [5 * KIB, 100 * KIB, MIB + 1][number as usize % 3];
        assert_resident_within_formula(16 * MIB, BLOCKS, || {
            let engine = site.scratch(16 * MIB).open().unwrap();
            (0..BLOCKS).for_each(|number| put(&engine, number, len(number), MEMORY_AND_DISK));
            (0..BLOCKS).for_each(|number| check_streamed(&engine, number, len(number)));
        });
    });
}
