//! The calls on sockets and standard streams that Windows makes its own way.

pub(crate) use rustix::net::sockopt::{set_tcp_keepcnt, set_tcp_keepidle, set_tcp_keepintvl};
pub(crate) use rustix::net::sockopt::{tcp_keepcnt, tcp_keepidle, tcp_keepintvl};

use super::descriptor::Object;
use super::pipe;
use crate::buf::{self, Buf, BufMut};
use crate::os::socket::bind_source;
use crate::os::{Address, Handle, HandleKind, Source};
use socket2::{SockRef, Socket, Type};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use windows_sys::Win32::Networking::WinSock::{WSAECONNREFUSED, WSAECONNRESET, WSAENETRESET};

/// Room for any UDP datagram.
pub(crate) const MAX_DATAGRAM: usize = 64 << 10;
pub(crate) const SEND_FLAGS: i32 = 0;
/// Here it would let a second server take the port, and a restart does not need it.
pub(crate) const REUSE_ADDRESS: bool = false;
/// A longer backlog has to be asked for as `SOMAXCONN_HINT`, which is its negative.
const PLAIN_BACKLOG: i32 = 200;

pub(crate) fn as_socket(handle: &Handle) -> SockRef<'_> {
    SockRef::from(handle.descriptor())
}

pub(crate) fn share_port(_: &Socket) -> io::Result<()> {
    let message = "Windows cannot share a port between sockets (use one, with lapio::server)";
    Err(io::Error::new(ErrorKind::Unsupported, message))
}

pub(crate) fn listen(socket: &Socket, backlog: u32) -> io::Result<()> {
    let backlog = i32::from(u16::try_from(backlog).unwrap_or(u16::MAX));
    socket.listen(if backlog > PLAIN_BACKLOG { -backlog } else { backlog })
}

pub(crate) fn pair(_: Type) -> io::Result<(Handle, Handle)> {
    Err(no_unix_sockets())
}

fn no_unix_sockets() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "lapio has no Unix sockets on Windows (use TCP)")
}

/// Takes a connection that is already waiting.
pub(crate) fn accept(listener: &Handle) -> io::Result<(Handle, Address)> {
    loop {
        match as_socket(listener).accept() {
            Ok((stream, peer)) => {
                return Ok((super::adopt(stream, HandleKind::Socket)?, Address::from_os(&peer)));
            }
            Err(error) if died_in_backlog(&error) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Whether an accept failed through no fault of the listener's.
pub(crate) fn died_in_backlog(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted)
}

pub(crate) fn choose_port_at_connect(_: &Socket) {}

/// Sets `pending` to a socket that is bound, as `ConnectEx` needs. It never connects at once.
pub(crate) fn connect(
    address: &Address,
    source: Option<&Source>,
    pending: &mut Option<Handle>,
) -> io::Result<Handle> {
    let local = match address {
        Address::Inet(SocketAddr::V4(_)) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        Address::Inet(SocketAddr::V6(_)) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
        Address::Unix(_) => return Err(no_unix_sockets()),
    };
    let socket = super::new_socket(socket2::Domain::for_address(local), Type::STREAM)?;
    match source {
        Some(source) => bind_source(&socket, source)?,
        None => socket.bind(&local.into())?,
    }
    *pending = Some(Handle::new(socket, HandleKind::Socket));
    Err(ErrorKind::WouldBlock.into())
}

pub(crate) fn recv(stream: &Handle) -> io::Result<Buf> {
    if let Object::Standard(stream) = stream.descriptor().object {
        return pipe::read_standard(stream);
    }
    let mut block = BufMut::with_capacity(buf::RECV_BLOCK);
    recv_into(stream, &mut block, buf::RECV_BLOCK)?;
    Ok(buf::compact(block.freeze()))
}

/// Appends at most `len` of a socket's bytes, for which `buffer` has room.
pub(crate) fn recv_into(socket: &Handle, buffer: &mut BufMut, len: usize) -> io::Result<usize> {
    let count = as_socket(socket).recv(&mut buffer.spare()[..len])?;
    // SAFETY: the kernel wrote that many bytes.
    unsafe { buffer.assume_filled(count) };
    Ok(count)
}

pub(crate) fn recv_from(socket: &Handle) -> io::Result<(Buf, Address)> {
    let mut block = BufMut::with_capacity(MAX_DATAGRAM);
    let (count, from) = loop {
        match as_socket(socket).recv_from(block.spare()).map_err(|e| datagram_error(socket, e)) {
            Ok(received) => break received,
            Err(Some(error)) => return Err(error),
            Err(None) => {}
        }
    };
    // SAFETY: the kernel wrote that many bytes.
    unsafe { block.assume_filled(count) };
    Ok((buf::take_received(&mut block), Address::from_os(&from)))
}

/// Windows fails a receive when an earlier send was not delivered, whoever it was for. As on Unix,
/// only a connected socket is told, and only of a closed port.
pub(crate) fn datagram_error(socket: &Handle, error: io::Error) -> Option<io::Error> {
    match error.raw_os_error() {
        Some(WSAECONNRESET) if as_socket(socket).peer_addr().is_ok() => {
            Some(io::Error::from_raw_os_error(WSAECONNREFUSED))
        }
        Some(WSAECONNRESET | WSAENETRESET) => None,
        _ => Some(error),
    }
}

/// Sends on the loop's thread, which only a socket allows.
#[inline]
pub(crate) fn try_send(stream: &Handle, pieces: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
    match stream.kind() {
        HandleKind::Socket => send(stream, pieces, more),
        _ => Err(ErrorKind::WouldBlock.into()),
    }
}

#[inline]
pub(crate) fn send(stream: &Handle, pieces: &[IoSlice<'_>], _more: bool) -> io::Result<usize> {
    match stream.descriptor().object {
        Object::Standard(stream) => pipe::write_standard(stream, pieces),
        _ => as_socket(stream).send_vectored(pieces),
    }
}

/// There are no Unix datagram sockets.
pub(crate) fn widen_for_datagrams(_: &Socket) -> io::Result<()> {
    Ok(())
}

/// A send that has no room waits, so no error means that.
pub(crate) fn lacks_room(_: &io::Error, _len: usize) -> bool {
    false
}
