//! Datagrams. Those to be sent queue in the outbox, in call order, but each fails on its own.
//! Whatever is at hand goes to the kernel in one call.

use super::outbox::{Content, Parcel};
use super::waiter::Waiter;
use super::{Alarm, Begun, Engine, Purpose, Ticket, limits};
use lapio_driver::proactor::{Datagram, Outcome, Request, Segment, Started};
use lapio_driver::slots::Key;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};

/// The datagrams that one call is offered.
type Offer<'a> = SmallVec<[Segment<'a>; OFFERED]>;
const OFFERED: usize = 128;

/// A datagram, or a run of them, that waits in the outbox.
pub(crate) struct Queued {
    pub datagram: Datagram,
    /// The first failure among those that were called for with it, and came before.
    error: Option<io::Error>,
}

/// Whether the receiver has no room, and the kernel has no way to say when it will.
fn is_busy(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ResourceBusy
}

fn must_wait(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock || is_busy(error)
}

/// Drops up to `count` segments from the start. Says whether that was all of them.
#[inline]
fn advance(Datagram { data, segment_size, .. }: &mut Datagram, count: &mut usize) -> bool {
    let size = usize::from(*segment_size);
    let left = if size == 0 { 1 } else { data.len().div_ceil(size).max(1) };
    let step = left.min(*count);
    *count -= step;
    if step < left {
        data.advance(step * size);
    }
    step == left
}

/// Takes one connection or one datagram from an inbox's items, of which one may hold many.
#[inline]
pub(super) fn take_one(items: &mut VecDeque<io::Result<Outcome>>) -> Option<io::Result<Outcome>> {
    let Ok(Outcome::Datagrams(many)) = items.front_mut()? else { return items.pop_front() };
    let first = many.front_mut().and_then(Datagram::split_first).or_else(|| many.pop_front());
    if many.is_empty() {
        items.pop_front();
    }
    let Datagram { data, envelope, .. } = first.expect("a receive brings at least one");
    Some(Ok(Outcome::Datagram(data, envelope.peer.expect("what is received has a sender"))))
}

impl Engine {
    /// Sends each of `datagrams`. The operation ends with the last, and has the first error.
    #[inline]
    pub fn send_datagrams(&mut self, key: Key, mut datagrams: &mut [Datagram]) -> Begun {
        let endpoint = &self.endpoints[key];
        let bytes = datagrams.iter().map(|datagram| datagram.data.len()).sum();
        if let Some(error) = endpoint.refusal().or_else(|| endpoint.overflow(bytes)) {
            return Begun::failed(error);
        }
        let (is_idle, mut error) = (endpoint.outbox.is_none(), None);
        let mut allowance = if is_idle && !self.batching { limits::INLINE_DATAGRAMS } else { 0 };
        while !datagrams.is_empty() && allowance > 0 {
            let mut offer = Offer::new();
            offer.extend(datagrams.iter().flat_map(Datagram::segments).take(OFFERED));
            let mut count = match self.proactor.try_send_datagrams(endpoint.live_handle(), &offer) {
                Ok(count) => count,
                Err(refusal) if must_wait(&refusal) => break,
                Err(failure) => {
                    error.get_or_insert(failure);
                    1
                }
            };
            drop(offer);
            allowance = allowance.saturating_sub(count);
            while count > 0 && advance(&mut datagrams[0], &mut count) {
                datagrams = &mut datagrams[1..];
            }
        }
        match datagrams {
            [] => error.map_or(Begun::OK, Begun::failed),
            _ => self.queue_datagrams(key, datagrams, error),
        }
    }

    fn queue_datagrams(
        &mut self,
        key: Key,
        datagrams: &mut [Datagram],
        mut error: Option<io::Error>,
    ) -> Begun {
        let (is_idle, last) = (self.endpoints[key].outbox.is_none(), datagrams.len() - 1);
        let waiter = self.waiters.insert(Waiter::PATIENT);
        for (index, Datagram { data, envelope, segment_size }) in datagrams.iter_mut().enumerate() {
            let (data, envelope) = (std::mem::take(data), std::mem::take(envelope));
            let datagram = Datagram { data, envelope, segment_size: *segment_size };
            let queued = Box::new(Queued { datagram, error: error.take() });
            self.enqueue(key, Content::Datagram(queued), (index == last).then_some(waiter));
        }
        if is_idle {
            self.start_sending(key);
        }
        Begun::Pending(Ticket::Work(waiter))
    }

