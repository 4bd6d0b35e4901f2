//! Live objects count against the budget, and their owner's code runs only where that is safe.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use blockyard::{Codec, CodecError, Engine, StorageLevel, Value};

use crate::child::in_child;
use crate::numbered::*;
use crate::resident::assert_resident_within_formula;
use crate::rows::*;
use crate::site::{Site, each_mode, each_mode_within};
use crate::support::{KIB, MIB};

const WITNESS_BYTES: usize = 200 * KIB;

/// A value that runs a closure when it is dropped.
struct Witness(Box<dyn Fn() + Send + Sync>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0();
    }
}

impl Value for Witness {
    fn type_name() -> Cow<'static, str> {
        "witness".into()
    }

    fn heap_bytes(&self) -> usize {
        WITNESS_BYTES
    }
}

#[derive(Clone)]
struct Silent;

impl Codec<Witness> for Silent {
    const NAME: &'static str = "silent";

    fn encode(&self, _: &Witness, _: &mut Vec<u8>) -> Result<(), CodecError> {
        Ok(())
    }

    fn decode(&self, _: &mut &[u8]) -> Result<Witness, CodecError> {
        Ok(Witness(Box::new(|| {})))
    }
}

fn put_witness(
    engine: &Engine,
    number: u64,
    level: StorageLevel,
    on_drop: impl Fn() + Send + Sync + 'static,
) {
    let put = (engine.blocking()).put_values_with(
        Silent,
        &id(number),
        [Witness(Box::new(on_drop))],
        level,
    );
    put.unwrap().stored().unwrap();
}

/// Something that makes the objects of blocks 0 to 3 leave an engine of 2 MiB.
type Departure = fn(&Engine);

const REMOVAL: Departure = |engine| remove_all(engine, 0..4);
const REPLACEMENT: Departure = |engine| {
    (0..4).for_each(|number| engine.blocking().replace(&id(number), &b""[..], DISK_ONLY).unwrap());
};
const EVICTION: Departure = |engine| drop(pin_whole_arena(engine, 100));
const SHRINKING: Departure = |engine| {
    let _pin = engine.blocking().put_pinned(&id(100), &[0; MIB][..], MEMORY_ONLY).unwrap();
    engine.blocking().set_memory(MIB as u64).unwrap();
};
const CLOSING: Departure = |engine| engine.blocking().close().unwrap();

/// Stores four witnesses, which call `on_drop`, and checks that `departure` drops them all.
fn assert_all_dropped(
    site: &Site,
    departure: Departure,
    on_drop: impl Fn(&Engine) + Send + Sync + 'static,
) {
    let engine = site.scratch(2 * MIB).open().unwrap();
    let (on_drop, drops) = (Arc::new(on_drop), Arc::new(AtomicU64::new(0)));
    for number in 0..4 {
        let (shared, on_drop, drops) = (engine.clone(), Arc::clone(&on_drop), Arc::clone(&drops));
        put_witness(
            &engine,
            number,
            [MEMORY_ONLY, MEMORY_AND_DISK][number as usize % 2],
            move || {
                on_drop(&shared);
                drops.fetch_add(1, SeqCst);
            },
        );
    }
    assert_eq!(drops.load(SeqCst), 0);
    departure(&engine);
    assert_eq!(drops.load(SeqCst), 4);
}

fn assert_dropped_by_the_caller(site: &Site, departure: Departure) {
    let threads = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&threads);
    assert_all_dropped(site, departure, move |_| seen.lock().unwrap().push(thread::current()));
    for dropper in threads.lock().unwrap().iter() {
        assert_eq!(dropper.name(), thread::current().name());
    }
}

#[test]
fn objects_that_leave_are_dropped_on_the_callers_thread() {
    each_mode(|site| {
        for departure in [REMOVAL, REPLACEMENT, EVICTION, SHRINKING] {
            assert_dropped_by_the_caller(site, departure);
        }
    });
}

#[test]
fn closing_drops_objects_on_the_callers_thread() {
    each_mode(|site| assert_dropped_by_the_caller(site, CLOSING));
}

