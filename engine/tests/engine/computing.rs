//! `get_or_compute` runs one computation for many callers, and `put_pinned` outlasts eviction.

use std::future::pending;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use blockyard::{Engine, Error, StorageLevel};
use bytes::Buf;
use futures_channel::oneshot;
use futures_executor::block_on;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};

use crate::numbered::*;
use crate::rows::*;
use crate::site::each_mode;
use crate::support::{KIB, MIB, assert_payload, payload};

/// Asks for block 0, runs the given step if it is the one to compute, and checks the result.
type Caller = for<'a> fn(&'a Engine, usize, StorageLevel, Step<'a>) -> Step<'a>;
type Step<'a> = LocalBoxFuture<'a, io::Result<()>>;

const FOR_BYTES: Caller = |engine, len, level, before| {
    Box::pin(async move {
        let compute = || async { before.await.map(|()| payload(0, len)) };
        assert_payload(engine.get_or_compute(&id(0), level, compute).await?.chunks(), 0, len);
        Ok(())
    })
};

const FOR_VALUES: Caller = |engine, len, level, before| {
    Box::pin(async move {
        let compute = || async { before.await.map(|()| rows(0, len)) };
        let values = engine.get_or_compute_values(&id(0), level, compute).await?;
        assert_rows(futures_util::StreamExt::collect::<Vec<_>>(values).await.into_iter(), 0, len);
        Ok(())
    })
};

/// Polls a caller once, which brings it to its computation or to its wait for another's.
fn started(mut caller: Step<'_>) -> Step<'_> {
    assert!((&mut caller).now_or_never().is_none());
    caller
}

/// Has five callers wait for one whose computation is `first`, and says how many of them compute
/// once `end` has dealt with that one.
fn computations_after(
    engine: &Engine,
    (caller, len, level): (Caller, usize, StorageLevel),
    first: Step<'static>,
    end: impl FnOnce(Step<'_>),
) -> u64 {
    let computations = AtomicU64::new(0);
    let count = || {
        Box::pin(async {
            computations.fetch_add(1, SeqCst);
            Ok(())
        })
    };
    let (release, released) = oneshot::channel::<()>();
    let leader = started(caller(engine, len, level, Box::pin(released.then(|_| first))));
    let waiters: Vec<_> = (0..5).map(|_| started(caller(engine, len, level, count()))).collect();
    // A waiter that gives up must not disturb the others.
    drop(started(caller(engine, len, level, count())));
    assert_eq!(computations.load(SeqCst), 0);
    drop(release);
    end(leader);
    block_on(join_all(waiters)).into_iter().for_each(Result::unwrap);
    engine.blocking().remove(&id(0)).unwrap();
    computations.load(SeqCst)
}

#[test]
fn waiters_get_the_result_even_if_memory_is_churned_before_they_wake() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let finish = |leader: Step<'_>| {
            block_on(leader).unwrap();
            let pins = pin_whole_arena(&engine, 1);
            remove_all(&engine, 1..=pins.len() as u64);
        };
        let assert_once = |case| {
            assert_eq!(computations_after(&engine, case, Box::pin(async { Ok(()) }), finish), 0);
        };
        for level in VALUE_LEVELS {
            assert_once((FOR_BYTES, 100 * KIB, level));
            assert_once((FOR_VALUES, 100 * KIB, level));
            assert_once((FOR_BYTES, 2 * MIB, level));
        }
        assert_once((FOR_VALUES, 2 * MIB, MEMORY_AND_DISK));
    });
}

