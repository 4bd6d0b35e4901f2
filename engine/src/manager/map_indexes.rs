//! A bounded cache of the indexes of map outputs on disk. With it, a partition costs one read.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::arena::{Arena, Charge};
use crate::codec::{FrameTable, Generation, Span};
use crate::disk::DiskBlock;

/// Finding a partition's frames walks at most this many others.
const LANDMARK_STRIDE: usize = 64;

pub(super) struct MapIndex {
    /// One for each partition, and then the size of the data.
    pub(super) offsets: Vec<u64>,
    frames: FrameTable,
    landmarks: Vec<Span>,
}

impl MapIndex {
    pub(super) fn new(mut offsets: Vec<u64>, frames: FrameTable) -> Self {
        offsets.shrink_to_fit();
        Self { offsets, landmarks: frames.landmarks(LANDMARK_STRIDE), frames }
    }

    pub(super) fn data_len(&self) -> u64 {
        self.offsets.last().copied().unwrap_or_default()
    }

    /// Only the frames that cover `range`, so that a reader of many maps holds little of each.
    pub(super) fn frames_of(&self, range: &Range<u64>) -> (FrameTable, Span) {
        let after = self.landmarks.partition_point(|landmark| landmark.bytes.start <= range.start);
        let span = self.frames.next_span(&self.landmarks[after - 1], range, usize::MAX);
        span.map(|span| self.frames.narrow(&span)).unwrap_or_default()
    }

    fn heap_bytes(&self) -> usize {
        let own = size_of::<Self>() + size_of::<(Key, Arc<Self>, Charge)>();
        own + size_of_val(&*self.offsets)
            + size_of_val(&*self.landmarks)
            + self.frames.encoded().len()
    }
}

/// A generation names a block for good, and the checksum names how this copy of it is framed.
type Key = (Generation, u32);

fn key_of(stored: &DiskBlock) -> Key {
    (stored.meta.generation, stored.extent.body.checksum)
}

#[derive(Default)]
pub(super) struct MapIndexes(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    indexes: HashMap<Key, (Arc<MapIndex>, Charge)>,
    keys: Vec<Key>,
    bytes: usize,
}

impl MapIndexes {
    pub(super) fn get(&self, stored: &DiskBlock) -> Option<Arc<MapIndex>> {
        self.0.lock().indexes.get(&key_of(stored)).map(|(index, _)| Arc::clone(index))
    }

    pub(super) fn insert(&self, stored: &DiskBlock, index: &Arc<MapIndex>, arena: &Arc<Arena>) {
        let (key, bytes, mut cache) = (key_of(stored), index.heap_bytes(), self.0.lock());
        let Some(room_bytes) = (arena.budget_bytes() / 16).checked_sub(bytes) else {
            return;
        };
        if !cache.indexes.contains_key(&key) {
            cache.shrink_to(room_bytes, key.1 as usize);
            let mut charge = Charge::new(arena);
            charge.grow(bytes);
            cache.indexes.insert(key, (Arc::clone(index), charge));
            cache.keys.push(key);
            cache.bytes += bytes;
        }
    }

    pub(super) fn clear(&self) {
        self.0.lock().shrink_to(0, 0);
    }
}

impl Cache {
    /// Reducers go through the maps in a loop, on which evicting at random keeps a part and evicting
    /// the oldest keeps nothing.
    fn shrink_to(&mut self, bytes: usize, random: usize) {
        while self.bytes > bytes {
            let key = self.keys.swap_remove(random % self.keys.len());
            self.bytes -= self.indexes.remove(&key).map_or(0, |(_, charge)| charge.bytes());
        }
    }
}
