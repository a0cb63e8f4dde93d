//! Holding operations back, so that they reach the kernel together.
//!
//! There is one list of streams whose outboxes are held, and three times at which it is let go:
//!
//! | Held by | Until |
//! |---|---|
//! | `batch` | its closure ends |
//! | a stream that coalesces | the task waits |
//! | `defer` | the turn's other tasks have run |
//!
//! Deferring pays because a system call pushes a task's code out of the processor's caches, and the
//! task's code pushes out the kernel's. Running each for many tasks in a row is cheaper.

use super::outbox::{self, Content};
use super::{Engine, Purpose, cipher, limits};
use lapio_driver::buf::Buf;
use lapio_driver::proactor::{HandleKind, Offer, Outcome, Request};
use lapio_driver::slots::Key;
use smallvec::SmallVec;
use std::time::Instant;
use std::{io, mem};

#[derive(Default)]
pub(super) struct Held {
    /// It may also name streams that have since been let go, or closed.
    streams: Vec<Key>,
    deferred_streams: Vec<Key>,
    deferred_requests: Vec<(Request, Purpose)>,
    /// When the first of the deferred was called.
    deferred_since: Option<Instant>,
    /// Kept for its capacity.
    results: Vec<io::Result<usize>>,
}

impl Engine {
    /// Holds submissions or lets them go, and says whether they were being held.
    pub fn set_batching(&mut self, batching: bool) -> bool {
        let was_batching = mem::replace(&mut self.batching, batching);
        if !batching {
            self.send_held();
            self.start_queued();
        }
        was_batching
    }

    /// Sends from an outbox that has just been made, now or when the batch ends.
    #[inline]
    pub(super) fn start_sending(&mut self, key: Key) {
        if self.batching { self.hold(key) } else { self.pump(key, false) }
    }

    #[inline]
    fn hold(&mut self, key: Key) {
        self.outbox(key).is_held = true;
        self.held.streams.push(key);
    }

    #[inline]
    fn is_held(&self, key: Key) -> bool {
        self.endpoints.get(key).and_then(|it| it.outbox.as_ref()).is_some_and(|it| it.is_held)
    }

    pub fn set_coalescing(&mut self, key: Key, coalesces: bool) {
        self.send_coalesced(key);
        self.endpoints[key].coalesces = coalesces;
    }

    /// Whether a task's send of `len` bytes is to be held, and reported as done.
    #[inline]
    pub fn may_coalesce(&self, key: Key, len: usize) -> bool {
        let endpoint = &self.endpoints[key];
        endpoint.coalesces
            && len > 0
            && len.saturating_add(self.queued_bytes(key)) <= limits::COALESCED_BYTES
            && endpoint.takes_sends()
    }

    /// Queues a send that [may be coalesced](Self::may_coalesce). It takes `data` unless it copies it.
    #[inline]
    pub fn coalesce(&mut self, key: Key, data: &mut Buf) {
        let was_idle = self.endpoints[key].outbox.is_none();
        match data.len() <= limits::JOINED_SEND {
            true => self.join(key, data, None),
            false => self.enqueue(key, Content::Bytes(mem::take(data)), None),
        }
        if was_idle {
            self.hold(key);
        }
    }

    /// What is not coalesced starts at the call, and so must all that is before it.
    #[inline]
    pub(super) fn send_coalesced(&mut self, key: Key) {
        if !self.batching && self.is_held(key) && self.endpoints[key].coalesces {
            self.pump(key, false);
        }
    }

    /// Whether a task that is about to wait has left anything for [`send_held`](Self::send_held).
    #[inline]
    pub fn holds_sends(&self) -> bool {
        !self.held.streams.is_empty() && !self.batching
    }

    pub fn send_held(&mut self) {
        let mut streams = mem::take(&mut self.held.streams);
        if streams.len() >= *limits::BURST.start() {
            streams.chunks(*limits::BURST.end()).for_each(|streams| self.send_burst(streams));
        }
        for key in streams.drain(..) {
            if self.is_held(key) {
                self.pump(key, false);
            }
        }
        self.held.streams = streams;
    }

    /// Offers bytes to many sockets in one call. It leaves a stream held if it has anything else first.
    fn send_burst(&mut self, streams: &[Key]) {
        let mut offered = SmallVec::<[(Key, usize); *limits::BURST.end()]>::new();
        for &key in streams {
            if self.is_held(key) && self.has_bytes_first(key) {
                self.outbox(key).is_held = false;
                offered.push((key, 0));
            }
        }
        let mut results = mem::take(&mut self.held.results);
        let mut offers = SmallVec::<[Offer<'_>; *limits::BURST.end()]>::new();
        for (key, len) in &mut offered {
            let (endpoint, mut pieces) = (&self.endpoints[*key], SmallVec::new());
            let queue = &endpoint.outbox.as_ref().expect("it was held").queue;
            let (total, more) = outbox::gather(queue, limits::BURST_BYTES, &mut pieces);
            *len = total;
            offers.push(Offer { socket: endpoint.live_handle(), pieces, more });
        }
        self.proactor.try_send_each(&offers, &mut results);
        drop(offers);
        for (&(key, len), result) in offered.iter().zip(results.drain(..)) {
            let blocked = !matches!(result, Ok(count) if count == len);
            self.account(key, result.map(Outcome::Count));
            self.pump(key, blocked);
        }
        self.held.results = results;
    }

    /// Makes the front of a socket's outbox ready to go, and says whether it is bytes.
    fn has_bytes_first(&mut self, key: Key) -> bool {
        self.seal_joined(key);
        let endpoint = &self.endpoints[key];
        let front = endpoint.outbox.as_ref().and_then(|outbox| outbox.queue.front());
        if front.is_some_and(|front| cipher::goes_first(&endpoint.cipher, &front.content)) {
            self.encrypt_front(key);
        }
        let Some(endpoint) = self.endpoints.get(key) else { return false };
        let front = endpoint.outbox.as_ref().and_then(|outbox| outbox.queue.front());
        matches!(front.map(|front| &front.content), Some(Content::Bytes(data)) if !data.is_empty())
            && endpoint.live_handle().kind() == HandleKind::Socket
    }

    /// Takes what the batch holds out of it, to start with the rest of the turn's. After the last
    /// ready task none can join them, so waiting would only add delay.
    #[inline]
    pub fn defer_batch(&mut self, is_last: bool) {
        if is_last && self.held.deferred_since.is_none() {
            return;
        }
        let (now, held) = (self.proactor.now(), &mut self.held);
        held.deferred_streams.append(&mut held.streams);
        if !self.queued.is_empty() {
            held.deferred_requests.extend(self.queued.drain(..));
        }
        if is_last
            || held.deferred_streams.len() + held.deferred_requests.len() >= limits::DEFERRED
            || now >= *held.deferred_since.get_or_insert(now) + limits::LONGEST_DEFERRAL
        {
            self.undefer();
        }
    }

    /// The turn's tasks have run, or one has ended it with a panic.
    #[inline]
    pub fn start_deferred(&mut self) {
        if self.held.deferred_since.is_some() || self.holds_sends() {
            self.undefer();
            self.set_batching(false);
        }
    }

    /// Puts all that was deferred back in the batch.
    fn undefer(&mut self) {
        self.held.deferred_since = None;
        self.held.streams.append(&mut self.held.deferred_streams);
        self.queued.extend(self.held.deferred_requests.drain(..));
    }
}
