//! When recently evicted blocks were last seen.

/// A lossy table: a newer ghost overwrites an older one that shares its place.
pub(super) struct Ghosts(Vec<(u32, u32)>);

impl Ghosts {
    pub(super) fn new(budget_bytes: usize) -> Self {
        let mut ghosts = Self(Vec::new());
        ghosts.resize(budget_bytes);
        ghosts
    }

    /// Forgets everything if the size changes.
    pub(super) fn resize(&mut self, budget_bytes: usize) {
        // Four ghosts for each 4 KiB block that fits. The pages are touched only after evictions.
        let places = (budget_bytes / 1024).clamp(1, 1 << 20).next_power_of_two();
        if places != self.0.len() {
            self.0 = vec![(0, 0); places];
        }
    }

    pub(super) fn record(&mut self, hash: u64, stamp: u64) {
        let (place, fingerprint) = self.locate(hash);
        self.0[place] = (fingerprint, stamp as u32);
    }

    /// The low half of the stamp that was recorded for `hash`.
    pub(super) fn last_seen(&self, hash: u64) -> Option<u32> {
        let (place, fingerprint) = self.locate(hash);
        let (found, stamp) = self.0[place];
        (found == fingerprint).then_some(stamp)
    }

    fn locate(&self, hash: u64) -> (usize, u32) {
        (hash as usize & (self.0.len() - 1), (hash >> 32) as u32 | 1)
    }
}
