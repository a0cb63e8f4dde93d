//! Closing a stream without losing its tail.
//!
//! Closing a TCP socket that has unread input resets the connection, and the reset discards what
//! the peer has yet to get. So a closed stream flushes, sends FIN, and discards input until the
//! peer has acknowledged everything, has closed, or has had long enough. Only a connection that we
//! made and never used is closed at once.

use super::endpoint::{EndpointKind, Millis, Phase, closed};
use super::inbox::Feed;
use super::waiter::Waiter;
use super::{Alarm, Begun, Engine, Ticket, duplicate, limits};
use lapio_driver::buf::BufMut;
use lapio_driver::proactor::{Outcome, Request, SocketOption};
use lapio_driver::slots::Key;
use smallvec::SmallVec;
use std::io;
use std::time::{Duration, Instant};

pub(super) struct Linger {
    check: Key,
    /// How long it will have waited when that check comes.
    waited: Millis,
}

impl Engine {
    /// Closes the endpoint for all its handles. It is done once all is sent.
    pub fn close(&mut self, key: Key) -> Begun {
        // A receive whose bytes had arrived when it was called still gets them.
        self.serve_if_stale(key);
        let endpoint = &self.endpoints[key];
        if matches!(endpoint.phase, Phase::Detaching(_)) {
            return Begun::failed(super::detach::detached());
        }
        let failure = endpoint.send_error.as_ref().map(duplicate);
        let waiter = failure.is_none().then(|| self.waiters.insert(Waiter::PATIENT));
        match (&endpoint.phase, waiter) {
            (Phase::Open, _) => self.begin_closing(key, waiter),
            (Phase::Flushing, _) => self.queue_shutdown(key, waiter),
            (_, Some(waiter)) => self.resolve(waiter, Ok(Outcome::Done)),
            (_, None) => {}
        }
        match (waiter, failure) {
            (Some(waiter), _) => Begun::Pending(Ticket::Work(waiter)),
            (None, failure) => Begun::failed(failure.unwrap_or_else(closed)),
        }
    }

    pub(super) fn begin_closing(&mut self, key: Key, waiter: Option<Key>) {
        self.endpoints[key].assert_consistent();
        self.endpoints[key].phase = Phase::Flushing;
        self.close_inbox(key);
        let is_unused = self.is_unused(key);
        let endpoint = &self.endpoints[key];
        // With no more input to come, nothing can provoke a reset, and the close sends the FIN.
        let is_quiet =
            !endpoint.kind.is_connection() || endpoint.inbox.feed == Feed::Ended || is_unused;
        if is_quiet && endpoint.outbox.is_none() && !endpoint.owes_ending() {
            self.release(key);
            if let Some(waiter) = waiter {
                self.resolve(waiter, Ok(Outcome::Done));
            }
            return;
        }
        self.queue_shutdown(key, waiter);
        // A peer that is stuck sending may not read until it has been read from.
        if self.endpoints.get(key).is_some_and(|endpoint| endpoint.handle.is_some()) {
            self.discard_input(key);
        }
    }

    /// Whether it is a connection that we made and then never used, as a health check does, and that
    /// has no input now. There is nothing on it for a later reset to discard.
    fn is_unused(&mut self, key: Key) -> bool {
        let endpoint = &self.endpoints[key];
        endpoint.is_unused && {
            let unread = &mut BufMut::with_capacity(1);
            let received = self.proactor.try_recv(endpoint.live_handle(), unread, 1);
            received.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        }
    }

    /// Drops what a closing stream has received, and keeps it receiving.
    pub(super) fn discard_input(&mut self, key: Key) {
        while self.endpoints[key].kind.is_connection()
            && self.endpoints[key].inbox.feed == Feed::Idle
        {
            self.feed(key);
        }
        let endpoint = &mut self.endpoints[key];
        endpoint.inbox.discard();
        if endpoint.inbox.feed == Feed::Ended && matches!(endpoint.phase, Phase::Lingering(_)) {
            self.release(key);
        }
    }

    /// All has been sent: waits in the background for it to arrive.
    pub(super) fn linger(&mut self, key: Key) {
        let endpoint = &self.endpoints[key];
        if !endpoint.fin_sent || endpoint.inbox.feed == Feed::Ended {
            return self.release(key);
        }
        // A Unix peer has every byte already, but unread input would turn its end of stream into a
        // reset. This brings the input to an end.
        if endpoint.kind == EndpointKind::Local
            && self.call_on(key, |socket| Request::ShutdownRead { socket }).is_err()
        {
            return self.release(key);
        }
        self.schedule_first_check(key);
        self.owed += 1;
    }

    fn schedule_first_check(&mut self, key: Key) {
        let pause =
            if self.draining { limits::DELIVERY_CHECKS.0 } else { limits::FIRST_DELIVERY_CHECK };
        let waited = pause.min(self.endpoints[key].linger.duration());
        let check = self.set_alarm(waited, Alarm::CheckDelivery(key));
        self.endpoints[key].phase = Phase::Lingering(Linger { check, waited: waited.into() });
    }

