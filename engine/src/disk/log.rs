//! The folder's open segment: starting one, sealing it, and picking it up again after a close.

use std::sync::Arc;

use super::batch::{Batch, Purpose};
use super::names::FileKind;
use super::segment::{Segment, write_index};
use super::usage::{Phase, Usage};
use super::{DataFile, DiskStore};
use crate::codec::{Directory, DirectoryKind};
use crate::limits::round_up_to_page;
use crate::{Error, Result};

#[derive(Default)]
pub(super) enum Log {
    #[default]
    Empty,
    /// The newest segment was closed cleanly. It is not touched until there is something to append.
    Closed {
        file: Arc<DataFile>,
        end: u64,
        index: Vec<u8>,
    },
    Open(Arc<Segment>),
}

impl Log {
    fn file(&self) -> Option<&Arc<DataFile>> {
        match self {
            Self::Empty => None,
            Self::Closed { file, .. } => Some(file),
            Self::Open(segment) => Some(&segment.file),
        }
    }
}

impl DiskStore {
    /// Starts a batch that has room for a record of `first_bytes`. No other batch starts until this
    /// one is submitted.
    pub(crate) async fn begin(
        self: &Arc<Self>,
        first_bytes: u64,
        purpose: Purpose,
    ) -> Result<Batch<'_>> {
        let needed = round_up_to_page(first_bytes + Batch::OVERHEAD_BYTES);
        let mut log = self.log.lock().await;
        loop {
            match std::mem::take(&mut *log) {
                Log::Open(segment) if segment.room_bytes() >= needed => {
                    *log = Log::Open(Arc::clone(&segment));
                    if purpose != Purpose::Spill {
                        segment.prepare_small_commits().await;
                    }
                    return Ok(Batch::new(self, log, segment, purpose));
                }
                Log::Closed { file, end, index } if end + needed <= self.folder.space.segment() => {
                    match self.extend(&file, end, needed, purpose).await {
                        Ok(segment) => *log = Log::Open(Arc::new(segment.with_index(index))),
                        Err(_) => self.seal(Log::Closed { file, end, index }),
                    }
                }
                full => {
                    self.seal(full);
                    match self.create_segment(needed, purpose).await {
                        Ok(segment) => *log = Log::Open(segment),
                        Err(error) => return Err(self.folder.note_failure(error).await),
                    }
                }
            }
        }
    }

    async fn create_segment(&self, needed: u64, purpose: Purpose) -> Result<Arc<Segment>> {
        // It is hidden until it has its space, so that a failure leaves nothing behind.
        let file = DataFile::hidden(&self.folder, self.take_number(), FileKind::Segment);
        let _descriptor = file.create().await?;
        let segment = self.extend(&file, 0, needed, purpose).await?;
        file.set_hidden(false).await?;
        self.register(&file);
        Ok(Arc::new(segment))
    }

    /// Allocates the rest of a segment. On a nearly full filesystem it settles for less, and work
    /// that frees space may spend the folder's reserve.
    async fn extend(
        &self,
        file: &Arc<DataFile>,
        end: u64,
        needed: u64,
        purpose: Purpose,
    ) -> Result<Segment> {
        let descriptor = file.open().await?;
        let folder = &self.folder;
        let is_whole = folder.restore_ballast().await;
        let frees_space = matches!(purpose, Purpose::Remove | Purpose::Compact);
        if !frees_space {
            is_whole?;
        }
        let full = folder.space.segment().saturating_sub(end);
        let wanted = || match purpose == Purpose::Remove && folder.is_short_of_space() {
            // A short segment is sealed soon, and so gives back soon the padding of its tombstones.
            true => round_up_to_page(full / 8).max(needed),
            false => full.max(needed),
        };
        let mut room = wanted();
        while let Err(error) = file.allocate(end..end + room).await {
            if !matches!(error, Error::NoSpace { .. }) {
                return Err(error);
            }
            // A failed allocation may keep what it got.
            file.truncate(end).await?;
            room = match room {
                _ if frees_space && folder.drop_ballast().await => wanted(),
                _ if room > needed => round_up_to_page(room / 2).max(needed),
                _ => return Err(error),
            };
        }
        Ok(Segment::new(Arc::clone(file), descriptor, end..end + room))
    }

    /// Ends the open segment, so that it can be compacted, if `is_due` says so.
    pub(super) async fn seal_if(self: &Arc<Self>, is_due: impl FnOnce(&Usage) -> bool) {
        let mut log = self.log.lock().await;
        if log.file().is_some_and(|file| is_due(&file.usage.lock())) {
            self.seal(std::mem::take(&mut *log));
        }
    }

    /// Ends the open segment so that the next open can append to it.
    pub(crate) async fn close_log(self: &Arc<Self>) {
        let log = std::mem::take(&mut *self.log.lock().await);
        if let Log::Open(_) = log {
            self.finish(log, DirectoryKind::OpenIndex).await;
            let _ = self.folder.restore_ballast().await;
        }
    }

    fn seal(self: &Arc<Self>, log: Log) {
        let (store, chore) = (Arc::clone(self), self.folder.start_chore());
        self.spawn(async move {
            store.finish(log, DirectoryKind::SealedIndex).await;
            drop(chore);
        });
    }

    async fn finish(&self, log: Log, kind: DirectoryKind) {
        let (file, (end, index, failed)) = match log {
            Log::Empty => return,
            Log::Closed { file, end, index } => (file, (end, index, false)),
            Log::Open(segment) => (Arc::clone(&segment.file), segment.finish().await),
        };
        if end == 0 {
            return self.discard_empty(&file).await;
        }
        let kind = if failed { DirectoryKind::SealedIndex } else { kind };
        write_index(&file, Directory { kind, end, synced: end }, &index).await;
        file.set_phase(Phase::Sealed);
        self.reclaimable.notify_one();
    }

    /// Removes a segment in which no batch was ever acknowledged. It needs no tombstones first, so
    /// a disk that keeps failing does not fill up with such files.
    async fn discard_empty(&self, file: &Arc<DataFile>) {
        let _ = file.truncate(0).await;
        file.resize(0);
        if let Err(error) = self.retire(std::slice::from_ref(file)).await {
            tracing::warn!(%error, "an empty segment is left for compaction");
            file.set_phase(Phase::Sealed);
        }
    }

    /// Runs `work` on the core that writes this folder's log.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        (self.folder.io.cores).spawn_on(self.folder.index.into(), async move {
            work.await;
            Ok(())
        });
    }
}
