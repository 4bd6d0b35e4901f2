//! The seam between the engine and the disk.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::path::Path;

use rustix::fs::FallocateFlags;

use super::Request;

/// Everything that changes a file or a folder goes through here, so that a test can fail it.
///
/// Backends differ in how they run [`Backend::submit`]. The other calls block, and the engine makes
/// them on pool threads.
pub(crate) trait Backend: Send + Sync {
    /// Starts `request` without blocking, and completes it later. It may move fewer bytes than
    /// were asked for, or fail with `EINTR` or `EAGAIN`.
    fn submit(&self, request: Request);

    fn open(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        options.open(path)
    }

    /// Gives the file disk space for `range`, and grows it to cover that.
    fn allocate(&self, file: &File, range: Range<u64>) -> io::Result<()> {
        let len = range.end - range.start;
        Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), range.start, len)?)
    }

    fn truncate(&self, file: &File, len: u64) -> io::Result<()> {
        file.set_len(len)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn unlink(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    /// Makes the creates, renames and unlinks in a folder durable.
    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }
}

/// [`Backend::allocate`], carried through interruptions. Where a filesystem cannot allocate, writes
/// extend the file instead.
pub(crate) fn allocate(backend: &dyn Backend, file: &File, range: Range<u64>) -> io::Result<()> {
    while !range.is_empty() {
        match backend.allocate(file, range.clone()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::Unsupported => break,
            result => return result,
        }
    }
    Ok(())
}
