//! The backend that applies the rules to each call, passes it on, and records what it changed.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use futures_channel::oneshot;
use rustix::fs::FallocateFlags;

use super::calls::{Attempt, CallKind};
use super::history::{ContentChange, History};
use super::rules::Outcome;
use super::{Faults, Moment};
use crate::Block;
use crate::io::Backend;
use crate::io::request::{Call, Operation, Request};
use crate::limits::PAGE_BYTES;

/// What a short read leaves in the pages that it did not reach.
const POISON: u8 = 0xA5;

#[derive(Clone)]
pub(super) struct Interceptor {
    pub(super) faults: Faults,
    pub(super) real: Arc<dyn Backend>,
}

impl Backend for Interceptor {
    fn submit(&self, mut request: Request) {
        let end = request.offset + wanted_bytes(&mut request) as u64;
        let (kinds, end): (&[_], _) = match request.operation {
            Operation::Read(_) => (&[CallKind::Read], 0),
            Operation::Write { durable: true, .. } => (&[CallKind::Write, CallKind::Sync], end),
            Operation::Write { .. } => (&[CallKind::Write], end),
            Operation::Sync => (&[CallKind::Sync], 0),
        };
        let verdict = (self.faults.rules).judge(&Attempt::on_file(kinds, &request.file, end));
        let this = self.clone();
        // With a thread each, requests can be held back one by one, and overtake each other.
        std::thread::spawn(move || {
            let outcome = this.faults.rules.wait_out(verdict);
            this.serve(request, outcome);
        });
    }

    fn open(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        self.intercept(Attempt::on_path(&[CallKind::Open], path), |history| {
            let before = fs::metadata(path);
            let file = self.real.open(path, options)?;
            match before {
                Err(_) => history.created(path, &file)?,
                Ok(before) if before.len() > 0 && file.metadata()?.len() == 0 => {
                    history.changed(&file, ContentChange::Truncate { len: 0 })?;
                }
                Ok(_) => {}
            }
            Ok(file)
        })
    }

    fn allocate(&self, file: &File, range: Range<u64>) -> io::Result<()> {
        let end = range.end;
        let attempt = Attempt::on_file(&[CallKind::Allocate], file, end);
        self.intercept(attempt, |history| {
            self.real.allocate(file, range)?;
            history.changed(file, ContentChange::Allocate { end })
        })
    }

