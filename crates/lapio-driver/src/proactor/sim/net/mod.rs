//! Sockets, their addresses, and the way from one host to another.
//!
//! Host `n` is 10.0.0.`n + 1`, and has a loopback of its own. A Unix socket is like any other,
//! except that what is sent to it arrives at once.

mod connection;
mod datagram;
mod link;
mod local;
mod stream;

pub(super) use link::{Link, Speed};

use super::limits;
use super::token::Object;
use super::trace::note;
use super::world::{HostId, World};
use crate::proactor::{Address, BindFlags, Handle, HandleKind};
use crate::proactor::{SocketKind, SocketOption, StandardStream};
use crate::reactor::Interest;
use crate::slots::Key;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Instant;
use stream::Stream;

const FIRST_IP: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();

pub(super) enum Packet {
    /// This socket's request to connect.
    Syn(Key),
    /// The next part of what this socket has to send.
    Segment(Key),
    Reset {
        from: HostId,
        to: Key,
    },
    /// The last keepalive probe of a socket whose peer has vanished.
    Probe(Key),
    Datagram(Box<datagram::Datagram>),
}

pub(super) struct Socket {
    host: HostId,
    /// `None` for a stream.
    kind: Option<SocketKind>,
    pub local: Address,
    pub remote: Option<Address>,
    flags: BindFlags,
    options: SmallVec<[(SocketOption, usize); 4]>,
    /// Requests that wait for it, oldest first.
    pub waiting: SmallVec<[Key; 2]>,
    pub stream: Stream,
    backlog: VecDeque<Key>,
    datagrams: VecDeque<datagram::Datagram>,
    /// When the last datagram that it sent arrives, which the next one does not overtake.
    last_arrival: Option<Instant>,
    /// The real stream that it stands for.
    console: Option<StandardStream>,
}

impl Socket {
    fn new(host: HostId, kind: Option<SocketKind>, local: Address) -> Socket {
        Socket {
            host,
            kind,
            local,
            remote: None,
            flags: BindFlags::default(),
            options: SmallVec::new(),
            waiting: SmallVec::new(),
            stream: Stream::default(),
            backlog: VecDeque::new(),
            datagrams: VecDeque::new(),
            last_arrival: None,
            console: None,
        }
    }

    /// The defaults are those of Linux.
    pub fn option(&self, option: SocketOption) -> usize {
        let value = self.options.iter().find(|(set, _)| *set == option).map(|(_, value)| *value);
        match option {
            SocketOption::SendBuffer | SocketOption::RecvBuffer => {
                value.unwrap_or(limits::SOCKET_BUFFER).clamp(1, limits::MAX_SOCKET_BUFFER)
            }
            SocketOption::KeepAliveIdle => value.unwrap_or(7200),
            SocketOption::KeepAliveInterval => value.unwrap_or(75),
            SocketOption::KeepAliveProbes => value.unwrap_or(9),
            SocketOption::Ttl => value.unwrap_or(64),
            SocketOption::MulticastLoop | SocketOption::MulticastTtl => value.unwrap_or(1),
            _ => value.unwrap_or(0),
        }
    }

    pub fn peer_address(&self) -> io::Result<Address> {
        self.remote.clone().filter(|_| !self.stream.is_dead).ok_or(ErrorKind::NotConnected.into())
    }

    fn is_unix(&self) -> bool {
        matches!(self.local, Address::Unix(_))
    }

    /// Whether it is bound so as to get what is sent to `to`.
    fn covers(&self, to: &Address) -> bool {
        match (&self.local, to) {
            (Address::Inet(bound), Address::Inet(to)) => {
                let is_dual = bound.is_ipv6() && self.flags.only_v6 != Some(true);
                let is_any =
                    bound.ip().is_unspecified() && (is_dual || bound.is_ipv4() == to.is_ipv4());
                bound.port() == to.port() && (is_any || bound.ip() == to.ip())
            }
            (bound, _) => bound == to && *to != Address::Unix(None),
        }
    }
}

pub(super) fn ip_of(host: HostId) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_IP + host as u32).into()
}

impl World {
    pub fn host_at(&self, ip: IpAddr) -> Option<HostId> {
        let IpAddr::V4(ip) = ip else { return None };
        Some(ip.to_bits().wrapping_sub(FIRST_IP) as usize).filter(|&host| host < self.hosts.len())
    }

    pub fn look_up(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let name = name.trim_end_matches('.');
        let ip = match self.hosts.iter().position(|host| host.name.eq_ignore_ascii_case(name)) {
            Some(host) => ip_of(host),
            None if name.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
            None => {
                let message = format!("{name:?}: the simulation has no host of that name");
                return Err(io::Error::new(ErrorKind::NotFound, message));
            }
        };
        Ok(vec![SocketAddr::new(ip, port)])
    }

    /// The host that `from` reaches at `address`.
    fn route(&self, from: HostId, address: &Address) -> io::Result<HostId> {
        match address {
            Address::Inet(to) if !to.ip().is_loopback() && !to.ip().is_unspecified() => {
                self.host_at(to.ip()).ok_or_else(|| {
                    let message = format!("the simulation has no host at {}", to.ip());
                    io::Error::new(ErrorKind::HostUnreachable, message)
                })
            }
            _ => Ok(from),
        }
    }

