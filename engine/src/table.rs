//! The block table: what exists, and where each block is. No lock here is held across I/O.

use std::hash::BuildHasher;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::HashSet;
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use crate::BlockId;
use crate::arena::Pinned;
use crate::block::Payload;
use crate::codec::{BlockMeta, Body, Generation};
use crate::disk::{DataFile, DiskBlock, Extent};

const SHARDS: usize = 64;
const ENTRIES_PER_PAGE: usize = 64;

/// One block. It is in memory, stored on disk, or both.
pub(crate) struct Entry {
    pub(crate) meta: BlockMeta,
    pub(crate) resident: Option<Pinned<Payload>>,
    pub(crate) disk: DiskCopy,
}

// The documented cost of the index rests on this.
const _: () = assert!(size_of::<Option<Entry>>() <= 80);

/// How far a block has come on its way to disk.
pub(crate) enum DiskCopy {
    /// Its level has no disk.
    None,
    /// This folder has set space aside for it.
    Promised { folder: u8 },
    /// It is being written to this file, and its space is still set aside.
    Writing(Arc<DataFile>),
    /// The fields of an [`Extent`], laid out here so that the tag fits in their padding.
    Stored { file: Arc<DataFile>, body: Body },
}

impl From<Extent> for DiskCopy {
    fn from(Extent { file, body }: Extent) -> Self {
        Self::Stored { file, body }
    }
}

impl Entry {
    pub(crate) fn on_disk(&self) -> Option<DiskBlock> {
        let DiskCopy::Stored { file, body } = &self.disk else {
            return None;
        };
        let (file, body) = (Arc::clone(file), *body);
        Some(DiskBlock { meta: self.meta.clone(), extent: Extent { file, body } })
    }

    pub(crate) fn is_stored_in(&self, wanted: &Arc<DataFile>) -> bool {
        matches!(&self.disk, DiskCopy::Stored { file, .. } if Arc::ptr_eq(file, wanted))
    }

    pub(crate) fn holds(&self, payload: &Pinned<Payload>) -> bool {
        self.resident.as_ref().is_some_and(|own| own.is(payload))
    }
}

pub(crate) struct Table {
    hasher: RandomState,
    shards: Box<[CachePadded<Mutex<Shard>>]>,
}

impl Table {
    pub(crate) fn new() -> Self {
        Self::with_hasher(RandomState::default())
    }

    /// An empty table whose shards can be swapped with this one's.
    pub(crate) fn twin(&self) -> Self {
        Self::with_hasher(self.hasher.clone())
    }

    fn with_hasher(hasher: RandomState) -> Self {
        let shard = |_| CachePadded::new(Mutex::new(Shard::new(hasher.clone())));
        Self { shards: (0..SHARDS).map(shard).collect(), hasher }
    }

    #[inline]
    pub(crate) fn hash(&self, id: &BlockId) -> u64 {
        self.hasher.hash_one(id)
    }

    /// Locks the shard of `hash`. The bits that pick it are used by no table within it.
    pub(crate) fn shard(&self, hash: u64) -> MutexGuard<'_, Shard> {
        self.shards[(hash >> 48) as usize % SHARDS].lock()
    }

    pub(crate) fn shard_count(&self) -> usize {
        SHARDS
    }

    pub(crate) fn shard_at(&self, index: usize) -> MutexGuard<'_, Shard> {
        self.shards[index].lock()
    }

    /// Locks each shard in turn.
    pub(crate) fn shards(&self) -> impl Iterator<Item = MutexGuard<'_, Shard>> {
        self.shards.iter().map(|shard| shard.lock())
    }
}

/// Entries live in pages, and the hash table holds only their numbers. A table of whole entries
/// would waste up to half of its memory, and twice that while it grows.
pub(crate) struct Shard {
    index: HashTable<u32>,
    pages: Pages,
    vacant: Vec<u32>,
    hasher: RandomState,
    block_bytes: u64,
    /// Ids whose put is being written through to disk. Other puts of them wait for the outcome.
    pub(crate) claims: HashSet<BlockId>,
}

#[derive(Default)]
struct Pages(Vec<Box<[Option<Entry>]>>);

impl Pages {
    fn get(&self, number: u32) -> Option<&Entry> {
        self.0[number as usize / ENTRIES_PER_PAGE][number as usize % ENTRIES_PER_PAGE].as_ref()
    }

    fn place(&mut self, number: u32) -> &mut Option<Entry> {
        &mut self.0[number as usize / ENTRIES_PER_PAGE][number as usize % ENTRIES_PER_PAGE]
    }

    fn has(&self, number: u32, id: &BlockId) -> bool {
        self.get(number).is_some_and(|entry| entry.meta.id == *id)
    }
}

impl Shard {
    fn new(hasher: RandomState) -> Self {
        Self {
            index: HashTable::new(),
            pages: Pages::default(),
            vacant: Vec::new(),
            hasher,
            block_bytes: 0,
            claims: HashSet::default(),
        }
    }

    pub(crate) fn get(&mut self, hash: u64, id: &BlockId) -> Option<&mut Entry> {
        let &number = self.index.find(hash, |&number| self.pages.has(number, id))?;
        self.pages.place(number).as_mut()
    }

    /// The entry of `id`, unless it has been removed or replaced since `generation`.
    pub(crate) fn current(
        &mut self,
        hash: u64,
        id: &BlockId,
        generation: Generation,
    ) -> Option<&mut Entry> {
        (self.get(hash, id)).filter(|entry| entry.meta.generation == generation)
    }

    /// Adds an entry whose id is not in the shard.
    pub(crate) fn insert(&mut self, hash: u64, entry: Entry) {
        let number = self.vacant.pop().unwrap_or_else(|| {
            let first = (self.pages.0.len() * ENTRIES_PER_PAGE) as u32;
            let page = std::iter::repeat_with(|| None).take(ENTRIES_PER_PAGE);
            self.pages.0.push(page.collect());
            (self.vacant).extend((first + 1..first + ENTRIES_PER_PAGE as u32).rev());
            first
        });
        self.block_bytes += entry.meta.len;
        *self.pages.place(number) = Some(entry);
        let rehash = |&number: &u32| {
            (self.pages.get(number)).map_or(0, |entry| self.hasher.hash_one(&entry.meta.id))
        };
        self.index.insert_unique(hash, number, rehash);
    }

    pub(crate) fn remove(&mut self, hash: u64, id: &BlockId) -> Option<Entry> {
        let found = (self.index).find_entry(hash, |&number| self.pages.has(number, id));
        let (number, _) = found.ok()?.remove();
        self.vacant.push(number);
        let entry = self.pages.place(number).take()?;
        self.block_bytes -= entry.meta.len;
        Some(entry)
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    pub(crate) fn block_bytes(&self) -> u64 {
        self.block_bytes
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.pages.0.iter().flatten().flatten()
    }

    /// Empties the shard and frees its memory.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Entry> + use<> {
        let old = std::mem::replace(self, Self::new(self.hasher.clone()));
        old.pages.0.into_iter().flatten().flatten()
    }
}
