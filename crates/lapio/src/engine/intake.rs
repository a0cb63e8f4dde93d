//! How a stream's bytes get from the kernel into its inbox.
//!
//! A stream of short messages has a `Recv` in flight, which brings at most a `RECV_BLOCK` in memory
//! that the backend picks. Once it fills one, the stream is *in bulk*: the engine only waits for it
//! to be readable, and then reads for itself, into larger blocks and behind the bytes that it
//! already has. Either way, a stream that waits holds no buffer.

use super::inbox::Want;
use super::{Engine, limits};
use lapio_driver::buf::{self, Buf, RECV_BLOCK};
use lapio_driver::proactor::{Outcome, Request};
use lapio_driver::reactor::Interest;
use lapio_driver::slots::Key;
use std::io::ErrorKind;
use std::mem;

#[derive(Clone, Copy, Default)]
pub(super) struct Intake {
    /// The next read is for a `RECV_BLOCK` doubled this many times.
    doublings: u8,
    /// Reads to try before waiting. None once the kernel seems to have no more.
    reads_left: u8,
}

impl Intake {
    fn block(self) -> usize {
        RECV_BLOCK << self.doublings
    }

    pub fn is_bulk(self) -> bool {
        self.doublings > 0
    }

    /// A read for `len` bytes has brought `count`, by which the next is sized.
    pub fn note_read(&mut self, count: usize, len: usize) {
        // A long read takes long enough for more to arrive meanwhile.
        let has_more = count == len || count >= RECV_BLOCK;
        // A splice counts as several.
        let reads = count.div_ceil(limits::LARGEST_READ) as u8;
        self.reads_left = if has_more { self.reads_left.saturating_sub(reads) } else { 0 };
        if count == len || count <= self.block() / 4 {
            let block = (2 * count).next_power_of_two().clamp(RECV_BLOCK, limits::LARGEST_READ);
            self.doublings = (block / RECV_BLOCK).ilog2() as u8;
        }
    }

    pub fn note_drained(&mut self) {
        self.reads_left = 0;
    }

    pub fn seems_readable(self) -> bool {
        self.reads_left > 0
    }

    /// A `Recv` has brought `count` bytes.
    #[inline]
    pub fn note_received(&mut self, count: usize) {
        if count >= RECV_BLOCK {
            *self = Intake { doublings: 1, reads_left: limits::READS_IN_A_TURN };
        }
    }

    pub fn note_readable(&mut self) {
        self.reads_left = limits::READS_IN_A_TURN;
    }
}

/// The shape of one read.
struct Read {
    most: usize,
    /// Of the block to take, if the inbox's own has too little room.
    capacity: usize,
    /// It goes on with a long message, whose block is meant to be larger than what it holds so far.
    fills_message: bool,
}

impl Engine {
    /// Reads from a stream if that is likely to bring something, or else gives the request to wait
    /// with.
    #[inline]
    pub(super) fn read_or_request(&mut self, key: Key) -> Option<Request> {
        let endpoint = &self.endpoints[key];
        let (intake, handle) = (endpoint.inbox.intake, endpoint.live_handle());
        let read = self.plan_read(key).filter(|_| handle.kind().reports_readiness());
        let request = match read {
            None => Request::Recv { stream: handle.clone() },
            Some(_) if !intake.seems_readable() => {
                Request::Ready { handle: handle.clone(), interest: Interest::READ }
            }
            Some(read) => {
                self.read(key, read);
                return None;
            }
        };
        let bytes = &mut self.endpoints[key].inbox.bytes;
        if (1..=RECV_BLOCK / 4).contains(&bytes.len()) {
            *bytes = buf::compact(mem::take(bytes));
        }
        Some(request)
    }

    /// `None` for a stream of short messages.
    #[inline]
    fn plan_read(&self, key: Key) -> Option<Read> {
        let endpoint = &self.endpoints[key];
        let (inbox, intake) = (&endpoint.inbox, endpoint.inbox.intake);
        let have = if endpoint.cipher.is_none() { inbox.bytes.len() } else { 0 };
        let want = self.first_want(key);
        let is_for_splice = matches!(want, Some(Want::Readable));
        Some(match want {
            Some(&Want::AtMost(len)) if len < limits::LARGEST_READ => {
                // With the record that earlier reads began, more would decrypt to over `len`.
                let spare = if endpoint.cipher.is_some() { limits::TLS_RECORD } else { 0 };
                let most = if len > 2 * spare { len - spare } else { len }.min(intake.block());
                Read { most, capacity: most, fills_message: false }
            }
            Some(&Want::Exact(len)) if have >= RECV_BLOCK / 2 && len > RECV_BLOCK => Read {
                most: (len - have).min(limits::LARGEST_READ),
                capacity: len.min(have.next_power_of_two().saturating_mul(limits::ROOM_AHEAD)),
                fills_message: true,
            },
            _ if !(intake.is_bulk() || intake.seems_readable() || is_for_splice) => {
                return None;
            }
            _ => {
                let most = intake.block();
                Read { most, capacity: most.max(2 * have), fills_message: false }
            }
        })
    }

    fn read(&mut self, key: Key, Read { most, capacity, fills_message }: Read) {
        let endpoint = &mut self.endpoints[key];
        let (inbox, is_plain) = (&mut endpoint.inbox, endpoint.cipher.is_none());
        let front = if is_plain { mem::take(&mut inbox.bytes) } else { Buf::new() };
        let room = if fills_message { most.min(RECV_BLOCK) } else { most.div_ceil(2) };
        let mut buffer = buf::with_room(front, room, capacity);
        let len = most.min(buffer.capacity() - buffer.len());
        let stream = endpoint.handle.as_ref().expect("closing ends all work");
        let result = self.proactor.try_recv(stream, &mut buffer, len);

        match result {
            Ok(count) => inbox.intake.note_read(count, len),
            Err(_) => inbox.intake.note_drained(),
        }
        if fills_message {
            // What follows the message is likely to be the short head of the next.
            inbox.intake.doublings = 0;
        }
        let bytes = if fills_message { buffer.freeze() } else { buf::compact(buffer.freeze()) };
        self.direct_reads += 1;
        let end = match result {
            Ok(1..) => return self.store(key, Ok(Outcome::Data(bytes))),
            Ok(0) => Some(Ok(Outcome::Data(Buf::new()))),
            Err(error) => (error.kind() != ErrorKind::WouldBlock).then_some(Err(error)),
        };
        if is_plain {
            inbox.bytes = bytes;
        }
        if let Some(end) = end {
            self.store(key, end);
        }
    }
}
