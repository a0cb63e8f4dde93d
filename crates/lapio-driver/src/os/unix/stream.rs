//! The calls on sockets and pipes that Unix makes its own way.

pub(crate) use rustix::net::sockopt::{set_tcp_keepcnt, set_tcp_keepidle, set_tcp_keepintvl};
pub(crate) use rustix::net::sockopt::{tcp_keepcnt, tcp_keepidle, tcp_keepintvl};

use super::pipe::waiting_if_blocking;
use super::sigpipe;
use crate::buf::{self, Buf, BufMut};
use crate::os::socket::{at_most, bind_source};
use crate::os::{Address, Handle, HandleKind, Source};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{RecvFlags, SendFlags};
use socket2::{Domain, MaybeUninitSlice, SockRef, Socket, Type};
use std::io::{self, ErrorKind, IoSlice};

/// Room for any UDP datagram, and any Unix one that a default send buffer lets out.
const MAX_DATAGRAM: usize = 256 << 10;
/// The largest datagram that every system's Unix sockets take by default.
const ALWAYS_FITS: usize = 2 << 10;
/// A closed peer is an error, not a signal.
pub(crate) const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL;
/// A restarted server must not have to wait out its old connections.
pub(crate) const REUSE_ADDRESS: bool = true;
/// Errors of `accept` that are the new connection's, and no fault of the listener's.
const DIED_IN_BACKLOG: [i32; 7] = [
    libc::ECONNABORTED,
    libc::EPROTO,
    libc::ENOPROTOOPT,
    libc::ENETDOWN,
    libc::ENETUNREACH,
    libc::EHOSTDOWN,
    libc::EHOSTUNREACH,
];

pub(crate) fn as_socket(handle: &Handle) -> SockRef<'_> {
    SockRef::from(handle.descriptor())
}

pub(crate) fn share_port(socket: &Socket) -> io::Result<()> {
    socket.set_reuse_port(true)
}

pub(crate) fn listen(socket: &Socket, backlog: u32) -> io::Result<()> {
    socket.listen(backlog.try_into().unwrap_or(i32::MAX))
}

pub(crate) fn pair(kind: Type) -> io::Result<(Handle, Handle)> {
    let (one, other) = Socket::pair(Domain::UNIX, kind, None)?;
    if kind == Type::DGRAM {
        widen_for_datagrams(&one).and_then(|()| widen_for_datagrams(&other))?;
    }
    Ok((super::adopt(one, HandleKind::Socket)?, super::adopt(other, HandleKind::Socket)?))
}

/// By default macOS lets a Unix socket send datagrams of 2 KiB and hold 4 KiB of them, and FreeBSD
/// little more.
pub(crate) fn widen_for_datagrams(socket: &Socket) -> io::Result<()> {
    if cfg!(not(target_os = "linux")) {
        // The receiver also stores each datagram's address.
        at_most(2 * MAX_DATAGRAM, |size| socket.set_recv_buffer_size(size))?;
        at_most(MAX_DATAGRAM, |size| socket.set_send_buffer_size(size))?;
    }
    Ok(())
}

/// Whether sending a datagram of `len` bytes failed only because a queue is full for now. macOS and
/// FreeBSD say the same of one that will never fit, so it counts only at a size that fits any.
pub(crate) fn lacks_room(error: &io::Error, len: usize) -> bool {
    error.raw_os_error() == Some(libc::ENOBUFS) && len <= ALWAYS_FITS
}

/// Whether an accept is sure to find nothing. Asking costs far less than such an accept, for which
/// Linux first makes a whole socket.
pub(crate) fn has_empty_backlog(listener: &Handle) -> bool {
    // Only what is not a listener is writable, and then the accept gives the error.
    let listener = &mut [PollFd::new(listener.descriptor(), PollFlags::IN | PollFlags::OUT)];
    rustix::event::poll(listener, Some(&Timespec::default())) == Ok(0)
}

pub(crate) fn accept(listener: &Handle) -> io::Result<(Handle, Address)> {
    loop {
        match super::accept_nonblocking(&as_socket(listener)) {
            Ok((stream, peer)) => {
                return Ok((Handle::new(stream, HandleKind::Socket), Address::from_os(&peer)));
            }
            Err(error) if error.raw_os_error().is_some_and(|n| DIED_IN_BACKLOG.contains(&n)) => {}
            Err(error) => return Err(error),
        }
    }
}

/// A port that is chosen at the bind serves no other peer, so a busy client would run out of them.
/// A system that does not know the option just chooses there.
#[cfg(target_os = "linux")]
pub(crate) fn choose_port_at_connect(socket: &Socket) {
    use std::os::fd::AsRawFd;
    let on: libc::c_int = 1;
    let (value, len) = (std::ptr::from_ref(&on).cast(), size_of_val(&on) as libc::socklen_t);
    let (level, option) = (libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT);
    // SAFETY: the socket is open, and the call only reads the `len` bytes of `on`.
    unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, len) };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn choose_port_at_connect(_: &Socket) {}