    /// A thread is now waiting for the stream, so its first check comes sooner.
    pub(super) fn hurry_first_check(&mut self, key: Key) {
        if let Phase::Lingering(linger) = &self.endpoints[key].phase
            && linger.waited.duration() == limits::FIRST_DELIVERY_CHECK
        {
            self.timers.remove(linger.check);
            self.schedule_first_check(key);
        }
    }

    /// No event says that all is acknowledged, so it is looked for, ever less often.
    pub(super) fn check_delivery(&mut self, key: Key) {
        let endpoint = &self.endpoints[key];
        let Phase::Lingering(linger) = &endpoint.phase else { unreachable!("it has the alarm") };
        let waited = linger.waited.duration();
        let left = endpoint.linger.duration().saturating_sub(waited);
        let is_tcp = endpoint.kind == EndpointKind::Tcp;
        if left.is_zero() || (is_tcp && self.unacknowledged(key) == Some(0)) {
            return self.release(key);
        }
        let (shortest, longest) = limits::DELIVERY_CHECKS;
        let pause = (waited / 2).clamp(shortest, longest).min(left);
        let check = self.set_alarm(pause, Alarm::CheckDelivery(key));
        if let Phase::Lingering(linger) = &mut self.endpoints[key].phase {
            *linger = Linger { check, waited: (waited + pause).into() };
        }
    }

    pub(super) fn unacknowledged(&mut self, key: Key) -> Option<usize> {
        match self.call_on(key, |socket| Request::Unacknowledged { socket }) {
            Ok(Outcome::Count(count)) => Some(count),
            _ => None,
        }
    }

    /// Resets the connection, and fails everything on it with `error`.
    pub fn abort(&mut self, key: Key, error: io::Error) {
        self.reset_on_close(key);
        let endpoint = &mut self.endpoints[key];
        endpoint.inbox.fail(duplicate(&error));
        endpoint.send_error.get_or_insert(error);
        self.serve(key);
        self.release(key);
    }

    /// Bounds the drain that ends a server's thread.
    pub fn give_up_at(&mut self, deadline: Instant) {
        self.timers.insert(deadline, Alarm::GiveUp);
    }

    /// Resets the streams that are still sending, and stops all others from lingering.
    pub(super) fn give_up(&mut self) {
        for key in self.endpoints.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.give_up_on(key, "the server has stopped");
        }
    }

    /// Resets the stream if it is still sending, and otherwise stops it from lingering.
    pub fn give_up_on(&mut self, key: Key, why: &'static str) {
        let Some(endpoint) = self.endpoints.get_mut(key) else { return };
        endpoint.linger = Duration::ZERO.into();
        if endpoint.outbox.is_some() {
            self.abort(key, io::Error::new(io::ErrorKind::TimedOut, why));
        } else if matches!(endpoint.phase, Phase::Lingering(_)) {
            self.release(key);
        }
    }

    /// Closes what is still open, as the thread's end would do less gently.
    pub fn close_all(&mut self) {
        let open = self.endpoints.iter().filter(|(_, endpoint)| endpoint.is_open());
        for key in open.map(|(key, _)| key).collect::<Vec<_>>() {
            self.begin_closing(key, None);
        }
    }

    fn reset_on_close(&mut self, key: Key) {
        let option = SocketOption::ResetOnClose;
        // It fails only if there is no connection left to reset.
        let _ = self.call_on(key, |socket| Request::SetOption { socket, option, value: 1 });
    }

    /// Closes the socket now.
    pub(super) fn release(&mut self, key: Key) {
        self.wake_detacher(key);
        let endpoint = &mut self.endpoints[key];
        if let Phase::Lingering(linger) = std::mem::replace(&mut endpoint.phase, Phase::Closed) {
            self.timers.remove(linger.check);
            self.owed -= 1;
        }
        endpoint.place = None;
        let mut requests = SmallVec::<[Key; 2]>::new();
        requests.extend(endpoint.outbox.as_ref().and_then(|outbox| outbox.request));
        if let Feed::InFlight(request) = std::mem::replace(&mut endpoint.inbox.feed, Feed::Ended) {
            requests.push(request);
        }
        if let Some(handle) = endpoint.handle.take() {
            self.proactor.release(&handle, &requests);
        }
        let error = endpoint.outbox.as_ref().and(endpoint.send_error.as_ref()).map(duplicate);
        self.remove_outbox(key, error.as_ref());
        if self.endpoints[key].users == 0 {
            self.endpoints.remove(key);
        }
    }
}

impl Drop for Engine {
    /// The thread could not finish its sends. A peer must not take half a message for the whole.
    fn drop(&mut self) {
        let sending = self.endpoints.iter().filter(|(_, endpoint)| endpoint.outbox.is_some());
        for key in sending.map(|(key, _)| key).collect::<Vec<_>>() {
            self.reset_on_close(key);
        }
    }
}
