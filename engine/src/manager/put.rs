//! A put whose bytes are all at hand.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Buf;

use super::{Manager, Put, Upload};
use crate::arena::{Alignment, ChunkPosition};
use crate::codec::Framer;
use crate::disk::{DiskStore, Promise};
use crate::limits::FRAME_BYTES;
use crate::{BlockId, Error, Result, StorageLevel};

impl Manager {
    pub(crate) async fn put(self: &Arc<Self>, put: Put, mut data: impl Buf) -> Result<()> {
        self.check_put(&put)?;
        let len = data.remaining();
        let promise = match put.level.uses_disk() {
            true => Some(self.promise(&put.id, len as u64).await?),
            false => None,
        };
        let buffer = match len <= self.largest_in_memory(put.level) {
            true => self.allocate(len, Alignment::of_block(len), put.level).await?,
            false => None,
        };
        let Some(mut buffer) = buffer else {
            let promise = promise.ok_or_else(|| self.memory_full(&put.id, len as u64))?;
            let upload = Upload::past_memory(Arc::clone(self), put, len as u64, promise);
            return Box::pin(upload.store(data)).await;
        };

        let (mut position, mut framer, mut left) =
            (ChunkPosition::default(), Framer::default(), len);
        while left > 0 {
            // A frame at a time, so that the checksum finds the bytes in the CPU's cache.
            let chunk = data.chunk();
            let piece = &chunk[..chunk.len().min(left).min(FRAME_BYTES)];
            assert!(!piece.is_empty(), "a Buf has fewer bytes than it said");
            buffer.copy_in(&mut position, piece);
            if promise.is_some() {
                framer.update(piece);
            }
            let count = piece.len();
            data.advance(count);
            left -= count;
        }
        (self.commit(&put, (buffer, len as u64, framer.finish()), promise)).await
    }

    /// Above this size a block streams to disk, or at `MEMORY_ONLY` is refused.
    pub(super) fn largest_in_memory(&self, level: StorageLevel) -> usize {
        let sizes = self.pool.sizes;
        match (level.uses_memory(), level.uses_disk()) {
            (true, false) => sizes.budget_bytes,
            (true, true) => sizes.cached_bytes(),
            (false, _) => sizes.packed_bytes(),
        }
    }

    pub(super) fn memory_full(&self, id: &BlockId, size_bytes: u64) -> Error {
        Error::MemoryFull {
            id: id.clone(),
            size_bytes,
            budget_bytes: self.pool.sizes.budget_bytes as u64,
            pinned_bytes: self.memory.pinned_bytes() as u64,
        }
    }

    /// Sets disk space aside for a block, in the next folder that has it.
    pub(super) async fn promise(self: &Arc<Self>, id: &BlockId, len: u64) -> Result<Promise> {
        let first = match self.disks.len() {
            1 => 0,
            count => self.next_folder.fetch_add(1, Relaxed) % count,
        };
        let (before, after) = self.disks.split_at(first);
        let stores = || after.iter().chain(before).map(|disk| &disk.store);
        let at_once = |store: &Arc<DiskStore>| store.folder.try_promise(store.space_for(id, len));
        if let Some(promise) = stores().find_map(at_once) {
            return Ok(promise);
        }
        let mut outcome = Err(Error::Closed);
        for store in stores() {
            outcome = Box::pin(self.promise_in(store, id, len, store.space_for(id, len))).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Sets `bytes` aside in one folder for a block of `len`, compacting if that is what it takes.
    pub(super) async fn promise_in(
        self: &Arc<Self>,
        store: &DiskStore,
        id: &BlockId,
        len: u64,
        bytes: u64,
    ) -> Result<Promise> {
        let folder = &store.folder;
        let promise = match folder.try_promise(bytes) {
            Some(promise) => Some(promise),
            None => self.make_room(folder.index, bytes).await?,
        };
        promise.ok_or_else(|| Error::DiskFull {
            id: id.clone(),
            size_bytes: len,
            dir: Arc::clone(folder.path()),
            left_bytes: folder.space.left(),
            limit_bytes: (folder.space.limit_bytes)
                .filter(|&limit| limit <= folder.space.capacity()),
        })
    }
}
