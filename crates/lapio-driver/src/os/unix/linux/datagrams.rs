//! Many datagrams to a system call: `recvmmsg` and `sendmmsg`, with `UDP_GRO` and `UDP_SEGMENT`,
//! which take a run of them through the network stack as one packet.

use super::control::Control;
use super::options::set;
use crate::buf::{self, BufMut};
use crate::os::datagram::{busy_or, send_one};
use crate::os::{Address, Datagram, Envelope, Handle, Segment};
use smallvec::SmallVec;
use socket2::{SockAddr, SockAddrStorage, Socket};
use std::cell::Cell;
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, RawFd};
use std::{io, mem, ptr};

/// Room for any UDP datagram, and for any run that the kernel has joined.
const SLOT_BYTES: usize = 64 << 10;
/// The most that one call receives, or sends. A run counts as one.
const MESSAGES: usize = 32;
/// What every kernel with `UDP_SEGMENT` takes as one run.
const RUN_SEGMENTS: usize = 64;
const RUN_BYTES: usize = 65_507;

thread_local! {
    /// How many slots the next receive prepares. It follows the load, so a lone datagram pays for few.
    static SLOTS: Cell<usize> = const { Cell::new(2) };
}

/// Has receives tell each datagram's local address and ECN bits, even of those already queued.
pub(crate) fn report_envelopes(socket: &Socket) -> io::Result<()> {
    if socket.local_addr()?.is_ipv6() {
        set(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
        set(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS, 1)?;
    }
    // An IPv6 socket may take IPv4 too.
    set(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)?;
    set(socket, libc::IPPROTO_IP, libc::IP_RECVTOS, 1)
}

/// A kernel that cannot join datagrams gives them singly, which costs only speed.
pub(crate) fn set_coalescing(socket: &Socket, on: bool) {
    let _ = set(socket, libc::SOL_UDP, libc::UDP_GRO, on.into());
}

/// What one message of a call points to.
struct Slot {
    block: BufMut,
    piece: libc::iovec,
    /// It has room for an IPv4 address too.
    sender: libc::sockaddr_in6,
    control: Control,
}

/// The datagrams that have arrived, up to a limit, or else `WouldBlock`.
pub(crate) fn receive_udp(socket: &Handle) -> io::Result<VecDeque<Datagram>> {
    let mut slots = SmallVec::<[Slot; MESSAGES]>::new();
    slots.extend((0..SLOTS.get()).map(|_| {
        let mut block = BufMut::with_capacity(SLOT_BYTES);
        let piece = libc::iovec { iov_base: block.spare_ptr().cast(), iov_len: SLOT_BYTES };
        // SAFETY: it is plain numbers.
        Slot { block, piece, sender: unsafe { mem::zeroed() }, control: Control::new() }
    }));
    let mut headers = SmallVec::<[libc::mmsghdr; MESSAGES]>::new();
    headers.extend(slots.iter_mut().map(|slot| {
        let name = ((&raw mut slot.sender).cast(), size_of_val(&slot.sender));
        header(name, &raw mut slot.piece, 1, slot.control.room())
    }));
    let (descriptor, len) = (socket.descriptor().as_raw_fd(), headers.len() as u32);
    // SAFETY: each header names its slot's own block, address and control buffer, with their true
    // lengths, and `slots` does not move until the call has returned.
    let count =
        unsafe { libc::recvmmsg(descriptor, headers.as_mut_ptr(), len, 0, ptr::null_mut()) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    SLOTS.set((2 * count).min(MESSAGES));
    let received = slots.iter_mut().zip(&headers[..count]).map(|(slot, header)| {
        // SAFETY: the kernel wrote that many bytes.
        unsafe { slot.block.assume_filled(header.msg_len as usize) };
        let mut storage = SockAddrStorage::zeroed();
        // SAFETY: the storage is larger than the address, whose family says how much of it counts.
        let sender = unsafe {
            *storage.view_as() = slot.sender;
            SockAddr::new(storage, size_of_val(&slot.sender) as libc::socklen_t)
        };
        let data = buf::take_received(&mut slot.block);
        let mut datagram = Datagram::new(data, Some(Address::from_os(&sender)));
        slot.control.read(header.msg_hdr.msg_controllen as _, &mut datagram);
        datagram
    });
    Ok(received.collect())
}

/// Sends from the start of `segments`, and says how many. An error is that of the first.
#[inline]
pub(crate) fn send(socket: &Handle, segments: &[Segment<'_>]) -> io::Result<usize> {
    if let [only @ (_, Envelope { local: None, ecn: 0, .. })] = segments {
        return send_one(socket, *only).map(|()| 1);
    }
    let descriptor = socket.descriptor().as_raw_fd();
    let begins_with_run = run_len(segments) > 1;
    let sent = match send_messages(descriptor, segments, true) {
        // The segments are over the path's MTU, or its device cannot make their checksums.
        Err(error)
            if begins_with_run
                && matches!(
                    error.raw_os_error(),
                    Some(libc::EINVAL | libc::EMSGSIZE | libc::EIO)
                ) =>
        {
            send_messages(descriptor, segments, false)
        }
        sent => sent,
    };
    sent.map_err(|error| busy_or(error, segments[0]))
}

/// How many at the start have one envelope and one size, but for a shorter last.
fn run_len(segments: &[Segment<'_>]) -> usize {
    let (size, envelope) = (segments[0].0.len(), segments[0].1);
    let most = RUN_SEGMENTS.min(RUN_BYTES / size.max(1));
    let continues = |pair: &&[Segment<'_>]| {
        let (data, next) = pair[1];
        pair[0].0.len() == size
            && (1..=size).contains(&data.len())
            && (ptr::eq(next, envelope) || next == envelope)
    };
    1 + segments.windows(2).take(most.saturating_sub(1)).take_while(continues).count()
}

/// A Unix socket or an old kernel would ignore `UDP_SEGMENT`, and send a run as one datagram.
fn can_segment(descriptor: RawFd) -> bool {
    let (mut size, mut len) = (0 as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
    let size = (&raw mut size).cast();
    // SAFETY: the call writes at most `len` bytes of `size`.
    unsafe { libc::getsockopt(descriptor, libc::SOL_UDP, libc::UDP_SEGMENT, size, &mut len) == 0 }
}

/// One message of a send: a datagram, or a run.
struct Message {
    to: Option<SockAddr>,
    control: Control,
    segments: usize,
    pieces: usize,
}

fn send_messages(descriptor: RawFd, mut rest: &[Segment<'_>], joins: bool) -> io::Result<usize> {
    let mut messages = SmallVec::<[Message; MESSAGES]>::new();
    let mut pieces = SmallVec::<[libc::iovec; 2 * RUN_SEGMENTS]>::new();
    let mut joins = (!joins).then_some(false);
    while !rest.is_empty() && messages.len() < MESSAGES {
        let len = if joins == Some(false) { 1 } else { run_len(rest) };
        let is_run = len > 1 && *joins.get_or_insert_with(|| can_segment(descriptor));
        let (run, (first, envelope), before);
        (run, rest) = rest.split_at(if is_run { len } else { 1 });
        ((first, envelope), before) = (run[0], pieces.len());
        let to = match envelope.peer.as_ref().map(Address::to_os).transpose() {
            Ok(to) => to,
            Err(error) if messages.is_empty() => return Err(error),
            Err(_) => break,
        };
        for (data, _) in run {
            let start = data.as_ptr().cast_mut().cast::<libc::c_void>();
            match pieces[before..].last_mut() {
                // Only the kernel follows the pointer, and it reads one range faster than many.
                Some(last) if last.iov_base.wrapping_byte_add(last.iov_len) == start => {
                    last.iov_len += data.len();
                }
                _ => pieces.push(libc::iovec { iov_base: start, iov_len: data.len() }),
            }
        }
        let control = Control::to_send(envelope, is_run.then_some(first.len() as u16));
        messages.push(Message { to, control, segments: run.len(), pieces: pieces.len() - before });
    }
    let mut headers = SmallVec::<[libc::mmsghdr; MESSAGES]>::new();
    let mut next_piece = pieces.as_mut_ptr();
    headers.extend(messages.iter_mut().map(|message| {
        let to = message.to.as_ref();
        let name = to
            .map_or((ptr::null_mut(), 0), |to| (to.as_ptr().cast_mut().cast(), to.len() as usize));
        let first = next_piece;
        next_piece = next_piece.wrapping_add(message.pieces);
        header(name, first, message.pieces, message.control.written())
    }));
    let len = headers.len() as u32;
    // SAFETY: each header names its message's address and control buffer and its own range of
    // `pieces`, which name the caller's bytes. None of them moves before the call returns, and it
    // writes only to the headers.
    let count =
        unsafe { libc::sendmmsg(descriptor, headers.as_mut_ptr(), len, libc::MSG_NOSIGNAL as _) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    Ok(messages[..count].iter().map(|message| message.segments).sum())
}

type Span = (*mut libc::c_void, usize);

#[inline]
fn header(name: Span, pieces: *mut libc::iovec, count: usize, control: Span) -> libc::mmsghdr {
    // SAFETY: it is numbers and pointers, and has private padding on some C libraries.
    let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
    let message = &mut header.msg_hdr;
    (message.msg_name, message.msg_namelen) = (name.0, name.1 as _);
    (message.msg_iov, message.msg_iovlen) = (pieces, count as _);
    (message.msg_control, message.msg_controllen) = (control.0, control.1 as _);
    header
}
