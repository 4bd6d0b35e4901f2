//! Taking blocks out of the table, and making that durable.

use std::sync::Arc;

use super::Manager;
use crate::codec::Scope;
use crate::disk::Extent;
use crate::table::{DiskCopy, Entry, Shard};
use crate::{BlockId, Result};

impl Manager {
    /// Returns how many of the blocks existed.
    pub(crate) async fn remove(self: &Arc<Self>, ids: &[BlockId]) -> Result<usize> {
        self.check_writable()?;
        let mut removed = 0;
        for id in ids {
            removed += usize::from(self.remove_now(id)?);
        }
        // Even an id that was absent may be so only through a removal that is not durable yet.
        self.sync_removals().await?;
        for disk in self.disks.iter().filter(|disk| disk.store.folder.is_short_of_space()) {
            // The removal stands whether or not its space can be had yet.
            let _ = self.relieve(disk.store.folder.index).await;
        }
        Ok(removed)
    }

    /// Removes a block without waiting for anything.
    pub(crate) fn remove_now(&self, id: &BlockId) -> Result<bool> {
        let hash = self.table.hash(id);
        let mut shard = self.table.shard(hash);
        self.check_writable()?;
        Ok(self.remove_from(&mut shard, hash, id))
    }

    pub(super) fn remove_from(&self, shard: &mut Shard, hash: u64, id: &BlockId) -> bool {
        (shard.remove(hash, id)).is_some_and(|entry| {
            self.discard(entry, Scope::Block);
            true
        })
    }

    /// Lets go of everything that an entry held. Call it with the entry's shard still locked, so
    /// that whoever finds the entry gone also finds its tombstone queued.
    pub(super) fn discard(&self, entry: Entry, scope: Scope) {
        let meta = &entry.meta;
        if let Some(payload) = &entry.resident {
            self.memory.forget(payload);
        }
        let refund = |folder| {
            let store = &self.disk(folder).store;
            store.folder.space.refund(store.space_for(&meta.id, meta.len));
        };
        match entry.disk {
            DiskCopy::None => {}
            DiskCopy::Promised { folder } => refund(folder),
            DiskCopy::Writing(file) => {
                self.store_of(&file).cancel(meta, file.number, scope);
                refund(file.folder.index);
            }
            DiskCopy::Stored { file, body } => {
                let store = self.store_of(&file);
                store.cancel(meta, file.number, scope);
                store.abandon(meta, &Extent { file, body });
            }
        }
        if entry.resident.is_some() {
            self.progress.notify();
        }
    }

    /// Returns once every removal so far is durable.
    pub(super) async fn sync_removals(&self) -> Result<()> {
        for disk in &self.disks {
            disk.store.sync_tombstones().await?;
        }
        Ok(())
    }
}
