//! The budget can change at run time: pages go back to the system, and no block is harmed.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use blockyard::{Engine, Error};

use crate::child::in_child;
use crate::map_model::{check_reducer, random_map};
use crate::numbered::*;
use crate::resident::resident_bytes;
use crate::rows::{check_rows, put_rows};
use crate::site::each_mode;
use crate::support::{KIB, MIB, assert_payload};

/// Returns by how much pins keep the engine above the budget.
#[track_caller]
fn resize(engine: &Engine, bytes: usize) -> usize {
    let excess_bytes = engine.blocking().set_memory(bytes as u64).unwrap();
    assert_eq!(engine.stats().memory_budget_bytes, bytes as u64);
    excess_bytes as usize
}

/// Fills 48 MiB in a child, shrinks that to 4 MiB, and checks that the process has shrunk too.
fn assert_pages_return(fill: fn(&Engine), shrink: fn(&Engine)) {
    in_child(|site| {
        let engine = site.scratch(48 * MIB).open().unwrap();
        let baseline = resident_bytes();
        fill(&engine);
        assert!(resident_bytes() > baseline + 36 * MIB);
        shrink(&engine);
        let kept_bytes = resident_bytes().saturating_sub(baseline);
        // The index of 22,000 blocks takes up to 6 MiB, and does not shrink.
        assert!(kept_bytes <= 12 * MIB, "{kept_bytes} bytes are still resident");
    });
}

fn shrink_at_once(engine: &Engine) {
    assert_eq!(resize(engine, 4 * MIB), 0);
}

#[test]
fn shrinking_returns_the_pages_of_blocks_that_it_has_to_write() {
    assert_pages_return(
        |engine| put_all(engine, 0..450, 100 * KIB, MEMORY_AND_DISK),
        |engine| {
            shrink_at_once(engine);
            (0..450).for_each(|number| check_streamed(engine, number, 100 * KIB));
        },
    );
}

#[test]
fn shrinking_returns_the_pages_of_small_blocks_with_scattered_survivors() {
    let fill = |engine: &Engine| {
        put_all(engine, 0..22_000, 2000, MEMORY_ONLY);
        (0..22_000)
            .step_by(12)
            .filter(|&n| has(engine, n))
            .for_each(|n| drop([get(engine, n), get(engine, n)]));
    };
    assert_pages_return(fill, shrink_at_once);
}

#[test]
fn shrinking_returns_the_pages_of_live_objects() {
    let fill = |engine: &Engine| {
        (0..64).for_each(|number| put_rows(engine, number, 500 * KIB, MEMORY_ONLY))
    };
    assert_pages_return(fill, shrink_at_once);
}

#[test]
fn shrinking_in_many_small_steps_returns_pages() {
    assert_pages_return(
        |engine| put_all(engine, 0..450, 100 * KIB, MEMORY_ONLY),
        |engine| {
            for bytes in (4 * MIB..48 * MIB).step_by(100_001).rev() {
                assert_eq!(resize(engine, bytes), 0);
                assert!(engine.stats().memory_used_bytes <= bytes as u64);
            }
        },
    );
}

#[test]
fn pinned_blocks_outlast_a_shrink_and_their_pages_return_later() {
    assert_pages_return(
        |engine| put_all(engine, 0..450, 100 * KIB, MEMORY_ONLY),
        |engine| {
            let pins: Vec<_> =
                (0..450).step_by(2).map(|number| (number, get(engine, number))).collect();
            let pinned_bytes = pins.len() * (100 * KIB + Engine::MEMORY_ENTRY_BYTES as usize);
            assert_eq!(resize(engine, 4 * MIB), pinned_bytes - 4 * MIB);
            assert!(matches!(
                try_put(engine, 500, KIB, MEMORY_ONLY),
                Err(Error::MemoryFull { .. })
            ));
            put(engine, 500, 100 * KIB, MEMORY_AND_DISK);
            check(engine, 500, 100 * KIB);
            for (number, pin) in pins {
                assert_payload(pin.chunks(), number, 100 * KIB);
            }
            put(engine, 501, KIB, MEMORY_ONLY);
            assert!(engine.stats().memory_used_bytes <= 4 * MIB as u64);
        },
    );
}

