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

    /// Sizes the next read by the last, which brought `count` bytes.
    fn adapt(&mut self, count: usize, was_full: bool) {
        let block = match was_full {
            true => 2 * count,
            false if count <= self.block() / 4 => (2 * count).next_power_of_two(),
            false => return,
        };
        self.doublings = (block.clamp(RECV_BLOCK, limits::LARGEST_READ) / RECV_BLOCK).ilog2() as u8;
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
            Some(_) if intake.reads_left == 0 => {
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
        Some(match self.first_want(key) {
            Some(&Want::AtMost(len)) if len < limits::LARGEST_READ => {
                let most = len.min(intake.block());
                Read { most, capacity: most, fills_message: false }
            }
            Some(&Want::Exact(len)) if have >= RECV_BLOCK / 2 && len > RECV_BLOCK => Read {
                most: (len - have).min(limits::LARGEST_READ),
                capacity: len.min(have.next_power_of_two().saturating_mul(limits::ROOM_AHEAD)),
                fills_message: true,
            },
            _ if intake.doublings == 0 && intake.reads_left == 0 => return None,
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

        let was_full = matches!(result, Ok(count) if count == len);
        inbox.intake.reads_left = if was_full { inbox.intake.reads_left - 1 } else { 0 };
        match result {
            // What follows the message is likely to be the short head of the next.
            _ if fills_message => inbox.intake.doublings = 0,
            Ok(_) if was_full => inbox.intake.adapt(most, true),
            Ok(count) => inbox.intake.adapt(count, false),
            Err(_) => {}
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
