//! Blocks that may be dropped to make room on disk, from the coldest to the warmest.

use foldhash::fast::RandomState;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::{Manager, count};
use crate::BlockId;
use crate::codec::{BlockMeta, Generation};

#[derive(Default)]
pub(super) struct Evictables(Mutex<Order>);

#[derive(Default)]
struct Order {
    ids: LinkedHashMap<Generation, BlockId, RandomState>,
    bytes: u64,
}

fn is_evictable(meta: &BlockMeta) -> bool {
    meta.attributes.is_evictable() && meta.level.uses_disk()
}

impl Evictables {
    /// Makes a block the warmest, adding it if it is new.
    #[inline]
    pub(super) fn touch(&self, meta: &BlockMeta) {
        if is_evictable(meta) {
            let mut order = self.0.lock();
            if order.ids.to_back(&meta.generation).is_none() {
                order.ids.insert(meta.generation, meta.id.clone());
                order.bytes += meta.len;
            }
        }
    }

    #[inline]
    pub(super) fn remove(&self, meta: &BlockMeta) {
        if is_evictable(meta) {
            let mut order = self.0.lock();
            if order.ids.remove(&meta.generation).is_some() {
                order.bytes -= meta.len;
            }
        }
    }

    /// How many there are, and their size.
    pub(super) fn total(&self) -> (usize, u64) {
        let order = self.0.lock();
        (order.ids.len(), order.bytes)
    }

    fn coldest(&self) -> Option<(Generation, BlockId)> {
        self.0.lock().ids.front().map(|(&generation, id)| (generation, id.clone()))
    }
}

impl Manager {
    /// After a restart, the oldest blocks count as the coldest.
    pub(super) fn list_evictables(&self) {
        let mut found = Vec::new();
        for shard in self.table.shards() {
            found.extend(
                shard.entries().map(|entry| &entry.meta).filter(|meta| is_evictable(meta)).cloned(),
            );
        }
        found.sort_unstable_by_key(|meta| meta.generation);
        found.iter().for_each(|meta| self.evictables.touch(meta));
    }

    /// Drops the coldest blocks until `is_enough`, and says whether it dropped any.
    pub(super) fn drop_evictables(&self, is_enough: impl Fn() -> bool) -> bool {
        let (mut reprieves, _) = self.evictables.total();
        let mut dropped = 0;
        while !is_enough()
            && let Some((generation, id)) = self.evictables.coldest()
        {
            let hash = self.table.hash(&id);
            let mut shard = self.table.shard(hash);
            if self.check_open().is_err() {
                break;
            }
            let Some(entry) = shard.current(hash, &id, generation) else { continue };
            // A hit in memory takes no lock, so it shows only in the block's pin.
            if reprieves > 0 && entry.resident.as_ref().is_some_and(|payload| payload.has_hits()) {
                reprieves -= 1;
                self.evictables.touch(&entry.meta);
            } else {
                dropped += u64::from(self.remove_from(&mut shard, hash, &id));
            }
        }
        count(&self.counters.dropped_blocks, dropped);
        dropped > 0
    }
}
