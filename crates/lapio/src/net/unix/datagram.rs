//! `UnixDatagram`.

use crate::Buf;
use crate::engine::{EndpointKind, Target};
use crate::net::endpoint::{self, Endpoint};
use crate::net::{detached, methods};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Address, Handle, HandleKind, Outcome, PairKind, Request, SocketKind};
use std::io;
use std::os::unix::net;
use std::path::{Path, PathBuf};

/// A datagram, and its sender's path if it has one.
type Received = (Buf, Option<PathBuf>);

/// A Unix-domain datagram socket. It behaves as a [`UdpSocket`](crate::net::UdpSocket) does, except
/// that a send waits until its receiver has room, and later sends wait behind it.
///
/// Receiving a datagram of over 256 KiB is an `InvalidData` error, never a part of it.
#[derive(Clone, Debug)]
pub struct UnixDatagram(pub(crate) Endpoint);

impl UnixDatagram {
    /// Makes a socket at `path`, which must not exist. The file is made within this call, and
    /// closing the socket leaves it behind.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<UnixDatagram> {
        super::bind(path.as_ref(), SocketKind::Datagram).map(UnixDatagram::new)
    }

    /// Makes a socket that has no path, for sending.
    pub fn unbound() -> io::Result<UnixDatagram> {
        let nowhere = Target::Address(Address::Unix(None));
        endpoint::bind(nowhere, SocketKind::Datagram).map(UnixDatagram::new)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let (one, other) = Endpoint::pair(PairKind::Datagram)?;
        Ok((UnixDatagram(one), UnixDatagram(other)))
    }

    /// Takes over a socket, blocking or not.
    pub fn from_std(socket: net::UnixDatagram) -> io::Result<UnixDatagram> {
        lapio_driver::os::adopt(socket, HandleKind::Socket).map(UnixDatagram::new)
    }

    fn new(handle: Handle) -> UnixDatagram {
        UnixDatagram(Endpoint::new(handle, EndpointKind::Datagram))
    }

    /// Makes the socket at `path` where [`send`](Self::send) sends, and the only one to receive from.
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let address = super::address(path.as_ref());
        self.0.call(|socket| Request::SetPeer { socket, address }).map(drop)
    }

    /// The next datagram, and its sender's path if it has one. Dropping the operation leaves it for
    /// the next.
    pub fn recv_from(&self) -> Op<Received> {
        self.0.next_item(outcome!(Outcome::Datagram(data, from) => (data, super::path(from))))
    }

    /// Sends one datagram. **Dropping the operation does not stop the send.**
    ///
    /// The system does not say when a receiver at a path has room again, so a full one is tried
    /// every 2 ms. [`send`](Self::send) has no such delay.
    pub fn send_to(&self, data: impl Into<Buf>, path: impl AsRef<Path>) -> Op<()> {
        self.0.send_datagram(data.into(), Some(super::address(path.as_ref())))
    }

    methods::datagram_methods!();
    methods::buffer_methods!();

    /// As [`UdpSocket::into_std`](crate::net::UdpSocket::into_std).
    pub fn into_std(self) -> Op<(net::UnixDatagram, Vec<Received>)> {
        self.0.detach(|parts| {
            let datagram = outcome!(Outcome::Datagram(data, from) => Ok((data, super::path(from))));
            detached::with_items(parts, lapio_driver::os::disown::<net::UnixDatagram>, datagram)
        })
    }

    /// This socket's path, if it has one.
    pub fn local_addr(&self) -> io::Result<Option<PathBuf>> {
        self.0.local_address().map(super::path)
    }

    /// The path of the socket that it is connected to, if that has one.
    pub fn peer_addr(&self) -> io::Result<Option<PathBuf>> {
        self.0.peer_address().map(super::path)
    }
}
