//! Tells a client that has left from one that has only finished talking.
//!
//! Both send a FIN. The first should have its handler cancelled, and the second wants its answer. Only
//! sending shows the difference: a socket that is closed answers with a reset, which fails the next
//! send. So bytes that the response will start with in any case go out early, one at a time.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use lapio::net::TcpStream;
use lapio::time::{self, Sleep};

use crate::limits::FIRST_PROBE;

/// A chunk's size may start with any number of these.
pub const LEADING_ZEROS: &[u8] = b"00000000";

pub struct Probe {
    bytes: &'static [u8],
    sent: usize,
    timer: Option<Sleep>,
}

impl Probe {
    pub fn new(bytes: &'static [u8]) -> Self {
        Probe { bytes, sent: 0, timer: None }
    }

    pub fn sent(&self) -> usize {
        self.sent
    }

    /// Ready once the client is known to have left. With no byte left to send, that is taken to be so
    /// after `patience`.
    pub fn poll_gone(
        &mut self,
        stream: &TcpStream,
        patience: Duration,
        cx: &mut Context,
    ) -> Poll<io::Error> {
        loop {
            let next = self.bytes.get(self.sent..=self.sent);
            let wait = next.map_or(patience, |_| FIRST_PROBE * 4_u32.pow(self.sent as u32));
            ready!(self.timer.get_or_insert_with(|| time::sleep(wait)).poll_unpin(cx));
            let Some(byte) = next else { return Poll::Ready(io::ErrorKind::TimedOut.into()) };
            (self.sent, self.timer) = (self.sent + 1, None);
            if let Poll::Ready(Err(error)) = stream.send(byte).poll_unpin(cx) {
                return Poll::Ready(error);
            }
        }
    }
}
