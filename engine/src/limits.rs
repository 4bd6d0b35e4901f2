//! Every fixed limit of the engine, with its reason.

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// The unit of disk I/O. It suits direct I/O on every common device, and padding each write to it
/// means that a torn write cannot damage an earlier one.
pub(crate) const PAGE_BYTES: usize = 4 * KIB;

/// Every chunk starts on a cache line, which is also what Arrow asks of its buffers.
pub(crate) const LINE_BYTES: usize = 64;

/// The most bytes under one checksum, and so the most that a range read wastes at either end.
pub(crate) const FRAME_BYTES: usize = 64 * KIB;

/// An id, a type name and their record header fit one page with room to spare.
pub(crate) const MAX_ID_BYTES: usize = 1024;
pub(crate) const MAX_TYPE_NAME_BYTES: usize = 1024;

/// A shuffle writer keeps a few words for each partition, and its index is read whole.
pub(crate) const MAX_PARTITIONS: u32 = 1 << 24;

/// From this size, padding a block to whole pages costs at most an eighth and saves two copies.
pub(crate) const PAGE_ALIGNED_FROM_BYTES: usize = 32 * KIB;

/// What a block in memory costs beside its bytes: table entry, pin and place in a queue.
pub(crate) const MEMORY_ENTRY_BYTES: usize = 256;

/// With more than this in memory, a block is unlikely to be in the CPU's cache when it is next read.
pub(crate) const CPU_CACHE_BYTES: usize = 16 * MIB;

/// A smaller budget leaves no room for a few frames to be in flight.
pub(crate) const MIN_MEMORY_BYTES: u64 = MIB as u64;

/// A library should not take more of its host's memory than this without being asked.
pub(crate) const MAX_DEFAULT_MEMORY_BYTES: u64 = 1 << 30;

/// A smaller disk limit would be used up by the room that compaction needs.
pub(crate) const MIN_DISK_BYTES: u64 = 4 * MIB as u64;

/// Segments are a thirty-second of the disk limit, within these bounds.
pub(crate) const MIN_SEGMENT_BYTES: usize = 128 * KIB;
pub(crate) const MAX_SEGMENT_BYTES: usize = 64 * MIB;

/// A segment is sealed once its index, which is held in memory until then, reaches this size.
pub(crate) const SEGMENT_INDEX_BYTES: usize = MIB;

/// A block above this size gets a file of its own, which spares compaction from copying it.
pub(crate) const MAX_PACKED_BYTES: usize = 8 * MIB;

/// The least that a `dir` holds back, so that removes can be recorded on a full filesystem.
pub(crate) const MIN_BALLAST_BYTES: u64 = 128 * KIB as u64;

/// Reads or writes that one job keeps in flight. Transfers are large, so a few fill a disk.
pub(crate) const IO_DEPTH: usize = 8;

/// Small reads that one `get_many` or one shuffle reader keeps in flight.
pub(crate) const GET_MANY_DEPTH: usize = 64;

/// A write is tried in this many files before its callers get the error.
pub(crate) const WRITE_ATTEMPTS: u32 = 3;

/// Folders are numbered by a byte in the block table.
pub(crate) const MAX_FOLDERS: usize = 64;

/// An embedded engine leaves the other CPUs to its host unless it is told otherwise.
pub(crate) const MAX_DEFAULT_CORES: usize = 4;
pub(crate) const MAX_CORES: usize = 256;

/// Sizes that follow the memory budget, so that a small engine has small buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) budget_bytes: usize,
}

impl Sizes {
    /// The size of one disk read or write.
    pub(crate) fn transfer_bytes(self) -> usize {
        (self.budget_bytes / 64).clamp(FRAME_BYTES, 4 * MIB) / FRAME_BYTES * FRAME_BYTES
    }

    /// The most that one write copies into a staging buffer.
    pub(crate) fn staged_bytes(self) -> usize {
        (self.budget_bytes / 256).clamp(32 * KIB, MIB)
    }

    /// The pool of I/O buffers beside the budget. It is touched only as far as it is used.
    pub(crate) fn reserve_bytes(self) -> usize {
        (self.budget_bytes / 16).clamp(256 * KIB, 32 * MIB)
    }

    /// The backlog of unwritten bytes at which producers wait instead of evicting warm blocks.
    pub(crate) fn backlog_bytes(self) -> usize {
        (self.budget_bytes / 4).min(2 * IO_DEPTH * self.transfer_bytes())
    }

    /// Eviction frees at least this much at once, to share its locking among many puts.
    pub(crate) fn eviction_bytes(self) -> usize {
        (self.budget_bytes / 256).min(256 * KIB)
    }

    /// The largest block that is cached when it has a disk to go to. A larger one would push out
    /// most other blocks.
    pub(crate) fn cached_bytes(self) -> usize {
        self.budget_bytes / 2
    }

    /// The largest block that is packed into a segment, which compaction moves through memory.
    pub(crate) fn packed_bytes(self) -> usize {
        (self.budget_bytes / 8).min(MAX_PACKED_BYTES)
    }
}

/// Whether a block of this size is given whole pages, in memory and on disk, so that it moves
/// between them without a copy.
pub(crate) fn takes_whole_pages(len: u64) -> bool {
    len >= PAGE_ALIGNED_FROM_BYTES as u64 || (len > 0 && len.is_multiple_of(PAGE_BYTES as u64))
}

pub(crate) fn round_up_to_page(len: u64) -> u64 {
    len.checked_next_multiple_of(PAGE_BYTES as u64).unwrap_or(u64::MAX)
}
