//! A stream in the shape that other libraries' I/O traits ask for: borrowed buffers, and `Send`.

use super::home::{Home, SendableOp};
use super::target::Target;
use crate::fs::File;
use crate::net::TcpStream;
use crate::net::endpoint::Endpoint;
use crate::runtime::current;
use crate::{Buf, BufMut, pipe};
use lapio_driver::proactor::Outcome;
use lapio_driver::slots::Key;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

/// The most that an adapter accepts ahead of the kernel.
const WRITE_AHEAD: usize = 64 << 10;

/// A stream, an end of a pipe or a file, with the I/O traits of tokio, futures and hyper, as features
/// allow. It is `Send` and `Sync`, and [works on any thread](super).
///
/// - A write goes straight from the caller's buffer to the kernel. If the socket is full, or on
///   another thread, up to 64 KiB is copied and queued, and the next write waits for that.
/// - A flush is done when the kernel has accepted all that was written.
/// - A shutdown, or futures' close, flushes and then ends the sending direction. Reading goes on.
///   A pipe's end is closed.
/// - A file is read and written in order from its start, at one position, and 64 KiB at a time. One
///   that was opened to append is written at its end. To seek, use `compat::fs::File`.
///
/// Dropping it, on any thread, is like dropping the stream: what was written is still sent, and
/// what was not read stays for the stream's other clones. Keep a clone for addresses and options.
///
/// ```
/// use lapio::{compat::Io, net::TcpStream};
///
/// fn adapt(stream: TcpStream) -> std::io::Result<impl Send> {
///     stream.set_nodelay(true)?;
///     Ok(Io::from(stream))
/// }
/// ```
pub struct Io {
    home: Home,
    target: Target,
    /// Received, and not yet read. It is empty whenever `receiving` is under way.
    received: Buf,
    receiving: SendableOp,
    /// One at a time, which is both the back-pressure and what keeps the order across threads.
    sending: SendableOp,
    is_shut: bool,
}

impl From<TcpStream> for Io {
    fn from(stream: TcpStream) -> Io {
        Io::new(Target::Socket(share(&stream.0)))
    }
}

#[cfg(unix)]
impl From<crate::net::UnixStream> for Io {
    fn from(stream: crate::net::UnixStream) -> Io {
        Io::new(Target::Socket(share(&stream.0)))
    }
}

impl From<pipe::Reader> for Io {
    fn from(end: pipe::Reader) -> Io {
        Io::new(Target::Pipe(share(&end.0)))
    }
}

impl From<pipe::Writer> for Io {
    fn from(end: pipe::Writer) -> Io {
        Io::new(Target::Pipe(share(&end.0)))
    }
}

impl From<File> for Io {
    fn from(file: File) -> Io {
        current::engine(|engine| engine.add_file_user(file.key));
        Io::new(Target::File { key: file.key, position: 0 })
    }
}

/// Counts one more user of `endpoint`.
fn share(endpoint: &Endpoint) -> Key {
    endpoint.with(|engine, key| {
        engine.add_endpoint_user(key);
        key
    })
}

impl Io {
    fn new(target: Target) -> Io {
        let (received, receiving, sending) = Default::default();
        Io { home: Home::current(), target, received, receiving, sending, is_shut: false }
    }

    /// Makes a task whose reads or writes keep finishing at once yield, as it would with `Op`s.
    #[inline]
    fn poll_budget(cx: &mut Context<'_>) -> Poll<()> {
        current::if_running(|runtime| {
            if runtime.has_budget() {
                return Poll::Ready(());
            }
            runtime.wake_next_turn(cx.waker());
            Poll::Pending
        })
        .unwrap_or(Poll::Ready(()))
    }

    /// What has been received and not consumed. It is empty only at the end of the stream.
    #[inline]
    pub(super) fn poll_received(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        if self.received.is_empty() {
            ready!(Io::poll_budget(cx));
            let target = self.target;
            if target.is_file() {
                ready!(self.poll_sent(cx))?;
            }
            let at_once = match self.receiving.is_idle() {
                true => self.receiving.start(&self.home, move |e| target.receive(e)),
                false => None,
            };
            let result =
                ready!(at_once.map_or_else(|| self.receiving.poll(&self.home, cx), Poll::Ready));
            current::if_running(|runtime| runtime.spend_budget());
            self.received = match result? {
                Outcome::Data(data) => data,
                Outcome::Filled(buffer) => buffer.freeze(),
                _ => unreachable!("a receive or a read gives bytes"),
            };
        }
        Poll::Ready(Ok(&self.received))
    }

    #[inline]
    pub(super) fn consume_received(&mut self, count: usize) {
        self.target.advance(count.min(self.received.len()));
        match count < self.received.len() {
            true => self.received.advance(count),
            // An idle connection holds no buffer.
            false => self.received = Buf::new(),
        }
    }

    /// Hands `put` at most `room` bytes, and says how many.
    #[inline]
    pub(super) fn poll_read_with(
        &mut self,
        cx: &mut Context<'_>,
        room: usize,
        put: impl FnOnce(&[u8]),
    ) -> Poll<io::Result<usize>> {
        if room == 0 {
            return Poll::Ready(Ok(0));
        }
        let received = ready!(self.poll_received(cx))?;
        let count = received.len().min(room);
        put(&received[..count]);
        self.consume_received(count);
        Poll::Ready(Ok(count))
    }

    #[inline]
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_sent(cx))?;
        if self.target.is_file() {
            // What was read past the position is about to be overwritten.
            drop(ready!(self.receiving.poll(&self.home, cx)));
            self.received = Buf::new();
        }
        ready!(Io::poll_budget(cx));
        let taken = self.home.if_here(|runtime| {
            runtime.spend_budget();
            runtime.engine(|engine| self.target.try_send(engine, pieces))
        });
        Poll::Ready(match taken {
            Some(count @ 1..) => Ok(count),
            _ => self.queue(pieces),
        })
    }

    /// Copies the front of `pieces` into the stream's queue.
    fn queue(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let count = pieces.iter().fold(0, |sum, piece| (sum + piece.len()).min(WRITE_AHEAD));
        if count == 0 {
            return Ok(0);
        }
        let mut copy = BufMut::with_capacity(count);
        for piece in pieces {
            copy.extend_from_slice(&piece[..piece.len().min(count - copy.len())]);
        }
        let (target, data) = (self.target, copy.freeze());
        self.sending.start(&self.home, move |engine| target.send(engine, data)).transpose()?;
        self.target.advance(count);
        Ok(count)
    }

    #[inline]
    pub(super) fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.sending.poll(&self.home, cx).map_ok(drop)
    }

    pub(super) fn poll_shut(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_shut {
            ready!(self.poll_sent(cx))?;
            let target = self.target;
            self.sending.start(&self.home, move |engine| target.end_output(engine)).transpose()?;
            self.is_shut = true;
        }
        let result = ready!(self.poll_sent(cx));
        self.is_shut = result.is_ok();
        Poll::Ready(result)
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        let (target, received) = (self.target, mem::take(&mut self.received));
        let operations = [mem::take(&mut self.receiving), mem::take(&mut self.sending)];
        let has_posted = operations.iter().any(|op| matches!(op, SendableOp::Relayed(_)));
        self.home.tidy_up(has_posted, move || {
            let unread = match operations.map(SendableOp::abandon) {
                [Some(Outcome::Data(on_its_way)), _] => on_its_way,
                _ => received,
            };
            current::tidy_up(|engine| target.release(engine, unread));
        });
    }
}

impl fmt::Debug for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Io").field("unread", &self.received.len()).finish_non_exhaustive()
    }
}
