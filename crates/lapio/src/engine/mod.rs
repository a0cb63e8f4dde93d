//! The promises, kept once for all backends: queues, order, and what dropping means.
//!
//! The engine is a state machine with no futures. It never calls a user's code, which includes a
//! `tracing` subscriber: wakers and warnings are set aside until it is no longer borrowed.

mod append;
mod barriers;
mod cipher;
mod closing;
mod connect;
mod datagram;
mod detach;
mod endpoint;
mod file;
mod holding;
mod inbox;
mod intake;
mod joining;
mod limits;
mod load;
mod outbox;
mod progress;
mod receive;
mod send;
mod splice;
mod waiter;

#[cfg(feature = "tls")]
pub(crate) use cipher::{Cause, Cipher, Ending};
pub(crate) use connect::Target;
pub(crate) use detach::{Finish, Parts};
pub(crate) use endpoint::EndpointKind;
pub(crate) use inbox::Want;
pub(crate) use load::{Closing, Load, Place};
pub(crate) use outbox::Content;
pub(crate) use send::Sent;
pub(crate) use splice::Step as SpliceStep;

use lapio_driver::proactor::{BackendKind, Config, Outcome, Proactor, Request, Started};
use lapio_driver::slots::{Key, Slots};
use lapio_driver::timers::Timers;
use std::collections::VecDeque;
use std::io;
use std::num::NonZeroU32;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// What became of an operation at the call.
pub(crate) enum Begun {
    Done(io::Result<Outcome>),
    Pending(Ticket),
}

impl Begun {
    pub const OK: Begun = Begun::Done(Ok(Outcome::Done));

    pub fn failed(error: io::Error) -> Begun {
        Begun::Done(Err(error))
    }
}

/// An operation's claim on its result. It is either redeemed by `poll` or given to `abandon`.
#[derive(Clone, Copy)]
pub(crate) enum Ticket {
    /// For work that ends without anything having to arrive.
    Work(Key),
    /// For a wait that may never end, such as for a child.
    OpenEnded(Key),
    Connect(Key),
    Receive(Key),
    Detach(Key),
}

/// Why a request was started, which is who hears of its completion.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// Only this waiter cares, and the request is cancelled if it goes.
    Waiter(Key),
    /// The request is finished even if this waiter goes.
    Command(Key),
    Inbox(Key),
    Outbox(Key),
    Connect(connect::Attempt),
    Change(file::OwnChange),
    Barriers(Key),
    Appends(Key),
}

/// Who is to be woken.
pub(crate) enum Sleeper {
    /// One of this loop's tasks. Naming it spares the two atomic steps of keeping its waker.
    Task(Key),
    Other(Waker),
}

/// Who is polling.
#[derive(Clone, Copy)]
pub(crate) struct Poller<'a> {
    pub waker: &'a Waker,
    /// The task whose own waker that is, if it is one of this loop's.
    pub task: Option<Key>,
}

impl Poller<'_> {
    #[inline]
    pub fn sleeper(self) -> Sleeper {
        self.task.map_or_else(|| Sleeper::Other(self.waker.clone()), Sleeper::Task)
    }

    /// Takes the place of whoever polled before.
    #[inline]
    fn replace(self, earlier: &mut Option<Sleeper>) {
        if !matches!(earlier, Some(Sleeper::Other(waker)) if waker.will_wake(self.waker)) {
            *earlier = Some(self.sleeper());
        }
    }
}

/// What happens when a timer is due.
pub(crate) enum Alarm {
    Wake(Sleeper),
    ResumeAccepting(Key),
    CheckProgress(Key),
    CheckDelivery(Key),
    RetryDatagram(Key),
    RetryConnect(Key),
    GiveUp,
}

pub(crate) struct Engine {
    pub proactor: Proactor<Purpose>,
    pub timers: Timers<Alarm>,
    /// To be woken as soon as the engine is no longer borrowed.
    pub woken: Vec<Sleeper>,
    /// To be woken after the next look at I/O.
    pub yielded: Vec<Waker>,
    /// To be logged in this turn or the next.
    pub warnings: Vec<String>,
    pub turns: u64,
    /// Each may have brought bytes to an inbox in the middle of a turn.
    pub direct_reads: u64,
    pub operations: u64,
    /// The start of the busy time that has yet to be counted.
    pub awake_since: Instant,

