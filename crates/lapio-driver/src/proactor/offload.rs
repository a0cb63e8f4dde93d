//! A backend's line to the thread pool: requests go out, completions come back.

use super::backend::{ByKey, Completions, Finished};
use super::perform::perform;
use super::{Outcome, Request};
use crate::mailbox::Mailbox;
use crate::os;
use crate::parker::Parker;
use crate::slots::Key;
use crate::threads::{self, JobId, Lane};
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

/// The request travels back too, so that its buffer returns to the pool that it came from.
type Reply = (Finished, Request);

/// The most replies that a `Series` holds back.
const HELD_REPLIES: usize = 16;

/// Quick jobs that follow each other in one narrow lane. Waking the loop costs as much as such a
/// job, so their replies go back several at a time.
#[derive(Default)]
struct Series {
    unfinished: usize,
    held: Vec<Reply>,
}

/// A request for a pool thread, and where its result goes.
struct Job {
    key: Key,
    request: Request,
    lane: Lane,
    series: Option<Arc<Mutex<Series>>>,
    mailbox: Arc<Mailbox<Reply>>,
}

impl Job {
    fn reply(mut self, result: io::Result<Outcome>) {
        let reply = (Finished::last(self.key, result), self.request);
        match self.series.take() {
            Some(series) => leave(&series, Some(reply), &self.mailbox),
            // If the loop is gone, dropping the reply closes what the request made.
            None => drop(self.mailbox.post(reply)),
        }
    }
}

/// Takes a job out of its series. No more replies are held than there are jobs left, so that a loop
/// which keeps a few under way starts the next before the lane runs dry.
fn leave(series: &Mutex<Series>, reply: Option<Reply>, mailbox: &Mailbox<Reply>) {
    let mut series = series.lock().unwrap_or_else(PoisonError::into_inner);
    series.unfinished -= 1;
    series.held.extend(reply);
    if series.held.len() >= series.unfinished.min(HELD_REPLIES) {
        series.held.drain(..).for_each(|reply| drop(mailbox.post(reply)));
    }
}

impl threads::Job for Job {
    fn run(mut self: Box<Self>) {
        if let Lane::Names(_) = self.lane {
            // Brings the mount table up to date before the open returns, so that later requests for
            // a file system that was just mounted go to the lane of its own device.
            os::prepare();
        }
        if let (Lane::Folders(..), Request::Copy { from, to }) = (self.lane, &self.request) {
            if let Some(result) = os::copy_cached(from, to) {
                return self.reply(result.map(Outcome::Length));
            }
            self.series.take().inspect(|series| leave(series, None, &self.mailbox));
            self.lane = self.request.lane();
            threads::run(self.lane, self);
            return;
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
        matches!(self.lane, Lane::Data(_) | Lane::Names(_) | Lane::Folders(..))
            || matches!(self.request, Request::Send { .. })
    }
}

pub(super) struct Offload {
    pub parker: Arc<Parker>,
    mailbox: Arc<Mailbox<Reply>>,
    /// The requests that the pool has.
    away: ByKey<JobId>,
    /// The latest, with its lane.
    series: Option<(Lane, Arc<Mutex<Series>>)>,
    /// Kept for its capacity.
    replies: Vec<Reply>,
}

impl Offload {
    /// `interrupt` ends the backend's wait.
    pub fn new(interrupt: Waker) -> Offload {
        let parker = Parker::new(interrupt);
        let mailbox = Arc::new(Mailbox::new(parker.clone().into()));
        Offload { parker, mailbox, away: ByKey::new(), series: None, replies: Vec::new() }
    }

    pub fn start(&mut self, key: Key, request: Request) {
        let narrow = match &request {
            Request::Copy { from, to } => os::lane_of_cached_copy(from, to),
            _ => None,
        };
        let series = narrow.map(|lane| self.join_series(lane));
        let (lane, mailbox) = (narrow.unwrap_or_else(|| request.lane()), self.mailbox.clone());
        let job = Box::new(Job { key, request, lane, series, mailbox });
        self.away.insert(key, threads::run(lane, job));
    }

    fn join_series(&mut self, lane: Lane) -> Arc<Mutex<Series>> {
        self.series.take_if(|(latest, _)| *latest != lane);
        let (_, series) = self.series.get_or_insert_with(|| (lane, Arc::default()));
        series.lock().unwrap_or_else(PoisonError::into_inner).unfinished += 1;
        series.clone()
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
