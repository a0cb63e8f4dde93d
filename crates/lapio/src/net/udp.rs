//! `UdpSocket`.

use super::address::inet;
use super::endpoint::Endpoint;
use super::{BindOptions, ToAddress, detached, methods};
use crate::Buf;
use crate::engine::EndpointKind;
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Address, Group, Handle, HandleKind, Outcome, Request, SocketOption};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

/// A UDP socket.
///
/// Datagrams are handed to the kernel in call order, and receives are served in call order. Unlike
/// on a stream, an error belongs to one operation, and the socket goes on.
///
/// Clones share the socket. Dropping the last clone and the last pending receive does what
/// [`close`](Self::close) does.
///
/// ```
/// use lapio::net::UdpSocket;
///
/// let (one, other) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// one.send_to("ping", other.local_addr()?).wait()?;
/// let (datagram, sender) = other.recv_from().wait()?;
/// assert_eq!((&*datagram, sender), (&b"ping"[..], one.local_addr()?));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct UdpSocket(pub(crate) Endpoint);

impl UdpSocket {
    /// Makes a socket at `address`. Port 0 picks a free one.
    ///
    /// A host name is looked up within this call, so give a running loop a numeric address.
    pub fn bind(address: impl ToAddress) -> io::Result<UdpSocket> {
        BindOptions::new().udp(address)
    }

    /// Takes over a socket, blocking or not.
    pub fn from_std(socket: std::net::UdpSocket) -> io::Result<UdpSocket> {
        lapio_driver::os::adopt(socket, HandleKind::Socket).map(UdpSocket::new)
    }

    pub(super) fn new(handle: Handle) -> UdpSocket {
        UdpSocket(Endpoint::new(handle, EndpointKind::Datagram))
    }

    /// Makes `peer` where [`send`](Self::send) sends, and the only address to receive from. A
    /// name takes [`lookup_host`](super::lookup_host) first.
    pub fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        self.0.call(|socket| Request::SetPeer { socket, address: Address::Inet(peer) }).map(drop)
    }

    /// The next datagram, and its sender. Dropping the operation leaves it for the next.
    #[inline]
    pub fn recv_from(&self) -> Op<(Buf, SocketAddr)> {
        self.0.next_item(outcome!(Outcome::Datagram(data, from) => (data, inet(from))))
    }

    /// Sends one datagram. **Dropping the operation does not stop the send.**
    #[inline]
    pub fn send_to(&self, data: impl Into<Buf>, to: SocketAddr) -> Op<()> {
        self.0.send_datagram(data.into(), Some(Address::Inet(to)))
    }

    methods::datagram_methods!();
    methods::buffer_methods!();

    /// Gives a blocking `std` socket once what is queued is sent, and the datagrams that had left
    /// the kernel but had not been returned. Clones and pending receives fail from now on.
    pub fn into_std(self) -> Op<(std::net::UdpSocket, Vec<(Buf, SocketAddr)>)> {
        self.0.detach(|parts| {
            let datagram = outcome!(Outcome::Datagram(data, from) => Ok((data, inet(from))));
            detached::with_items(parts, lapio_driver::os::disown::<std::net::UdpSocket>, datagram)
        })
    }

    /// Allows sending to a broadcast address.
    pub fn set_broadcast(&self, allow: bool) -> io::Result<()> {
        self.0.set_option(SocketOption::Broadcast, allow)
    }

    /// Whether sending to a broadcast address is allowed.
    pub fn broadcast(&self) -> io::Result<bool> {
        self.0.option(SocketOption::Broadcast).map(|value| value != 0)
    }

    /// Sets how many hops a datagram may take, multicasts apart.
    pub fn set_ttl(&self, hops: u32) -> io::Result<()> {
        self.0.set_option(SocketOption::Ttl, hops as usize)
    }

    /// How many hops a datagram may take, multicasts apart.
    pub fn ttl(&self) -> io::Result<u32> {
        self.0.option(SocketOption::Ttl).map(|hops| hops as u32)
    }

    /// Sets how many hops a multicast may take (1).
    pub fn set_multicast_ttl(&self, hops: u32) -> io::Result<()> {
        self.0.set_option(SocketOption::MulticastTtl, hops as usize)
    }

    /// How many hops a multicast may take.
    pub fn multicast_ttl(&self) -> io::Result<u32> {
        self.0.option(SocketOption::MulticastTtl).map(|hops| hops as u32)
    }

    /// Sets whether this machine hears the socket's own multicasts (it does).
    pub fn set_multicast_loop(&self, hear: bool) -> io::Result<()> {
        self.0.set_option(SocketOption::MulticastLoop, hear)
    }

    /// Whether this machine hears the socket's own multicasts.
    pub fn multicast_loop(&self) -> io::Result<bool> {
        self.0.option(SocketOption::MulticastLoop).map(|value| value != 0)
    }

    /// Joins a group on the interface that has this address. `0.0.0.0` lets the system choose.
    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.set_membership(Group::V4(group, interface), true)
    }

    /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.set_membership(Group::V4(group, interface), false)
    }

    /// Joins a group on the interface that has this index. 0 lets the system choose.
    pub fn join_multicast_v6(&self, group: Ipv6Addr, interface: u32) -> io::Result<()> {
        self.set_membership(Group::V6(group, interface), true)
    }

    /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
    pub fn leave_multicast_v6(&self, group: Ipv6Addr, interface: u32) -> io::Result<()> {
        self.set_membership(Group::V6(group, interface), false)
    }

    fn set_membership(&self, group: Group, member: bool) -> io::Result<()> {
        self.0.call(|socket| Request::SetMembership { socket, group, member }).map(drop)
    }

    /// This socket's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_address().map(inet)
    }

    /// The address that it is connected to.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.0.peer_address().map(inet)
    }
}