    /// Offers the kernel the front of the queue, and says whether to go on. Once `allowance` is
    /// spent, the rest waits for a turn.
    pub(super) fn pump_datagrams(&mut self, key: Key, allowance: &mut usize) -> bool {
        if *allowance == 0 {
            self.set_alarm(std::time::Duration::ZERO, Alarm::RetryDatagram(key));
            return false;
        }
        let endpoint = &self.endpoints[key];
        let queue = &endpoint.outbox.as_ref().expect("something is queued").queue;
        let datagrams = queue.iter().map_while(|parcel| match &parcel.content {
            Content::Datagram(queued) => Some(&queued.datagram),
            _ => None,
        });
        let mut offer = Offer::new();
        offer.extend(datagrams.flat_map(Datagram::segments).take(OFFERED));
        let sent = self.proactor.try_send_datagrams(endpoint.live_handle(), &offer);
        drop(offer);
        let count = *sent.as_ref().unwrap_or(&1);
        *allowance =
            allowance.saturating_sub(count * (limits::INLINE_SEND / limits::INLINE_DATAGRAMS));
        let started = match sent {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let socket = endpoint.live_handle().clone();
                let mut first = front(queue.front()).datagram.clone();
                let datagram = Box::new(first.split_first().unwrap_or(first));
                self.proactor.start(Request::SendTo { socket, datagram }, || Purpose::Outbox(key))
            }
            sent => Started::Done(sent.map(Outcome::Count)),
        };
        self.follow_datagrams(key, started)
    }

    /// Acts on what became of the front of the queue, and says whether any of it has left.
    pub(super) fn follow_datagrams(&mut self, key: Key, started: Started) -> bool {
        match started {
            Started::InFlight(request) => self.outbox(key).request = Some(request),
            Started::Done(Err(error)) if is_busy(&error) => {
                self.set_alarm(limits::DATAGRAM_RETRY, Alarm::RetryDatagram(key));
            }
            Started::Done(result) => {
                match result {
                    Ok(Outcome::Count(count)) => self.end_datagrams(key, count, None),
                    one => self.end_datagrams(key, 1, one.err()),
                }
                return true;
            }
        }
        if self.outbox(key).progress.check.is_none() {
            self.watch_progress(key);
        }
        false
    }

    /// Takes `count` datagrams off the queue, the first of which failed if there is an `error`.
    fn end_datagrams(&mut self, key: Key, mut count: usize, mut error: Option<io::Error>) {
        while count > 0 || error.is_some() {
            let outbox = self.outbox(key);
            let Some(Parcel { content: Content::Datagram(queued), waiter }) =
                outbox.queue.front_mut()
            else {
                unreachable!("only what was queued is sent, and the last of a send has its waiter")
            };
            queued.error = queued.error.take().or(error.take());
            let before = queued.datagram.data.len();
            if !advance(&mut queued.datagram, &mut count) {
                outbox.bytes -= before - queued.datagram.data.len();
                return outbox.progress.note();
            }
            error = queued.error.take();
            let result = error.take_if(|_| waiter.is_some()).map_or(Ok(Outcome::Done), Err);
            self.end_parcel(key, result);
        }
    }

    pub(super) fn retry_datagram(&mut self, key: Key) {
        if self.endpoints.get(key).is_some_and(|socket| socket.outbox.is_some()) {
            self.pump(key, false);
        }
    }
}

fn front(parcel: Option<&Parcel>) -> &Queued {
    match parcel {
        Some(Parcel { content: Content::Datagram(queued), .. }) => queued,
        _ => unreachable!("a datagram is first in the queue"),
    }
}
