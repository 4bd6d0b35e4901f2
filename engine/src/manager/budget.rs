//! Changing the budget, and charging live objects to it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Manager;
use crate::arena::{Alignment, AnyValues, Charge, Objects};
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
        let excess_bytes = || arena.used_bytes().saturating_sub(arena.budget_bytes());
        if excess_bytes() > 0 {
            self.map_indexes.clear();
        }
        let since = self.spill_clocks();
        let shrink = || {
            let backlog_bytes = self.memory.unwritten_bytes() + self.committing_bytes.load(SeqCst);
            let evicting = self.evicting.lock();
            let demand =
                || Demand { needed_bytes: 1, wanted_bytes: excess_bytes(), reach: Reach::All };
            while excess_bytes() > 0 && self.evict(demand()) {}
            drop(evicting);
            if excess_bytes() == 0 || backlog_bytes == 0 {
                return Some(Ok(()));
            }
            self.spill_everything();
            self.check_spills(&since).err().map(Err)
        };
        let outcome = self.progress.until_some(shrink).await;
        arena.trim();
        self.progress.notify();
        outcome.map(|()| excess_bytes() as u64)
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
