//! Frames: the pieces of a block that each have a checksum.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Body, Malformed, checksum, extend_checksum};
use crate::limits::FRAME_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Frame {
    len: U32,
    checksum: U32,
}

impl Frame {
    fn new(len: usize, checksum: u32) -> Self {
        Self { len: U32::new(len as u32), checksum: checksum.into() }
    }

    fn len(self) -> usize {
        self.len.get() as usize
    }
}

/// The length and checksum of each frame of a block.
///
/// A block of one frame stores no table: its record header holds that frame's checksum. Any other
/// header holds the checksum of the table, so one number in memory vouches for every byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FrameTable(SmallVec<[Frame; 2]>);

impl FrameTable {
    /// The size on disk of a table of `frames` entries.
    pub fn stored_bytes(frames: u64) -> u64 {
        if frames > 1 { frames * size_of::<Frame>() as u64 } else { 0 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.len() as u64
    }

    /// The bytes that follow the frames on disk.
    pub fn encoded(&self) -> &[u8] {
        if self.0.len() > 1 { self.0.as_bytes() } else { &[] }
    }

    /// Describes these frames as lying at `offset` of a file.
    pub fn body_at(&self, offset: u32) -> Body {
        let checksum = match *self.0 {
            [only] => only.checksum.get(),
            _ => checksum(self.encoded()),
        };
        Body { offset, frames: self.0.len() as u32, checksum }
    }

    /// Checks and decodes the table of a block of `len` bytes.
    pub fn decode(bytes: &[u8], body: Body, len: u64) -> Result<Self, Malformed> {
        let frames = if body.frames == 1 {
            smallvec![Frame::new(len as usize, body.checksum)]
        } else if checksum(bytes) == body.checksum {
            SmallVec::from_slice(<[Frame]>::ref_from_bytes(bytes).unwrap_or_default())
        } else {
            return Err(Malformed("the frame table fails its checksum"));
        };
        let sizes = || frames.iter().map(|frame: &Frame| frame.len());
        let consistent = frames.len() == body.frames as usize
            && sizes().all(|size| (1..=FRAME_BYTES).contains(&size))
            && sizes().map(|size| size as u64).sum::<u64>() == len;
        consistent
            .then_some(Self(frames))
            .ok_or(Malformed("the frame table does not match the block's size"))
    }

    /// The run of frames that follows `previous` and overlaps `range`, of at most `max_bytes`
    /// unless it is a single frame. Start from [`Span::default`].
    pub fn next_span(&self, previous: &Span, range: &Range<u64>, max_bytes: usize) -> Option<Span> {
        let (mut start, mut first) = (previous.bytes.end, previous.frames.end);
        while start + self.0.get(first)?.len() as u64 <= range.start {
            start += self.0[first].len() as u64;
            first += 1;
        }
        let (mut end, mut last) = (start, first);
        for frame in &self.0[first..] {
            let grown = end + frame.len() as u64;
            if end >= range.end || (last > first && grown - start > max_bytes as u64) {
                break;
            }
            (end, last) = (grown, last + 1);
        }
        (last > first && !range.is_empty())
            .then_some(Span { frames: first..last, bytes: start..end })
    }

    /// Starts checking the whole block.
    pub fn checker(&self) -> FrameChecker<'_> {
        FrameChecker::new(&self.0)
    }

    /// Starts checking the bytes of `span`.
    pub fn span_checker(&self, span: &Span) -> FrameChecker<'_> {
        FrameChecker::new(&self.0[span.frames.clone()])
    }
}

/// A run of whole frames.
#[derive(Clone, Debug, Default)]
pub struct Span {
    frames: Range<usize>,
    /// The bytes of the block that the frames cover.
    pub bytes: Range<u64>,
}

/// The frame that is being summed, over however many slices it arrives in.
#[derive(Debug, Default)]
struct OpenFrame {
    len: usize,
    checksum: u32,
}

impl OpenFrame {
    /// Takes bytes until the frame has `target` of them, and then returns it.
    fn fill(&mut self, bytes: &mut &[u8], target: usize) -> Option<Frame> {
        let (taken, rest) = bytes.split_at(bytes.len().min(target - self.len));
        self.checksum = extend_checksum(self.checksum, taken);
        self.len += taken.len();
        *bytes = rest;
        (self.len == target).then(|| self.end())
    }

    fn end(&mut self) -> Frame {
        let Self { len, checksum } = std::mem::take(self);
        Frame::new(len, checksum)
    }
}

/// Builds a [`FrameTable`] from a stream of bytes.
#[derive(Debug, Default)]
pub struct Framer {
    table: FrameTable,
    open: OpenFrame,
}

impl Framer {
    /// Adds the next bytes of the block.
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if let Some(frame) = self.open.fill(&mut bytes, FRAME_BYTES) {
                self.table.0.push(frame);
            }
        }
    }

    /// Ends the current frame early, so that the next byte starts a frame.
    pub fn end_frame(&mut self) {
        if self.open.len > 0 {
            self.table.0.push(self.open.end());
        }
    }

    /// Ends the block.
    pub fn finish(mut self) -> FrameTable {
        self.end_frame();
        self.table
    }
}

/// Checks a stream of bytes against the frames that it should be.
#[derive(Debug)]
pub struct FrameChecker<'a> {
    expected: &'a [Frame],
    open: OpenFrame,
}

impl<'a> FrameChecker<'a> {
    fn new(expected: &'a [Frame]) -> Self {
        Self { expected, open: OpenFrame::default() }
    }

    /// Checks every frame that `bytes` completes. Bytes past the last frame are padding.
    pub fn update(&mut self, mut bytes: &[u8]) -> Result<(), Malformed> {
        while let [expected, rest @ ..] = self.expected
            && let Some(frame) = self.open.fill(&mut bytes, expected.len())
        {
            if frame != *expected {
                return Err(Malformed("its bytes fail their checksum"));
            }
            self.expected = rest;
        }
        Ok(())
    }

    /// Checks the last `chunks`, and that no frame is missing.
    pub fn finish<'b>(mut self, chunks: impl Iterator<Item = &'b [u8]>) -> Result<(), Malformed> {
        for chunk in chunks {
            self.update(chunk)?;
        }
        match self.expected {
            [] => Ok(()),
            _ => Err(Malformed("its bytes end early")),
        }
    }
}
