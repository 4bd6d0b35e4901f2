//! One read, write or sync, with everything that the kernel touches while it runs.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::sync::Arc;

use futures_channel::oneshot;
use rustix::io::ReadWriteFlags;
use smallvec::SmallVec;

use crate::Block;
use crate::arena::Buffer;

/// The most slices that one vectored call takes (`UIO_MAXIOV`).
const MAX_SLICES: usize = 1024;

pub(super) type Slices<T> = SmallVec<[T; 2]>;

/// What a [`Request`] does. Offsets, addresses and lengths are all multiples of a page.
pub(crate) enum Operation {
    Read(Buffer),
    Write {
        parts: Vec<Block>,
        /// Whether the bytes must be durable when the write completes (`RWF_DSYNC`).
        durable: bool,
    },
    Sync,
}

/// The operation, handed back, and the result of its one system call.
pub(super) type Completion = (Operation, io::Result<usize>);

/// A backend owns a request, and so its descriptor and memory, until it completes it. That makes
/// it safe to drop or forget the future that waits for it.
pub(crate) struct Request {
    pub(super) file: Arc<File>,
    pub(super) offset: u64,
    pub(super) operation: Operation,
    /// Bytes at the front of the memory that earlier, short attempts have moved already.
    pub(super) skip_bytes: usize,
    pub(super) reply: oneshot::Sender<Completion>,
}

/// The system call that a request needs.
pub(super) enum Call<'a> {
    Read(Slices<IoSliceMut<'a>>),
    Write(Slices<IoSlice<'a>>, ReadWriteFlags),
    Sync,
}

impl Request {
    pub(super) fn call(&mut self) -> Call<'_> {
        let mut skip_bytes = self.skip_bytes;
        let mut skip_in = |len: usize| {
            let skipped = skip_bytes.min(len);
            skip_bytes -= skipped;
            (skipped < len).then_some(skipped..)
        };
        match &mut self.operation {
            Operation::Read(buffer) => {
                let slices = buffer.chunks_mut().filter_map(|chunk| {
                    let rest = skip_in(chunk.len())?;
                    Some(IoSliceMut::new(&mut chunk[rest]))
                });
                Call::Read(slices.take(MAX_SLICES).collect())
            }
            Operation::Write { parts, durable } => {
                let slices = (parts.iter().flat_map(Block::chunks))
                    .filter_map(|chunk| Some(IoSlice::new(&chunk[skip_in(chunk.len())?])));
                let mut flags = ReadWriteFlags::empty();
                flags.set(ReadWriteFlags::DSYNC, *durable);
                Call::Write(slices.take(MAX_SLICES).collect(), flags)
            }
            Operation::Sync => Call::Sync,
        }
    }

    /// Whether this is a read that nobody waits for any more.
    pub(super) fn is_abandoned(&self) -> bool {
        matches!(self.operation, Operation::Read(_)) && self.reply.is_canceled()
    }

    /// Makes the system call on this thread.
    pub(super) fn execute(&mut self) -> io::Result<usize> {
        let (file, offset) = (Arc::clone(&self.file), self.offset);
        Ok(match self.call() {
            Call::Read(mut slices) => rustix::io::preadv(file, &mut slices, offset)?,
            Call::Write(slices, flags) => rustix::io::pwritev2(file, &slices, offset, flags)?,
            Call::Sync => rustix::fs::fdatasync(file).map(|()| 0)?,
        })
    }

    pub(super) fn complete(self, result: io::Result<usize>) {
        // The descriptor goes first, so that whoever is woken can count on its being released.
        drop(self.file);
        let _ = self.reply.send((self.operation, result));
    }
}
