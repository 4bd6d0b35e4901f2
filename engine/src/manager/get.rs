//! Finding a block, and bringing it back from disk.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::{Manager, count};
use crate::arena::{Alignment, Buffer, prefetch};
use crate::disk::{DiskBlock, Role, is_missing_file};
use crate::limits::GET_MANY_DEPTH;
use crate::memory::Reach;
use crate::{Block, BlockId, Result, Source};

/// A read-only engine looks at its folders this many times for a block that keeps being moved.
const MAX_REFRESHES: usize = 8;

/// How many lookups of one `get_many` have their cache misses overlapped.
const LOOKUP_GROUP: usize = 32;

pub(super) enum Found {
    Memory(Block),
    Disk(DiskBlock),
}

impl Manager {
    #[inline]
    pub(crate) async fn get(self: &Arc<Self>, id: &BlockId) -> Result<Option<Block>> {
        let hash = self.table.hash(id);
        if let Some(block) = self.memory.find(hash, id) {
            return Ok(Some(block));
        }
        match self.look_up(hash, id)? {
            None => Ok(None),
            Some(Found::Memory(block)) => Ok(Some(block)),
            Some(Found::Disk(stored)) => Box::pin(self.get_from_disk(hash, stored)).await,
        }
    }

    pub(crate) async fn get_many(self: &Arc<Self>, ids: &[BlockId]) -> Result<Vec<Option<Block>>> {
        self.check_open()?;
        let (mut blocks, mut on_disk) = (Vec::with_capacity(ids.len()), Vec::new());
        for group in ids.chunks(LOOKUP_GROUP) {
            let mut hashes = [0; LOOKUP_GROUP];
            for (hash, id) in hashes.iter_mut().zip(group) {
                *hash = self.table.hash(id);
                self.pool.slots.prefetch_bucket(*hash);
            }
            (hashes[..group.len()].iter()).for_each(|&hash| self.pool.slots.prefetch_slots(hash));
            for (&hash, id) in hashes.iter().zip(group) {
                let block = match self.memory.find(hash, id) {
                    Some(block) => Some(block),
                    None => match self.look_up(hash, id)? {
                        None => None,
                        Some(Found::Memory(block)) => Some(block),
                        Some(Found::Disk(stored)) => {
                            on_disk.push((blocks.len(), hash, stored));
                            None
                        }
                    },
                };
                if let Some(block) = &block {
                    prefetch(bytes::Buf::chunk(block).as_ptr());
                }
                blocks.push(block);
            }
        }
        if !on_disk.is_empty() {
            let read = |(index, hash, stored)| async move {
                (index, self.get_from_disk(hash, stored).await)
            };
            let mut reads = stream::iter(on_disk).map(read).buffer_unordered(GET_MANY_DEPTH);
            while let Some((index, block)) = reads.next().await {
                blocks[index] = block?;
            }
        }
        Ok(blocks)
    }

    pub(super) fn look_up(&self, hash: u64, id: &BlockId) -> Result<Option<Found>> {
        let mut shard = self.table.shard(hash);
        let Some(entry) = shard.get(hash, id) else {
            return self.check_open().map(|()| None);
        };
        Ok(match &entry.resident {
            Some(payload) => Some(Found::Memory(self.memory.hit(hash, payload))),
            None => entry.on_disk().map(Found::Disk),
        })
    }

    async fn get_from_disk(
        self: &Arc<Self>,
        hash: u64,
        stored: DiskBlock,
    ) -> Result<Option<Block>> {
        let read = |found| async move {
            match found {
                Found::Memory(block) => Ok(block),
                Found::Disk(stored) => self.read_whole(hash, &stored).await,
            }
        };
        self.follow(hash, stored, read).await
    }

    /// Calls `read` on a block, and again on its new place if another process has moved it.
    pub(super) async fn follow<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        hash: u64,
        stored: DiskBlock,
        read: impl Fn(Found) -> F,
    ) -> Result<Option<T>> {
        let id = stored.meta.id.clone();
        let (mut found, mut refreshes) = (Found::Disk(stored), 0);
        loop {
            match read(found).await {
                Err(error)
                    if self.role == Role::Reader
                        && is_missing_file(&error)
                        && refreshes < MAX_REFRESHES => {}
                result => return result.map(Some),
            }
            refreshes += 1;
            self.refresh().await?;
            let Some(again) = self.look_up(hash, &id)? else {
                return Ok(None);
            };
            found = again;
        }
    }

    async fn read_whole(&self, hash: u64, stored: &DiskBlock) -> Result<Block> {
        let len = stored.meta.len;
        let buffer = match self.memory_for(hash, stored) {
            Some(buffer) => buffer,
            None => {
                count(&self.counters.caller_owned_bytes, len);
                Buffer::on_heap(len as usize)?
            }
        };
        self.read_into(hash, stored, buffer).await
    }

    /// Arena memory to read a whole block into, if the policy grants it.
    pub(super) fn memory_for(&self, hash: u64, stored: &DiskBlock) -> Option<Buffer> {
        let len = stored.meta.len as usize;
        let allocate = |reach| match Alignment::of_block(len) {
            Alignment::Page => self.allocate_pages(len, reach),
            Alignment::Line => self.try_allocate(len, Alignment::Line, reach),
        };
        if len > self.pool.sizes.cached_bytes() {
            return None;
        }
        allocate(Reach::Probation).or_else(|| {
            let is_wanted = stored.meta.level.uses_memory() && self.memory.is_worth_caching(hash);
            is_wanted.then(|| allocate(Reach::Warm))?
        })
    }

    /// Reads a whole block, and caches it if it is in the arena and its level allows.
    pub(super) async fn read_into(
        &self,
        hash: u64,
        stored: &DiskBlock,
        buffer: Buffer,
    ) -> Result<Block> {
        let DiskBlock { meta, .. } = stored;
        let payload = self.pool.slots.insert(stored.read_whole(buffer).await?);
        count(&self.counters.disk_hits, 1);
        if meta.level.uses_memory()
            && payload.buffer.is_in(&self.pool.arena)
            && let Some(entry) = self.table.shard(hash).current(hash, &meta.id, meta.generation)
            && entry.resident.is_none()
        {
            self.memory.admit(hash, &payload, None);
            entry.resident = Some(payload.clone());
        }
        Ok(Block::new(payload, Source::Disk))
    }
}