    waiters: Slots<waiter::Waiter>,
    endpoints: Slots<endpoint::Endpoint>,
    receivers: Slots<receive::Receiver>,
    files: Slots<file::FileState>,
    connects: Slots<connect::Connect>,

    /// Requests to start when the call or the batch ends. Starting them from one loop, rather than
    /// where the need arises, keeps chains of instant completions from recursing.
    queued: VecDeque<(Request, Purpose)>,
    batching: bool,
    held: holding::Held,
    /// Inboxes to serve again before the next wait.
    stale_inboxes: Vec<Key>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare_outboxes: Vec<Box<outbox::Outbox>>,
    receives_called: u64,

    /// What `drain` waits for: commands, file changes, outboxes and lingering streams.
    owed: usize,
    /// Cancelled requests that have yet to complete.
    abandoned: usize,
    draining: bool,
}

impl Engine {
    /// Its keys count their generations from `first`.
    pub fn new(config: &Config, first: NonZeroU32) -> io::Result<Engine> {
        let proactor = Proactor::new(config)?;
        Ok(Engine {
            awake_since: proactor.now(),
            // A simulation's wake-ups cost nothing, and its tests can count on exact times.
            timers: match proactor.kind() {
                BackendKind::Sim => Timers::new(proactor.now()),
                _ => Timers::coalescing(proactor.now()),
            },
            proactor,
            woken: Vec::new(),
            yielded: Vec::new(),
            warnings: Vec::new(),
            turns: 0,
            direct_reads: 0,
            operations: 0,
            waiters: Slots::starting_at(first),
            endpoints: Slots::starting_at(first),
            receivers: Slots::starting_at(first),
            files: Slots::starting_at(first),
            connects: Slots::starting_at(first),
            queued: VecDeque::new(),
            batching: false,
            held: Default::default(),
            stale_inboxes: Vec::new(),
            spare_outboxes: Vec::new(),
            receives_called: 0,
            owed: 0,
            abandoned: 0,
            draining: false,
        })
    }

    /// The I/O half of a turn: waits at most `limit`, then handles completions and timers.
    /// `awake_since` must have just been set to the time.
    pub fn turn(&mut self, limit: Option<Duration>) {
        self.turns += 1;
        self.catch_up();
        let timeout = if limit == Some(Duration::ZERO) || self.has_news() {
            Some(Duration::ZERO)
        } else {
            let due = self.timers.next_deadline();
            let until_due = due.map(|due| due.saturating_duration_since(self.awake_since));
            until_due.into_iter().chain(limit).min()
        };
        // With its own ring or epoll descriptor broken, a loop has no way to go on.
        self.proactor.wait(timeout).expect("the backend can wait");
        if timeout != Some(Duration::ZERO) {
            self.awake_since = self.proactor.now();
        }
        while let Some(completion) = self.proactor.next_completion() {
            self.complete(completion.purpose, completion.result, completion.last);
        }
        self.start_queued();
        self.ring_alarms();
        if !self.yielded.is_empty() {
            self.woken.extend(self.yielded.drain(..).map(Sleeper::Other));
        }
    }

    /// For a thread that waits elsewhere: how long it may, unless the backend's descriptor is ready.
    pub fn prepare_to_sleep(
        &mut self,
        trigger: lapio_driver::proactor::Trigger,
    ) -> Option<Duration> {
        self.catch_up();
        if self.has_news() || !self.proactor.arm(trigger).expect("the backend can wait") {
            return Some(Duration::ZERO);
        }
        self.timers.next_deadline().map(|due| due.saturating_duration_since(self.awake_since))
    }

    /// Does what was put off, before a wait. Another executor's tasks may have left sends held.
    #[inline]
    fn catch_up(&mut self) {
        if self.holds_sends() {
            self.send_held();
        }
        self.serve_stale_inboxes();
    }

    fn has_news(&self) -> bool {
        !self.woken.is_empty() || !self.yielded.is_empty() || !self.warnings.is_empty()
    }

