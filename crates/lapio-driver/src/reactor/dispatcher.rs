//! The dispatcher: waits on a [`Demultiplexer`], and calls handlers, timers and posted jobs.
//!
//! A handler is taken out of its slot while it is called, which is what lets it use the whole
//! reactor. Events and timers name it by a key with a generation, so those of a removed handler
//! miss, even when its slot and its descriptor have been reused within the same turn.

use super::{Context, Demultiplexer, Event, EventHandler, Interest, Mechanism, Remote, Source};
use crate::slots::{Key, Slots};
use crate::timers::Timers;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

/// Stands in for longer delays, which could overflow an `Instant`.
const LONGEST_DELAY: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// Names a registered handler. Once that is gone, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(Key);

/// Names a timer from [`Reactor::schedule`]. Dropping it does not cancel the timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId(Key);

struct Registration {
    /// `None` while it is being called.
    handler: Option<Box<dyn EventHandler>>,
    /// Kept open by the handler.
    source: Source<'static>,
    interest: Interest,
    timeout: Option<Key>,
}

enum Timer {
    Timeout(HandlerId),
    Call(Box<dyn FnOnce(&mut Reactor)>),
}

/// An event loop for one thread, which calls each [`EventHandler`] when its source is ready.
///
/// Any callback may register, modify or remove any handler, itself included. A callback that
/// panics is logged, and the loop goes on. Dropping the reactor drops its handlers, timers and
/// waiting jobs without calling them.
pub struct Reactor {
    demux: Box<dyn Demultiplexer>,
    handlers: Slots<Registration>,
    timers: Timers<Timer>,
    remote: Remote,
    events: Vec<Event>,
    in_callback: bool,
    stopping: bool,
}

impl Reactor {
    /// A reactor on the best mechanism of this platform.
    pub fn new() -> io::Result<Reactor> {
        Reactor::with_mechanism(Mechanism::default())
    }

    /// A reactor on the given mechanism.
    pub fn with_mechanism(mechanism: Mechanism) -> io::Result<Reactor> {
        let demux = mechanism.open()?;
        Ok(Reactor {
            remote: Remote::new(demux.waker()),
            demux,
            handlers: Slots::default(),
            timers: Timers::new(Instant::now()),
            events: Vec::new(),
            in_callback: false,
            stopping: false,
        })
    }

    /// Handles events until [`stop`](Self::stop) is called. It can then be run again.
    pub fn run(&mut self) -> io::Result<()> {
        self.refuse_nesting()?;
        while !mem::take(&mut self.stopping) {
            if self.remote.take_stop() {
                self.run_jobs();
                break;
            }
            self.handle_events(None)?;
        }
        Ok(())
    }

    /// One turn: waits for up to `timeout` (`None` is no limit), then calls the handlers that are
    /// ready, the timers that are due and the jobs that were posted.
    ///
    /// A signal or a wake-up may end the wait early. Inside a callback this fails.
    pub fn handle_events(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.refuse_nesting()?;
        let until_timer = self.timeout();
        self.demux.wait(&mut self.events, timeout.into_iter().chain(until_timer).min())?;
        for index in 0..self.events.len() {
            self.dispatch(self.events[index]);
        }
        self.fire_timers();
        self.run_jobs();
        Ok(())
    }

    /// For driving the reactor from another event loop: a descriptor that is readable when there are
    /// events to handle. That loop watches it, level-triggered, for no longer than the
    /// [`timeout`](Self::timeout), and then calls `handle_events(Some(Duration::ZERO))`.
    ///
    /// Only `epoll` and `kqueue` have one, so on others it fails with `Unsupported`.
    #[cfg(unix)]
    pub fn descriptor(&self) -> io::Result<std::os::fd::OwnedFd> {
        let message = "`poll` and `select` have no descriptor: use the default mechanism";
        let none = || io::Error::new(io::ErrorKind::Unsupported, message);
        self.demux.descriptor().ok_or_else(none)?.try_clone_to_owned()
    }

