//! Where a test runs: a folder of its own, an I/O mode and a deadline.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use blockyard::{Builder, Engine, IoMode};

use crate::support::io_modes;

/// Far more than any test needs. It turns a hang into a failure that names the test.
const DEADLINE: Duration = Duration::from_secs(120);

/// One run of one test.
pub(crate) struct Site {
    /// The name that selects the test on the command line.
    pub(crate) test: String,
    pub(crate) root: PathBuf,
    pub(crate) io: IoMode,
}

impl Site {
    /// The folder of [`Site::dir`] and [`Site::scratch`], which does not exist at first.
    pub(crate) fn store(&self) -> PathBuf {
        self.root.join("store")
    }

    /// An engine with no folder yet.
    pub(crate) fn builder(&self, memory_bytes: usize) -> Builder {
        Engine::builder().io(self.io).memory(memory_bytes as u64)
    }

    pub(crate) fn dir(&self, memory_bytes: usize) -> Builder {
        self.builder(memory_bytes).dir(self.store())
    }

    pub(crate) fn scratch(&self, memory_bytes: usize) -> Builder {
        self.builder(memory_bytes).scratch(self.store())
    }
}

/// Runs `test` once for each I/O mode, each time in a new folder.
pub(crate) fn each_mode(test: impl Fn(&Site) + Clone + Send + 'static) {
    each_mode_within(DEADLINE, test);
}

pub(crate) fn each_mode_within(deadline: Duration, test: impl Fn(&Site) + Clone + Send + 'static) {
    for io in io_modes() {
        let root = tempfile::tempdir().unwrap();
        let site =
            Site { test: thread::current().name().unwrap().into(), root: root.path().into(), io };
        let (running, ended) = mpsc::channel::<()>();
        let (name, test) = (format!("{} on {io}", site.test), test.clone());
        let run = thread::Builder::new().name(name).spawn(move || {
            let _running = running;
            test(&site);
        });
        let hung = ended.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout);
        assert!(!hung, "still running on {io} after {deadline:?}");
        if let Err(panic) = run.unwrap().join() {
            resume_unwind(panic);
        }
    }
}

/// Waits for work that the engine does in the background, and says whether it was done.
#[must_use]
pub(crate) fn eventually(mut done: impl FnMut() -> bool) -> bool {
    let give_up = Instant::now() + DEADLINE / 6;
    while !done() {
        if Instant::now() > give_up {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Every file and folder below `folder`, sorted.
pub(crate) fn paths_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            paths.extend(paths_under(&path));
        }
        paths.push(path);
    }
    paths.sort();
    paths
}

pub(crate) fn files_ending(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths = paths_under(folder);
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths
}

/// The name and bytes of every file below `folder`.
pub(crate) fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    (paths_under(folder).into_iter())
        .filter(|path| path.is_file())
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

/// The space that the filesystem has given to the files below `folder`.
pub(crate) fn disk_use_bytes(folder: &Path) -> usize {
    // Compaction may unlink a file between the listing and the look.
    (paths_under(folder).iter())
        .filter_map(|path| path.metadata().ok())
        .filter(|metadata| metadata.is_file())
        .map(|metadata| metadata.blocks() as usize * 512)
        .sum()
}
