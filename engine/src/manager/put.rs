//! A put whose bytes are all at hand.

use std::sync::Arc;

use bytes::Buf;

use super::placement::Choice;
use super::{Manager, Put, Upload};
use crate::arena::{Alignment, Buffer, ChunkPosition, Pinned};
use crate::block::Payload;
use crate::codec::Framer;
use crate::disk::Promise;
use crate::limits::{CPU_CACHE_BYTES, FRAME_BYTES};
use crate::{BlockId, Compression, Error, Result, StorageLevel};

/// The block in memory, if the put asked for a pin and the block went through memory whole.
pub(crate) type Pin = Option<Pinned<Payload>>;

impl Manager {
    pub(crate) async fn put(self: &Arc<Self>, put: Put, mut data: impl Buf) -> Result<Pin> {
        self.check_put(&put)?;
        let len = data.remaining();
        let fits_memory = len <= self.largest_in_memory(put.level);
        // How much disk a compressed block takes is known only once it is written.
        let promise = match fits_memory || put.attributes.compression() == Compression::None {
            true => self.promise_if_needed(&put, len as u64).await?,
            false => None,
        };
        let buffer = match fits_memory {
            true => self.allocate(len, Alignment::of_block(len), put.level).await?,
            false => None,
        };
        let Some(mut buffer) = buffer else {
            if !put.level.uses_disk() {
                return Err(self.memory_full(&put.id, len as u64));
            }
            let upload = Upload::past_memory(Arc::clone(self), put, len as u64, promise);
            return Box::pin(upload.store(data)).await;
        };

        let (mut position, mut framer, mut left) =
            (ChunkPosition::default(), Framer::default(), len);
        let is_cold = self.pool.arena.used_bytes() > CPU_CACHE_BYTES;
        while left > 0 {
            // A frame at a time, so that the checksum finds the bytes in the CPU's cache.
            let chunk = data.chunk();
            let piece = &chunk[..chunk.len().min(left).min(FRAME_BYTES)];
            assert!(!piece.is_empty(), "a Buf has fewer bytes than it said");
            if is_cold {
                buffer.copy_in_cold(&mut position, piece);
            } else {
                buffer.copy_in(&mut position, piece);
            }
            if promise.is_some() {
                framer.update(piece);
            }
            let count = piece.len();
            data.advance(count);
            left -= count;
        }
        self.commit(&put, put.payload(buffer, len as u64, framer.finish()), promise).await
    }

    /// Commits a block that the caller has built in memory from [`Manager::work_buffer`].
    pub(crate) async fn put_built(self: &Arc<Self>, put: &Put, payload: Payload) -> Result<Pin> {
        if !put.level.uses_disk() && !payload.buffer.is_in(&self.pool.arena) {
            return Err(self.memory_full(&put.id, payload.len));
        }
        let promise = self.promise_if_needed(put, payload.len).await?;
        self.commit(put, payload, promise).await
    }

    /// Memory in which to build a block: from the arena, unless that is all pinned.
    pub(crate) async fn work_buffer(&self, len: usize) -> Result<Buffer> {
        let level = StorageLevel::MEMORY_AND_DISK;
        let buffer = self.allocate(len, Alignment::of_block(len), level).await?;
        buffer.map_or_else(|| self.pool.staging(len), Ok)
    }

    async fn promise_if_needed(self: &Arc<Self>, put: &Put, len: u64) -> Result<Option<Promise>> {
        match put.level.uses_disk() {
            true => self.promise(put, len, Choice::Spread).await.map(Some),
            false => Ok(None),
        }
    }

    /// Above this size a block streams to disk, or without a disk is refused.
    pub(crate) fn largest_in_memory(&self, level: StorageLevel) -> usize {
        let sizes = self.pool.sizes();
        match (level.uses_memory(), level.uses_disk()) {
            (true, false) => sizes.budget_bytes,
            (true, true) => sizes.cached_bytes(),
            (false, _) => sizes.packed_bytes(),
        }
    }

    pub(crate) fn memory_full(&self, id: &BlockId, size_bytes: u64) -> Error {
        Error::MemoryFull {
            id: id.clone(),
            size_bytes,
            budget_bytes: self.pool.sizes().budget_bytes as u64,
            pinned_bytes: self.memory.pinned_bytes() as u64,
        }
    }
}
