//! `TempBlock`: an id that cleans up after itself.

use std::fmt;
use std::sync::Arc;

use crate::BlockId;
use crate::manager::Manager;

/// A unique id. Dropping the guard removes its block without blocking, and makes any put of it that
/// is still running fail. The block never survives a restart.
///
/// ```
/// # use blockyard::{Engine, StorageLevel};
/// # let engine = Engine::builder().memory(8 << 20).open()?;
/// let run = engine.temp();
/// let id = run.id().clone();
/// engine.blocking().put(&id, &b"sorted lines"[..], StorageLevel::MEMORY_AND_DISK)?;
/// drop(run);
/// assert!(!engine.contains(&id)?);
/// # Ok::<(), blockyard::Error>(())
/// ```
#[must_use = "dropping the guard removes the block"]
pub struct TempBlock {
    manager: Arc<Manager>,
    id: BlockId,
}

impl TempBlock {
    pub(crate) fn new(manager: Arc<Manager>) -> Self {
        let id = manager.temps.issue();
        Self { manager, id }
    }

    /// The id to put and get the block under.
    pub fn id(&self) -> &BlockId {
        &self.id
    }
}

impl Drop for TempBlock {
    fn drop(&mut self) {
        self.manager.temps.release(&self.id);
        // It fails only when the engine is closed or read-only, and then there is no block.
        let _ = self.manager.remove_now(&self.id);
        self.manager.drop_discarded();
    }
}

impl fmt::Debug for TempBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TempBlock").field(&self.id).finish()
    }
}
