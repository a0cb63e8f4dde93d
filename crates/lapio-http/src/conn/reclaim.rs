//! Gives memory back to the system once most of a crowd of clients has left.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use lapio::task::JoinHandle;

use crate::limits::{CROWD, RECLAIM_DELAY};

/// Follows the number of a loop's connections. Dropping it ends its task.
#[derive(Default)]
pub struct Reclaimer {
    counts: Rc<Counts>,
    task: RefCell<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Counts {
    open: Cell<usize>,
    /// The most that were open since memory was last given back, and since the delay began.
    peak: Cell<usize>,
    recent_peak: Cell<usize>,
}

impl Reclaimer {
    pub fn note_opened(&self) {
        let Counts { open, peak, recent_peak } = &*self.counts;
        open.update(|open| open + 1);
        peak.set(peak.get().max(open.get()));
        recent_peak.set(recent_peak.get().max(open.get()));
    }

    pub fn note_closed(&self) {
        self.counts.open.update(|open| open - 1);
        if self.counts.is_far_below_peak(self.counts.open.get()) {
            let mut task = self.task.borrow_mut();
            if task.as_ref().is_none_or(JoinHandle::is_finished) {
                *task = Some(lapio::spawn(self.counts.clone().reclaim()));
            }
        }
    }
}

impl Counts {
    fn is_far_below_peak(&self, count: usize) -> bool {
        self.peak.get() >= CROWD && count <= self.peak.get() / 4
    }

    /// Waits first, so that a count that only swings does not give up memory that it needs at once.
    async fn reclaim(self: Rc<Self>) {
        while self.is_far_below_peak(self.open.get()) {
            self.recent_peak.set(self.open.get());
            lapio::time::sleep(RECLAIM_DELAY).await;
            if self.is_far_below_peak(self.recent_peak.get()) {
                self.peak.set(self.recent_peak.get());
                lapio::runtime::release_memory().await;
            }
        }
    }
}

impl Drop for Reclaimer {
    fn drop(&mut self) {
        self.task.take().iter().for_each(JoinHandle::abort);
    }
}
