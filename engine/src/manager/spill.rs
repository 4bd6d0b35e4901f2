//! Writing blocks behind their puts, and `flush`.
//!
//! A block stays in memory, out of eviction's reach, until its write is durable. So a failed write
//! or sync loses nothing: the block is queued again and goes into another file.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::{Disk, Manager, count};
use crate::arena::Pinned;
use crate::block::Payload;
use crate::codec::BlockMeta;
use crate::disk::{DataFile, Extent, LargeFile, NewBlock, Purpose};
use crate::limits::IO_DEPTH;
use crate::memory::Arrival;
use crate::retry::Retry;
use crate::table::DiskCopy;
use crate::{Block, Error, Result, Source};

/// The state of one folder's spill task.
pub(super) struct Spiller {
    /// Blocks that arrived by this moment are written without waiting for a full batch.
    urgent_through: AtomicU64,
    has_work: Notify,
    /// One permit for each write in flight.
    writes: Arc<Semaphore>,
    failure: Mutex<Option<Error>>,
    pub(super) retry: Retry,
}

impl Default for Spiller {
    fn default() -> Self {
        Self {
            urgent_through: AtomicU64::new(0),
            has_work: Notify::new(),
            writes: Arc::new(Semaphore::new(IO_DEPTH)),
            failure: Mutex::default(),
            retry: Retry::default(),
        }
    }
}

/// A block that is being written.
struct Spill {
    hash: u64,
    meta: BlockMeta,
    payload: Pinned<Payload>,
}

impl Spill {
    fn bytes(&self) -> Block {
        Block::new(self.payload.clone(), Source::Memory)
    }
}

impl Manager {
    /// Writing starts when half of the budget is used, so that blocks are on disk by the time that
    /// their memory is needed, and a working set that fits easily is never written.
    fn is_spill_due(&self, queued_bytes: usize) -> bool {
        let sizes = self.pool.sizes;
        queued_bytes >= sizes.transfer_bytes()
            && self.pool.arena.used_bytes() > sizes.budget_bytes / 2
    }

    pub(super) fn spill_if_due(&self, folder: u8, queued_bytes: usize) {
        if self.is_spill_due(queued_bytes) {
            self.disk(folder).spiller.has_work.notify_one();
        }
    }

    /// Has every block that is in memory now written, and returns that moment.
    pub(super) fn spill_everything(&self) -> Arrival {
        let now = self.memory.now();
        for Disk { spiller, .. } in &self.disks {
            spiller.urgent_through.fetch_max(now.0, SeqCst);
            spiller.has_work.notify_one();
        }
        now
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        self.check_open()?;
        self.write_everything().await
    }

    pub(super) async fn write_everything(&self) -> Result<()> {
        let since: Vec<_> = (self.disks.iter().map(|disk| disk.spiller.retry.now())).collect();
        let moment = self.spill_everything();
        for (Disk { store, spiller, .. }, since) in self.disks.iter().zip(since) {
            let outcome = || match self.memory.is_written_through(store.folder.index, moment) {
                // Closing empties the queues without writing them if it has to.
                true if !spiller.retry.is_closed() => Some(Ok(())),
                _ => spiller.retry.check(since).err().map(Err),
            };
            self.progress.until_some(outcome).await?;
        }
        self.sync_removals().await
    }

    pub(super) async fn run_spiller(self: Arc<Self>, folder: u8) {
        let Disk { store, spiller, .. } = self.disk(folder);
        while let Ok(permit) = Arc::clone(&spiller.writes).acquire_owned().await {
            if spiller.failure.lock().is_some() {
                drop(permit);
                self.recover_from_failure(folder).await;
                continue;
            }
            let urgent_through = Arrival(spiller.urgent_through.load(SeqCst));
            let due = (self.memory.queued(folder)).filter(|queued| {
                queued.arrival <= urgent_through || self.is_spill_due(queued.bytes)
            });
            match due.map(|queued| queued.first) {
                Some(first) if first.len > store.packed_bytes() => {
                    self.spill_large(folder, &first, permit)
                }
                Some(first) => {
                    if let Err(error) = self.spill_batch(folder, first, permit).await {
                        *spiller.failure.lock() = Some(error);
                    }
                }
                None => {
                    drop(permit);
                    spiller.has_work.notified().await;
                }
            }
        }
    }

