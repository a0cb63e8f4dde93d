//! Gathers what is ready to be sent, for one system call.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use lapio::net::TcpStream;
use lapio::{Buf, BufMut, Op};
use smallvec::SmallVec;

use crate::limits::{COPIED_BYTES, FLOOR_BYTES};
use crate::message::{Budget, Lease};

#[derive(Default)]
pub struct Output {
    /// Heads, frames and small bodies.
    text: Option<BufMut>,
    /// Larger bytes, each with the place in `text` where it belongs.
    inserts: SmallVec<[(usize, Buf); 16]>,
    inserted: usize,
}

/// A send that the socket has not yet taken whole.
pub struct Sending {
    op: Op<()>,
    /// What it holds beyond the one buffer that every connection may have.
    excess: usize,
    lease: Option<Lease>,
}

impl Output {
    /// Goes on from the text that [`into_text`](Self::into_text) gave.
    #[inline]
    pub fn resume(text: Option<BufMut>) -> Self {
        Output { text, inserts: SmallVec::new(), inserted: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.inserted + self.text.as_ref().map_or(0, |text| text.len())
    }

    /// Where to write. `capacity` is a guess at how much will be, in all.
    #[inline]
    pub fn text(&mut self, capacity: usize) -> &mut BufMut {
        self.text.get_or_insert_with(|| BufMut::with_capacity(capacity))
    }

    #[inline]
    pub fn push(&mut self, bytes: Buf) {
        if bytes.len() <= COPIED_BYTES {
            self.text(bytes.len()).extend_from_slice(&bytes);
        } else {
            self.inserted += bytes.len();
            self.inserts.push((self.text.as_ref().map_or(0, |text| text.len()), bytes));
        }
    }

    /// What has been written, if nothing was pushed.
    pub fn into_text(self) -> Option<BufMut> {
        assert!(self.inserts.is_empty());
        self.text.filter(|text| !text.is_empty())
    }

    /// Sends it with the turn's other replies, unless it must be waited for: it is longer than every
    /// connection may hold, or the client has yet to take the last.
    #[inline]
    pub fn try_defer(&mut self, stream: &TcpStream) -> bool {
        let may_defer = self.len() <= FLOOR_BYTES && stream.queued_bytes() == 0;
        if may_defer {
            // If this fails, so does the next receive.
            lapio::defer(|| drop(self.send(stream)));
        }
        may_defer
    }

    /// Starts to send all of it, if there is anything.
    #[inline]
    pub fn send(&mut self, stream: &TcpStream) -> Option<Sending> {
        let (len, mut text) = (self.len(), self.text.take().map_or_else(Buf::new, BufMut::freeze));
        let op = if len == 0 {
            return None;
        } else if self.inserts.is_empty() {
            stream.send(text)
        } else {
            let end = self.inserts.last().map_or(0, |&(place, _)| place);
            let tail = (end < text.len()).then(|| text.slice(end..));
            let mut passed = 0;
            let pairs = self.inserts.drain(..).flat_map(|(place, bytes)| {
                [text.split_to(place - std::mem::replace(&mut passed, place)), bytes]
            });
            self.inserted = 0;
            stream.send_vectored(pairs.filter(|piece| !piece.is_empty()).chain(tail))
        };
        Some(Sending {
            op,
            excess: len.next_power_of_two().saturating_sub(FLOOR_BYTES),
            lease: None,
        })
    }
}

impl Sending {
    #[inline]
    pub fn poll(&mut self, cx: &mut Context, budget: &Rc<Budget>) -> Poll<io::Result<()>> {
        let sent = self.op.poll_unpin(cx);
        if sent.is_pending() && self.excess > 0 {
            self.lease.get_or_insert_with(|| budget.charge(self.excess));
        }
        sent
    }
}
