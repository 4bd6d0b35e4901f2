//! How much of a folder's limit is used, and how much is promised to blocks on their way there.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::host;
use crate::limits::{
    MAX_SEGMENT_BYTES, MIN_BALLAST_BYTES, MIN_SEGMENT_BYTES, PAGE_BYTES, round_up_to_page,
};

pub(crate) struct Space {
    /// The limit that the user set.
    pub(crate) limit_bytes: Option<u64>,
    /// The lesser of the limit and what the filesystem can give, when it was last asked.
    capacity_bytes: AtomicU64,
    /// The size of the files, not counting space allocated ahead of writes.
    pub(super) used_bytes: AtomicU64,
    /// The part of that which holds current blocks, and tombstones that are still needed.
    pub(super) live_bytes: AtomicU64,
    promised_bytes: AtomicU64,
    /// The part of what is promised that large files have taken from the filesystem already.
    pub(super) pending_bytes: AtomicU64,
    segment_bytes: AtomicU64,
}

impl Space {
    pub(super) fn new(limit_bytes: Option<u64>) -> Self {
        Self {
            limit_bytes,
            capacity_bytes: AtomicU64::new(limit_bytes.unwrap_or(u64::MAX)),
            used_bytes: AtomicU64::new(0),
            live_bytes: AtomicU64::new(0),
            promised_bytes: AtomicU64::new(0),
            pending_bytes: AtomicU64::new(0),
            segment_bytes: AtomicU64::new(MIN_SEGMENT_BYTES as u64),
        }
    }

    /// Asks the filesystem what it has left. It blocks.
    pub(super) fn refresh(&self, path: &Path) {
        // Some filesystems cannot say, and report no blocks at all.
        let Some(fs) = rustix::fs::statvfs(path).ok().filter(|fs| fs.f_blocks > 0) else {
            return;
        };
        let available = (self.used() + self.pending_bytes.load(Relaxed))
            .saturating_add(fs.f_bavail.saturating_mul(fs.f_frsize));
        let capacity = match self.limit_bytes {
            Some(limit) => limit.min(available),
            None => available.saturating_sub(fs.f_blocks / 20 * fs.f_frsize),
        };
        self.capacity_bytes.store(capacity, Relaxed);
    }

    /// Fixes the size of segments, once the existing files have been counted.
    pub(super) fn choose_segment_size(&self) {
        let size = (self.capacity() / 32).clamp(MIN_SEGMENT_BYTES as u64, MAX_SEGMENT_BYTES as u64);
        let allowed =
            host::file_size_limit().unwrap_or(u64::MAX) / PAGE_BYTES as u64 * PAGE_BYTES as u64;
        self.segment_bytes
            .store(round_up_to_page(size).min(allowed.max(MIN_SEGMENT_BYTES as u64)), Relaxed);
    }

    pub(crate) fn segment(&self) -> u64 {
        self.segment_bytes.load(Relaxed)
    }

    /// Room to compact any segment of a store of `used_bytes`, and for tombstones meanwhile.
    pub(super) fn ballast(&self, used_bytes: u64) -> u64 {
        round_up_to_page(used_bytes.min(self.segment()) * 5 / 4) + MIN_BALLAST_BYTES
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity_bytes.load(Relaxed)
    }

    pub(crate) fn used(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    pub(crate) fn promised(&self) -> u64 {
        self.promised_bytes.load(Relaxed)
    }

    pub(crate) fn live(&self) -> u64 {
        self.live_bytes.load(Relaxed)
    }

    /// What puts may use. The rest is for the open segment's allocation, for the copies that
    /// compaction makes before it frees their originals, and for tombstones and padding.
    fn for_puts(&self) -> u64 {
        (self.capacity()).saturating_sub(3 * self.segment() + self.ballast(u64::MAX))
    }

    /// Live bytes stop a sixteenth short of that. So when dead ones are in the way, some segment has
    /// enough of them to be worth copying.
    fn for_live(&self) -> u64 {
        self.for_puts() / 16 * 15
    }

    fn room(&self) -> u64 {
        self.for_puts().saturating_sub(self.used()).min(self.for_live().saturating_sub(self.live()))
    }

    pub(crate) fn left(&self) -> u64 {
        self.room().saturating_sub(self.promised())
    }

    /// How much of `bytes` would still be lacking if every dead byte were reclaimed.
    pub(crate) fn shortfall_at_best(&self, bytes: u64) -> u64 {
        bytes.saturating_add(self.live() + self.promised()).saturating_sub(self.for_live())
    }

    pub(super) fn try_promise(&self, bytes: u64) -> bool {
        let fits = |promised: u64| promised.checked_add(bytes).filter(|&sum| sum <= self.room());
        (self.promised_bytes.fetch_update(Relaxed, Relaxed, fits)).is_ok()
    }

    pub(crate) fn refund(&self, bytes: u64) {
        self.promised_bytes.fetch_sub(bytes, Relaxed);
    }
}