    #[inline]
    fn complete(&mut self, purpose: Purpose, result: io::Result<Outcome>, last: bool) {
        match purpose {
            Purpose::Waiter(waiter) => {
                self.abandoned -= usize::from(self.waiters.get(waiter).is_none());
                self.resolve(waiter, result);
            }
            Purpose::Command(waiter) => {
                self.owed -= 1;
                self.resolve(waiter, result);
            }
            Purpose::Inbox(endpoint) => self.on_received(endpoint, result, last),
            Purpose::Outbox(endpoint) => self.on_sent(endpoint, result),
            Purpose::Connect(attempt) => self.on_attempt_ended(attempt, result),
            Purpose::Change(change) => self.on_changed(change, result),
            Purpose::Barriers(file) => self.on_barriers_answered(file, result),
            Purpose::Appends(file) => self.on_appended(file, result),
        }
    }

    fn ring_alarms(&mut self) {
        while let Some(alarm) = self.timers.pop_due(self.awake_since) {
            match alarm {
                Alarm::Wake(sleeper) => self.woken.push(sleeper),
                Alarm::ResumeAccepting(listener) => self.resume_accepting(listener),
                Alarm::CheckProgress(stream) => self.check_progress(stream),
                Alarm::CheckDelivery(stream) => self.check_delivery(stream),
                Alarm::RetryDatagram(socket) => self.retry_datagram(socket),
                Alarm::RetryConnect(connect) => self.retry_connect(connect),
                Alarm::GiveUp => self.give_up(),
            }
        }
    }

    fn set_alarm(&mut self, after: Duration, alarm: Alarm) -> Key {
        self.timers.insert(saturating_add(self.proactor.now(), after), alarm)
    }

    /// Starts the queued requests and hands them to the kernel, unless a batch is holding them.
    fn start_queued(&mut self) {
        if self.batching || self.queued.is_empty() {
            return;
        }
        while let Some((request, purpose)) = self.queued.pop_front() {
            let cancels = match purpose {
                Purpose::Waiter(waiter) => Some(waiter),
                Purpose::Connect(attempt) => {
                    self.start_attempt(request, attempt);
                    continue;
                }
                _ => None,
            };
            if cancels.is_some_and(|waiter| self.waiters.get(waiter).is_none()) {
                self.complete(purpose, Err(io::ErrorKind::Interrupted.into()), true);
                continue;
            }
            match (self.proactor.start(request, || purpose), cancels) {
                (Started::Done(result), _) => self.complete(purpose, result, true),
                (Started::InFlight(key), Some(waiter)) => self.waiters[waiter].request = Some(key),
                (Started::InFlight(_), None) => {}
            }
        }
        self.proactor.submit();
    }

    /// The operation's result, or else `poller` is woken when there is one.
    #[inline]
    pub fn poll(&mut self, ticket: Ticket, poller: Poller<'_>) -> Poll<io::Result<Outcome>> {
        match ticket {
            Ticket::Work(waiter) | Ticket::OpenEnded(waiter) => self.poll_waiter(waiter, poller),
            Ticket::Connect(connect) => self.poll_connect(connect, poller),
            Ticket::Receive(receiver) => self.poll_receiver(receiver, poller),
            Ticket::Detach(endpoint) => self.poll_detach(endpoint, poller.waker),
        }
    }

    /// The operation was dropped.
    #[inline]
    pub fn abandon(&mut self, ticket: Ticket) {
        match ticket {
            Ticket::Work(waiter) | Ticket::OpenEnded(waiter) => self.abandon_waiter(waiter),
            Ticket::Connect(connect) => self.abandon_connect(connect),
            Ticket::Receive(receiver) => self.abandon_receiver(receiver),
            Ticket::Detach(endpoint) => self.abandon_detach(endpoint),
        }
    }

    /// While draining, a stream that is still open gets no longer to flush than a closed one.
    pub fn set_draining(&mut self, draining: bool) {
        self.draining = draining;
        for key in self.endpoints.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.watch_progress(key);
            self.hurry_first_check(key);
        }
    }

    /// Whether stopping now would lose something that was sent or written.
    pub fn owes_work(&self) -> bool {
        self.owed > 0
    }

    pub fn has_abandoned_requests(&self) -> bool {
        self.abandoned > 0
    }
}

/// A span too long for the clock is as good as forever.
#[inline]
pub(crate) fn saturating_add(start: Instant, span: Duration) -> Instant {
    const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    start + span.min(FOREVER)
}

/// Errors stick, so one error is reported many times.
pub(crate) fn duplicate(error: &io::Error) -> io::Error {
    if let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref::<cipher::Cause>()) {
        return io::Error::new(error.kind(), cause.clone());
    }
    lapio_driver::os::copy_error(error)
}