    fn truncate(&self, file: &File, len: u64) -> io::Result<()> {
        let attempt = Attempt::on_file(&[CallKind::Truncate], file, len);
        self.intercept(attempt, |history| {
            self.real.truncate(file, len)?;
            history.changed(file, ContentChange::Truncate { len })
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.intercept(Attempt::on_path(&[CallKind::Rename], to), |history| {
            self.real.rename(from, to)?;
            history.renamed(from, to)
        })
    }

    fn unlink(&self, path: &Path) -> io::Result<()> {
        self.intercept(Attempt::on_path(&[CallKind::Unlink], path), |history| {
            self.real.unlink(path).map(|()| history.unlinked(path))
        })
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let began = self.faults.now();
        self.intercept(Attempt::on_path(&[CallKind::SyncFolder], path), |history| {
            (self.real.sync_folder(path)).map(|()| history.folder_synced(path, began))
        })
    }
}

impl Interceptor {
    /// Makes a blocking call with the history locked, so that its order is that of the real calls.
    fn intercept<T>(
        &self,
        attempt: Attempt,
        call: impl FnOnce(&mut History) -> io::Result<T>,
    ) -> io::Result<T> {
        let rules = &self.faults.rules;
        let errno = match rules.wait_out(rules.judge(&attempt)) {
            Outcome::Whole | Outcome::Short(_) => return call(&mut self.faults.history.lock()),
            Outcome::Interrupted(errno) | Outcome::Failed(errno) => errno,
            Outcome::FailedAfterEffect(errno) => {
                call(&mut self.faults.history.lock()).map(|_| errno)?
            }
        };
        Err(io::Error::from_raw_os_error(errno))
    }

    fn serve(&self, mut request: Request, outcome: Outcome) {
        let failure = |errno| Err(io::Error::from_raw_os_error(errno));
        let wanted_bytes = wanted_bytes(&mut request);
        let limit_bytes = match outcome {
            Outcome::Failed(errno) if matches!(request.operation, Operation::Sync) => {
                let dropped = self.drop_unsynced(&request.file);
                return request.complete(dropped.and_then(|()| failure(errno)));
            }
            Outcome::Failed(errno) | Outcome::Interrupted(errno) => {
                return request.complete(failure(errno));
            }
            Outcome::Short(fraction) => ((wanted_bytes as f64 * fraction) as usize).max(1),
            Outcome::Whole | Outcome::FailedAfterEffect(_) => wanted_bytes,
        };
        // Direct I/O moves whole pages, even where the count that is reported ends inside one.
        let moved_bytes = limit_bytes.next_multiple_of(PAGE_BYTES);
        let began = self.faults.now();
        let Some((mut request, result)) = self.forward(request, moved_bytes) else {
            return;
        };
        let result = result.and_then(|count| {
            self.record(&mut request, count.min(moved_bytes), began)?;
            match outcome {
                Outcome::FailedAfterEffect(errno) => failure(errno),
                _ => Ok(count.min(limit_bytes)),
            }
        });
        request.complete(result);
    }

    /// Has the real backend move at most `limit_bytes` of `request`. That backend drops requests
    /// once the engine has closed, and then so does this.
    fn forward(
        &self,
        mut request: Request,
        limit_bytes: usize,
    ) -> Option<(Request, io::Result<usize>)> {
        if request.is_abandoned() {
            return None;
        }
        let operation = match &request.operation {
            Operation::Write { parts, durable } => Operation::Write {
                parts: leading_bytes(parts, (request.skip_bytes + limit_bytes) as u64),
                durable: *durable,
            },
            _ => std::mem::replace(&mut request.operation, Operation::Sync),
        };
        let (reply, completion) = oneshot::channel();
        self.real.submit(Request { file: Arc::clone(&request.file), operation, reply, ..request });
        let (operation, result) = futures_lite::future::block_on(completion).ok()?;
        if let Operation::Read(_) = operation {
            request.operation = operation;
        }
        if let Call::Read(mut slices) = request.call() {
            let mut kept_bytes = limit_bytes;
            for slice in &mut slices {
                let kept_here = kept_bytes.min(slice.len());
                slice[kept_here..].fill(POISON);
                kept_bytes -= kept_here;
            }
        }
        Some((request, result))
    }

    fn record(&self, request: &mut Request, count: usize, began: Moment) -> io::Result<()> {
        let (file, offset) = (Arc::clone(&request.file), request.offset);
        match request.call() {
            Call::Read(_) => Ok(()),
            Call::Sync => self.faults.history.lock().synced(&file, began),
            Call::Write(slices, flags) => {
                let slices: Vec<&[u8]> = slices.iter().map(|slice| &**slice).collect();
                let bytes = bytes::Bytes::from(slices.concat()).slice(..count);
                let mut history = self.faults.history.lock();
                history.changed(&file, ContentChange::Write { offset, bytes })?;
                if flags.contains(rustix::io::ReadWriteFlags::DSYNC) {
                    history.synced_latest(&file)?;
                }
                Ok(())
            }
        }
    }

    /// Takes the bytes from the real file too, so that an engine that is still running misses them.
    fn drop_unsynced(&self, file: &File) -> io::Result<()> {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        for range in self.faults.history.lock().sync_failed(file)? {
            rustix::fs::fallocate(file, hole, range.start, range.end - range.start)?;
        }
        Ok(())
    }
}

fn wanted_bytes(request: &mut Request) -> usize {
    match request.call() {
        Call::Read(slices) => slices.iter().map(|slice| slice.len()).sum(),
        Call::Write(slices, _) => slices.iter().map(|slice| slice.len()).sum(),
        Call::Sync => 0,
    }
}

fn leading_bytes(parts: &[Block], mut len: u64) -> Vec<Block> {
    let cut = |part: &Block| {
        let taken = len.min(part.len());
        len -= taken;
        (taken > 0).then(|| part.slice(..taken))
    };
    parts.iter().filter_map(cut).collect()
}
