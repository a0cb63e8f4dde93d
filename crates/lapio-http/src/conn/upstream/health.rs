//! Whether a backend is marked down, by what one loop has seen of it.

use std::cell::Cell;
use std::time::Instant;

use lapio::time;

use crate::limits::proxy as limits;

#[derive(Default)]
pub struct Health {
    failures_in_a_row: Cell<u32>,
    down_until: Cell<Option<Instant>>,
}

impl Health {
    /// Whether it may have a request. It may again once its time down is over.
    pub fn is_available(&self) -> bool {
        self.down_until.get().is_none_or(|until| time::now() >= until)
    }

    /// One that was down gets one request, which decides on the others.
    pub fn note_chosen(&self) {
        if self.down_until.get().is_some() && self.is_available() {
            self.mark_down();
        }
    }

    pub fn note_answer(&self) {
        self.failures_in_a_row.set(0);
        self.down_until.set(None);
    }

    /// Whether it is time to mark it down. One request's failure may be that request's own doing.
    pub fn note_failure(&self) -> bool {
        self.failures_in_a_row.update(|count| count.saturating_add(1));
        self.failures_in_a_row.get() >= limits::FAILURES_BEFORE_DOWN
    }

    pub fn mark_down(&self) {
        self.down_until.set(Some(time::now() + limits::DOWN_TIME));
    }
}
