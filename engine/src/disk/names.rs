//! The names of the files in a folder. No name comes from a block id.

use std::ffi::OsStr;

use crate::codec::FileNumber;

pub(super) const MARKER: &str = "blockyard.store";
pub(super) const BALLAST: &str = "reserve";
pub(super) const SCRATCH_PREFIX: &str = "blockyard-scratch-";

/// Ends the name of a file that is not part of the store: not yet, or no longer.
pub(super) const HIDDEN_SUFFIX: &str = ".tmp";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// Batches of small blocks and tombstones.
    Segment,
    /// A copy of a segment's record headers.
    Index,
    /// One large block.
    Large,
}

impl FileKind {
    fn extension(self) -> &'static str {
        match self {
            Self::Segment => "seg",
            Self::Index => "idx",
            Self::Large => "blk",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FileName {
    pub(super) number: FileNumber,
    pub(super) kind: FileKind,
    pub(super) hidden: bool,
}

impl FileName {
    pub(super) fn text(self) -> String {
        let suffix = if self.hidden { HIDDEN_SUFFIX } else { "" };
        format!("{:016x}.{}{suffix}", self.number.0, self.kind.extension())
    }

    /// Recognises exactly the names that [`FileName::text`] makes.
    pub(super) fn parse(text: &OsStr) -> Option<Self> {
        let text = text.to_str()?;
        let number = FileNumber(u64::from_str_radix(text.get(..16)?, 16).ok()?);
        let hidden = text.ends_with(HIDDEN_SUFFIX);
        [FileKind::Segment, FileKind::Index, FileKind::Large]
            .map(|kind| Self { number, kind, hidden })
            .into_iter()
            .find(|name| name.text() == text)
    }
}

pub(super) fn hidden_marker() -> String {
    format!("{MARKER}{HIDDEN_SUFFIX}")
}
