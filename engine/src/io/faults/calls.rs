//! Which calls a rule applies to.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// What a call to the disk does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// Reads from a file.
    Read,
    /// Writes to a file.
    Write,
    /// Makes a file's bytes durable. A write with `RWF_DSYNC` is both this and a write.
    Sync,
    /// Opens or creates a file.
    Open,
    /// Gives a file disk space.
    Allocate,
    /// Sets the size of a file.
    Truncate,
    /// Renames a file. Filters see the new name.
    Rename,
    /// Removes a file.
    Unlink,
    /// Makes a folder's names durable.
    SyncFolder,
}

/// A choice of calls, by kind, folder, file name and number.
#[derive(Clone, Debug)]
pub struct Calls {
    kinds: Vec<CallKind>,
    folder: PathBuf,
    name_part: String,
    pub(super) numbers: RangeInclusive<u64>,
}

impl Calls {
    /// Every call of any of these kinds.
    pub fn of(kinds: &[CallKind]) -> Self {
        Self {
            kinds: kinds.to_vec(),
            folder: PathBuf::new(),
            name_part: String::new(),
            numbers: 1..=u64::MAX,
        }
    }

    /// Only those on `folder` or a file below it. Give its canonical path.
    #[must_use]
    pub fn under(mut self, folder: &Path) -> Self {
        self.folder = folder.into();
        self
    }

    /// Only those on a file whose name contains `part`, such as `".seg"`.
    #[must_use]
    pub fn named(mut self, part: &str) -> Self {
        self.name_part = part.into();
        self
    }

    /// Only the one with this number. The first after the rule is made is number 1.
    #[must_use]
    pub fn nth(mut self, number: u64) -> Self {
        self.numbers = number..=number;
        self
    }

    pub(super) fn counts(&self, call: &Attempt) -> bool {
        let name = call.path.file_name().unwrap_or_default().to_string_lossy();
        call.kinds.iter().any(|kind| self.kinds.contains(kind))
            && call.path.starts_with(&self.folder)
            && name.contains(&self.name_part)
    }
}

/// A call that the engine is about to make.
pub(super) struct Attempt {
    pub(super) kinds: &'static [CallKind],
    path: PathBuf,
    /// How much longer it would make its file.
    growth_bytes: u64,
}

impl Attempt {
    pub(super) fn on_path(kinds: &'static [CallKind], path: &Path) -> Self {
        Self { kinds, path: path.into(), growth_bytes: 0 }
    }

    /// A call after which `file` reaches at least to `end`.
    pub(super) fn on_file(kinds: &'static [CallKind], file: &File, end: u64) -> Self {
        let len = file.metadata().map_or(0, |metadata| metadata.len());
        Self {
            kinds,
            path: fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default(),
            growth_bytes: end.saturating_sub(len),
        }
    }

    /// Whether it would grow the files of its folder past `capacity_bytes`.
    pub(super) fn overflows(&self, capacity_bytes: u64) -> bool {
        let used_bytes = || -> Option<u64> {
            let entries = fs::read_dir(self.path.parent()?).ok()?.flatten();
            let files = entries.filter_map(|entry| entry.metadata().ok());
            Some(files.map(|file| file.len()).sum())
        };
        self.growth_bytes > 0 && used_bytes().unwrap_or(0) + self.growth_bytes > capacity_bytes
    }
}