/// Starts connecting, or with `pending` set by an earlier call, looks at how that went.
pub(crate) fn connect(
    address: &Address,
    source: Option<&Source>,
    pending: &mut Option<Handle>,
) -> io::Result<Handle> {
    if let Some(handle) = pending {
        let socket = as_socket(handle);
        // In this order, a failure between the two calls is still seen.
        let connected = socket.peer_addr().is_ok();
        return match (connected, if connected { None } else { socket.take_error()? }) {
            (true, _) => Ok(handle.clone()),
            (false, Some(error)) => Err(error),
            (false, None) => Err(ErrorKind::WouldBlock.into()),
        };
    }
    let address = address.to_os()?;
    let socket: Socket = super::new_socket(address.domain(), Type::STREAM)?;
    if let Some(source) = source {
        bind_source(&socket, source)?;
    }
    let result = socket.connect(&address);
    let handle = Handle::new(socket, HandleKind::Socket);
    match result.as_ref().map_err(io::Error::raw_os_error) {
        // Within one machine the handshake is over before the call returns.
        Err(Some(libc::EINPROGRESS)) if as_socket(&handle).peer_addr().is_ok() => Ok(handle),
        Err(Some(libc::EINPROGRESS)) => {
            *pending = Some(handle);
            Err(ErrorKind::WouldBlock.into())
        }
        // The backlog is full, and a Unix socket gives no way to wait for room.
        Err(Some(libc::EAGAIN)) if address.is_unix() => Err(ErrorKind::ResourceBusy.into()),
        Err(Some(libc::EAGAIN)) => {
            Err(io::Error::new(ErrorKind::AddrNotAvailable, "there is no local port left"))
        }
        _ => result.map(|()| handle),
    }
}

#[inline(always)]
pub(crate) fn recv(stream: &Handle) -> io::Result<Buf> {
    let mut block = BufMut::with_capacity(buf::RECV_BLOCK);
    recv_into(stream, &mut block, buf::RECV_BLOCK)?;
    Ok(buf::compact(block.freeze()))
}

/// Appends at most `len` bytes, for which `buffer` has room.
#[inline(always)]
pub(crate) fn recv_into(stream: &Handle, buffer: &mut BufMut, len: usize) -> io::Result<usize> {
    let room = &mut buffer.spare()[..len];
    let count = match stream.kind() {
        // Cheaper than `read`, which goes through the file layer first.
        HandleKind::Socket => rustix::net::recv(stream.descriptor(), room, RecvFlags::empty())?.1,
        _ => waiting_if_blocking(stream, PollFlags::IN, || {
            Ok(rustix::io::read(stream.descriptor(), &mut *room)?.0.len())
        })?,
    };
    // SAFETY: the kernel wrote that many bytes.
    unsafe { buffer.assume_filled(count) };
    Ok(count)
}

pub(crate) fn recv_from(socket: &Handle) -> io::Result<(Buf, Address)> {
    let mut block = BufMut::with_capacity(MAX_DATAGRAM);
    let room = &mut [MaybeUninitSlice::new(block.spare())];
    let (count, flags, from) = as_socket(socket).recv_from_vectored(room)?;
    if flags.is_truncated() {
        let message = format!("a datagram of more than {MAX_DATAGRAM} bytes was discarded");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    // SAFETY: the kernel wrote that many bytes.
    unsafe { block.assume_filled(count) };
    Ok((buf::take_received(&mut block), Address::from_os(&from)))
}

/// Sends on the loop's thread, which a blocking stream does not allow.
#[inline]
pub(crate) fn try_send(stream: &Handle, pieces: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
    match stream.kind() {
        HandleKind::Blocking => Err(ErrorKind::WouldBlock.into()),
        _ => send(stream, pieces, more),
    }
}

#[inline(always)]
pub(crate) fn send(stream: &Handle, pieces: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
    if stream.kind() != HandleKind::Socket {
        return write(stream, pieces);
    }
    let flags = SEND_FLAGS | if more { super::MSG_MORE } else { 0 };
    let (socket, flags) = (stream.descriptor(), SendFlags::from_bits_retain(flags as _));
    // Straight to the kernel: after a system call, each return is a mispredicted branch.
    Ok(match pieces {
        [piece] => rustix::net::send(socket, piece, flags),
        _ => rustix::net::sendmsg(socket, pieces, &mut Default::default(), flags),
    }?)
}

fn write(stream: &Handle, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
    let write = || sigpipe::suppressed(|| rustix::io::writev(stream.descriptor(), pieces));
    waiting_if_blocking(stream, PollFlags::OUT, write)
}
