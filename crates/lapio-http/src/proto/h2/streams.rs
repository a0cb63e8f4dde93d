//! The open streams of a connection, and what is remembered of the closed ones.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Deref, DerefMut};

use super::upload::Upload;
use crate::limits::http2::STREAMS;

pub struct Stream<T> {
    pub value: T,
    pub(super) id: u32,
    pub(super) send_window: i32,
    pub(super) reply: Reply,
    /// From 0, the most urgent, to 7 (RFC 9218).
    pub(super) urgency: u8,
    /// Progress checks in a row that found its window shut.
    pub(super) stalled_checks: u8,
    /// Its place in the round among streams of one urgency. The lowest goes next.
    pub(super) turn: u64,
    /// Bytes of the request's body that have been passed on, and not yet consumed.
    pub(super) unconsumed: u32,
    /// `None` once the client has ended its side.
    pub(super) upload: Option<Box<Upload>>,
}

/// How far the response has got.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reply {
    Awaited,
    Sending,
    Sent,
}

/// What a frame's stream id refers to.
pub(super) enum Lookup {
    /// At this index.
    Open(usize),
    Unused,
    /// It was never opened, and now cannot be, since a higher one has been.
    Skipped,
    /// The client knows that it is closed.
    Closed,
    /// The server closed it, or may have, so frames that were on their way are no fault.
    Dismissed,
}

pub struct Streams<T> {
    /// In the order of their ids.
    open: VecDeque<Stream<T>>,
    last_id: u32,
    /// A bit for each of the latest ids, the lowest for `last_id`.
    opened: u64,
    dismissed: u64,
    turns: u64,
}

/// Room for streams, which a loop lends to the connection that is busy.
pub struct Spare<T>(VecDeque<Stream<T>>);

impl<T> Default for Spare<T> {
    fn default() -> Self {
        Spare(VecDeque::new())
    }
}

impl<T> Stream<T> {
    pub fn id(&self) -> u32 {
        self.id
    }
}

impl<T> Streams<T> {
    pub(super) fn new() -> Self {
        Streams { open: VecDeque::new(), last_id: 0, opened: 0, dismissed: 0, turns: 0 }
    }

    /// Takes the spare room if this has none.
    pub fn borrow_room(&mut self, spare: &mut Spare<T>) {
        if self.open.capacity() == 0 {
            mem::swap(&mut self.open, &mut spare.0);
        }
    }

    /// Gives up its room if no stream is open.
    pub fn return_room(&mut self, spare: &mut Spare<T>) {
        if self.open.is_empty() {
            let room = mem::take(&mut self.open);
            if room.capacity() > spare.0.capacity() {
                spare.0 = room;
            }
        }
    }

    pub(super) fn last_id(&self) -> u32 {
        self.last_id
    }

    pub(super) fn next_turn(&mut self) -> u64 {
        self.turns += 1;
        self.turns
    }

    #[inline]
    pub(super) fn look_up(&self, id: u32) -> Lookup {
        if id > self.last_id || id.is_multiple_of(2) {
            return Lookup::Unused;
        }
        match (self.open.binary_search_by_key(&id, Stream::id), self.bit(id)) {
            (Ok(index), _) => Lookup::Open(index),
            (_, Some(bit)) if self.opened & bit == 0 => Lookup::Skipped,
            (_, Some(bit)) if self.dismissed & bit == 0 => Lookup::Closed,
            _ => Lookup::Dismissed,
        }
    }

    /// Notes that the client has used `id`, which is higher than any before.
    #[inline]
    pub(super) fn use_id(&mut self, id: u32) {
        let steps = (id - self.last_id).div_ceil(2);
        self.opened = self.opened.unbounded_shl(steps) | 1;
        self.dismissed = self.dismissed.unbounded_shl(steps);
        self.last_id = id;
    }

    pub(super) fn dismiss(&mut self, id: u32) {
        self.dismissed |= self.bit(id).unwrap_or(0);
    }

    #[inline]
    pub(super) fn add(&mut self, stream: Stream<T>) {
        let len = self.open.len();
        if len == self.open.capacity() {
            // Doubling alone would leave a stalled connection with room that it can never use.
            self.open.reserve_exact(len.max(4).min(STREAMS - len));
        }
        self.open.push_back(stream);
    }

    fn bit(&self, id: u32) -> Option<u64> {
        1_u64.checked_shl((self.last_id - id) / 2)
    }
}

impl<T> Deref for Streams<T> {
    type Target = VecDeque<Stream<T>>;

    fn deref(&self) -> &Self::Target {
        &self.open
    }
}

impl<T> DerefMut for Streams<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.open
    }
}
