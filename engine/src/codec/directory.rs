//! Directories: checksummed lists of records. Batches, indexes and large files all start with one.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{FORMAT_VERSION, FileNumber, Malformed, Record, StoreId, checksum, extend_checksum};

const MAGIC: [u8; 4] = *b"BYdr";

/// Where a directory belongs. Its checksum covers this, so the same bytes anywhere else, such as
/// inside a payload or in another store, are not a directory.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The store that wrote it.
    pub store: StoreId,
    /// The data file that it describes.
    pub file: FileNumber,
    /// Its offset in the file that holds it.
    pub offset: u64,
}

/// What a directory describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectoryKind {
    /// One write to a segment.
    Batch = 1,
    /// A segment that was closed cleanly, and that the next open may append to.
    OpenIndex = 2,
    /// A segment that will never grow.
    SealedIndex = 3,
    /// A file that holds one block.
    Large = 4,
}

/// The fixed facts of a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Directory {
    /// What it describes.
    pub kind: DirectoryKind,
    /// The offset in the data file at which the bytes that it describes end.
    pub end: u64,
    /// How far the data file had been synced when the directory was written.
    pub synced: u64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: U16,
    kind: U16,
    end: U64,
    synced: U64,
    records_len: U32,
    records_checksum: U32,
    header_checksum: U32,
}

impl Header {
    fn checksum(&self, origin: Origin) -> u32 {
        let mut place = [0; 32];
        place[..16].copy_from_slice(&origin.store.0);
        place[16..24].copy_from_slice(&origin.file.0.to_le_bytes());
        place[24..].copy_from_slice(&origin.offset.to_le_bytes());
        let covered = &self.as_bytes()[..size_of::<Self>() - size_of::<U32>()];
        extend_checksum(checksum(&place), covered)
    }

    fn check(bytes: &[u8], origin: Origin) -> Result<(&Self, &[u8]), Malformed> {
        Self::ref_from_prefix(bytes)
            .ok()
            .filter(|(header, _)| header.magic == MAGIC && header.version == FORMAT_VERSION)
            .filter(|(header, _)| header.header_checksum == header.checksum(origin))
            .ok_or(Malformed("a directory header fails its checksum"))
    }
}

impl Directory {
    /// The size of the header that precedes the records.
    pub const HEADER_BYTES: usize = size_of::<Header>();

    /// The header to write in front of the encoded `records`.
    pub fn header(self, origin: Origin, records: &[u8]) -> [u8; Self::HEADER_BYTES] {
        let mut header = Header {
            magic: MAGIC,
            version: FORMAT_VERSION.into(),
            kind: (self.kind as u16).into(),
            end: self.end.into(),
            synced: self.synced.into(),
            records_len: (records.len() as u32).into(),
            records_checksum: checksum(records).into(),
            header_checksum: U32::ZERO,
        };
        header.header_checksum.set(header.checksum(origin));
        zerocopy::transmute!(header)
    }

    /// The size of the whole directory that starts `bytes`, from its header alone.
    pub fn encoded_len(bytes: &[u8], origin: Origin) -> Result<usize, Malformed> {
        let (header, _) = Header::check(bytes, origin)?;
        Ok(Self::HEADER_BYTES + header.records_len.get() as usize)
    }

    /// Checks and decodes the directory that starts `bytes`.
    pub fn decode(bytes: &[u8], origin: Origin) -> Result<(Self, Vec<Record>), Malformed> {
        let (header, rest) = Header::check(bytes, origin)?;
        let records = rest
            .get(..header.records_len.get() as usize)
            .filter(|records| header.records_checksum == checksum(records))
            .ok_or(Malformed("a directory's records fail their checksum"))?;
        let kind = match header.kind.get() {
            1 => DirectoryKind::Batch,
            2 => DirectoryKind::OpenIndex,
            3 => DirectoryKind::SealedIndex,
            4 => DirectoryKind::Large,
            _ => return Err(Malformed("a directory is of no known kind")),
        };
        let directory = Self { kind, end: header.end.get(), synced: header.synced.get() };
        Ok((directory, Record::decode_all(records)?))
    }
}