#[test]
fn a_grown_budget_can_all_be_used() {
    each_mode(|site| {
        for step_bytes in [15 * MIB, 60 * KIB] {
            let engine = site.scratch(MIB).open().unwrap();
            put(&engine, 0, 500 * KIB, MEMORY_ONLY);
            for bytes in (MIB..=16 * MIB).step_by(step_bytes) {
                assert_eq!(resize(&engine, bytes), 0);
            }
            put(&engine, 1, 10 * MIB, MEMORY_ONLY);
            put_all(&engine, 2..52, 100 * KIB, MEMORY_ONLY);
            check(&engine, 0, 500 * KIB);
            check(&engine, 1, 10 * MIB);
            check_all(&engine, 2..52, 100 * KIB);
        }
    });
}

#[test]
fn blocks_packed_under_a_large_budget_are_read_and_compacted_under_a_small_one() {
    each_mode(|site| {
        const LEN: usize = 1500 * KIB;
        let engine = site.dir(32 * MIB).disk(200 * MIB as u64).open().unwrap();
        put_all(&engine, 0..12, LEN, MEMORY_AND_DISK);
        resize(&engine, MIB);
        remove_all(&engine, (0..12).filter(|number| number % 4 != 0));
        (0..12).step_by(4).for_each(|number| check_streamed(&engine, number, LEN));
        engine.blocking().close().unwrap();
        check_all(&site.dir(MIB).open().unwrap(), (0..12).step_by(4), LEN);
    });
}

#[test]
fn an_impossible_budget_is_refused_and_changes_nothing() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        put(&engine, 0, MIB, MEMORY_ONLY);
        for bytes in [0, MIB as u64 - 1, 1 << 62, u64::MAX] {
            let error = engine.blocking().set_memory(bytes).unwrap_err();
            assert!(matches!(error, Error::Config { .. } | Error::System { .. }), "{error}");
            assert_eq!(engine.stats().memory_budget_bytes, 2 * MIB as u64);
        }
        check(&engine, 0, MIB);
        engine.blocking().close().unwrap();
        assert!(matches!(engine.blocking().set_memory(MIB as u64), Err(Error::Closed)));
    });
}

#[test]
fn the_budget_swings_under_puts_gets_values_and_shuffles() {
    each_mode(|site| {
        let (engine, done) = (site.scratch(4 * MIB).open().unwrap(), AtomicBool::new(false));
        let len = |number: u64| [100, 5 * KIB, 70 * KIB, 300 * KIB][number as usize % 4];
        let use_bytes = |first: u64| {
            for number in first..first + 150 {
                put(&engine, number, len(number), MEMORY_AND_DISK);
                let earlier = first + (number - first) / 2;
                check(&engine, earlier, len(earlier));
            }
        };
        let use_values = || {
            for number in 2000..2040 {
                put_rows(&engine, number, len(number), MEMORY_AND_DISK);
                check_rows(&engine, number, len(number));
            }
        };
        let shuffle = || {
            let write = |map| random_map(&engine, map, 30, MEMORY_AND_DISK, 3 * MIB);
            check_reducer(&engine, &[0, 1, 2].map(write), 0..30);
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = fastrand::Rng::with_seed(1);
                while !done.load(SeqCst) {
                    resize(&engine, (MIB << random.u32(..4)) + random.usize(..MIB));
                }
            });
            let users = [
                scope.spawn(|| use_bytes(0)),
                scope.spawn(|| use_bytes(1000)),
                scope.spawn(use_values),
                scope.spawn(shuffle),
            ];
            let outcomes = users.map(|user| user.join());
            done.store(true, SeqCst);
            outcomes.into_iter().for_each(Result::unwrap);
        });
        assert_eq!(resize(&engine, MIB), 0);
        (0..150).chain(1000..1150).for_each(|number| check_streamed(&engine, number, len(number)));
    });
}

#[test]
fn memory_is_never_handed_out_twice_while_the_budget_changes() {
    let engine = Engine::builder().memory(128 * MIB as u64).open().unwrap();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                resize(&engine, MIB);
                resize(&engine, 128 * MIB);
            }
        });
        let overlap = (0..20_000).find(|_| {
            let writer = |number| {
                engine.blocking().writer(&id(number), MEMORY_ONLY).size_hint(64 * KIB as u64)
            };
            let mut writers: Vec<_> = (0..10).map(writer).collect();
            let mut spans: Vec<_> =
                (writers.iter_mut()).map(|writer| writer.spare().unwrap().as_ptr_range()).collect();
            spans.sort_by_key(|span| span.start);
            spans.windows(2).any(|pair| pair[0].end > pair[1].start)
        });
        is_done.store(true, SeqCst);
        assert_eq!(overlap, None);
    });
}
