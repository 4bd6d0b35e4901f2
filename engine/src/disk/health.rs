//! Whether a folder can be trusted with new blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Folder;
use super::names::MARKER;
use crate::{Error, FolderState};

/// After a failure, new blocks go to other folders for this long. Then the folder is tried again.
const REST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Health {
    /// When a write last failed, unless one has succeeded since.
    failed_at: Mutex<Option<Instant>>,
    is_failing: AtomicBool,
    is_lost: AtomicBool,
}

impl Folder {
    pub(crate) fn state(&self) -> FolderState {
        match (self.is_lost(), self.health.is_failing.load(Relaxed)) {
            (true, _) => FolderState::Lost,
            (_, true) => FolderState::Failing,
            _ => FolderState::Healthy,
        }
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.health.is_lost.load(Relaxed)
    }

    pub(crate) fn is_worth_trying(&self) -> bool {
        match self.state() {
            FolderState::Healthy => true,
            FolderState::Failing => {
                self.health.failed_at.lock().is_none_or(|at| at.elapsed() > REST)
            }
            FolderState::Lost => false,
        }
    }

    pub(super) fn note_success(&self) {
        if self.health.is_failing.load(Relaxed) {
            self.health.is_failing.store(false, Relaxed);
        }
    }

    /// Hands the error back.
    pub(super) async fn note_failure(self: &Arc<Self>, error: Error) -> Error {
        if error.is_disk_failure() {
            *self.health.failed_at.lock() = Some(Instant::now());
            self.health.is_failing.store(true, Relaxed);
            self.look_for_marker().await;
        }
        error
    }

    pub(super) async fn look_for_marker(self: &Arc<Self>) {
        let folder = Arc::clone(self);
        let _ = self.io.cores.spawn_blocking(move || Ok(folder.check_presence())).await;
    }

    /// A folder whose marker has gone was deleted or unmounted. Whatever is at its path later is not
    /// what the table describes, so it stays lost. This blocks, and says whether the folder is there.
    pub(crate) fn check_presence(&self) -> bool {
        let is_gone = !self.access.is_released()
            && matches!(self.path().join(MARKER).try_exists(), Ok(false));
        if is_gone && !self.health.is_lost.swap(true, Relaxed) {
            tracing::error!(path = ?self.path(), "a data folder is lost");
        }
        !self.is_lost()
    }
}
