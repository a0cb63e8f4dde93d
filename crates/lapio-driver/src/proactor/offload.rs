//! A backend's line to the thread pool: requests go out, completions come back.

use super::backend::{ByKey, Completions, Finished, cancelled};
use super::perform::perform;
use super::{Outcome, Request};
use crate::mailbox::Mailbox;
use crate::slots::Key;
use crate::threads;
use std::collections::HashSet;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

/// The request travels back too, so that its buffer returns to the pool that it came from.
type Reply = (Finished, Request);

struct Line {
    replies: Mailbox<Reply>,
    /// Requests to skip if they have not begun.
    cancelled: Mutex<HashSet<Key>>,
    any_cancelled: AtomicBool,
}

impl Line {
    fn cancelled(&self) -> MutexGuard<'_, HashSet<Key>> {
        self.cancelled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_cancelled(&self, key: Key) -> bool {
        self.any_cancelled.load(Ordering::Relaxed) && self.cancelled().contains(&key)
    }
}

/// A request for a pool thread, and where its result goes.
struct Job {
    key: Key,
    request: Request,
    line: Arc<Line>,
}

impl Job {
    fn reply(self, result: io::Result<Outcome>) {
        // If the loop is gone, dropping the reply closes what the request made.
        drop(self.line.replies.post((Finished::last(self.key, result), self.request)));
    }
}

impl threads::Job for Job {
    fn run(mut self: Box<Self>) {
        let skip = self.line.is_cancelled(self.key);
        let result = if skip { cancelled() } else { perform(&mut self.request) };
        if let Request::Compute { work } = &mut self.request {
            // Skipped work is a user's closure, whose destructors must not run inside the loop.
            drop(panic::catch_unwind(AssertUnwindSafe(|| drop(work.take()))));
        }
        self.reply(result);
    }

    fn fail(self: Box<Self>, error: io::Error) {
        self.reply(Err(error));
    }
}

pub(super) struct Offload {
    line: Arc<Line>,
    /// The keys that the pool has, by index.
    away: ByKey<()>,
    replies: Vec<Reply>,
}

impl Offload {
    pub fn new(waker: Waker) -> Offload {
        let line = Line {
            replies: Mailbox::new(waker),
            cancelled: Mutex::default(),
            any_cancelled: AtomicBool::new(false),
        };
        Offload { line: Arc::new(line), away: ByKey::new(), replies: Vec::new() }
    }

    pub fn start(&mut self, key: Key, request: Request) {
        self.away.insert(key, ());
        threads::run(request.lane(), Box::new(Job { key, request, line: self.line.clone() }));
    }

    pub fn cancel(&mut self, key: Key) {
        if self.away.get_mut(key).is_some() {
            self.line.cancelled().insert(key);
            self.line.any_cancelled.store(true, Ordering::Relaxed);
        }
    }

    /// Reports what the pool has finished. Call it after every wait.
    #[inline]
    pub fn collect(&mut self, done: &mut Completions) {
        self.line.replies.collect(&mut self.replies);
        for (finished, _request) in self.replies.drain(..) {
            self.away.remove(finished.key);
            if self.line.any_cancelled.load(Ordering::Relaxed) {
                let mut cancelled = self.line.cancelled();
                cancelled.remove(&finished.key);
                self.line.any_cancelled.store(!cancelled.is_empty(), Ordering::Relaxed);
            }
            done.push_back(finished);
        }
    }
}

impl Drop for Offload {
    fn drop(&mut self) {
        self.line.replies.close();
    }
}
