//! The io_uring backend: one ring on each core, driven by one task.
//!
//! The driver submits after each batch of requests, so disk I/O does not wait for a busy core to go
//! idle. It owns each request, with its descriptor and memory, until the kernel has completed it.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;
use io_uring::{IoUring, opcode, squeue, types};
use slab::Slab;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::cores::home_core;
use super::request::Call;
use super::{Backend, Cores, Request};
use crate::{Error, Result};

/// Four such rings fit the 64 KiB of locked memory that kernels before 5.12 charge them to.
const RING_ENTRIES: u32 = 128;

/// The pause before the kernel is asked again for what it was short of memory to do.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

pub(crate) fn probe_ring() -> Result<()> {
    working_ring().map(drop).map_err(unavailable)
}

fn unavailable(source: io::Error) -> Error {
    Error::UringUnavailable { source: Arc::new(source) }
}

/// A filter may allow making a ring and still refuse to enter it, so this tries both.
fn working_ring() -> io::Result<IoUring> {
    let ring = IoUring::builder().dontfork().build(RING_ENTRIES)?;
    ring.submit()?;
    Ok(ring)
}

/// Requests on their way to one core. Each belongs to a call that is running or was just dropped,
/// which bounds the queue.
#[derive(Default)]
struct Inbox {
    requests: SegQueue<Request>,
    /// Registered only while the driver is idle, so a busy one costs its callers no wake-ups.
    driver: AtomicWaker,
    closed: AtomicBool,
}

impl Inbox {
    fn drop_requests(&self) {
        while self.requests.pop().is_some() {}
    }
}

pub(super) struct Rings(Vec<Arc<Inbox>>);

impl Rings {
    pub(super) fn start(cores: &Cores) -> Result<Self> {
        let mut drivers = Vec::new();
        for handle in &cores.handles {
            let _runtime = handle.enter();
            drivers.push(Driver::new().map_err(unavailable)?);
        }
        let inboxes = drivers.iter().map(|driver| Arc::clone(&driver.inbox));
        let rings = Self(inboxes.collect());
        for (handle, driver) in cores.handles.iter().zip(drivers) {
            handle.spawn(driver.run());
        }
        Ok(rings)
    }
}

impl Backend for Rings {
    fn submit(&self, request: Request) {
        let inbox = &self.0[home_core(self.0.len())];
        inbox.requests.push(request);
        inbox.driver.wake();
        if inbox.closed.load(SeqCst) {
            inbox.drop_requests();
        }
    }
}

/// A request, and the list of its memory that the kernel reads.
struct InFlight {
    request: Request,
    _slices: Vec<libc::iovec>,
}

// SAFETY: The pointers lead into memory that `request` owns, and only the kernel follows them.
unsafe impl Send for InFlight {}

struct Driver {
    /// Declared before the ring, so that it leaves the poller while the descriptor is still open.
    readiness: AsyncFd<RawFd>,
    ring: IoUring,
    inbox: Arc<Inbox>,
    in_flight: Slab<InFlight>,
    /// The keys of the entries in the submission queue that the kernel has not taken yet.
    unsubmitted: VecDeque<usize>,
    /// Set when the kernel refuses the ring for good, as it does under a filter installed later.
    refusal: Option<i32>,
}

impl Driver {
    fn new() -> io::Result<Self> {
        let ring = working_ring()?;
        // SAFETY: The ring keeps its descriptor open, and is dropped after the registration.
        let readiness =
            unsafe { AsyncFd::register_with_interest(ring.as_raw_fd(), Interest::READABLE) };
        Ok(Self {
            readiness: readiness?,
            ring,
            inbox: Arc::default(),
            in_flight: Slab::new(),
            unsubmitted: VecDeque::new(),
            refusal: None,
        })
    }

