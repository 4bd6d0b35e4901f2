//! Calls on one id from many threads behave as if they had happened one at a time.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use blockyard::{Engine, Error};
use bytes::Buf;

use crate::numbered::*;
use crate::site::each_mode;
use crate::support::{KIB, MIB, assert_payload, payload};

const THREADS: usize = 8;
const IDS: u64 = 16;

/// Names the bytes of one put. A block starts with it, and it decides the rest.
type Version = u64;

#[derive(Clone, Copy, Debug)]
enum Outcome {
    Put { version: Version, stored: bool },
    Replaced(Version),
    Removed { existed: bool },
    Got(Option<Version>),
}

impl Outcome {
    /// The model: the state after this outcome, if it is possible in `state`.
    fn apply(self, state: Option<Version>) -> Option<Option<Version>> {
        match self {
            Self::Put { version, stored } => {
                (stored == state.is_none()).then_some(state.or(Some(version)))
            }
            Self::Replaced(version) => Some(Some(version)),
            Self::Removed { existed } => (existed == state.is_some()).then_some(None),
            Self::Got(found) => (found == state).then_some(state),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Call {
    number: u64,
    started: u64,
    ended: u64,
    outcome: Outcome,
}

/// Sixteen blocks of these sizes are well over the budget, and some get a file of their own.
fn len(version: Version) -> usize {
    fastrand::Rng::with_seed(version).usize(..240 * KIB)
}

fn read_version(engine: &Engine, number: u64) -> Option<Version> {
    let mut block = engine.blocking().get(&id(number)).unwrap()?;
    let version = block.get_u64();
    assert_payload(block.chunks(), version, len(version));
    Some(version)
}

fn random_call(engine: &Engine, rng: &mut fastrand::Rng, clock: &AtomicU64) -> Call {
    let (number, version) = (rng.u64(..IDS), rng.u64(..));
    let level = if rng.u32(..8) == 0 { DISK_ONLY } else { MEMORY_AND_DISK };
    let (stamp, bytes) = (version.to_be_bytes(), payload(version, len(version)));
    let (id, stamped, calls) = (id(number), stamp.chain(&bytes[..]), engine.blocking());

    let started = clock.fetch_add(1, SeqCst);
    let outcome = match rng.u32(..8) {
        0..3 => {
            let stored = match calls.put(&id, stamped, level) {
                Err(Error::AlreadyExists { .. }) => false,
                result => result.map(|()| true).unwrap(),
            };
            Outcome::Put { version, stored }
        }
        3 => {
            calls.replace(&id, stamped, level).unwrap();
            Outcome::Replaced(version)
        }
        4 => Outcome::Removed { existed: calls.remove(&id).unwrap() },
        _ => Outcome::Got(read_version(engine, number)),
    };
    Call { number, started, ended: clock.fetch_add(1, SeqCst), outcome }
}

/// Searches for an order of the calls on one id that the model allows, that keeps calls which did
/// not overlap as they were, and that ends in `last`. Failing that, gives the calls that stopped it.
fn linearize(histories: &[Vec<Call>], last: Option<Version>) -> Result<(), Vec<Call>> {
    let mut pending = vec![([0; THREADS], None)];
    let mut seen = HashSet::new();
    let mut furthest = (0, Vec::new());
    while let Some((done, state)) = pending.pop() {
        let next = || (0..THREADS).filter_map(|t| Some((t, *histories[t].get(done[t])?)));
        let first_end = next().map(|(_, call)| call.ended).min();
        if first_end.is_none() && state == last {
            return Ok(());
        }
        if done.iter().sum::<usize>() >= furthest.0 {
            furthest = (done.iter().sum(), next().map(|(_, call)| call).collect());
        }
        for (thread, call) in next().filter(|(_, call)| Some(call.started) < first_end) {
            let mut done = done;
            done[thread] += 1;
            let step = call.outcome.apply(state).map(|state| (done, state));
            pending.extend(step.filter(|&step| seen.insert(step)));
        }
    }
    Err(furthest.1)
}

/// Makes random calls from every thread, and checks them against the engine that `settle` gives.
fn race(engine: Engine, calls_per_thread: usize, settle: impl FnOnce(Engine) -> Engine) {
    let clock = AtomicU64::new(0);
    let history = |seed: usize| -> Vec<_> {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let call = |_| random_call(&engine, &mut rng, &clock);
        (0..calls_per_thread).map(call).collect()
    };
    let histories = thread::scope(|scope| {
        let threads: [_; THREADS] = std::array::from_fn(|seed| scope.spawn(move || history(seed)));
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(engine.stats().evictions > 0);

    let engine = settle(engine);
    for number in 0..IDS {
        let mut histories = histories.clone();
        (histories.iter_mut()).for_each(|calls| calls.retain(|call| call.number == number));
        let last = read_version(&engine, number);
        if let Err(stuck) = linearize(&histories, last) {
            panic!("no order of calls on block {number} ends in {last:?}; stuck at {stuck:#?}");
        }
    }
}

#[test]
fn racing_calls_under_eviction_match_the_model() {
    each_mode(|site| race(site.scratch(MIB).open().unwrap(), 600, |engine| engine));
}

#[test]
fn the_outcome_of_racing_calls_survives_a_restart() {
    each_mode(|site| {
        let builder = site.dir(MIB).dir(site.root.join("second"));
        race(builder.clone().open().unwrap(), 250, |engine| {
            engine.blocking().close().unwrap();
            builder.open().unwrap()
        });
    });
}

#[test]
fn the_model_rejects_a_stale_read_and_allows_an_overlapping_one() {
    let histories = |read_started| {
        let call = |started, ended, outcome| Call { number: 0, started, ended, outcome };
        let mut histories = vec![Vec::new(); THREADS];
        histories[0].push(call(0, 2, Outcome::Replaced(7)));
        histories[1].push(call(read_started, 4, Outcome::Got(None)));
        histories
    };
    assert!(linearize(&histories(1), Some(7)).is_ok());
    assert!(linearize(&histories(3), Some(7)).is_err());
    assert!(linearize(&histories(1), None).is_err());
}
