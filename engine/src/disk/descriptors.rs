//! Keeps a bounded number of a folder's files open.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::host;

pub(super) struct Descriptors {
    /// Files find their own descriptor through a weak reference, so this only keeps them open.
    open: Mutex<VecDeque<Arc<File>>>,
    capacity: usize,
    /// Bounds the transfers that had to open their file, and so may hold an extra descriptor.
    /// Only tasks on a core wait for these permits, since a caller could forget its future.
    pub(super) misses: Semaphore,
    /// The same for writes to large files, of which there can be one for each open writer.
    pub(super) large_writes: Semaphore,
}

impl Descriptors {
    /// Takes a share of an eighth of the process's limit, leaving the rest to the host.
    pub(super) fn new(folders: usize) -> Self {
        let share = host::open_files().unwrap_or(u64::MAX) / 8 / folders as u64;
        let capacity = share.clamp(4, 4096) as usize;
        Self {
            open: Mutex::default(),
            capacity,
            misses: Semaphore::new(capacity.min(64)),
            large_writes: Semaphore::new(capacity.min(64)),
        }
    }

    pub(super) fn keep(&self, file: Arc<File>) {
        let mut open = self.open.lock();
        open.push_back(file);
        let oldest = (open.len() > self.capacity).then(|| open.pop_front());
        drop(open);
        drop(oldest);
    }

    pub(super) fn forget(&self, file: &Arc<File>) {
        self.open.lock().retain(|kept| !Arc::ptr_eq(kept, file));
    }

    pub(super) fn clear(&self) {
        self.open.lock().clear();
    }
}
