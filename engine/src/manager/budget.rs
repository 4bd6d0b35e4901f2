//! Changing the budget, and charging live objects to it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Manager;
use crate::arena::{Alignment, AnyValues, Charge, Objects, trim_heap};
use crate::limits::Sizes;
use crate::memory::{Demand, Reach};
use crate::{Result, StorageLevel};

impl Manager {
    /// Returns by how much the memory that callers pin keeps the engine above the new budget.
    pub(crate) async fn set_memory(&self, sizes: Sizes) -> Result<u64> {
        self.check_open()?;
        self.pool.resize(sizes)?;
        self.memory.resize();
        let arena = &self.pool.arena;
        // Small blocks can be within the budget and still be spread over far more pages than it has.
        let excess_bytes =
            || arena.used_bytes().saturating_sub(arena.budget_bytes()).max(arena.trim());
        if excess_bytes() > 0 {
            self.map_indexes.clear();
        }
        let (since, outside_bytes) = (self.spill_clocks(), arena.outside_bytes());
        let shrink = || {
            let backlog_bytes = self.memory.unwritten_bytes() + self.committing_bytes.load(SeqCst);
            let _evicting = self.evicting.lock();
            while let wanted_bytes @ 1.. = excess_bytes() {
                let needed_bytes = wanted_bytes.min(sizes.budget_bytes / 16);
                let evict = |needed_bytes| {
                    self.evict(Demand { needed_bytes, wanted_bytes, reach: Reach::All })
                };
                if !evict(needed_bytes) && !evict(1) {
                    self.spill_everything();
                    let health = self.check_spills(&since);
                    return (health.is_err() || backlog_bytes == 0).then_some(health);
                }
            }
            Some(Ok(()))
        };
        let outcome = self.progress.until_some(shrink).await;
        if arena.outside_bytes() < outside_bytes {
            trim_heap();
        }
        self.progress.notify();
        outcome.map(|()| arena.used_bytes().saturating_sub(arena.budget_bytes()) as u64)
    }

    pub(crate) fn new_charge(&self) -> Charge {
        Charge::new(&self.pool.arena)
    }

    /// Makes room for `bytes` more of live objects, as a put of that size would, if there is any.
    pub(crate) async fn grow_charge(
        &self,
        charge: &mut Charge,
        bytes: usize,
        level: StorageLevel,
    ) -> Result<bool> {
        if charge.bytes().saturating_add(bytes) > self.largest_in_memory(level) {
            return Ok(false);
        }
        // The room is held until it is charged, so that no other thread takes it in between.
        let Some(room) = self.allocate(bytes, Alignment::Line, level).await? else {
            return Ok(false);
        };
        charge.grow(bytes);
        drop(room);
        Ok(true)
    }

    pub(crate) fn hold(&self, values: impl AnyValues, charge: Charge) -> Arc<Objects> {
        Objects::new(values, charge, &self.pool.discarded)
    }

    /// Drops the live objects that have left the engine. Call it on a caller's thread, with no shard
    /// locked.
    pub(crate) fn drop_discarded(&self) -> bool {
        self.pool.discarded.drop_all()
    }
}