    /// The time until the next timer is due, if one is set.
    pub fn timeout(&mut self) -> Option<Duration> {
        self.timers.next_deadline().map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Makes [`run`](Self::run) return after the current turn, or else the next `run` at once.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// A handle for other threads.
    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Starts calling `handler` for the events in `interest`. On failure it is dropped.
    pub fn register(
        &mut self,
        handler: impl EventHandler,
        interest: Interest,
    ) -> io::Result<HandlerId> {
        let handler: Box<dyn EventHandler> = Box::new(handler);
        let source = handler.source().detach();
        let registration = Registration { handler: Some(handler), source, interest, timeout: None };
        let key = self.handlers.insert(registration);
        if let Err(error) = self.demux.register(source, key.to_bits(), interest) {
            self.handlers.remove(key);
            return Err(error);
        }
        Ok(HandlerId(key))
    }

    /// Changes what a handler is called for, starting with the events of the current turn.
    ///
    /// Fails with [`NotFound`](io::ErrorKind::NotFound) if the handler is gone.
    pub fn modify(&mut self, id: HandlerId, interest: Interest) -> io::Result<()> {
        let Some(registration) = self.handlers.get_mut(id.0) else {
            return Err(io::Error::new(io::ErrorKind::NotFound, "the handler is not registered"));
        };
        if registration.interest != interest {
            self.demux.modify(registration.source, id.0.to_bits(), interest)?;
            registration.interest = interest;
        }
        Ok(())
    }

    /// Drops a handler, and returns whether it was registered. It is never called again, not even
    /// for an event of the current turn. One that is being called is dropped when it returns.
    pub fn remove(&mut self, id: HandlerId) -> bool {
        self.unregister(id).map(|registration| contain(|| drop(registration))).is_some()
    }

    /// What a handler is called for, or `None` if it is gone.
    pub fn interest(&self, id: HandlerId) -> Option<Interest> {
        self.handlers.get(id.0).map(|registration| registration.interest)
    }

    /// The registered handlers.
    pub fn handlers(&self) -> impl Iterator<Item = HandlerId> {
        self.handlers.iter().map(|(key, _)| HandlerId(key))
    }

    /// How many handlers are registered.
    pub fn handler_count(&self) -> usize {
        self.handlers.len()
    }

    /// Calls `call` as if it were one of the handler's own methods, so an error closes the handler.
    /// This is how one handler, a timer or a posted job reaches another handler.
    ///
    /// Returns `false`, having done nothing, if the handler is gone, is not an `H`, or is in the
    /// middle of a call.
    pub fn with_handler<H: EventHandler>(
        &mut self,
        id: HandlerId,
        call: impl FnOnce(&mut H, &mut Context<'_>) -> io::Result<()>,
    ) -> bool {
        let mut called = false;
        self.call(id, |handler, cx| {
            let Some(handler) = (handler as &mut dyn Any).downcast_mut() else { return Ok(()) };
            called = true;
            call(handler, cx)
        });
        called
    }

    /// Calls `callback` once, no sooner than `delay` from now.
    pub fn schedule(
        &mut self,
        delay: Duration,
        callback: impl FnOnce(&mut Reactor) + 'static,
    ) -> TimerId {
        TimerId(self.timers.insert(deadline(delay), Timer::Call(Box::new(callback))))
    }

    /// Drops a timer's callback, and returns whether it was still to be called.
    pub fn cancel(&mut self, timer: TimerId) -> bool {
        self.timers.remove(timer.0).is_some()
    }

    pub(super) fn replace_timeout(&mut self, id: HandlerId, delay: Option<Duration>) {
        let Some(registration) = self.handlers.get_mut(id.0) else { return };
        let new = delay.map(|delay| self.timers.insert(deadline(delay), Timer::Timeout(id)));
        if let Some(old) = mem::replace(&mut registration.timeout, new) {
            self.timers.remove(old);
        }
    }

    fn dispatch(&mut self, event: Event) {
        let Some(id) = Key::from_bits(event.token()).map(HandlerId) else { return };
        // An earlier callback of this turn may have changed the interest.
        if event.is_readable() && self.interest(id).is_some_and(Interest::is_read) {
            self.call(id, |handler, cx| handler.on_readable(cx));
        }
        if event.is_writable() && self.interest(id).is_some_and(Interest::is_write) {
            self.call(id, |handler, cx| handler.on_writable(cx));
        }
    }

    fn fire_timers(&mut self) {
        if self.timers.is_empty() {
            return;
        }
        let now = Instant::now();
        // Counted, so that a timer that keeps renewing itself cannot hold the turn.
        for _ in 0..self.timers.len() {
            match self.timers.pop_due(now) {
                Some(Timer::Timeout(id)) => self.call(id, |handler, cx| handler.on_timeout(cx)),
                Some(Timer::Call(callback)) => drop(self.callback(callback)),
                None => break,
            }
        }
    }

    fn run_jobs(&mut self) {
        for job in self.remote.take_jobs() {
            let _ = self.callback(job);
        }
    }

    /// Calls a handler, then puts it back, closes it or drops it.
    fn call(
        &mut self,
        id: HandlerId,
        method: impl FnOnce(&mut dyn EventHandler, &mut Context<'_>) -> io::Result<()>,
    ) {
        let Some(mut handler) = self.handlers.get_mut(id.0).and_then(|r| r.handler.take()) else {
            return;
        };
        let mut closing = false;
        let result = self.callback(|reactor| {
            let mut cx = Context { reactor, id, closing };
            let result = method(&mut *handler, &mut cx);
            closing = cx.closing;
            result
        });
        let error = result.flatten().err().filter(|error| {
            !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
        });
        match self.handlers.get_mut(id.0) {
            Some(registration) if !closing && error.is_none() => {
                registration.handler = Some(handler);
            }
            Some(_) => {
                self.unregister(id);
                let _ = self.callback(|reactor| handler.on_close(reactor, error));
            }
            None => drop(contain(|| drop(handler))),
        }
    }

    /// Runs the application's code. A panic is logged, and becomes the error.
    pub(super) fn callback<T>(&mut self, code: impl FnOnce(&mut Reactor) -> T) -> io::Result<T> {
        let outer = mem::replace(&mut self.in_callback, true);
        let result = contain(|| code(self));
        self.in_callback = outer;
        result
    }

    /// Stops watching the source while it is still open, as the demultiplexer requires.
    fn unregister(&mut self, id: HandlerId) -> Option<Registration> {
        let registration = self.handlers.remove(id.0)?;
        if let Some(timeout) = registration.timeout {
            self.timers.remove(timeout);
        }
        if let Err(error) = self.demux.deregister(registration.source) {
            tracing::warn!(%error, "an event handler closed its source while it was registered");
        }
        Some(registration)
    }

    fn refuse_nesting(&self) -> io::Result<()> {
        if self.in_callback {
            return Err(io::Error::other("a callback cannot run its own reactor: return to it"));
        }
        Ok(())
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.remote.close();
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor")
            .field("handlers", &self.handlers.len())
            .field("timers", &self.timers.len())
            .finish_non_exhaustive()
    }
}

fn deadline(delay: Duration) -> Instant {
    Instant::now() + delay.min(LONGEST_DELAY)
}

fn contain<T>(code: impl FnOnce() -> T) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        tracing::error!(panic = text, "a reactor callback panicked");
        io::Error::other(format!("the handler panicked: {text}"))
    })
}