#[test]
fn one_waiter_takes_over_from_a_failure_a_panic_or_a_drop() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        for caller in [FOR_BYTES, FOR_VALUES] {
            let case = (caller, 10 * KIB, MEMORY_AND_DISK);
            let fail = Box::pin(async { Err(io::Error::other("no input")) });
            let after_failure = computations_after(&engine, case, fail, |leader| {
                assert_eq!(block_on(leader).unwrap_err().to_string(), "no input");
            });
            let panic = Box::pin(async { panic!("the computation fails") });
            let after_panic = computations_after(&engine, case, panic, |leader| {
                assert!(block_on(AssertUnwindSafe(leader).catch_unwind()).is_err());
            });
            let after_drop =
                computations_after(&engine, case, Box::pin(pending()), |leader| drop(leader));
            assert_eq!([after_failure, after_panic, after_drop], [1; 3]);
        }
    });
}

#[test]
fn racing_threads_compute_each_block_once() {
    each_mode(|site| {
        const BLOCKS: u64 = 200;
        let (engine, computations) = (site.scratch(MIB).open().unwrap(), AtomicU64::new(0));
        let ask = |number: u64| {
            let compute = || {
                computations.fetch_add(1, SeqCst);
                thread::yield_now();
                Ok::<_, Error>(payload(number, 20 * KIB))
            };
            let level = [MEMORY_AND_DISK, DISK_ONLY][number as usize % 2];
            let block = engine.blocking().get_or_compute(&id(number), level, compute).unwrap();
            assert_payload(block.chunks(), number, 20 * KIB);
        };
        thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| (0..BLOCKS).for_each(ask)))));
        assert_eq!(computations.into_inner(), BLOCKS);
    });
}

#[test]
fn a_put_that_lands_during_the_computation_wins() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let block = engine.blocking().get_or_compute(&id(0), MEMORY_ONLY, || {
            try_put(&engine, 0, KIB, DISK_ONLY).map(|()| "too late")
        });
        assert_payload(block.unwrap().chunks(), 0, KIB);

        let values = engine.blocking().get_or_compute_values(&id(1), MEMORY_ONLY, || {
            put_rows(&engine, 1, KIB, DISK_ONLY);
            Ok::<_, Error>(rows(2, KIB))
        });
        assert_rows(values.unwrap(), 1, KIB);
    });
}

#[test]
fn computed_values_that_do_not_fit_are_an_error_and_free_the_id() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let ask = |len| {
            (engine.blocking()).get_or_compute_values(&id(0), MEMORY_ONLY, || Ok(rows(0, len)))
        };
        assert!(matches!(ask(2 * MIB), Err(Error::MemoryFull { .. })));
        assert_rows(ask(KIB).unwrap(), 0, KIB);
    });
}

#[test]
fn a_pinned_put_stays_in_place_until_it_is_released() {
    each_mode(|site| {
        for level in [MEMORY_ONLY, MEMORY_AND_DISK] {
            let engine = site.scratch(MIB).open().unwrap();
            let pin =
                engine.blocking().put_pinned(&id(0), &payload(0, 100 * KIB)[..], level).unwrap();
            drop(pin_whole_arena(&engine, 100));
            assert_eq!(check(&engine, 0, 100 * KIB).chunk().as_ptr(), pin.chunk().as_ptr());
            drop(pin);
            drop(pin_whole_arena(&engine, 1000));
            assert_eq!(has(&engine, 0), level.uses_disk());
        }
    });
}

#[test]
fn pinned_puts_of_any_size_return_their_bytes_while_others_evict() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        let put_some = |first: u64| {
            for number in first..first + 100 {
                let level = LEVELS[number as usize % 3];
                let is_large = number.is_multiple_of(25) && level.uses_disk();
                let len = if is_large { 3 * MIB } else { number as usize % 100 * KIB };
                let pin =
                    engine.blocking().put_pinned(&id(number), &payload(number, len)[..], level);
                assert_payload(pin.as_ref().unwrap().chunks(), number, len);
                assert!(has(&engine, number));
            }
        };
        thread::scope(|scope| (0..3).for_each(|n| drop(scope.spawn(move || put_some(n * 100)))));
        assert!(engine.stats().dropped_blocks > 0);
    });
}
