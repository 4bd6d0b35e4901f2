//! Where `get` writes: stdout, a device or FIFO, or a file that appears whole or not at all.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use crate::failure::{Failure, Result};
use crate::filesystem::{self, Kind};

/// The mode of a new file before the umask, as for a shell's `>`.
const NEW_FILE_MODE: u32 = 0o666;
const TEMP_PREFIX: &str = ".blockyard-get-";

pub(crate) struct Destination {
    file: File,
    name: String,
    staging: Option<Staging>,
}

/// How a file that is being written takes its place once it is whole.
struct Staging {
    path: PathBuf,
    replaces: bool,
    /// Absent while the file has no name, and so cannot outlive even `kill -9`.
    temp: Option<TempPath>,
}

impl Destination {
    /// Opens `path`, or stdout if there is none or it is `-`.
    pub(crate) fn open(path: Option<&Path>) -> Result<Self> {
        let (name, opened) = match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => (path.display().to_string(), open_path(path)),
            None => {
                // `io::Stdout` would search the data for line ends.
                let stdout = io::stdout().as_fd().try_clone_to_owned();
                ("stdout".to_owned(), stdout.map(|fd| (fd.into(), None)))
            }
        };
        let (file, staging) = opened.map_err(|error| Failure::io("write to", &name, error))?;
        Ok(Self { file, name, staging })
    }

    /// Whether the data goes to the terminal, or to a program such as a pager that may use it.
    pub(crate) fn may_reach_terminal(&self) -> bool {
        let is_pipe = |metadata: Metadata| metadata.file_type().is_fifo();
        self.file.is_terminal() || self.file.metadata().is_ok_and(is_pipe)
    }

    /// Breaks when the reader has left, as `head` does once it has enough.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<ControlFlow<()>> {
        match self.file.write_all(bytes) {
            Ok(()) => Ok(ControlFlow::Continue(())),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
            Err(error) => Err(Failure::io("write to", &self.name, error)),
        }
    }

    /// Gives a file its name. Without this call it vanishes, and an older file stays as it was.
    pub(crate) fn commit(self) -> Result<()> {
        self.staging
            .map_or(Ok(()), |staging| staging.commit(&self.file))
            .map_err(|error| Failure::io("write to", &self.name, error))
    }
}

fn open_path(path: &Path) -> io::Result<(File, Option<Staging>)> {
    let existing = match path.metadata() {
        Ok(metadata) => Some(metadata),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    match follow_links(path)? {
        Some(path) if existing.as_ref().is_none_or(Metadata::is_file) => {
            let (file, staging) = Staging::begin(path, existing)?;
            Ok((file, Some(staging)))
        }
        _ => {
            let append = existing.is_some_and(|metadata| metadata.is_file());
            Ok((File::options().write(true).append(append).open(path)?, None))
        }
    }
}

/// The name to replace so that links to it survive. There is none behind a path such as
/// `/dev/stdout`, which stands for a file that is already open.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    /// The kernel's own limit.
    const LINKS_MAX: usize = 40;

    let mut path = path.to_owned();
    for _ in 0..=LINKS_MAX {
        let Ok(link) = fs::read_link(&path) else {
            return Ok(Some(path));
        };
        let folder = filesystem::parent(&path);
        if Kind::of(folder)? == Kind::Proc {
            return Ok(None);
        }
        path = folder.join(link);
    }
    Err(rustix::io::Errno::LOOP.into())
}

impl Staging {
    fn begin(path: PathBuf, existing: Option<Metadata>) -> io::Result<(File, Self)> {
        if existing.is_some() {
            // A rename would not mind that the file is write-protected.
            filesystem::check_writable(&path)?;
        }
        let folder = filesystem::parent(&path);
        let (file, temp) = match create_unnamed(folder) {
            Some(file) => (file, None),
            None => create_named(folder).map(|(file, temp)| (file, Some(temp)))?,
        };
        if let Some(old) = &existing {
            // Only root may give a file away, and for anyone else a file of their own will do.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
        }
        let replaces = existing.is_some();
        let staging = Self { path, replaces, temp };
        Ok((file, staging))
    }

    fn commit(self, file: &File) -> io::Result<()> {
        if self.replaces {
            // The old bytes are given up only for new ones that are safe.
            file.sync_data()?;
        }
        let temp = match self.temp {
            Some(temp) => temp,
            None => link_unnamed(file, filesystem::parent(&self.path))?,
        };
        Ok(temp.persist(&self.path)?)
    }
}

/// Gives nothing where the filesystem has no unnamed files, or `/proc` is not there to name one.
fn create_unnamed(folder: &Path) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let fd = rustix::fs::open(folder, flags, Mode::from_raw_mode(NEW_FILE_MODE)).ok()?;
    Some(File::from(fd)).filter(|file| proc_path(file).exists())
}

fn create_named(folder: &Path) -> io::Result<(File, TempPath)> {
    let named = tempfile::Builder::new()
        .prefix(TEMP_PREFIX)
        .make_in(folder, |temp| File::create_new(temp))?;
    Ok(named.into_parts())
}

/// A link cannot replace a file, so it takes a temporary name for the rename that can.
fn link_unnamed(file: &File, folder: &Path) -> io::Result<TempPath> {
    let link = |temp: &Path| {
        rustix::fs::linkat(CWD, proc_path(file), CWD, temp, AtFlags::SYMLINK_FOLLOW)
            .map_err(io::Error::from)
    };
    let named = tempfile::Builder::new().prefix(TEMP_PREFIX).make_in(folder, link)?;
    Ok(named.into_temp_path())
}

fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
