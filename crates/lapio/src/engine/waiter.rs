//! Where an operation's result waits for the operation to be polled.

use super::{Begun, Engine, Poller, Purpose, Sleeper, Ticket, limits};
use lapio_driver::proactor::{Outcome, Request, Started};
use lapio_driver::slots::Key;
use std::io;
use std::task::Poll;

/// A result that may not be there yet.
pub(super) enum Slot {
    Empty(Option<Sleeper>),
    Full(io::Result<Outcome>),
}

impl Slot {
    /// Stores the result, and sets aside the waker of whoever polled last.
    #[inline]
    pub fn fill(&mut self, result: io::Result<Outcome>, woken: &mut Vec<Sleeper>) {
        self.wake(woken);
        *self = Slot::Full(result);
    }

    #[inline]
    pub fn wake(&mut self, woken: &mut Vec<Sleeper>) {
        if let Slot::Empty(sleeper) = self
            && let Some(sleeper) = sleeper.take()
        {
            woken.push(sleeper);
        }
    }

    #[inline]
    pub fn take(&mut self) -> Option<io::Result<Outcome>> {
        match std::mem::replace(self, Slot::Empty(None)) {
            Slot::Full(result) => Some(result),
            empty => {
                *self = empty;
                None
            }
        }
    }

    #[inline]
    pub fn poll(&mut self, poller: Poller<'_>) -> Poll<io::Result<Outcome>> {
        match self {
            Slot::Empty(sleeper) => poller.replace(sleeper),
            Slot::Full(_) => return self.take().map_or(Poll::Pending, Poll::Ready),
        }
        Poll::Pending
    }
}

pub(super) struct Waiter {
    slot: Slot,
    /// Whether dropping the operation cancels its work.
    cancels: bool,
    /// The request to cancel, once it is in flight.
    pub request: Option<Key>,
}

impl Waiter {
    /// For work that is finished whether or not anyone waits.
    pub const PATIENT: Waiter = Waiter { slot: Slot::Empty(None), cancels: false, request: None };
    pub const CANCELLING: Waiter = Waiter { slot: Slot::Empty(None), cancels: true, request: None };
}

impl Engine {
    /// Starts a request that changes nothing, so that dropping the operation cancels it.
    #[inline]
    pub fn query(&mut self, request: Request) -> Begun {
        self.begin(request, true)
    }

    /// As `query`, for a request that may never end, and that `drain` therefore does not wait for.
    pub fn watch(&mut self, request: Request) -> Begun {
        match self.query(request) {
            Begun::Pending(Ticket::Work(waiter)) => Begun::Pending(Ticket::OpenEnded(waiter)),
            done => done,
        }
    }

    /// Starts a request that is finished even if the operation is dropped.
    pub fn command(&mut self, request: Request) -> Begun {
        self.begin(request, false)
    }

    #[inline]
    fn begin(&mut self, request: Request, cancels: bool) -> Begun {
        if self.is_full() {
            return Begun::failed(limits::too_many_operations());
        }
        let (waiters, owed, mut waiter) = (&mut self.waiters, &mut self.owed, None);
        // Only a request that does not finish at once needs a waiter.
        let mut enlist = || match cancels {
            true => Purpose::Waiter(*waiter.insert(waiters.insert(Waiter::CANCELLING))),
            false => {
                *owed += 1;
                Purpose::Command(*waiter.insert(waiters.insert(Waiter::PATIENT)))
            }
        };
        let in_flight = if self.batching {
            self.queued.push_back((request, enlist()));
            None
        } else {
            match self.proactor.start(request, enlist) {
                Started::Done(result) => return Begun::Done(result),
                Started::InFlight(key) => {
                    self.proactor.submit();
                    Some(key)
                }
            }
        };
        let waiter = waiter.expect("it was enlisted");
        self.waiters[waiter].request = in_flight;
        Begun::Pending(Ticket::Work(waiter))
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.waiters.len().max(self.proactor.in_flight()) >= limits::OPERATIONS
    }

    /// Gives an operation its result. If it was dropped, so is the result, which closes whatever
    /// the request made.
    #[inline]
    pub(super) fn resolve(&mut self, waiter: Key, result: io::Result<Outcome>) {
        if let Some(waiter) = self.waiters.get_mut(waiter) {
            waiter.cancels = false;
            waiter.slot.fill(result, &mut self.woken);
        }
    }

    #[inline]
    pub(super) fn poll_waiter(
        &mut self,
        key: Key,
        poller: Poller<'_>,
    ) -> Poll<io::Result<Outcome>> {
        let poll = self.waiters[key].slot.poll(poller);
        if poll.is_ready() {
            self.waiters.discard(key);
        }
        poll
    }

    #[inline]
    pub(super) fn abandon_waiter(&mut self, key: Key) {
        let Waiter { cancels, request, .. } = self.waiters[key];
        self.waiters.discard(key);
        if cancels {
            self.abandoned += 1;
            if let Some(request) = request {
                self.proactor.cancel(request);
            }
        }
    }
}
