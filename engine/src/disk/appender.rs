//! Group commit: blocks and tombstones that callers are waiting for share writes and syncs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batch::{NewBlock, Purpose, tombstone_bytes};
use super::{DataFile, DiskStore, Extent};
use crate::codec::Tombstone;
use crate::limits::IO_DEPTH;
use crate::retry::Retry;
use crate::signal::Signal;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Appender {
    queue: Mutex<Work>,
    has_work: Notify,
    /// Tombstones become durable in the order that they were queued, so two counts track them.
    queued_tombstones: AtomicU64,
    durable_tombstones: AtomicU64,
    retry: Retry,
    round_done: Signal,
}

#[derive(Default)]
struct Work {
    blocks: VecDeque<Append>,
    tombstones: VecDeque<Tombstone>,
}

struct Append {
    block: NewBlock,
    purpose: Purpose,
    done: Box<dyn FnOnce(NewBlock, Result<Extent>) + Send>,
}

impl Appender {
    pub(super) fn clear(&self) {
        let work = std::mem::take(&mut *self.queue.lock());
        drop(work);
        self.retry.close();
        self.round_done.notify();
    }
}

impl DiskStore {
    /// Writes a block and calls `done` on a core, before its segment can be compacted.
    pub(crate) fn append(
        &self,
        block: NewBlock,
        purpose: Purpose,
        done: impl FnOnce(NewBlock, Result<Extent>) + Send + 'static,
    ) {
        let done = Box::new(done);
        (self.appender.queue.lock().blocks).push_back(Append { block, purpose, done });
        self.appender.has_work.notify_one();
    }

    pub(crate) fn queue_tombstone(&self, tombstone: Tombstone) {
        let mut queue = self.appender.queue.lock();
        queue.tombstones.push_back(tombstone);
        self.appender.queued_tombstones.fetch_add(1, SeqCst);
        drop(queue);
        self.appender.has_work.notify_one();
    }

    /// A tombstone is in `holder`, and is needed for as long as its target exists.
    pub(crate) fn count_tombstone(&self, holder: &Arc<DataFile>, tombstone: &Tombstone) {
        if let Some(target) = self.file(tombstone.file) {
            holder.add_tombstone(&target, tombstone_bytes(tombstone));
        }
    }

    /// Returns once every tombstone that is queued now is durable.
    pub(crate) async fn sync_tombstones(&self) -> Result<()> {
        let appender = &self.appender;
        let wanted = appender.queued_tombstones.load(SeqCst);
        let is_durable = || appender.durable_tombstones.load(SeqCst) >= wanted;
        if is_durable() {
            return Ok(());
        }
        let since = appender.retry.now();
        let outcome = || match is_durable() {
            true => Some(Ok(())),
            false => appender.retry.check(since).err().map(Err),
        };
        appender.round_done.until_some(outcome).await
    }

    /// Whatever arrives during one round of writes goes into the next.
    pub(crate) async fn run_appender(self: Arc<Self>) {
        let appender = &self.appender;
        let mut work = Work::default();
        loop {
            {
                let mut queue = appender.queue.lock();
                work.blocks.append(&mut queue.blocks);
                work.tombstones.append(&mut queue.tombstones);
            }
            if work.blocks.is_empty() && work.tombstones.is_empty() {
                appender.has_work.notified().await;
                continue;
            }
            let mut pause = None;
            match self.write_round(&mut work).await {
                Ok(()) => appender.retry.succeeded(),
                Err(error) => {
                    pause = appender.retry.failed(&error);
                    for append in work.blocks.drain(..pause.map_or(0, |_| work.blocks.len())) {
                        (append.done)(append.block, Err(error.clone()));
                    }
                }
            }
            appender.round_done.notify();
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
        }
    }

    /// Writes a few batches at once, and leaves in `work` what did not fit or did not succeed.
    async fn write_round(self: &Arc<Self>, work: &mut Work) -> Result<()> {
        let (mut writes, mut appends) = (Vec::new(), Vec::new());
        let mut taken_tombstones = 0;
        let mut failure: Option<Error> = None;
        // A tombstone whose target has gone is not needed.
        let is_needed = |tombstone: &Tombstone| self.file(tombstone.file).is_some();
        while writes.len() < IO_DEPTH {
            let rest = work.tombstones.range(taken_tombstones..);
            taken_tombstones += rest.take_while(|tombstone| !is_needed(tombstone)).count();
            let begun = match (work.tombstones.get(taken_tombstones), work.blocks.front()) {
                (Some(tombstone), _) => self.begin(tombstone_bytes(tombstone), Purpose::Reclaim),
                (None, Some(append)) => self.begin(append.block.record_bytes(), append.purpose),
                (None, None) => break,
            };
            let Ok(mut batch) = begun.await.map_err(|error| failure = Some(error)) else {
                break;
            };
            let rest = work.tombstones.range(taken_tombstones..);
            let fits =
                |tombstone: &&_| !is_needed(tombstone) || batch.try_push_tombstone(tombstone);
            taken_tombstones += rest.take_while(fits).count();
            let fits = |append: &&Append| {
                batch.reserve(&append.block.meta.id, append.block.bytes.payload())
            };
            let count = work.blocks.iter().take_while(fits).count();
            let taken: Vec<_> = work.blocks.drain(..count).collect();
            (taken.iter()).for_each(|append| batch.push(append.block.clone()));
            writes.push(batch.submit());
            appends.push(taken);
        }
        let mut all_written = true;
        for (result, taken) in join_all(writes).await.into_iter().zip(appends) {
            match result {
                Ok(written) => {
                    for (append, extent) in taken.into_iter().zip(written.extents()) {
                        (append.done)(append.block, Ok(extent));
                    }
                }
                Err(error) => {
                    (all_written, failure) = (false, Some(error));
                    work.blocks.extend(taken);
                }
            }
        }
        if all_written {
            work.tombstones.drain(..taken_tombstones);
            (self.appender.durable_tombstones).fetch_add(taken_tombstones as u64, SeqCst);
        }
        failure.map_or(Ok(()), Err)
    }
}