    /// The address that a packet from `host` to `to` comes from.
    fn source_ip(host: HostId, to: SocketAddr) -> IpAddr {
        match to.ip() {
            ip if ip.is_loopback() => ip,
            ip if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            _ => ip_of(host),
        }
    }

    /// The sockets that may get what is sent to `address`. With `reuse_port` there can be several.
    fn bound_at(
        &self,
        host: HostId,
        kind: SocketKind,
        address: &Address,
    ) -> impl Iterator<Item = Key> + Clone {
        self.hosts[host].bound.iter().copied().filter(move |&socket| {
            self.sockets[socket].kind == Some(kind) && self.sockets[socket].covers(address)
        })
    }

    fn clashes(&self, new: &Socket) -> bool {
        self.hosts[new.host].bound.iter().map(|&socket| &self.sockets[socket]).any(|old| {
            let is_shared = old.flags.reuse_port && new.flags.reuse_port;
            old.kind == new.kind && !is_shared && (old.covers(&new.local) || new.covers(&old.local))
        })
    }

    fn next_port(&mut self, host: HostId) -> u16 {
        let port = self.hosts[host].next_port;
        self.hosts[host].next_port = port.checked_add(1).unwrap_or(limits::FIRST_FREE_PORT);
        port
    }

    pub fn bind(
        &mut self,
        host: HostId,
        address: &Address,
        kind: SocketKind,
        flags: BindFlags,
    ) -> io::Result<Handle> {
        if self.route(host, address).ok() != Some(host) {
            return Err(ErrorKind::AddrNotAvailable.into());
        }
        let mut socket = Socket { flags, ..Socket::new(host, Some(kind), address.clone()) };
        if let Address::Inet(wanted) = address
            && wanted.port() == 0
        {
            for _ in limits::FIRST_FREE_PORT..=u16::MAX {
                socket.local = Address::Inet(SocketAddr::new(wanted.ip(), self.next_port(host)));
                if !self.clashes(&socket) {
                    break;
                }
            }
        }
        if self.clashes(&socket) {
            return Err(ErrorKind::AddrInUse.into());
        }
        let socket = self.sockets.insert(socket);
        self.hosts[host].bound.push(socket);
        Ok(self.handle_for(socket, HandleKind::Socket))
    }

    fn handle_for(&self, socket: Key, kind: HandleKind) -> Handle {
        Handle::simulated(self.token(Object::Socket(socket)), kind, None)
    }

    pub fn set_option(&mut self, key: Key, option: SocketOption, value: usize) {
        let socket = &mut self.sockets[key];
        socket.options.retain(|(set, _)| *set != option);
        socket.options.push((option, value));
        // A larger buffer may have made room, at either end.
        self.stirred.push_back(key);
        self.prompt_peer(key);
    }

    pub fn is_ready(&self, key: Key, interest: Interest) -> bool {
        let socket = &self.sockets[key];
        match (socket.kind, interest.is_read()) {
            (None, true) => socket.stream.is_readable(),
            (None, false) => socket.stream.is_dead || self.room(key) > 0,
            (Some(_), true) => !socket.backlog.is_empty() || !socket.datagrams.is_empty(),
            (Some(_), false) => true,
        }
    }

    pub fn on_packet(&mut self, packet: Packet) {
        match packet {
            Packet::Syn(from) => self.on_syn(from),
            Packet::Segment(from) => self.on_segment(from),
            Packet::Reset { from, to } => self.on_reset(from, to),
            Packet::Probe(from) => self.on_probe(from),
            Packet::Datagram(datagram) => self.on_datagram(*datagram),
        }
    }

    pub fn close_socket(&mut self, key: Key) {
        let Some(socket) = self.sockets.get(key) else { return };
        let host = socket.host;
        note!(self, host, "close {}", self.name_socket(key));
        if socket.kind.is_none() {
            return self.close_stream(key);
        }
        self.hosts[host].bound.retain(|&bound| bound != key);
        let socket = self.sockets.remove(key).expect("it was there");
        socket.backlog.into_iter().for_each(|unaccepted| self.abort(unaccepted));
    }

    /// A killed program's connections are reset. Those that it had closed still deliver their bytes.
    pub fn reset_sockets(&mut self, host: HostId) {
        self.hosts[host].bound.clear();
        let open = self.sockets.iter().filter(|(_, it)| it.host == host && !it.stream.is_orphan);
        for key in open.map(|(key, _)| key).collect::<Vec<_>>() {
            self.abort(key);
        }
    }

    /// A crashed host's sockets vanish. A peer finds out only if it has something to send.
    pub fn forget_sockets(&mut self, host: HostId) {
        self.hosts[host].bound.clear();
        let doomed = self.sockets.iter().filter(|(_, socket)| socket.host == host);
        for key in doomed.map(|(key, _)| key).collect::<Vec<_>>() {
            self.remove_stream(key);
        }
    }
}