    async fn recover_from_failure(&self, folder: u8) {
        let Disk { spiller, .. } = self.disk(folder);
        // Once no write is running, every block that is marked as being written has failed.
        drop(spiller.writes.acquire_many(IO_DEPTH as u32).await);
        self.memory.requeue(folder);
        let failure = spiller.failure.lock().take();
        if let Some(pause) = failure.and_then(|error| spiller.retry.failed(&error)) {
            self.progress.notify();
            tokio::time::sleep(pause).await;
        }
    }

    async fn spill_batch(
        self: &Arc<Self>,
        folder: u8,
        first: Pinned<Payload>,
        permit: OwnedSemaphorePermit,
    ) -> Result<()> {
        let store = &self.disk(folder).store;
        let first_bytes = (first.id.as_ref()).map_or(0, |id| store.packed_space(id, &first));
        drop(first);
        let mut batch = store.begin(first_bytes, Purpose::Spill).await?;
        let packed_bytes = store.packed_bytes();
        let taken = self.memory.start_writing(folder, |payload| {
            payload.len <= packed_bytes
                && (payload.id.as_ref()).is_some_and(|id| batch.reserve(id, payload))
        });
        let spills = self.start_spills(taken, batch.file());
        for spill in &spills {
            let (meta, bytes) = (spill.meta.clone(), spill.bytes());
            batch.push(NewBlock { meta, bytes });
        }
        if !spills.is_empty() {
            let (manager, write) = (Arc::clone(self), batch.submit());
            store.spawn(async move {
                match write.await {
                    Ok(written) => manager.finish_spills(folder, spills, written.extents()),
                    Err(error) => manager.fail_spills(folder, spills, error),
                }
                drop(permit);
            });
        }
        Ok(())
    }

    fn spill_large(
        self: &Arc<Self>,
        folder: u8,
        first: &Pinned<Payload>,
        permit: OwnedSemaphorePermit,
    ) {
        let store = &self.disk(folder).store;
        let file = LargeFile::new(store);
        let taken = (self.memory).start_writing(folder, |payload| std::ptr::eq(payload, &**first));
        let spills = self.start_spills(taken, file.enlist());
        let manager = Arc::clone(self);
        store.spawn(async move {
            let Some(spill) = spills.first() else {
                return file.withdraw();
            };
            match (file.finish(&spill.meta, &spill.payload.frames, spill.bytes())).await {
                Ok(extent) => manager.finish_spills(folder, spills, [extent].into_iter()),
                Err(error) => manager.fail_spills(folder, spills, error),
            }
            drop(permit);
        });
    }

    /// Notes in the table where each block is going, so that a remove knows which file to name in
    /// its tombstone. Blocks that have been removed already are left out.
    fn start_spills(&self, taken: Vec<(u64, Pinned<Payload>)>, file: &Arc<DataFile>) -> Vec<Spill> {
        let start = |(hash, payload): (u64, Pinned<Payload>)| {
            let mut shard = self.table.shard(hash);
            let entry =
                (shard.get(hash, payload.id.as_ref()?)).filter(|entry| entry.holds(&payload))?;
            entry.disk = DiskCopy::Writing(Arc::clone(file));
            let meta = entry.meta.clone();
            Some(Spill { hash, meta, payload })
        };
        taken.into_iter().filter_map(start).collect()
    }

    fn finish_spills(&self, folder: u8, spills: Vec<Spill>, extents: impl Iterator<Item = Extent>) {
        let Disk { store, spiller, .. } = self.disk(folder);
        let (mut promised_bytes, mut spilled_bytes) = (0, 0);
        for (Spill { hash, meta, .. }, extent) in spills.iter().zip(extents) {
            spilled_bytes += meta.len;
            match self.table.shard(*hash).current(*hash, &meta.id, meta.generation) {
                Some(entry) => {
                    promised_bytes += store.space_for(&meta.id, meta.len);
                    store.adopt(meta, &extent);
                    entry.disk = extent.into();
                }
                // The remove has queued its tombstone.
                None => store.note_garbage(&extent.file),
            }
        }
        store.folder.space.refund(promised_bytes);
        count(&self.counters.spilled_bytes, spilled_bytes);
        (self.memory).written(spills.into_iter().map(|spill| spill.payload));
        spiller.retry.succeeded();
        self.progress.notify();
    }

    fn fail_spills(&self, folder: u8, spills: Vec<Spill>, error: Error) {
        for Spill { hash, meta, .. } in spills {
            if let Some(entry) = self.table.shard(hash).current(hash, &meta.id, meta.generation) {
                entry.disk = DiskCopy::Promised { folder };
            }
        }
        let spiller = &self.disk(folder).spiller;
        *spiller.failure.lock() = Some(error);
        spiller.has_work.notify_one();
    }
}
