//! Spares other threads the system call that wakes a loop, unless that loop is asleep.

use crate::spin;
use crate::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

const AWAKE: u8 = 0;
/// The loop is in its backend's wait, or on its way there.
const PARKED: u8 = 1;
/// A wake-up has come since the loop last called `unpark`. Only wakers set this.
const NOTIFIED: u8 = 2;

/// No wake-up is missed by a loop that blocks only after `park` has said that it may, and that
/// looks at its mail after each `unpark` that returns true.
pub(crate) struct Parker {
    state: AtomicU8,
    interrupt: Waker,
    /// It takes the place of `interrupt`.
    redirected: OnceLock<Waker>,
}

impl Parker {
    /// `interrupt` ends the backend's current wait, or else its next.
    pub fn new(interrupt: Waker) -> Arc<Parker> {
        Arc::new(Parker { state: AtomicU8::new(AWAKE), interrupt, redirected: OnceLock::new() })
    }

    /// For a backend that moves to another way of waiting, which it may do once.
    #[cfg(unix)]
    pub fn redirect(&self, interrupt: Waker) {
        self.redirected.get_or_init(|| interrupt);
    }

    /// Whether the loop may block. If not, a wake-up is waiting for `unpark`.
    #[inline]
    pub fn park(&self) -> bool {
        self.state.compare_exchange(AWAKE, PARKED, Ordering::AcqRel, Ordering::Acquire)
            != Err(NOTIFIED)
    }

    /// Takes the wake-up, and says whether there was one.
    #[inline]
    pub fn unpark(&self) -> bool {
        self.state.load(Ordering::Relaxed) != AWAKE
            && self.state.swap(AWAKE, Ordering::AcqRel) == NOTIFIED
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        spin::expect_answer();
        if self.state.swap(NOTIFIED, Ordering::AcqRel) == PARKED {
            self.redirected.get().unwrap_or(&self.interrupt).wake_by_ref();
        }
    }
}
