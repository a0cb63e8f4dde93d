//! `TcpListener`.

use super::address::inet;
use super::endpoint::{self, Endpoint};
use super::{Detached, TcpStream, ToAddress, detached};
use crate::engine::{EndpointKind, Engine, Parts};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Handle, HandleKind, Outcome, SocketKind};
use std::io;
use std::net::SocketAddr;

/// A socket that accepts TCP connections.
///
/// Clones share it. It closes, and frees its port at once, when the last clone and the last
/// pending accept are dropped.
#[derive(Clone, Debug)]
pub struct TcpListener(pub(crate) Endpoint);

impl TcpListener {
    /// Listens at `address`. Port 0 picks a free one.
    ///
    /// A host name is looked up within this call, so give a running loop a numeric address. On
    /// Linux the call waits up to half a second for a port that is in use, since a process that was
    /// killed keeps its ports for a moment.
    pub fn bind(address: impl ToAddress) -> io::Result<TcpListener> {
        endpoint::bind(address.target()?, SocketKind::Listener).map(TcpListener::new)
    }

    /// Takes over a listener, blocking or not.
    pub fn from_std(listener: std::net::TcpListener) -> io::Result<TcpListener> {
        lapio_driver::os::adopt(listener, HandleKind::Socket).map(TcpListener::new)
    }

    pub(crate) fn new(handle: Handle) -> TcpListener {
        TcpListener(Endpoint::new(handle, EndpointKind::Listener))
    }

    /// The address that it listens at.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_address().map(inet)
    }

    /// The next connection, and its peer. Accepts are served in call order, and a dropped one
    /// leaves its connection for the next.
    ///
    /// While the process is out of descriptors this does not fail: it waits, and tries again.
    pub fn accept(&self) -> Op<(TcpStream, SocketAddr)> {
        self.0.next_item(
            outcome!(Outcome::Accepted(stream, peer) => (TcpStream::new(stream), inet(peer))),
        )
    }

    /// As [`accept`](Self::accept), for a connection that another thread will serve. It is cheaper
    /// than detaching it afterwards.
    pub fn accept_detached(&self) -> Op<(Detached, SocketAddr)> {
        self.0.next_item(outcome!(Outcome::Accepted(stream, peer) => {
            (Detached::new(Parts::new(stream, EndpointKind::Tcp)), inet(peer))
        }))
    }

    /// Accepts a connection without tying it to this loop.
    pub(crate) fn accept_handle(&self) -> Op<(Handle, SocketAddr)> {
        self.0.next_item(outcome!(Outcome::Accepted(stream, peer) => (stream, inet(peer))))
    }

    /// Closes it, and gives the connections that had left its backlog but had not been returned.
    pub(crate) fn into_accepted(self) -> Op<Vec<(Handle, SocketAddr)>> {
        self.0.detach(|parts| {
            let accepted = outcome!(Outcome::Accepted(stream, peer) => (stream, inet(peer)));
            let items = parts.unreceived.items.into_iter().flatten();
            Ok(Box::new(items.map(accepted).collect::<Vec<_>>()))
        })
    }

    /// Gives a blocking `std` listener, and the connections that had left its backlog but had not
    /// been returned. Clones and pending accepts fail from now on.
    pub fn into_std(self) -> Op<(std::net::TcpListener, Vec<std::net::TcpStream>)> {
        use lapio_driver::os::disown;
        self.0.detach(|parts| {
            let stream = outcome!(Outcome::Accepted(s, _) => disown::<std::net::TcpStream>(s));
            detached::with_items(parts, disown::<std::net::TcpListener>, stream)
        })
    }

    /// Stops listening now, for every clone. Pending accepts fail.
    pub fn close(self) {
        drop(self.0.start(Engine::close, drop));
    }
}
