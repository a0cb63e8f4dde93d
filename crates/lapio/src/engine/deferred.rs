//! Operations that wait for the end of the turn, so that those of many tasks start together.
//!
//! A system call pushes a task's code out of the processor's caches, and the task's code pushes out
//! the kernel's. Running each for many tasks in a row is cheaper than taking turns.

use super::{Engine, Purpose, limits};
use lapio_driver::proactor::Request;
use lapio_driver::slots::Key;
use std::time::Instant;

#[derive(Default)]
pub(super) struct Deferred {
    streams: Vec<Key>,
    requests: Vec<(Request, Purpose)>,
    /// When the first of them was called.
    since: Option<Instant>,
}

impl Engine {
    /// Takes what the batch holds out of it, to start with the rest of the turn's. After the last
    /// ready task none can join them, so waiting would only add delay.
    #[inline]
    pub fn defer_batch(&mut self, is_last: bool) {
        if is_last && self.deferred.since.is_none() {
            return;
        }
        let (now, deferred) = (self.proactor.now(), &mut self.deferred);
        deferred.streams.append(&mut self.batched_streams);
        if !self.queued.is_empty() {
            deferred.requests.extend(self.queued.drain(..));
        }
        if is_last
            || deferred.streams.len() + deferred.requests.len() >= limits::DEFERRED
            || now >= *deferred.since.get_or_insert(now) + limits::LONGEST_DEFERRAL
        {
            self.undefer();
        }
    }

    #[inline]
    pub fn start_deferred(&mut self) {
        if self.deferred.since.is_some() {
            self.undefer();
            self.set_batching(false);
        }
    }

    /// Puts all that was deferred back in the batch.
    fn undefer(&mut self) {
        self.deferred.since = None;
        self.batched_streams.append(&mut self.deferred.streams);
        self.queued.extend(self.deferred.requests.drain(..));
    }
}