    async fn run(mut self) {
        loop {
            std::future::poll_fn(|cx| self.poll_until_stuck(cx)).await;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Ready only when the kernel would not take the entries that are queued.
    fn poll_until_stuck(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.queue_requests();
            self.submit();
            if self.reap() > 0 {
                // Let the tasks that were woken queue their next requests, to submit them together.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if !self.unsubmitted.is_empty() {
                return Poll::Ready(());
            }
            if let Poll::Ready(Ok(mut ready)) = self.readiness.poll_read_ready(cx) {
                ready.clear_ready();
                continue;
            }
            if self.has_room() {
                self.inbox.driver.register(cx.waker());
                if !self.inbox.requests.is_empty() {
                    continue;
                }
            }
            return Poll::Pending;
        }
    }

    /// With this bound, neither queue of the ring can overflow.
    fn has_room(&self) -> bool {
        self.in_flight.len() < RING_ENTRIES as usize
    }

    fn queue_requests(&mut self) {
        while self.has_room()
            && let Some(mut request) = self.inbox.requests.pop()
        {
            if let Some(code) = self.refusal {
                request.complete(Err(io::Error::from_raw_os_error(code)));
            } else if !request.is_abandoned() {
                let (entry, slices) = prepare(&mut request);
                let key = self.in_flight.insert(InFlight { request, _slices: slices });
                // SAFETY: The entry points at the heap memory of `slices`, and those at the
                // request's buffers. Both stay in `in_flight`, untouched, until the completion is
                // reaped, and dropping the driver waits for that.
                let pushed = unsafe { self.ring.submission().push(&entry.user_data(key as u64)) };
                pushed.expect("the submission queue holds as many entries as can be in flight");
                self.unsubmitted.push_back(key);
            }
        }
    }

    fn submit(&mut self) {
        if self.unsubmitted.is_empty() {
            return;
        }
        match self.ring.submit().map_err(|error| error.raw_os_error()) {
            Ok(count) => drop(self.unsubmitted.drain(..count)),
            Err(Some(libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM)) => {}
            Err(code) => {
                // The ring is never entered again, so the kernel never sees these entries.
                let code = *self.refusal.insert(code.unwrap_or(libc::EIO));
                for key in self.unsubmitted.drain(..) {
                    let failure = Err(io::Error::from_raw_os_error(code));
                    self.in_flight.remove(key).request.complete(failure);
                }
            }
        }
    }

    fn reap(&mut self) -> usize {
        let complete = |completion: io_uring::cqueue::Entry| {
            let result = usize::try_from(completion.result())
                .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
            let finished = self.in_flight.remove(completion.user_data() as usize);
            finished.request.complete(result);
        };
        self.ring.completion().map(complete).count()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.inbox.closed.store(true, SeqCst);
        self.inbox.drop_requests();
        while !self.in_flight.is_empty() {
            self.submit();
            if self.reap() == 0 {
                std::thread::sleep(RETRY_PAUSE);
            }
        }
    }
}

fn prepare(request: &mut Request) -> (squeue::Entry, Vec<libc::iovec>) {
    let (file, offset) = (types::Fd(request.file.as_raw_fd()), request.offset);
    let iovec = |start: *mut u8, len| libc::iovec { iov_base: start.cast(), iov_len: len };
    match request.call() {
        Call::Read(mut slices) => {
            let slices: Vec<_> =
                (slices.iter_mut()).map(|slice| iovec(slice.as_mut_ptr(), slice.len())).collect();
            let read = opcode::Readv::new(file, slices.as_ptr(), slices.len() as u32);
            (read.offset(offset).build(), slices)
        }
        Call::Write(slices, flags) => {
            let mut slices: Vec<_> = (slices.iter())
                .map(|slice| iovec(slice.as_ptr().cast_mut(), slice.len()))
                .collect();
            // Small blocks often lie side by side, and the kernel pins a run of pages in one step.
            slices.dedup_by(|next, run| {
                let follows = run.iov_base.wrapping_byte_add(run.iov_len) == next.iov_base;
                run.iov_len += if follows { next.iov_len } else { 0 };
                follows
            });
            let write = opcode::Writev::new(file, slices.as_ptr(), slices.len() as u32);
            (write.offset(offset).rw_flags(flags.bits() as _).build(), slices)
        }
        Call::Sync => {
            let sync = opcode::Fsync::new(file).flags(types::FsyncFlags::DATASYNC);
            (sync.build(), Vec::new())
        }
    }
}
