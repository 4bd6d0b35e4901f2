//! The records that a map task has in memory, in the order that they came, and sorting them.
//!
//! Each entry is a partition, a length and that many bytes. A record that does not fit its chunk
//! becomes several entries, which is the same thing, since a partition is its records end to end.

use crate::arena::{Buffer, ChunkPosition};
use crate::codec::Framer;

const ENTRY_HEADER_BYTES: usize = 2 * size_of::<u32>();

/// In a run, each partition that has bytes follows its number and its size.
pub(super) const SECTION_HEADER_BYTES: usize = size_of::<u32>() + size_of::<u64>();

/// How sorted records are laid out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// Sections, to be merged with those of other runs.
    Run,
    /// The partitions, each starting a frame, and then their offsets.
    MapOutput,
}

pub(super) struct Records {
    /// The last one is being filled.
    buffers: Vec<Buffer>,
    position: ChunkPosition,
    /// The bytes of each partition.
    sizes: Vec<u64>,
    memory_bytes: usize,
}

impl Records {
    pub(super) fn new(partitions: u32) -> Self {
        Self {
            buffers: Vec::new(),
            position: ChunkPosition::default(),
            sizes: vec![0; partitions as usize],
            memory_bytes: 0,
        }
    }

    pub(super) fn sizes(&self) -> &[u64] {
        &self.sizes
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub(super) fn grow(&mut self, buffer: Buffer) {
        self.memory_bytes += buffer.capacity();
        self.buffers.push(buffer);
        self.position = ChunkPosition::default();
    }

    /// Takes as much of `record` as there is room for, and returns the rest.
    #[inline]
    pub(super) fn push<'a>(&mut self, partition: u32, mut record: &'a [u8]) -> &'a [u8] {
        while !record.is_empty()
            && let Some(buffer) = self.buffers.last_mut()
            && let Some((header, room)) =
                buffer.spare(self.position).split_first_chunk_mut::<ENTRY_HEADER_BYTES>()
        {
            let (taken, rest) = record.split_at(record.len().min(room.len()));
            *header = (u64::from(partition) | (taken.len() as u64) << 32).to_le_bytes();
            room[..taken.len()].copy_from_slice(taken);
            self.sizes[partition as usize] += taken.len() as u64;
            if room.len() - taken.len() > ENTRY_HEADER_BYTES {
                self.position.offset += ENTRY_HEADER_BYTES + taken.len();
            } else {
                self.position = ChunkPosition { chunk: self.position.chunk + 1, offset: 0 };
            }
            record = rest;
        }
        record
    }

    pub(super) fn sorted_len(&self, layout: Layout) -> u64 {
        let overhead_bytes = match layout {
            Layout::Run => {
                self.sizes.iter().filter(|&&size| size > 0).count() * SECTION_HEADER_BYTES
            }
            Layout::MapOutput => (self.sizes.len() + 1) * size_of::<u64>(),
        };
        self.sizes.iter().sum::<u64>() + overhead_bytes as u64
    }

    /// A counting sort into `out`, which has [`Records::sorted_len`]. It frees the records as it goes.
    pub(super) fn sort_into(&mut self, out: &mut Buffer, layout: Layout) {
        let mut end = ChunkPosition::default();
        let mut cursors = Vec::with_capacity(self.sizes.len());
        for (partition, &size) in self.sizes.iter().enumerate() {
            if layout == Layout::Run && size > 0 {
                out.copy_in(&mut end, &section_header(partition as u32, size));
            }
            cursors.push(end);
            out.advance(&mut end, size as usize);
        }
        if layout == Layout::MapOutput {
            offsets(&self.sizes).for_each(|offset| out.copy_in(&mut end, &offset));
        }
        let mut left_bytes: u64 = self.sizes.iter().sum();
        for buffer in self.buffers.drain(..) {
            for mut entries in buffer.chunks() {
                while left_bytes > 0
                    && entries.len() > ENTRY_HEADER_BYTES
                    && let Some((&header, rest)) = entries.split_first_chunk()
                {
                    let header = u64::from_le_bytes(header);
                    let record;
                    (record, entries) = rest.split_at((header >> 32) as usize);
                    out.copy_in(&mut cursors[header as u32 as usize], record);
                    left_bytes -= record.len() as u64;
                }
            }
        }
        self.memory_bytes = 0;
    }

    /// Makes the frames of what [`Records::sort_into`] has written.
    pub(super) fn frame(&self, sorted: &Buffer, layout: Layout) -> Framer {
        let (mut framer, mut position) = (Framer::default(), ChunkPosition::default());
        let mut add_frames = |mut len: u64| {
            while len > 0 {
                let chunk = sorted.bytes_at(position);
                let count = chunk.len().min(len as usize);
                framer.update(&chunk[..count]);
                sorted.advance(&mut position, count);
                len -= count as u64;
            }
            framer.end_frame();
        };
        let mut rest_bytes = self.sorted_len(layout);
        for &size in self.sizes.iter().filter(|_| layout == Layout::MapOutput) {
            add_frames(size);
            rest_bytes -= size;
        }
        add_frames(rest_bytes);
        framer
    }

    /// Adds the sizes of the partitions to `totals`, and starts them again from zero.
    pub(super) fn move_sizes_to(&mut self, totals: &mut [u64]) {
        totals
            .iter_mut()
            .zip(&mut self.sizes)
            .for_each(|(total, size)| *total += std::mem::take(size));
    }
}

pub(super) fn section_header(partition: u32, size: u64) -> [u8; SECTION_HEADER_BYTES] {
    let mut header = [0; SECTION_HEADER_BYTES];
    header[..4].copy_from_slice(&partition.to_be_bytes());
    header[4..].copy_from_slice(&size.to_be_bytes());
    header
}

/// The footer of a map output whose partitions have these sizes, as Spark's index file has it.
pub(super) fn offsets(sizes: &[u64]) -> impl Iterator<Item = [u8; 8]> {
    let ends = sizes.iter().scan(0_u64, |end, size| {
        *end += size;
        Some(*end)
    });
    [0].into_iter().chain(ends).map(u64::to_be_bytes)
}
