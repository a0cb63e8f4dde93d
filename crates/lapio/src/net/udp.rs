//! `UdpSocket`.

use super::address::inet;
use super::endpoint::Endpoint;
use super::{BindOptions, Datagram, ToAddress, detached, methods};
use crate::Buf;
use crate::engine::{EndpointKind, Want};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Address, Group, Handle, HandleKind, Outcome, Request, SocketOption};
use smallvec::SmallVec;
use std::cell::Cell;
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
pub struct UdpSocket(
    pub(crate) Endpoint,
    /// Whether it has asked the kernel for envelopes.
    Cell<bool>,
);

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
        UdpSocket(Endpoint::new(handle, EndpointKind::Udp), Cell::new(false))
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

    /// The datagrams that have arrived: at least one, and at most 32 or as many runs. Each says
    /// which address it came to. Dropping the operation leaves them for the next.
    ///
    /// ```
    /// use lapio::net::UdpSocket;
    ///
    /// let (client, server) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    /// client.send_to("ping", server.local_addr()?).wait()?;
    /// let questions = server.recv_many().wait()?;
    /// server.send_many(questions.iter().map(|question| question.reply("pong"))).wait()?;
    /// assert_eq!(client.recv().wait()?, b"pong");
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// Use this or the plain receives on a socket: what those have read ahead has no `local` or `ecn`.
    pub fn recv_many(&self) -> Op<Vec<Datagram>> {
        if !self.1.replace(true) {
            // If the socket is closed, the receive says so.
            let _ = self.0.set_option(SocketOption::Envelopes, true);
        }
        self.0.start(
            |engine, key| engine.receive(key, Want::Datagrams),
            |outcome| match outcome {
                Outcome::Datagrams(all) => {
                    Vec::from(all).into_iter().map(Datagram::received).collect()
                }
                Outcome::Datagram(data, from) => vec![Datagram::new(data, inet(from))],
                _ => unreachable!("a UDP socket receives datagrams"),
            },
        )
    }

    /// Sends the datagrams in order, in as few system calls as the system allows. One that fails
    /// stops no other, and the first failure is the result. **Dropping the operation does not stop
    /// the sends.**
    ///
    /// Neighbours with one size and one pair of addresses go as a [run](Datagram::segment_size),
    /// as do those of a [`batch`](crate::batch).
    pub fn send_many(&self, datagrams: impl IntoIterator<Item = Datagram>) -> Op<()> {
        let mut all: SmallVec<[_; 4]> = datagrams.into_iter().map(Datagram::into_sent).collect();
        self.0.start(|engine, key| engine.send_datagrams(key, &mut all), drop)
    }

    /// Lets the kernel join datagrams of one flow into a [run](Datagram::segment_size), where it can
    /// (`UDP_GRO`). [`recv_many`](Self::recv_many) gives a run whole, and the other receives part it.
    /// It stays set on a socket that leaves by [`into_std`](Self::into_std).
    pub fn set_coalescing(&self, allow: bool) -> io::Result<()> {
        self.0.set_option(SocketOption::Coalescing, allow)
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
