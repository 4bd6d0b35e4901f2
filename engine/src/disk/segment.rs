//! A segment that is being appended to: the order of its writes, its shared syncs, and its index.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::DataFile;
use super::names::FileKind;
use crate::codec::Directory;
use crate::limits::{KIB, SEGMENT_INDEX_BYTES, round_up_to_page};
use crate::signal::Signal;
use crate::{Block, Error, Result};

const SMALL_BATCH_BYTES: u64 = 32 * KIB as u64;
/// A program that commits only a few blocks never pays for the zeros.
const SMALL_BATCHES_IN_A_RUN: u32 = 8;
const ZEROED_BYTES: u64 = 512 * KIB as u64;

pub(super) struct Segment {
    pub(super) file: Arc<DataFile>,
    /// One descriptor for its whole life, so that no write error goes to another.
    descriptor: Arc<File>,
    capacity_bytes: u64,
    progress: Mutex<Progress>,
    changed: Signal,
}

/// Offsets in the file, where `synced <= written <= end`.
#[derive(Default)]
struct Progress {
    end: u64,
    written: u64,
    synced: u64,
    syncing: bool,
    /// How far zeros have been written ahead of `end`.
    zeroed: u64,
    /// How many of the latest batches in a row were small.
    small_batches: u32,
    /// After a failed write or sync nothing above `synced` is trusted, whatever later syncs say.
    failure: Option<Error>,
    open_batches: usize,
    /// The records of every batch that is durable.
    index: Vec<u8>,
    /// The size that the index will have once every batch is.
    index_bytes: usize,
}

/// The place of one batch. The segment is not sealed while this is held.
pub(super) struct Placement {
    pub(super) segment: Arc<Segment>,
    pub(super) range: Range<u64>,
    /// How far the segment had been synced when the batch was placed.
    pub(super) synced: u64,
}

impl Segment {
    /// Appends within `room`, below which everything is durable.
    pub(super) fn new(file: Arc<DataFile>, descriptor: Arc<File>, room: Range<u64>) -> Self {
        Self {
            file,
            descriptor,
            capacity_bytes: room.end,
            progress: Mutex::new(Progress {
                end: room.start,
                written: room.start,
                synced: room.start,
                ..Progress::default()
            }),
            changed: Signal::default(),
        }
    }

    /// Gives it the records that it already holds.
    pub(super) fn with_index(mut self, index: Vec<u8>) -> Self {
        let progress = self.progress.get_mut();
        (progress.index_bytes, progress.index) = (index.len(), index);
        self
    }

    /// How many more bytes it takes.
    pub(super) fn room_bytes(&self) -> u64 {
        let progress = self.progress.lock();
        if progress.failure.is_some() || progress.index_bytes >= SEGMENT_INDEX_BYTES {
            return 0;
        }
        self.capacity_bytes - progress.end
    }

    /// The first write to allocated space changes the file's metadata, which its sync then has to
    /// write too. In a run of small commits that is much of the wait, so zeros are written ahead.
    pub(super) async fn prepare_small_commits(&self) {
        let range = {
            let Progress { end, zeroed, small_batches, .. } = *self.progress.lock();
            if small_batches < SMALL_BATCHES_IN_A_RUN
                || zeroed > end
                || !self.file.folder.is_durable()
            {
                return;
            }
            end..self.capacity_bytes.min(end + ZEROED_BYTES)
        };
        // No batch is placed while this runs, and a failure here only leaves the slower way.
        if let Ok(zeros) = self.file.folder.pool.stage((range.end - range.start) as usize, []) {
            let _ = self.file.write(range.start, vec![zeros], false).await;
        }
        self.progress.lock().zeroed = range.end;
    }

    pub(super) fn place(self: &Arc<Self>, batch_bytes: u64, records_bytes: usize) -> Placement {
        let mut progress = self.progress.lock();
        let range = progress.end..progress.end + batch_bytes;
        progress.end = range.end;
        progress.index_bytes += records_bytes;
        progress.open_batches += 1;
        progress.small_batches =
            if batch_bytes <= SMALL_BATCH_BYTES { progress.small_batches + 1 } else { 0 };
        self.file.resize(range.end + progress.index_bytes as u64);
        Placement { segment: Arc::clone(self), range, synced: progress.synced }
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.changed.notify();
    }

