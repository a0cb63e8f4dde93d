//! Plain values that describe sockets.

use socket2::SockAddr;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

/// One end of a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// IPv4 or IPv6.
    Inet(SocketAddr),
    /// A Unix socket's path, if it has one.
    Unix(Option<Arc<Path>>),
}

impl Address {
    pub(crate) fn to_os(&self) -> io::Result<SockAddr> {
        match self {
            Address::Inet(address) => Ok((*address).into()),
            Address::Unix(path) => SockAddr::unix(path.as_deref().unwrap_or(Path::new(""))),
        }
    }

    pub(crate) fn from_os(address: &SockAddr) -> Address {
        match address.as_socket() {
            Some(address) => Address::Inet(address),
            None => Address::Unix(crate::os::socket_path(address).map(Arc::from)),
        }
    }
}

/// What a bound socket is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketKind {
    /// It listens for streams.
    Listener,
    /// It sends and receives datagrams.
    Datagram,
}

/// What must be decided before a socket is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BindFlags {
    /// Other sockets that say the same may have the address too (`SO_REUSEPORT`).
    pub reuse_port: bool,
    /// An IPv6 socket leaves IPv4 alone. `None` takes the system's default.
    pub only_v6: Option<bool>,
    /// Connections that may wait to be accepted. The kernel lowers this to its own limit.
    pub backlog: u32,
    /// The size to ask for of the kernel's receive buffer.
    pub recv_buffer: Option<usize>,
}

impl Default for BindFlags {
    fn default() -> BindFlags {
        BindFlags { reuse_port: false, only_v6: None, backlog: u16::MAX.into(), recv_buffer: None }
    }
}

/// Where a stream is bound before it connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// With port 0, the system chooses one.
    pub address: SocketAddr,
    /// The backlog means nothing here.
    pub flags: BindFlags,
}

/// What kind of two connected ends to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PairKind {
    /// Unix stream sockets.
    Stream,
    /// Unix datagram sockets.
    Datagram,
    /// A pipe: its reading end, then its writing end.
    Pipe,
}

/// One of the streams that a process starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum StandardStream {
    Input,
    Output,
    Error,
}

/// A multicast group, and the interface to hear it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// The interface is named by its address.
    V4(Ipv4Addr, Ipv4Addr),
    /// The interface is named by its index.
    V6(Ipv6Addr, u32),
}

/// A socket's setting. Its value is a number, with 0 and 1 for off and on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketOption {
    /// `TCP_NODELAY`.
    NoDelay,
    /// `SO_SNDBUF`, in bytes.
    SendBuffer,
    /// `SO_RCVBUF`, in bytes.
    RecvBuffer,
    /// `TCP_NOTSENT_LOWAT`, in bytes.
    UnsentLimit,
    /// `SO_RCVLOWAT`, in bytes.
    LowWater,
    /// `TCP_CONGESTION` becomes Reno. It cannot be turned off.
    Reno,
    /// Closing sends a reset and discards what is unsent.
    ResetOnClose,
    /// `SO_KEEPALIVE`.
    KeepAlive,
    /// Seconds of silence before the first keepalive probe.
    KeepAliveIdle,
    /// Seconds between keepalive probes.
    KeepAliveInterval,
    /// Unanswered keepalive probes that end the connection.
    KeepAliveProbes,
    /// IPv4's time to live, or IPv6's hop limit.
    Ttl,
    /// `SO_BROADCAST`.
    Broadcast,
    /// Receives fill in the whole [`Envelope`](super::Envelope), where the system can. It stays on.
    Envelopes,
    /// Receives may give runs of datagrams, where the system can (`UDP_GRO`).
    Coalescing,
    /// Whether multicasts come back to this machine.
    MulticastLoop,
    /// As `Ttl`, for multicasts.
    MulticastTtl,
}
