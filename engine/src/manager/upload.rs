//! A put whose bytes arrive over time. It fills arena memory for as long as it can get more, and
//! then goes on into a file of its own.

use std::sync::Arc;

use bytes::Buf;

use super::download::Stream;
use super::{Manager, Put};
use crate::Result;
use crate::arena::{Alignment, Buffer, ChunkPosition};
use crate::codec::Framer;
use crate::disk::{LargeFile, Promise};
use crate::limits::{FRAME_BYTES, MAX_SEGMENT_BYTES, PAGE_BYTES};

pub(crate) struct Upload {
    manager: Arc<Manager>,
    pub(crate) put: Put,
    /// The size that the caller expects, or zero.
    pub(crate) hint_bytes: u64,
    len: u64,
    framer: Framer,
    /// Full buffers that have not gone to the file.
    filled: Option<Buffer>,
    /// The buffer being filled, which is whole pages.
    current: Option<Buffer>,
    position: ChunkPosition,
    promise: Option<Promise>,
    /// Set once the block has given up on staying in memory.
    stream: Option<Stream>,
    file: Option<LargeFile>,
    /// How much of the block has gone to the file, and how much the file has space for.
    streamed_bytes: u64,
    allocated_bytes: u64,
}

impl Upload {
    pub(crate) fn new(manager: Arc<Manager>, put: Put) -> Self {
        Self {
            manager,
            put,
            hint_bytes: 0,
            len: 0,
            framer: Framer::default(),
            filled: None,
            current: None,
            position: ChunkPosition::default(),
            promise: None,
            stream: None,
            file: None,
            streamed_bytes: 0,
            allocated_bytes: 0,
        }
    }

    /// For a block of known size that has disk space and cannot have memory.
    pub(super) fn past_memory(manager: Arc<Manager>, put: Put, len: u64, promise: Promise) -> Self {
        Self {
            hint_bytes: len,
            promise: Some(promise),
            stream: Some(Stream::start(&manager)),
            ..Self::new(manager, put)
        }
    }

    pub(super) async fn store(mut self, mut data: impl Buf) -> Result<()> {
        while self.fill_from(&mut data) {
            self.grow().await?;
        }
        self.finish().await.map(drop)
    }

    /// The memory that the next bytes go into. When it is empty, call [`Upload::grow`].
    pub(crate) fn spare(&mut self) -> &mut [u8] {
        (self.current.as_mut()).map_or(&mut [], |buffer| buffer.spare(self.position))
    }

    /// Takes in the first `count` bytes of [`Upload::spare`].
    pub(crate) fn advance(&mut self, count: usize) {
        let spare =
            (self.current.as_ref()).map_or(&[][..], |buffer| buffer.bytes_at(self.position));
        assert!(count <= spare.len(), "advanced past the spare memory of a writer");
        if self.put.level.uses_disk() {
            self.framer.update(&spare[..count]);
        }
        if let Some(buffer) = &self.current {
            buffer.advance(&mut self.position, count);
        }
        self.len += count as u64;
    }

    /// Copies what there is room for, and says whether any of `data` is left.
    pub(crate) fn fill_from(&mut self, data: &mut impl Buf) -> bool {
        loop {
            let spare = self.spare();
            // A frame at a time, so that the checksum finds the bytes in the CPU's cache.
            let count = spare.len().min(data.remaining()).min(FRAME_BYTES);
            if count == 0 {
                return data.has_remaining();
            }
            data.copy_to_slice(&mut spare[..count]);
            self.advance(count);
        }
    }

    /// Replaces the current buffer, which is full, with an empty one.
    pub(crate) async fn grow(&mut self) -> Result<()> {
        if self.len == 0 {
            self.manager.check_put(&self.put)?;
            if self.hint_bytes > 0 {
                self.promise_for(self.hint_bytes).await?;
            }
        }
        self.manager.check_open()?;
        self.retire_current();
        if self.stream.is_none() {
            self.current = self.more_memory().await?;
            if self.current.is_some() {
                return Ok(());
            }
            if !self.put.level.uses_disk() {
                let size_bytes = self.hint_bytes.max(self.len + 1);
                return Err(self.manager.memory_full(&self.put.id, size_bytes));
            }
        }
        let stream = (self.stream).get_or_insert_with(|| Stream::start(&self.manager));
        let (piece_bytes, depth) = stream.share();
        if let Some(filled) = self.filled.take() {
            let bytes = self.manager.pool.freeze(filled);
            self.file_for(self.len, true).await?.append(&bytes, depth).await?;
            self.streamed_bytes = self.len;
        }
        self.current = Some(self.manager.stream_buffer(piece_bytes, PAGE_BYTES)?);
        Ok(())
    }

    fn retire_current(&mut self) {
        self.position = ChunkPosition::default();
        match (&mut self.filled, self.current.take()) {
            (Some(filled), Some(current)) => filled.append(current),
            (None, current) => self.filled = current,
            (Some(_), None) => {}
        }
    }