/// Calls that take each of the engine's locks. They may fail, but they must return.
fn use_engine(engine: &Engine) {
    let _ = (engine.stats(), engine.list(""), engine.blocking().get(&id(0)));
    let _ = try_put(engine, 50, 2 * MIB - 100 * KIB, MEMORY_ONLY);
    let _ = engine.blocking().remove(&id(50));
}

fn assert_drop_may_use_engine(departure: Departure) {
    const DEADLINE: Duration = Duration::from_secs(10);
    each_mode_within(DEADLINE, move |site| assert_all_dropped(site, departure, use_engine));
}

#[test]
fn a_drop_may_call_the_engine_during_a_removal_or_a_close() {
    assert_drop_may_use_engine(REMOVAL);
    assert_drop_may_use_engine(REPLACEMENT);
    assert_drop_may_use_engine(CLOSING);
}

#[test]
fn a_drop_may_call_the_engine_during_an_eviction() {
    assert_drop_may_use_engine(EVICTION);
    assert_drop_may_use_engine(SHRINKING);
}

#[test]
fn readers_share_objects_and_keep_them_past_a_removal() {
    each_mode(|site| {
        let engine = site.scratch(8 * MIB).open().unwrap();
        for level in [MEMORY_ONLY, MEMORY_AND_DISK] {
            put_rows(&engine, 0, 500 * KIB, level);
            let open = || engine.blocking().get_values::<Row>(&id(0)).unwrap().unwrap();
            let [first, second] =
                [open(), open()].map(|mut v| v.next_batch().unwrap().unwrap().as_ptr());
            let (kept, mut third) = (open(), open());
            assert_eq!([first, second], [third.next_batch().unwrap().unwrap().as_ptr(); 2]);
            drop(third);

            engine.blocking().flush().unwrap();
            remove_all(&engine, [0]);
            assert!(engine.stats().memory_used_bytes >= 500 * KIB as u64);
            assert_rows(kept, 0, 500 * KIB);
            assert_eq!(engine.stats().memory_used_bytes, 0);
        }
    });
}

#[test]
fn objects_are_charged_and_evicted_by_their_heap_size() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        for number in 0..40 {
            put_witness(&engine, number, MEMORY_ONLY, || {});
            let stats = engine.stats();
            let charged = stats.blocks * WITNESS_BYTES as u64..=2 * MIB as u64;
            assert!(charged.contains(&stats.memory_used_bytes), "{stats:?}");
        }
        assert!((8..=10).contains(&engine.stats().blocks));
    });
}

const BUDGET_BYTES: usize = 32 * MIB;

fn churn_objects(engine: &Engine, first: u64, level: StorageLevel) {
    (first..first + 80).for_each(|number| put_rows(engine, number, 500 * KIB, level));
    assert!(engine.stats().memory_used_bytes > BUDGET_BYTES as u64 * 3 / 4);
}

fn churn_bytes(engine: &Engine, first: u64) {
    put_all(engine, first..first + 200, 256 * KIB, MEMORY_ONLY);
}

fn assert_resident_within_budget(work: fn(&Engine)) {
    in_child(|site| {
        assert_resident_within_formula(BUDGET_BYTES, 400, || {
            work(&site.scratch(BUDGET_BYTES).open().unwrap());
        });
    });
}

#[test]
fn objects_with_and_without_bytes_stay_within_the_formula() {
    assert_resident_within_budget(|engine| {
        churn_objects(engine, 0, MEMORY_AND_DISK);
        churn_objects(engine, 1000, MEMORY_ONLY);
    });
}

#[test]
fn objects_after_bytes_have_touched_the_whole_arena_stay_within_the_formula() {
    assert_resident_within_budget(|engine| {
        churn_bytes(engine, 0);
        churn_objects(engine, 1000, MEMORY_ONLY);
    });
}

#[test]
fn bytes_after_objects_have_filled_the_heap_stay_within_the_formula() {
    assert_resident_within_budget(|engine| {
        churn_objects(engine, 0, MEMORY_ONLY);
        churn_bytes(engine, 1000);
    });
}