    /// Waits for every batch, and returns where the durable ones end, their index, and whether the
    /// segment has failed.
    pub(super) async fn finish(&self) -> (u64, Vec<u8>, bool) {
        (self.changed.until(|| self.progress.lock().open_batches == 0)).await;
        let mut progress = self.progress.lock();
        let index = std::mem::take(&mut progress.index);
        (progress.synced, index, progress.failure.is_some())
    }
}

impl Placement {
    /// Writes the batch, and returns once it and every batch before it are durable.
    pub(super) async fn write(
        &self,
        parts: Result<Vec<Block>>,
        records: &[u8],
        urgent: bool,
    ) -> Result<()> {
        let Self { segment, range, .. } = self;
        let durable = segment.file.folder.is_durable();
        // With nothing else to share a sync with, one durable write beats a write and a sync.
        let alone = durable && urgent && self.synced == range.start && range.start > 0;
        let write = async {
            let turn =
                if urgent { None } else { Some(segment.file.folder.spill_writes.acquire().await) };
            segment.file.write(range.start, parts?, alone).await?;
            if turn.is_some() {
                // A disk tends to finish its writes together. The next ones go to it before any of
                // these is followed up.
                drop(turn);
                tokio::task::yield_now().await;
            }
            segment.file.check_linked(&segment.descriptor)
        };
        if let Err(error) = write.await {
            segment.update(|progress| progress.fail(error));
        }
        let is_next = |progress: &Progress| progress.written == range.start;
        self.until(is_next).await?;
        segment.update(|progress| {
            progress.written = range.end;
            if alone || !durable {
                progress.mark_synced(range.end);
            }
        });
        self.sync().await?;
        segment.progress.lock().index.extend_from_slice(records);
        Ok(())
    }

    /// One sync runs at a time, and covers every batch that was written when it started.
    async fn sync(&self) -> Result<()> {
        let Self { segment, range, .. } = self;
        loop {
            (self.until(|progress| !progress.syncing || progress.synced >= range.end)).await?;
            let (is_first, covered) = {
                let mut progress = segment.progress.lock();
                if progress.synced >= range.end {
                    return Ok(());
                }
                if std::mem::replace(&mut progress.syncing, true) {
                    continue;
                }
                (progress.synced == 0, progress.written)
            };
            let mut result = segment.file.sync().await;
            // Its name is made durable only now, so that starting a segment holds up no writes.
            if is_first && result.is_ok() {
                result = segment.file.folder.sync().await;
            }
            segment.update(|progress| {
                progress.syncing = false;
                match result {
                    Ok(()) => progress.mark_synced(covered),
                    Err(error) => progress.fail(error),
                }
            });
        }
    }

    /// Waits for `ready`, or for a failure that this batch is not safe from.
    async fn until(&self, ready: impl Fn(&Progress) -> bool) -> Result<()> {
        let check = || {
            let progress = self.segment.progress.lock();
            match &progress.failure {
                Some(error) if progress.synced < self.range.end => Some(Err(error.clone())),
                _ => ready(&progress).then_some(Ok(())),
            }
        };
        self.segment.changed.until_some(check).await
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.segment.update(|progress| progress.open_batches -= 1);
    }
}

impl Progress {
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    fn mark_synced(&mut self, offset: u64) {
        if self.failure.is_none() {
            self.synced = offset;
        }
    }
}

/// Cuts a segment to its durable end, and writes its index beside it.
///
/// The index repeats what the batches say. If it cannot be written, the next open reads those.
pub(super) async fn write_index(file: &Arc<DataFile>, directory: Directory, records: &[u8]) {
    let end = directory.end;
    let len = Directory::HEADER_BYTES + records.len();
    let write = async {
        file.truncate(end).await?;
        let header = directory.header(file.origin(0), records);
        let pages = file.folder.pool.stage(len, [&header[..], records])?;
        let index = DataFile::hidden(&file.folder, file.number, FileKind::Index);
        let _descriptor = index.create().await?;
        index.write(0, vec![pages], file.folder.is_durable()).await?;
        index.set_hidden(false).await
    };
    if let Err(error) = write.await {
        tracing::warn!(%error, "a segment is left without an index");
    }
    file.resize(end + round_up_to_page(len as u64));
}
