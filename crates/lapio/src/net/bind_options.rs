//! `BindOptions`.

use super::{TcpListener, TcpStream, ToAddress, UdpSocket, endpoint};
use crate::Op;
use lapio_driver::os::bind_socket;
use lapio_driver::proactor::{Address, BindFlags, Handle, SocketKind, Source};
use std::io;
use std::net::SocketAddr;

/// What must be set before a socket is bound.
///
/// ```
/// let listener = lapio::net::BindOptions::new().backlog(128).listen("127.0.0.1:0")?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct BindOptions {
    flags: BindFlags,
    beside: Vec<SocketAddr>,
}

impl BindOptions {
    /// The options that a plain `bind` uses.
    pub fn new() -> BindOptions {
        BindOptions::default()
    }

    /// Lets other sockets that set this have the same address (`SO_REUSEPORT`). Linux spreads
    /// connections and datagrams over them by a hash. Windows has no such thing, and fails.
    pub fn reuse_port(&mut self, reuse: bool) -> &mut Self {
        self.flags.reuse_port = reuse;
        self
    }

    /// Whether a socket at `[::]` leaves IPv4 alone. Systems differ in their default. It means
    /// nothing at an IPv4 address.
    pub fn only_v6(&mut self, only: bool) -> &mut Self {
        self.flags.only_v6 = Some(only);
        self
    }

    /// Names all the addresses that the program binds with this protocol. A socket at `[::]` then
    /// leaves IPv4 alone if one of them is an IPv4 address with its port, so that `0.0.0.0:80` and
    /// `[::]:80` can be bound in either order. [`only_v6`](Self::only_v6) overrides it.
    pub fn beside(&mut self, addresses: &[SocketAddr]) -> &mut Self {
        self.beside = addresses.to_vec();
        self
    }

    /// Asks for a kernel receive buffer of this size (`SO_RCVBUF`), or as near as the system allows.
    pub fn recv_buffer_size(&mut self, bytes: usize) -> &mut Self {
        self.flags.recv_buffer = Some(bytes);
        self
    }

    /// Limits the connections that wait to be accepted. The default is the most that the system
    /// allows.
    pub fn backlog(&mut self, connections: u32) -> &mut Self {
        self.flags.backlog = connections;
        self
    }

    /// As [`TcpListener::bind`], with these options.
    pub fn listen(&self, address: impl ToAddress) -> io::Result<TcpListener> {
        self.bind(address, SocketKind::Listener).map(TcpListener::new)
    }

    /// As [`TcpStream::connect`], from the local address `source`, to those addresses of `to` that
    /// are of its family. With port 0 the system chooses one.
    pub fn connect_from(&self, source: SocketAddr, to: impl ToAddress) -> Op<TcpStream> {
        let flags = self.flags_at(&Address::Inet(source));
        TcpStream::connect_from(Some(Box::new(Source { address: source, flags })), to)
    }

    /// As [`UdpSocket::bind`], with these options.
    pub fn udp(&self, address: impl ToAddress) -> io::Result<UdpSocket> {
        self.bind(address, SocketKind::Datagram).map(UdpSocket::new)
    }

    /// As [`listen`](Self::listen), but gives a non-blocking `std` listener and starts no loop. It
    /// is for a [`Reactor`](crate::reactor::Reactor).
    pub fn listen_std(&self, address: SocketAddr) -> io::Result<std::net::TcpListener> {
        let address = Address::Inet(address);
        Ok(bind_socket(&address, SocketKind::Listener, self.flags_at(&address))?.into())
    }

    /// As [`listen_std`](Self::listen_std), for UDP.
    pub fn udp_std(&self, address: SocketAddr) -> io::Result<std::net::UdpSocket> {
        let address = Address::Inet(address);
        Ok(bind_socket(&address, SocketKind::Datagram, self.flags_at(&address))?.into())
    }

    pub(crate) fn bind(&self, address: impl ToAddress, kind: SocketKind) -> io::Result<Handle> {
        endpoint::bind_first(address.target()?, |address| {
            let flags = self.flags_at(&address);
            endpoint::bind_at(address, kind, flags)
        })
    }

    fn flags_at(&self, address: &Address) -> BindFlags {
        let takes_another = matches!(*address, Address::Inet(address)
            if self.beside.iter().any(|&other| takes_in(address, other)));
        BindFlags { only_v6: self.flags.only_v6.or(takes_another.then_some(true)), ..self.flags }
    }
}

/// Whether a socket at `wide` would take the IPv4 address `other` too, unless told not to.
pub(crate) fn takes_in(wide: SocketAddr, other: SocketAddr) -> bool {
    let is_all_of_v6 = wide.is_ipv6() && wide.ip().is_unspecified();
    is_all_of_v6 && other.is_ipv4() && wide.port() == other.port() && wide.port() != 0
}
