//! Small sends that have to wait are copied into one buffer, at the back of the outbox.
//!
//! A place in the queue and a piece of a vectored send each cost more than copying a few bytes.

use super::outbox::{Content, Parcel};
use super::{Engine, limits};
use lapio_driver::buf::{Buf, BufMut};
use lapio_driver::slots::Key;
use std::mem;

/// Enough for a typical round of pipelined replies.
const FIRST_CAPACITY: usize = 1024;

/// The sends behind an outbox's queue. Their bytes count among the outbox's.
#[derive(Default)]
pub(super) struct Joined {
    bytes: Option<BufMut>,
    /// Most are gone by the time that the buffer is sealed, and so never need a place in the queue.
    pub waiters: Vec<Key>,
}

impl Engine {
    #[inline]
    pub(super) fn join(&mut self, key: Key, data: &[u8], waiter: Option<Key>) {
        let outbox = self.outbox_or_new(key);
        outbox.bytes += data.len();
        let joined = &mut outbox.joined;
        let bytes = joined.bytes.get_or_insert_with(|| BufMut::with_capacity(FIRST_CAPACITY));
        bytes.extend_from_slice(data);
        joined.waiters.extend(waiter);
        if bytes.len() + limits::JOINED_SEND > limits::JOINED_SENDS {
            self.seal_joined(key);
        }
    }

    /// Moves the joined sends into the queue, as is needed before it is read or added to.
    #[inline]
    pub(super) fn seal_joined(&mut self, key: Key) {
        if self.endpoints[key].outbox.as_ref().is_some_and(|it| it.joined.bytes.is_some()) {
            self.seal(key);
        }
    }

    fn seal(&mut self, key: Key) {
        let endpoint = &mut self.endpoints[key];
        let content = if endpoint.cipher.is_some() { Content::Plaintext } else { Content::Bytes };
        let outbox = endpoint.outbox.as_mut().expect("something is joined");
        let mut bytes = outbox.joined.bytes.take().map_or_else(Buf::new, BufMut::freeze);
        let joined = outbox.joined.waiters.drain(..);
        let mut waiters = joined.filter(|&waiter| self.waiters.get(waiter).is_some());
        // The first gets the bytes. The others get none, and so are done once those have gone out.
        for waiter in [waiters.next()].into_iter().chain(waiters.map(Some)) {
            outbox.queue.push_back(Parcel { content: content(mem::take(&mut bytes)), waiter });
        }
    }
}
