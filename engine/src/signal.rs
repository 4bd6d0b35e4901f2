//! Waiting for a condition, on any executor.

use event_listener::{Event, listener};

/// Wakes everything that waits for some state to change.
///
/// Every waiter is woken and checks for itself. A queue that hands out turns would stall for good
/// behind a future that its owner forgot, and Tokio's primitives can refuse to make progress inside
/// a blocking call.
#[derive(Default)]
pub(crate) struct Signal(Event);

impl Signal {
    pub(crate) fn notify(&self) {
        self.0.notify(usize::MAX);
    }

    /// Calls `check` now and after each change, until it has an answer.
    pub(crate) async fn until_some<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        if let Some(answer) = check() {
            return answer;
        }
        loop {
            listener!(self.0 => changed);
            if let Some(answer) = check() {
                return answer;
            }
            changed.await;
        }
    }

    pub(crate) async fn until(&self, mut check: impl FnMut() -> bool) {
        self.until_some(|| check().then_some(())).await;
    }
}
