//! A backend's line to the thread pool: requests go out, completions come back.

use super::backend::{ByKey, Completions, Finished};
use super::perform::perform;
use super::{Outcome, Request};
use crate::mailbox::Mailbox;
use crate::os;
use crate::slots::Key;
use crate::threads::{self, JobId, Lane};
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::task::Waker;

/// The request travels back too, so that its buffer returns to the pool that it came from.
type Reply = (Finished, Request);

/// A request for a pool thread, and where its result goes.
struct Job {
    key: Key,
    request: Request,
    lane: Lane,
    mailbox: Arc<Mailbox<Reply>>,
}

impl Job {
    fn reply(self, result: io::Result<Outcome>) {
        // If the loop is gone, dropping the reply closes what the request made.
        drop(self.mailbox.post((Finished::last(self.key, result), self.request)));
    }
}

impl threads::Job for Job {
    fn run(mut self: Box<Self>) {
        if let Lane::Names(_) = self.lane {
            // Brings the mount table up to date before the open returns, so that later requests for
            // a file system that was just mounted go to the lane of its own device.
            os::prepare();
        }
        let result = perform(&mut self.request);
        self.reply(result);
    }

    fn fail(mut self: Box<Self>, error: io::Error) {
        if let Request::Compute { work } = &mut self.request {
            // It is a user's closure, whose destructors must not run inside the loop.
            let work = AssertUnwindSafe(work.take());
            threads::run_detached(Lane::Discard, || drop(panic::catch_unwind(|| drop(work))));
        }
        self.reply(Err(error));
    }

    fn is_finite(&self) -> bool {
        matches!(self.lane, Lane::Data(_) | Lane::Names(_))
            || matches!(self.request, Request::Send { .. })
    }
}

pub(super) struct Offload {
    mailbox: Arc<Mailbox<Reply>>,
    /// The requests that the pool has.
    away: ByKey<JobId>,
    /// Kept for its capacity.
    replies: Vec<Reply>,
}

impl Offload {
    pub fn new(waker: Waker) -> Offload {
        Offload { mailbox: Arc::new(Mailbox::new(waker)), away: ByKey::new(), replies: Vec::new() }
    }

    pub fn start(&mut self, key: Key, request: Request) {
        let (lane, mailbox) = (request.lane(), self.mailbox.clone());
        self.away.insert(key, threads::run(lane, Box::new(Job { key, request, lane, mailbox })));
    }

    /// A request that has not begun leaves its queue at once, so that its buffer is not held for as
    /// long as the disk is stuck.
    pub fn cancel(&mut self, key: Key) {
        if let Some(job) = self.away.get_mut(key).and_then(|id| threads::withdraw(*id)) {
            job.fail(ErrorKind::Interrupted.into());
        }
    }

    /// Reports what the pool has finished. Call it after every wait.
    #[inline]
    pub fn collect(&mut self, done: &mut Completions) {
        self.mailbox.collect(&mut self.replies);
        for (finished, _request) in self.replies.drain(..) {
            self.away.remove(finished.key);
            done.push_back(finished);
        }
    }
}

impl Drop for Offload {
    fn drop(&mut self) {
        self.mailbox.close();
    }
}
