//! An eventfd that tells whoever is not in `io_uring_enter` that the ring has something for it.
//!
//! Polling the ring's own descriptor will not do: from Linux 6.3 on, many kernels wake no poller for
//! a completion that `DEFER_TASKRUN` has put off.

use io_uring::IoUring;
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};

pub(super) struct Notifier {
    pub eventfd: OwnedFd,
    /// It is on only while the thread sleeps, since each notice costs a wake-up.
    is_on: AtomicBool,
}

impl Notifier {
    pub fn register(ring: &mut IoUring) -> io::Result<Notifier> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        ring.completion().disable_eventfd();
        ring.submitter().register_eventfd(eventfd.as_raw_fd())?;
        Ok(Notifier { eventfd, is_on: AtomicBool::new(false) })
    }

    /// Takes back the notices so far.
    pub fn clear(&self) {
        // It fails if there were none.
        let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
    }

    /// Gives a notice if they are on, and says whether it did.
    pub fn notify(&self) -> bool {
        self.is_on.load(Ordering::SeqCst)
            && rustix::io::write(&self.eventfd, &1u64.to_ne_bytes()).is_ok()
    }

    /// What came before this call gets no notice, so the caller must look for it afterwards.
    pub fn turn_on(&self, ring: &mut IoUring) {
        self.is_on.store(true, Ordering::Relaxed);
        ring.completion().enable_eventfd();
        fence(Ordering::SeqCst);
    }

    /// Says whether they were on.
    #[inline]
    pub fn turn_off(&self, ring: &mut IoUring) -> bool {
        let was_on = self.is_on.load(Ordering::Relaxed) && self.is_on.swap(false, Ordering::SeqCst);
        if was_on {
            ring.completion().disable_eventfd();
        }
        was_on
    }
}
