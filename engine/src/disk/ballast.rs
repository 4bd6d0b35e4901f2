//! The ballast: space that a `dir` holds in a file, for the day that its filesystem is full.
//!
//! Freeing space takes space: a remove writes a tombstone, and compaction writes copies. When only
//! those can help, the ballast is deleted, and the folder is *short of space* until it has it back.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Folder;
use super::names::BALLAST;
use crate::io::{Backend, allocate};
use crate::{Error, Result};

impl Folder {
    pub(crate) fn is_short_of_space(&self) -> bool {
        self.short_of_space.load(Relaxed)
    }

    /// Brings the ballast to the size that the store now needs. It fails only for lack of space.
    pub(super) async fn restore_ballast(self: &Arc<Self>) -> Result<()> {
        if !self.is_durable() {
            return Ok(());
        }
        let restore = |folder: &Self, backend: &dyn Backend| {
            let mut options = OpenOptions::new();
            options.write(true).create(true).mode(0o600);
            let file = backend.open(&folder.path().join(BALLAST), &options)?;
            let (len, wanted) = (file.metadata()?.len(), folder.space.ballast(folder.space.used()));
            if len > 2 * wanted {
                return backend.truncate(&file, wanted);
            }
            // A failed allocation may keep what it got.
            allocate(backend, &file, len..wanted)
                .inspect_err(|_| drop(backend.truncate(&file, len)))
        };
        let result = self.call("set space aside in", restore).await;
        let is_short = matches!(result, Err(Error::NoSpace { .. }));
        self.short_of_space.store(is_short, Relaxed);
        if is_short { result } else { Ok(()) }
    }

    /// Returns whether that freed anything.
    pub(super) async fn drop_ballast(self: &Arc<Self>) -> bool {
        self.short_of_space.store(true, Relaxed);
        let unlink =
            |folder: &Self, backend: &dyn Backend| backend.unlink(&folder.path().join(BALLAST));
        self.call("free the reserve of", unlink).await.is_ok()
    }
}
