//! Taking on a send. The socket is offered the bytes on the spot, and only what it does not take
//! goes to the outbox.

use super::endpoint::{Endpoint, closed};
use super::outbox::Content;
use super::waiter::Waiter;
use super::{Begun, Engine, Ticket, duplicate, limits};
use lapio_driver::buf::Buf;
use lapio_driver::slots::Key;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;

/// A send that is done, or else its waiter. Unlike `Begun`, it fits in two registers.
pub(crate) type Sent = io::Result<Option<Key>>;

impl From<Sent> for Begun {
    #[inline]
    fn from(sent: Sent) -> Begun {
        match sent {
            Ok(None) => Begun::OK,
            Ok(Some(waiter)) => Begun::Pending(Ticket::Work(waiter)),
            Err(error) => Begun::failed(error),
        }
    }
}

impl Endpoint {
    /// Why nothing more may be sent, if so.
    #[inline]
    pub(super) fn refusal(&self) -> Option<io::Error> {
        (!self.takes_sends()).then(|| match &self.send_error {
            Some(error) => duplicate(error),
            None if !self.is_open() => closed(),
            None => io::Error::new(ErrorKind::BrokenPipe, "the stream was shut down for writing"),
        })
    }

    /// Whether there is no [`refusal`](Self::refusal).
    #[inline]
    pub(super) fn takes_sends(&self) -> bool {
        self.send_error.is_none() && self.is_open() && !self.write_shut
    }

    /// Whether bytes can go to the socket now, as they are.
    #[inline]
    pub(super) fn sends_directly(&self) -> bool {
        self.outbox.is_none() && self.cipher.is_none() && self.takes_sends()
    }

    /// Why the queue has no room for a send of `bytes`, if so.
    #[inline]
    pub(super) fn overflow(&self, bytes: usize) -> Option<io::Error> {
        // A program that awaits each send never meets the limit.
        let awaited = if self.coalesces { limits::COALESCED_BYTES } else { 0 };
        let outbox = self.outbox.as_ref().filter(|outbox| {
            (outbox.bytes > awaited && bytes > 0 && outbox.bytes + bytes > self.max_queued_bytes)
                || outbox.sends() >= limits::QUEUED_SENDS
        })?;
        let message = format!(
            "the peer is not keeping up: {} bytes are queued in {} sends, and the limit is {} \
             bytes (await sends, or raise it with set_max_queued_bytes)",
            outbox.bytes,
            outbox.sends(),
            self.max_queued_bytes,
        );
        Some(io::Error::new(ErrorKind::QuotaExceeded, message))
    }
}

impl Engine {
    #[inline]
    pub fn send(&mut self, key: Key, mut data: Buf) -> Begun {
        self.begin_send(key, &mut data).into()
    }

    /// It takes `data` only to queue it.
    #[inline(always)]
    pub fn begin_send(&mut self, key: Key, data: &mut Buf) -> Sent {
        let endpoint = &mut self.endpoints[key];
        endpoint.assert_consistent();
        endpoint.is_unused = false;
        let has_turn = !self.batching && endpoint.sends_directly();
        if !has_turn || !(1..=limits::INLINE_SEND).contains(&data.len()) {
            return self.queue_send(key, data);
        }
        match self.proactor.try_send(endpoint.live_handle(), &[IoSlice::new(data)], false) {
            Ok(count) if count == data.len() => Ok(None),
            result => self.queue_rest(key, data, result),
        }
    }

