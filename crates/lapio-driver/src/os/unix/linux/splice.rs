//! `splice`, through one pipe for the whole loop.
//!
//! The pipe is empty between calls: what the destination does not take is read out of it. So a
//! connection needs no pipe of its own, and no byte is ever left where a drop could lose it.

use super::super::{pipe, sigpipe, stream};
use crate::buf::{Buf, BufMut};
use crate::os::{Handle, Spliced};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size};
use std::io;

/// The most that a user may ask for by default. A pipe has a slot for each page of its size, and a
/// slot may hold as little as one packet.
const PIPE_SIZE: usize = 1 << 20;
const LEAST_ROOM: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Splicer {
    /// Its reading and its writing end, from the first splice on.
    pipe: Option<(Handle, Handle)>,
    /// A sandbox does not allow the call.
    is_forbidden: bool,
}

impl Splicer {
    pub fn splice(&mut self, from: &Handle, to: &Handle, len: usize) -> Spliced {
        if self.is_forbidden {
            return Spliced::Declined;
        }
        let ends = &mut [
            PollFd::new(from.descriptor(), PollFlags::IN),
            PollFd::new(to.descriptor(), PollFlags::OUT),
        ];
        match rustix::event::poll(ends, Some(&Timespec::default())) {
            Err(_) => return Spliced::Declined,
            Ok(_) if ends[0].revents().is_empty() => return Spliced::NoInput,
            Ok(_) if ends[1].revents().is_empty() => return Spliced::NoRoom,
            Ok(_) => {}
        }
        let Some((outlet, inlet)) = self.pipe.take().or_else(|| open().ok()) else {
            return Spliced::Declined;
        };
        let spliced = match splice(from, &inlet, len.min(room(to))) {
            Ok(0) | Err(Errno::AGAIN | Errno::INTR) => Spliced::Declined,
            // The socket is of a kind that lacks it.
            Err(Errno::INVAL) => Spliced::Declined,
            Err(Errno::NOSYS | Errno::PERM) => {
                self.is_forbidden = true;
                Spliced::Declined
            }
            Err(error) => Spliced::SourceFailed(error.into()),
            Ok(count) => Spliced::Moved { count, unsent: empty(&outlet, to, count) },
        };
        // After a failure the pipe still has bytes, which must never reach another connection.
        if !matches!(spliced, Spliced::Moved { unsent: Err(_), .. }) {
            self.pipe = Some((outlet, inlet));
        }
        spliced
    }
}

/// What a writable socket is nearly sure to take, so that nothing is left to copy, and a peer that
/// stalls holds no memory here. An eighth of its buffer is left for what the kernel adds to packets.
fn room(socket: &Handle) -> usize {
    let size = socket2::SockRef::from(&socket.descriptor()).send_buffer_size().unwrap_or(0);
    let used = super::unacknowledged(socket).unwrap_or(0);
    (size / 8 * 7).saturating_sub(used).max(LEAST_ROOM)
}

fn open() -> io::Result<(Handle, Handle)> {
    let (outlet, inlet) = pipe::pair()?;
    // A user who is over the quota for pipes keeps a small one, which is only slower.
    let _ = fcntl_setpipe_size(inlet.descriptor(), PIPE_SIZE);
    Ok((outlet, inlet))
}

fn splice(from: &Handle, to: &Handle, len: usize) -> rustix::io::Result<usize> {
    rustix::pipe::splice(from.descriptor(), None, to.descriptor(), None, len, SpliceFlags::NONBLOCK)
}

/// Moves the pipe's `count` bytes to a socket, and gives those that did not fit.
fn empty(outlet: &Handle, to: &Handle, count: usize) -> io::Result<Buf> {
    let left = match sigpipe::suppressed(|| splice(outlet, to, count)) {
        Ok(sent) if sent == count => return Ok(Buf::new()),
        Ok(sent) => count - sent,
        Err(Errno::AGAIN | Errno::INTR | Errno::INVAL) => count,
        Err(error) => return Err(error.into()),
    };
    let mut unsent = BufMut::with_capacity(left);
    while let missing @ 1.. = left - unsent.len() {
        stream::recv_into(outlet, &mut unsent, missing)?;
    }
    Ok(unsent.freeze())
}
