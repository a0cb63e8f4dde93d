//! Keeps `SIGPIPE` from killing the process, for the calls that have no `MSG_NOSIGNAL`.

use std::mem::{self, MaybeUninit};
use std::ptr;

/// It is in a Rust program, unless the program has changed that.
fn is_ignored() -> bool {
    // SAFETY: the call only writes `action`, for which all zeroes is valid.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Runs `write`, and discards the `SIGPIPE` that it may raise.
pub(super) fn suppressed<T>(write: impl FnOnce() -> T) -> T {
    if is_ignored() {
        return write();
    }
    // SAFETY: these calls only read and write the local values given to them, for which all zeroes
    // is valid, and they leave the thread's signal mask as they found it.
    unsafe {
        let [mut pipe, mut before, mut pending] = [MaybeUninit::zeroed().assume_init(); 3];
        libc::sigemptyset(&mut pipe);
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        let result = write();
        libc::sigpending(&mut pending);
        if libc::sigismember(&pending, libc::SIGPIPE) == 1 {
            libc::sigwait(&pipe, &mut 0);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}
