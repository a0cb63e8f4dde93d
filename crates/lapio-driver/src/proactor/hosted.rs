//! A Proactor whose thread sleeps in some other event loop's wait.

use super::Proactor;
use std::io;

/// What that loop watches.
#[cfg(unix)]
pub type LoopDescriptor = std::os::fd::OwnedFd;
/// What that loop watches.
#[cfg(windows)]
pub type LoopDescriptor = std::os::windows::io::OwnedHandle;

/// How it watches it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// It wakes for as long as the descriptor is ready.
    Level,
    /// It wakes at each new event, so the descriptor need not be cleared.
    Edge,
}

impl<T: Copy> Proactor<T> {
    /// A descriptor that is ready when [`wait`](Self::wait) has something to report, provided that
    /// [`arm`](Self::arm) has been called since the last.
    pub fn descriptor(&mut self) -> io::Result<LoopDescriptor> {
        self.backend.descriptor()
    }

    /// Submits, and says whether the thread may now sleep until the descriptor is ready.
    pub fn arm(&mut self, trigger: Trigger) -> io::Result<bool> {
        // The backend's last look may swallow a wake-up, which the second `park` then finds.
        Ok(self.completions.is_empty()
            && self.park()
            && self.backend.arm(trigger, &mut self.completions)?
            && self.park())
    }
}