    /// The rest of the hint in one piece. Past the hint, pieces double from one page.
    async fn more_memory(&self) -> Result<Option<Buffer>> {
        let (manager, level) = (&self.manager, self.put.level);
        let limit = manager.largest_in_memory(level) as u64;
        if self.hint_bytes > limit || self.len > limit {
            return Ok(None);
        }
        let wanted = match self.len.checked_sub(self.hint_bytes) {
            Some(past_hint) => (past_hint as usize).min(manager.pool.sizes.transfer_bytes()),
            None => (self.hint_bytes - self.len) as usize,
        };
        let wanted = Alignment::Page.round_up(wanted.max(1));
        match manager.allocate(wanted, Alignment::Page, level).await? {
            None if !level.uses_disk() && self.len >= self.hint_bytes => {
                manager.allocate(PAGE_BYTES, Alignment::Page, level).await
            }
            buffer => Ok(buffer),
        }
    }

    /// Has disk space set aside for a block of `len`, if the level needs any.
    async fn promise_for(&mut self, len: u64) -> Result<()> {
        let Self { manager, put, .. } = self;
        match &mut self.promise {
            None if put.level.uses_disk() => {
                self.promise = Some(manager.promise(&put.id, len).await?)
            }
            None => {}
            Some(promise) => {
                let store = &manager.disk(promise.folder()).store;
                let bytes = store.space_for(&put.id, len);
                if bytes > promise.bytes() {
                    let more = manager.promise_in(store, &put.id, len, bytes - promise.bytes());
                    promise.merge(more.await?);
                }
            }
        }
        Ok(())
    }

    /// The file, with space for `len` bytes. While `more` may follow, it is given space ahead: up
    /// to the hint, or else as much again, unless the disk is too full for that.
    async fn file_for(&mut self, len: u64, more: bool) -> Result<&mut LargeFile> {
        if len > self.allocated_bytes {
            let ahead = match self.hint_bytes {
                _ if !more => len,
                hint if hint >= len => hint,
                _ => len + len.min(MAX_SEGMENT_BYTES as u64),
            };
            self.promise_for(len).await?;
            self.allocated_bytes = if self.try_promise_for(ahead) { ahead } else { len };
        }
        let folder = self.promise.as_ref().map_or(0, Promise::folder);
        let file =
            (self.file).get_or_insert_with(|| LargeFile::new(&self.manager.disk(folder).store));
        file.allocate(self.allocated_bytes).await?;
        Ok(file)
    }

    fn try_promise_for(&mut self, len: u64) -> bool {
        self.promise.as_mut().is_some_and(|promise| {
            let store = &self.manager.disk(promise.folder()).store;
            let more = store.space_for(&self.put.id, len).saturating_sub(promise.bytes());
            (store.folder.try_promise(more)).is_some_and(|more| {
                promise.merge(more);
                true
            })
        })
    }

    /// Commits the block, and returns its size.
    pub(crate) async fn finish(mut self) -> Result<u64> {
        let len = self.len;
        self.manager.check_put(&self.put)?;
        self.promise_for(len).await?;
        if self.file.is_some() {
            // A put that waits for this one's claim should not wait for the whole file.
            self.file_for(len, false).await?.settle(0).await?;
        }
        self.retire_current();
        let rest = self.trimmed((len - self.streamed_bytes) as usize)?;
        let Self { manager, put, mut promise, .. } = self;
        if let Some(promise) = &mut promise {
            promise.shrink_to(manager.disk(promise.folder()).store.space_for(&put.id, len));
        }
        let frames = self.framer.finish();
        match (self.file, promise) {
            (Some(file), Some(promise)) => {
                let rest = manager.pool.freeze(rest).slice(..len - self.streamed_bytes);
                (manager.commit_large(&put, file, (rest, len, frames), promise)).await?;
            }
            (_, promise) => manager.commit(&put, (rest, len, frames), promise).await?,
        }
        Ok(len)
    }

    /// The buffer that holds the last `len` bytes, and no more memory than they need.
    fn trimmed(&mut self, len: usize) -> Result<Buffer> {
        let (pool, align) = (&self.manager.pool, Alignment::of_block(len));
        // Cutting a small block out of a page would leave a hole that no writer can use.
        if align == Alignment::Line
            && self.stream.is_none()
            && let Some(mut exact) = self.manager.allocate_for_cache(len, align)
        {
            let (mut position, mut left) = (ChunkPosition::default(), len);
            for chunk in self.filled.iter().flat_map(Buffer::chunks) {
                let count = chunk.len().min(left);
                exact.copy_in(&mut position, &chunk[..count]);
                left -= count;
            }
            pool.count_copy(len as u64);
            self.filled = None;
            return Ok(exact);
        }
        let Some(mut buffer) = self.filled.take() else {
            return (pool.arena.allocate(0, align))
                .ok_or_else(|| self.manager.memory_full(&self.put.id, 0));
        };
        drop(buffer.split_off(align.round_up(len)));
        Ok(buffer)
    }
}
