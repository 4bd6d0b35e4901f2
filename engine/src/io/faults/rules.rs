//! The rules in force, and what they decide for each call.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex};

use super::calls::{Attempt, CallKind, Calls};

/// How long a test waits for a call before it concludes that the call will never come.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    Fail(i32),
    FailAfter(i32),
    Stutter,
    Delay(Duration),
    Pause,
    Capacity(u64),
}

/// What becomes of one call.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Whole,
    /// It moves only this fraction of its bytes.
    Short(f64),
    /// It does nothing, and may be repeated.
    Interrupted(i32),
    Failed(i32),
    FailedAfterEffect(i32),
}

/// An outcome, and what the call must wait for first.
pub(super) struct Verdict {
    outcome: Outcome,
    delay: Duration,
    pauses: Vec<usize>,
}

struct Entry {
    calls: Calls,
    effect: Effect,
    seen: u64,
    hits: u64,
    lifted: bool,
}

struct State {
    entries: Vec<Entry>,
    rng: Rng,
}

pub(super) struct Rules {
    state: Mutex<State>,
    changed: Condvar,
}

impl Rules {
    pub(super) fn new(seed: u64) -> Self {
        let state = State { entries: Vec::new(), rng: Rng::with_seed(seed) };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub(super) fn add(self: &Arc<Self>, calls: Calls, effect: Effect) -> Rule {
        let entries = &mut self.state.lock().entries;
        entries.push(Entry { calls, effect, seen: 0, hits: 0, lifted: false });
        Rule { rules: Arc::clone(self), index: entries.len() - 1 }
    }

    /// Decides without waiting, so that calls are numbered in the order that the engine made them.
    pub(super) fn judge(&self, call: &Attempt) -> Verdict {
        let mut verdict =
            Verdict { outcome: Outcome::Whole, delay: Duration::ZERO, pauses: Vec::new() };
        let State { entries, rng } = &mut *self.state.lock();
        for (index, entry) in entries.iter_mut().enumerate() {
            if entry.lifted || !entry.calls.counts(call) {
                continue;
            }
            entry.seen += 1;
            if !entry.calls.numbers.contains(&entry.seen) {
                continue;
            }
            match entry.effect {
                Effect::Fail(errno) => verdict.outcome = Outcome::Failed(errno),
                Effect::FailAfter(errno) => verdict.outcome = Outcome::FailedAfterEffect(errno),
                Effect::Stutter if rng.bool() => verdict.outcome = stutter(call, rng),
                Effect::Delay(delay) => verdict.delay += delay,
                Effect::Pause => verdict.pauses.push(index),
                Effect::Capacity(bytes) if call.overflows(bytes) => {
                    verdict.outcome = Outcome::Failed(libc::ENOSPC);
                }
                Effect::Stutter | Effect::Capacity(_) => continue,
            }
            entry.hits += 1;
            self.changed.notify_all();
        }
        verdict
    }

    /// Blocks until the call may go ahead.
    pub(super) fn wait_out(&self, verdict: Verdict) -> Outcome {
        std::thread::sleep(verdict.delay);
        let is_held =
            |state: &mut State| (verdict.pauses.iter()).any(|&index| !state.entries[index].lifted);
        self.changed.wait_while(&mut self.state.lock(), is_held);
        verdict.outcome
    }
}

fn stutter(call: &Attempt, rng: &mut Rng) -> Outcome {
    let moves_bytes = matches!(call.kinds[0], CallKind::Read | CallKind::Write);
    match rng.u8(..4) {
        0 | 1 if moves_bytes => Outcome::Short(rng.f64()),
        2 if moves_bytes => Outcome::Interrupted(libc::EAGAIN),
        _ => Outcome::Interrupted(libc::EINTR),
    }
}

/// A fault that is in force. Dropping it lifts the fault, and resumes the calls that it paused.
#[must_use = "dropping a rule lifts it"]
pub struct Rule {
    rules: Arc<Rules>,
    index: usize,
}

impl Rule {
    /// How many calls it has affected.
    pub fn hits(&self) -> u64 {
        self.rules.state.lock().entries[self.index].hits
    }

    /// Blocks until it has affected `count` calls.
    ///
    /// # Panics
    ///
    /// If they do not come within half a minute.
    #[track_caller]
    pub fn wait_for_hits(&self, count: u64) {
        let mut state = self.rules.state.lock();
        let too_few = |state: &mut State| state.entries[self.index].hits < count;
        (self.rules.changed).wait_while_for(&mut state, too_few, PATIENCE);
        let Entry { calls, hits, .. } = &state.entries[self.index];
        assert!(*hits >= count, "only {hits} of {count} came: {calls:?}");
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        self.rules.state.lock().entries[self.index].lifted = true;
        self.rules.changed.notify_all();
    }
}