    #[cold]
    fn queue_rest(&mut self, key: Key, data: &mut Buf, taken: io::Result<usize>) -> Sent {
        match taken {
            Ok(count) => data.advance(count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => {
                self.fail_sending(key, duplicate(&error));
                return Err(error);
            }
        }
        let waiter = self.waiters.insert(Waiter::PATIENT);
        self.enqueue(key, Content::Bytes(mem::take(data)), Some(waiter));
        self.pump(key, true);
        Ok(Some(waiter))
    }

    fn queue_send(&mut self, key: Key, data: &mut Buf) -> Sent {
        let (waiter, was_idle) = self.admit(key, data.len())?;
        match !was_idle && (1..=limits::JOINED_SEND).contains(&data.len()) {
            true => self.join(key, data, Some(waiter)),
            false => self.enqueue(key, Content::Bytes(mem::take(data)), Some(waiter)),
        }
        if was_idle {
            self.start_sending(key)
        } else {
            self.send_coalesced(key)
        }
        Ok(Some(waiter))
    }

    /// The waiter for a send of `bytes` that is about to be queued, and whether nothing else is.
    #[inline(always)]
    fn admit(&mut self, key: Key, bytes: usize) -> io::Result<(Key, bool)> {
        let endpoint = &self.endpoints[key];
        if let Some(error) = endpoint.refusal() {
            return Err(error);
        }
        if let Some(error) = endpoint.overflow(bytes) {
            self.abort(key, duplicate(&error));
            return Err(error);
        }
        Ok((self.waiters.insert_with(|_| Waiter::PATIENT), endpoint.outbox.is_none()))
    }

    /// Hands the socket what it takes of `pieces` now, and queues nothing. If that is no byte, for
    /// whatever reason, `send` will queue them or give the error.
    #[inline]
    #[allow(dead_code, reason = "only `compat` calls it")]
    pub fn try_send(&mut self, key: Key, pieces: &[IoSlice<'_>]) -> usize {
        let endpoint = &mut self.endpoints[key];
        endpoint.is_unused = false;
        if self.batching || !endpoint.sends_directly() {
            return 0;
        }
        self.operations += 1;
        let mut total = 0;
        let within = pieces.iter().take(limits::PIECES).take_while(|piece| {
            total += piece.len();
            total <= limits::INLINE_SEND
        });
        let pieces = match (within.count(), pieces) {
            (0, [huge, ..]) => &[IoSlice::new(&huge[..limits::INLINE_SEND])],
            (count, _) => &pieces[..count],
        };
        self.proactor.try_send(endpoint.live_handle(), pieces, false).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                self.fail_sending(key, error);
            }
            0
        })
    }

    /// Takes `contents` and queues them as one send.
    pub fn send_all(&mut self, key: Key, contents: &mut [Option<Content>]) -> Begun {
        let bytes: usize = contents.iter().flatten().map(Content::memory).sum();
        let (waiter, was_idle) = match self.admit(key, bytes) {
            Ok(admitted) => admitted,
            Err(error) => return Begun::failed(error),
        };
        let (last, others) = contents.split_last_mut().expect("a send has content");
        others.iter_mut().flat_map(Option::take).for_each(|other| self.enqueue(key, other, None));
        self.enqueue(key, last.take().expect("a send has content"), Some(waiter));
        if was_idle {
            self.start_sending(key)
        } else {
            self.send_coalesced(key)
        }
        Begun::Pending(Ticket::Work(waiter))
    }

    pub fn shutdown_write(&mut self, key: Key) -> Begun {
        let endpoint = &self.endpoints[key];
        if endpoint.send_error.is_some() || !endpoint.is_open() {
            return Begun::failed(endpoint.refusal().expect("either is a refusal"));
        }
        let waiter = self.waiters.insert(Waiter::PATIENT);
        self.queue_shutdown(key, Some(waiter));
        Begun::Pending(Ticket::Work(waiter))
    }

    pub(super) fn queue_shutdown(&mut self, key: Key, waiter: Option<Key>) {
        let endpoint = &mut self.endpoints[key];
        endpoint.write_shut = true;
        let was_idle = endpoint.outbox.is_none();
        self.enqueue(key, Content::Shutdown, waiter);
        if was_idle {
            return self.start_sending(key);
        }
        self.watch_progress(key);
        self.send_coalesced(key);
    }

    #[inline]
    pub fn queued_bytes(&self, key: Key) -> usize {
        self.endpoints[key].outbox.as_ref().map_or(0, |outbox| outbox.bytes)
    }
}
