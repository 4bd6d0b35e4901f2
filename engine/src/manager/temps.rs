//! The temporary ids that this engine has given out.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashSet;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::BlockId;

/// An id is a random half that marks it as ours and a counting half, so one that is ours and not
/// held is known to be released without being remembered.
pub(crate) struct Temps {
    ours: u64,
    next: AtomicU64,
    held: Mutex<HashSet<u64>>,
}

impl Temps {
    pub(super) fn new() -> Self {
        let (ours, first) = Uuid::new_v4().as_u64_pair();
        Self { ours, next: AtomicU64::new(first), held: Mutex::default() }
    }

    pub(crate) fn issue(&self) -> BlockId {
        let number = self.next.fetch_add(1, Relaxed);
        self.held.lock().insert(number);
        BlockId::temp_local(Uuid::from_u64_pair(self.ours, number))
    }

    pub(crate) fn release(&self, id: &BlockId) {
        if let Some(number) = self.number_of(id) {
            self.held.lock().remove(&number);
        }
    }

    pub(super) fn is_released(&self, id: &BlockId) -> bool {
        (self.number_of(id)).is_some_and(|number| !self.held.lock().contains(&number))
    }

    fn number_of(&self, id: &BlockId) -> Option<u64> {
        let (mark, number) = id.uuid()?.as_u64_pair();
        (mark == self.ours).then_some(number)
    }
}
