//! Datagrams, and the plain way to move them: one to a call. Linux has a faster one.

use super::socket::{SEND_FLAGS, as_socket, lacks_room};
use super::{Address, Handle};
use crate::buf::Buf;
use std::io::{self, ErrorKind};
use std::net::IpAddr;

#[cfg(target_os = "linux")]
pub(crate) use super::platform::datagrams::{receive_udp, report_envelopes, send, set_coalescing};
#[cfg(not(target_os = "linux"))]
pub(crate) use plain::*;

/// What goes with a datagram's bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// The other end. To send, `None` is the connected peer.
    pub peer: Option<Address>,
    /// This end's address, where it is known or chosen.
    pub local: Option<IpAddr>,
    /// The two ECN bits of its IP header.
    pub ecn: u8,
}

/// One datagram, or several in a row that have one envelope.
#[derive(Clone, Debug)]
pub struct Datagram {
    /// Their bytes.
    pub data: Buf,
    /// Where they go, or came from.
    pub envelope: Envelope,
    /// The size of each but the last, which may be shorter. Zero if there is only one.
    pub segment_size: u16,
}

/// One datagram that is to be sent.
pub type Segment<'a> = (&'a [u8], &'a Envelope);

impl Datagram {
    /// One that has only a peer.
    #[inline]
    pub fn new(data: Buf, peer: Option<Address>) -> Datagram {
        Datagram { data, envelope: Envelope { peer, ..Envelope::default() }, segment_size: 0 }
    }

    /// Each of them.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        segments(&self.data, self.segment_size).map(|data| (data, &self.envelope))
    }

    /// Takes the first away, unless it is the only one.
    #[inline]
    pub fn split_first(&mut self) -> Option<Datagram> {
        let size =
            Some(self.segment_size.into()).filter(|size| (1..self.data.len()).contains(size))?;
        Some(Datagram {
            data: self.data.split_to(size),
            envelope: self.envelope.clone(),
            segment_size: 0,
        })
    }
}

/// `data` in pieces of `size`, or whole if that is zero. Empty data is still one datagram.
#[inline]
pub fn segments(data: &[u8], size: u16) -> impl Iterator<Item = &[u8]> {
    let size = if size == 0 { usize::MAX } else { size.into() };
    data.chunks(size).chain(data.is_empty().then_some(data))
}

/// Sends the bytes to the envelope's peer, and leaves the rest of it to the system.
#[inline]
pub(super) fn send_one(socket: &Handle, segment @ (data, envelope): Segment<'_>) -> io::Result<()> {
    let socket = as_socket(socket);
    let result = match &envelope.peer {
        Some(to) => socket.send_to_with_flags(data, &to.to_os()?, SEND_FLAGS),
        None => socket.send_with_flags(data, SEND_FLAGS),
    };
    result.map(drop).map_err(|error| busy_or(error, segment))
}

/// `ResourceBusy` if `error` means that there is no room, and no way to wait for any.
pub(super) fn busy_or(error: io::Error, (data, envelope): Segment<'_>) -> io::Error {
    match (error.kind(), &envelope.peer) {
        // An unconnected Unix socket is writable however full its receiver is.
        (ErrorKind::WouldBlock, Some(Address::Unix(_))) => ErrorKind::ResourceBusy.into(),
        _ if lacks_room(&error, data.len()) => ErrorKind::ResourceBusy.into(),
        _ => error,
    }
}

#[cfg(not(target_os = "linux"))]
mod plain {
    use super::{Datagram, Envelope, Segment, as_socket, send_one};
    use crate::os::{Handle, socket};
    use socket2::Socket;
    use std::collections::VecDeque;
    use std::io;

    pub(crate) fn receive_udp(socket: &Handle) -> io::Result<VecDeque<Datagram>> {
        socket::recv_from(socket).map(|(data, from)| [Datagram::new(data, Some(from))].into())
    }

    pub(crate) fn send(socket: &Handle, segments: &[Segment<'_>]) -> io::Result<usize> {
        let (data, envelope) = segments[0];
        let is_own_peer = || {
            let connected = as_socket(socket).peer_addr().ok();
            connected.map(|peer| crate::os::Address::from_os(&peer)) == envelope.peer
        };
        // macOS and FreeBSD refuse an address on a connected socket, even the one it is connected to.
        match send_one(socket, segments[0]) {
            Err(error) if is_connected_error(&error) && is_own_peer() => {
                send_one(socket, (data, &Envelope::default()))
            }
            sent => sent,
        }
        .map(|()| 1)
    }

    fn is_connected_error(error: &io::Error) -> bool {
        rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::ISCONN)
    }

    pub(crate) fn report_envelopes(_: &Socket) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn set_coalescing(_: &Socket, _on: bool) {}
}
