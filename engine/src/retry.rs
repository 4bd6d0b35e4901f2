//! What a background writer does about failures, and what its callers learn of them.

use std::time::Duration;

use parking_lot::Mutex;

use crate::limits::WRITE_ATTEMPTS;
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A writer never gives up its work. Each time that a few attempts in a row have failed, it fails
/// whoever is waiting, and pauses before it goes on.
#[derive(Default)]
pub(crate) struct Retry(Mutex<State>);

#[derive(Default)]
struct State {
    failures_in_a_row: u32,
    reports: u64,
    last_report: Option<Error>,
}

/// When a caller began to wait. Only later reports concern it.
#[derive(Clone, Copy)]
pub(crate) struct Since(u64);

impl Retry {
    pub(crate) fn now(&self) -> Since {
        Since(self.0.lock().reports.min(u64::MAX - 1))
    }

    pub(crate) fn check(&self, since: Since) -> Result<()> {
        let state = self.0.lock();
        match &state.last_report {
            Some(error) if state.reports > since.0 => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The writer has stopped, which fails every caller from now on.
    pub(crate) fn close(&self) {
        let mut state = self.0.lock();
        (state.reports, state.last_report) = (u64::MAX, Some(Error::Closed));
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.lock().reports == u64::MAX
    }

    /// Whether a failure has been reported and nothing has succeeded since.
    pub(crate) fn is_failing(&self) -> bool {
        self.0.lock().failures_in_a_row >= WRITE_ATTEMPTS
    }

    pub(crate) fn succeeded(&self) {
        self.0.lock().failures_in_a_row = 0;
    }

    /// Returns how long to pause if the failure is to be reported, which it now is.
    pub(crate) fn failed(&self, error: &Error) -> Option<Duration> {
        tracing::warn!(%error, "a disk write failed and will be tried again");
        let mut state = self.0.lock();
        state.failures_in_a_row = state.failures_in_a_row.saturating_add(1);
        if !state.failures_in_a_row.is_multiple_of(WRITE_ATTEMPTS) {
            return None;
        }
        state.reports += 1;
        state.last_report = Some(error.clone());
        let pause = FIRST_PAUSE.saturating_mul(state.failures_in_a_row / WRITE_ATTEMPTS);
        Some(pause.min(LONGEST_PAUSE))
    }
}
