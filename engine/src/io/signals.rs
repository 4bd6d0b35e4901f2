//! Keeps the engine's own system calls from signalling the host process.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Blocks, on this thread, the signals that a write can raise. The write then fails with `EPIPE` or
/// `EFBIG` instead of ending the process.
pub(super) fn block_write_signals() {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it, and none of the
    // calls keeps a pointer.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGPIPE);
        libc::sigaddset(set.as_mut_ptr(), libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
    }
}
