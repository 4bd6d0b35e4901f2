//! Streaming a block, or a range of it, within the budget.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures_lite::FutureExt;

use super::get::Found;
use super::{Manager, count};
use crate::arena::Buffer;
use crate::block::resolve_range;
use crate::codec::{FrameTable, Span};
use crate::disk::{DiskBlock, Role};
use crate::io::Task;
use crate::limits::{FRAME_BYTES, IO_DEPTH};
use crate::memory::Reach;
use crate::{Block, BlockId, Error, ReadOptions, Result};

/// A reader's or a writer's part in the memory that streams share.
pub(super) struct Stream(Arc<Manager>);

impl Stream {
    pub(super) fn start(manager: &Arc<Manager>) -> Self {
        manager.streams.fetch_add(1, Relaxed);
        Self(Arc::clone(manager))
    }

    /// The size of its next transfer, and how many it may have running. All streams together aim
    /// for an eighth of the budget.
    pub(super) fn share(&self) -> (usize, usize) {
        let sizes = self.0.pool.sizes;
        let window_bytes = sizes.budget_bytes / 8 / self.0.streams.load(Relaxed);
        let frames = (window_bytes / 2).min(sizes.transfer_bytes()) / FRAME_BYTES;
        let piece_bytes = frames.max(1) * FRAME_BYTES;
        (piece_bytes, (window_bytes / piece_bytes).clamp(1, IO_DEPTH))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
    }
}

/// The pieces of a range, in order.
pub(crate) enum Download {
    Memory(Option<Block>),
    Disk(Box<ReadAhead>),
}

pub(crate) struct ReadAhead {
    stream: Stream,
    source: Arc<(DiskBlock, FrameTable)>,
    range: Range<u64>,
    /// The last span whose read was started.
    started: Span,
    /// Reads run and are checked on the cores, while the caller works on earlier pieces.
    reads: VecDeque<Task<Block>>,
    /// Keeps the bytes of a read-only engine's reader if the writer removes the file.
    _descriptor: Option<Arc<File>>,
}

impl Manager {
    /// Returns the pieces and their total size.
    pub(crate) async fn download(
        self: &Arc<Self>,
        id: &BlockId,
        options: &ReadOptions,
    ) -> Result<Option<(Download, u64)>> {
        let hash = self.table.hash(id);
        let start = |found| self.start_download(hash, id, found, options);
        match self.look_up(hash, id)? {
            None => Ok(None),
            Some(Found::Disk(stored)) => self.follow(hash, stored, start).await,
            Some(found) => start(found).await.map(Some),
        }
    }

    async fn start_download(
        self: &Arc<Self>,
        hash: u64,
        id: &BlockId,
        found: Found,
        options: &ReadOptions,
    ) -> Result<(Download, u64)> {
        let len = match &found {
            Found::Memory(block) => block.len(),
            Found::Disk(stored) => stored.meta.len,
        };
        let range = checked_range(id, &options.range, len)?;
        let size = range.end - range.start;
        let download = match found {
            Found::Memory(block) => Download::Memory(Some(block.slice(range))),
            Found::Disk(stored) => {
                // Caching reads the whole block before its first byte is handed out.
                let is_cacheable = options.cache
                    && size == len
                    && stored.meta.level.uses_memory()
                    && len as usize <= self.pool.sizes.packed_bytes();
                match is_cacheable.then(|| self.memory_for(hash, &stored)).flatten() {
                    Some(buffer) => {
                        Download::Memory(Some(self.read_into(hash, &stored, buffer).await?))
                    }
                    None => self.stream_from_disk(stored, range).await?,
                }
            }
        };
        Ok((download, size))
    }

    pub(super) async fn stream_from_disk(
        self: &Arc<Self>,
        stored: DiskBlock,
        range: Range<u64>,
    ) -> Result<Download> {
        let descriptor = match self.role {
            Role::Reader => {
                Some((stored.extent.file.open().await).map_err(|error| stored.explain(error))?)
            }
            _ => None,
        };
        let frames = stored.read_table().await?;
        count(&self.counters.disk_hits, 1);
        Ok(Download::Disk(Box::new(ReadAhead {
            stream: Stream::start(self),
            source: Arc::new((stored, frames)),
            range,
            started: Span::default(),
            reads: VecDeque::new(),
            _descriptor: descriptor,
        })))
    }
}

fn checked_range(id: &BlockId, range: &impl RangeBounds<u64>, len: u64) -> Result<Range<u64>> {
    let Range { start, end } = resolve_range(range, len);
    if start <= end && end <= len {
        return Ok(start..end);
    }
    Err(Error::OutOfRange {
        id: id.clone(),
        start,
        end: (range.end_bound() != Bound::Unbounded).then_some(end),
        len,
    })
}

impl Download {
    /// After an error it must not be polled again.
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Block>>> {
        let ahead = match self {
            Self::Memory(block) => return Poll::Ready(Ok(block.take())),
            Self::Disk(ahead) => ahead,
        };
        ahead.start_reads()?;
        let Some(read) = ahead.reads.front_mut() else {
            *self = Self::Memory(None);
            return Poll::Ready(Ok(None));
        };
        let piece = ready!(read.poll(cx));
        ahead.reads.pop_front();
        Poll::Ready(piece.map(Some))
    }
}

impl ReadAhead {
    fn start_reads(&mut self) -> Result<()> {
        let manager = &self.stream.0;
        let (stored, frames) = &*self.source;
        let (piece_bytes, depth) = self.stream.share();
        let next = |started: &Span, max_bytes| frames.next_span(started, &self.range, max_bytes);
        while self.reads.len() < depth
            && let Some(mut span) = next(&self.started, piece_bytes)
        {
            let pages_bytes = stored.pages_bytes(&span.bytes);
            let buffer = match manager.allocate_pages(pages_bytes, Reach::Probation) {
                Some(buffer) => buffer,
                None if !self.reads.is_empty() => break,
                // With the budget spoken for, it moves a frame at a time.
                None => {
                    span = next(&self.started, FRAME_BYTES).unwrap_or(span);
                    let pages_bytes = stored.pages_bytes(&span.bytes);
                    manager.stream_buffer(pages_bytes, pages_bytes)?
                }
            };
            self.started = span.clone();
            let read = read_span(Arc::clone(&self.source), span, self.range.clone(), buffer);
            self.reads.push_back(manager.io.cores.spawn(read));
        }
        Ok(())
    }
}

async fn read_span(
    source: Arc<(DiskBlock, FrameTable)>,
    span: Span,
    range: Range<u64>,
    buffer: Buffer,
) -> Result<Block> {
    let (stored, frames) = &*source;
    let bytes = stored.read_span(frames, &span, buffer).await?;
    let Range { start, end } = span.bytes;
    Ok(bytes.slice(range.start.max(start) - start..range.end.min(end) - start))
}
