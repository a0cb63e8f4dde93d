//! Requests as submission entries, and completion entries as outcomes.

use super::buffers;
use crate::buf::RECV_BLOCK;
use crate::proactor::{FileTraits, Handle, HandleKind, Outcome, Request, Volume, perform};
use crate::reactor::Interest;
use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags};
use std::io;
use std::os::fd::AsRawFd;

/// The most that one entry moves, which keeps its result within an `i32`.
const MAX_TRANSFER: usize = 1 << 30;

/// The best kind of receive that the kernel has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Receives {
    /// Multishot, ending by itself after a set amount (6.17). Without that limit, one fast sender
    /// could empty the buffer ring and defeat back-pressure.
    Limited,
    /// One at a time, from the buffer ring (5.19).
    Single,
    /// A poll, then a system call.
    Polled,
}

fn fd(handle: &Handle) -> Fd {
    Fd(handle.descriptor().as_raw_fd())
}

fn clamp(len: usize) -> u32 {
    len.min(MAX_TRANSFER) as u32
}

/// The entry that does the next step of `request`, if io_uring is the best way to do it.
///
/// It points into the request's buffer, which is on the heap and so stays put if the request moves.
/// `registered_at` is that buffer's index, if it has one.
#[inline]
pub(super) fn native(
    request: &mut Request,
    receives: Receives,
    registered_at: Option<u16>,
) -> Option<Entry> {
    let entry = match request {
        Request::Recv { stream } if stream.kind() == HandleKind::Socket => {
            return match receives {
                Receives::Limited => {
                    let recv = opcode::RecvMulti::new(fd(stream), buffers::GROUP);
                    Some(recv.total_len(RECV_BLOCK as u32).build())
                }
                Receives::Single => {
                    // Only since 6.0 does a length of zero mean the whole buffer.
                    let len = RECV_BLOCK as u32;
                    let recv = opcode::Recv::new(fd(stream), std::ptr::null_mut(), len);
                    Some(recv.buf_group(buffers::GROUP).build().flags(Flags::BUFFER_SELECT))
                }
                Receives::Polled => None,
            };
        }
        Request::Send { stream, data } if stream.kind() == HandleKind::Socket => {
            let send = opcode::Send::new(fd(stream), data.as_ptr(), clamp(data.len()));
            return Some(send.flags(libc::MSG_NOSIGNAL).build());
        }
        Request::Read { file, offset, len, buffer: Some(buffer) } => {
            crate::os::allow_waiting(file);
            let len = clamp(buffer.spare().len().min(*len));
            let (file, to) = (fd(file), buffer.spare_ptr());
            match registered_at {
                Some(index) => opcode::ReadFixed::new(file, to, len, index).offset(*offset).build(),
                None => opcode::Read::new(file, to, len).offset(*offset).build(),
            }
        }
        // The kernel's workers write to one file one at a time, however slow it is to answer.
        Request::Write { file, .. } if file.traits().volume == Volume::Remote => return None,
        Request::Write { file, offset, data } => {
            let write = opcode::Write::new(fd(file), data.as_ptr(), clamp(data.len()));
            write.offset(*offset).build()
        }
        Request::Sync { file, data_only } => {
            let flags = if *data_only { FsyncFlags::DATASYNC } else { FsyncFlags::empty() };
            opcode::Fsync::new(fd(file)).flags(flags).build()
        }
        // The kernel would give opens and the like to a thread too, and ours can do several calls
        // in one trip.
        _ => return None,
    };
    let traits = request.file()?.traits();
    let flags = if first_try_may_stall(request, traits) { Flags::ASYNC } else { Flags::empty() };
    // The kernel's workers let go of a file some time after they report. It would still be open for
    // writing after its close, and a script that was just written could not be run.
    let must_close_on_time = traits.flags.writes() && !traits.flags.direct;
    (traits.metadata.is_file() && !must_close_on_time).then(|| entry.flags(flags))
}

/// The kernel first tries a request on the submitting thread. That can block on a remote file
/// system or a full device queue, and it copies any amount to or from the page cache.
fn first_try_may_stall(request: &Request, traits: &FileTraits) -> bool {
    let len = match request {
        Request::Read { len, .. } => *len,
        Request::Write { data, .. } => data.len(),
        _ => 0,
    };
    traits.volume == Volume::Remote
        || (!traits.flags.direct && (len > perform::INLINE_COPY || crate::os::is_congested()))
}

/// The device on which the request will occupy one of the kernel's worker threads, if it will.
pub(super) fn worker_device(request: &Request) -> Option<u64> {
    let traits = request.file()?.traits();
    let needs_no_thread = matches!(request, Request::Read { .. })
        && traits.volume == Volume::Disk
        && !first_try_may_stall(request, traits);
    (!needs_no_thread).then_some(traits.metadata.device)
}

pub(super) fn poll(handle: &Handle, interest: Interest) -> opcode::PollAdd {
    let events = if interest.is_read() { libc::POLLIN } else { libc::POLLOUT };
    opcode::PollAdd::new(fd(handle), events as u32)
}

/// Whether a poll says only that the peer has stopped sending, to a request that wants to write.
/// Most kernels report that whether asked to or not, unlike `poll(2)`.
pub(super) fn is_false_alarm(request: &Request, events: i32) -> bool {
    events == i32::from(libc::POLLRDHUP)
        && request.readiness().is_some_and(|(_, interest)| !interest.is_read())
}

/// What it means that a native entry, other than a receive, moved `count` bytes. `None` if the
/// request has another step.
///
/// # Safety
///
/// `count` is the result of the entry last made for `request`.
#[inline]
pub(super) unsafe fn outcome(request: &mut Request, count: usize) -> Option<io::Result<Outcome>> {
    match request {
        Request::Send { .. } => Some(Ok(Outcome::Count(count))),
        Request::Read { buffer, .. } => {
            // SAFETY: the kernel wrote `count` bytes at the start of the spare room.
            unsafe { buffer.as_mut().expect("an unfinished read").assume_filled(count) };
            perform::advance(request, count)
        }
        Request::Write { .. } => perform::advance(request, count),
        _ => Some(Ok(Outcome::Done)),
    }
}
