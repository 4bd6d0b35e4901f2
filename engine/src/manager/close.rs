//! Closing: flushing, leaving the folders tidy, and stopping the cores.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use futures_lite::future::block_on;

use super::{Disk, Manager};
use crate::disk::Role;
use crate::io::{Task, is_engine_thread};
use crate::{Error, Result};

impl Manager {
    /// Closes on a thread of its own, since it has to outlive both the caller's future and the cores.
    pub(crate) fn close(self: &Arc<Self>) -> Result<Task<()>> {
        self.close_on_thread(false)
    }

    /// The last handle is gone, so the engine closes even if it cannot flush.
    pub(crate) fn close_for_good(self: &Arc<Self>) {
        let result = match is_engine_thread() {
            true => self.close_on_thread(true).map(drop),
            false => {
                let result = self.close_here(true);
                self.drop_discarded();
                result
            }
        };
        if let Err(error) = result {
            tracing::error!(%error, "an engine was dropped with blocks that it could not write");
        }
    }

    fn close_on_thread(self: &Arc<Self>, for_good: bool) -> Result<Task<()>> {
        let (manager, (reply, closed)) = (Arc::clone(self), Task::manual());
        let close = move || drop(reply.send(manager.close_here(for_good)));
        let thread = thread::Builder::new().name("blockyard-close".into());
        (thread.spawn(close)).map_err(|source| Error::system("start a thread", source))?;
        Ok(closed)
    }

    fn close_here(self: &Arc<Self>, for_good: bool) -> Result<()> {
        let mut closed = self.closed.lock();
        if *closed {
            return Ok(());
        }
        self.closing.store(true, SeqCst);
        self.progress.notify();
        let result = match self.role {
            Role::Writer { .. } => block_on(self.io.cores.spawn(Arc::clone(self).settle())),
            Role::Reader | Role::Scratch => Ok(()),
        };
        if result.is_err() && !for_good {
            // The blocks that could not be written are still in memory, and stay readable.
            self.closing.store(false, SeqCst);
            return result;
        }
        self.shut_down();
        *closed = true;
        result
    }

    async fn settle(self: Arc<Self>) -> Result<()> {
        let no_claims = || self.table.shards().all(|shard| shard.claims.is_empty());
        self.progress.until(no_claims).await;
        self.write_everything().await?;
        for Disk { store, compacting, .. } in
            self.disks.iter().filter(|disk| !disk.store.folder.is_lost())
        {
            // The lock is never released, which keeps the compactor from starting again.
            std::mem::forget(compacting.lock().await);
            let tidy = async {
                store.seal_if_mostly_dead().await;
                store.folder.finish_chores().await;
                while self.reclaim_some(store.folder.index).await? {
                    store.folder.finish_chores().await;
                }
                store.sync_tombstones().await
            };
            if let Err(error) = tidy.await {
                tracing::warn!(%error, "some space is left for the next open to reclaim");
            }
            store.close_log().await;
            store.folder.finish_chores().await;
        }
        Ok(())
    }

    /// Stops all work, fails whoever still waits, and gives back the folders and the memory.
    pub(super) fn shut_down(&self) {
        self.closing.store(true, SeqCst);
        self.io.cores.stop();
        (self.disks.iter()).for_each(|disk| disk.spiller.retry.close());
        for mut shard in self.table.shards() {
            let residents = shard.drain().filter_map(|entry| entry.resident);
            residents.for_each(|payload| self.memory.forget(&payload));
        }
        self.map_indexes.clear();
        self.disks.iter().for_each(|disk| disk.store.release());
        self.progress.notify();
    }
}
