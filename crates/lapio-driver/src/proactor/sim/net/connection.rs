//! How a stream begins and ends.

use super::{Packet, Socket, limits};
use crate::proactor::sim::world::{Event, HostId, World};
use crate::proactor::{Address, Handle, HandleKind, Outcome, SocketKind, SocketOption, Source};
use crate::slots::Key;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

impl World {
    /// Starts connecting, or with `pending` set by an earlier call, looks at how that went.
    pub fn connect(
        &mut self,
        host: HostId,
        to: &Address,
        source: Option<&Source>,
        pending: &mut Option<Handle>,
    ) -> io::Result<Handle> {
        let handle = match pending {
            Some(handle) => handle,
            None => pending.insert(self.begin_connecting(host, to, source)?),
        };
        let key = self.socket_of(handle)?;
        let stream = &self.sockets[key].stream;
        match (stream.peer, stream.error) {
            (Some(_), _) => Ok(handle.clone()),
            (None, error) => Err(error.unwrap_or(ErrorKind::WouldBlock).into()),
        }
    }

    fn begin_connecting(
        &mut self,
        host: HostId,
        to: &Address,
        source: Option<&Source>,
    ) -> io::Result<Handle> {
        let peer_host = self.route(host, to)?;
        let local = match to {
            Address::Inet(to) => Address::Inet(self.local_address_for(host, *to, source)?),
            Address::Unix(_) => Address::Unix(None),
        };
        let mut socket = Socket::new(host, None, local);
        (socket.remote, socket.stream.peer_host) = (Some(to.clone()), peer_host);
        let key = self.sockets.insert(socket);
        self.send_packet(key, Packet::Syn(key));
        Ok(self.handle_for(key, HandleKind::Socket))
    }

    fn local_address_for(
        &mut self,
        host: HostId,
        to: SocketAddr,
        source: Option<&Source>,
    ) -> io::Result<SocketAddr> {
        let usual_ip = World::source_ip(host, to);
        let Some(&Source { address: mut local, flags }) = source else {
            return Ok(SocketAddr::new(usual_ip, self.next_port(host)));
        };
        let as_listener = Socket::new(host, Some(SocketKind::Listener), Address::Inet(local));
        if self.route(host, &as_listener.local).ok() != Some(host) {
            return Err(ErrorKind::AddrNotAvailable.into());
        }
        if local.port() == 0 {
            local.set_port(self.next_port(host));
        } else if self.clashes(&Socket { flags, ..as_listener }) {
            return Err(ErrorKind::AddrInUse.into());
        }
        if local.ip().is_unspecified() {
            local.set_ip(usual_ip);
        }
        // Two connections cannot have both ends in common.
        let ends = (host, &Address::Inet(local), &Some(Address::Inet(to)));
        match self.sockets.iter().any(|(_, it)| (it.host, &it.local, &it.remote) == ends) {
            true => Err(ErrorKind::AddrNotAvailable.into()),
            false => Ok(local),
        }
    }

    /// Has `packet` arrive after a while, or at once if `from` is a Unix socket.
    pub(super) fn send_packet(&mut self, from: Key, packet: Packet) {
        if self.sockets[from].is_unix() {
            return self.on_packet(packet);
        }
        let stream = &self.sockets[from].stream;
        let at = self.arrival(from, stream.peer_host, stream.segment_size.unwrap_or(0));
        self.schedule(at, Event::Packet(packet));
    }

    /// Sends a lost packet again, ever less often, until the stream times out.
    pub(super) fn retransmit(&mut self, key: Key, packet: Packet, most_tries: u32) {
        let stream = &mut self.sockets[key].stream;
        if stream.failed_tries == most_tries {
            return self.fail_stream(key, ErrorKind::TimedOut);
        }
        let (first, longest) = limits::RETRANSMIT;
        let pause = (first * (1 << stream.failed_tries)).min(longest);
        stream.failed_tries += 1;
        self.schedule(self.now + pause, Event::Packet(packet));
    }

    pub(super) fn on_syn(&mut self, key: Key) {
        let Some(socket) = self.sockets.get(key) else { return };
        let (from, to, near) = (socket.host, socket.stream.peer_host, socket.local.clone());
        let far = socket.remote.clone().expect("it is connecting to something");
        let chosen = self.random.index(self.bound_at(to, SocketKind::Listener, &far).count());
        let listener = self.bound_at(to, SocketKind::Listener, &far).nth(chosen);
        let is_full = listener.map(|listener| &self.sockets[listener]).is_some_and(|listener| {
            listener.backlog.len() > limits::BACKLOG.min(listener.flags.backlog as usize)
        });
        if is_full || !self.gets_through(from, to) || self.is_cut(to, from) {
            return self.retransmit(key, Packet::Syn(key), limits::CONNECT_TRIES);
        }
        let Some(listener) = listener else {
            return self.fail_stream(key, ErrorKind::ConnectionRefused);
        };
        let mut accepted = Socket::new(to, None, far);
        accepted.remote = Some(near);
        accepted.options.clone_from(&self.sockets[listener].options);
        (accepted.stream.peer, accepted.stream.peer_host) = (Some(key), from);
        let accepted = self.sockets.insert(accepted);
        self.sockets[listener].backlog.push_back(accepted);
        let stream = &mut self.sockets[key].stream;
        (stream.peer, stream.failed_tries) = (Some(accepted), 0);
        self.stirred.extend([listener, key]);
    }

    pub fn accept(&mut self, listener: Key) -> io::Result<Outcome> {
        let key = self.sockets[listener].backlog.pop_front().ok_or(ErrorKind::WouldBlock)?;
        let peer = self.sockets[key].remote.clone().expect("it is connected");
        Ok(Outcome::Accepted(self.handle_for(key, HandleKind::Socket), peer))
    }

    /// As in TCP, closing with input unread resets the connection, and loses what is unsent.
    pub(super) fn close_stream(&mut self, key: Key) {
        let socket = &mut self.sockets[key];
        if socket.option(SocketOption::ResetOnClose) != 0 || !socket.stream.received.is_empty() {
            return self.abort(key);
        }
        socket.stream.is_orphan = true;
        if socket.stream.is_dead || socket.stream.peer.is_none() || socket.stream.fin_delivered {
            return self.remove_stream(key);
        }
        socket.stream.fin_queued = true;
        self.transmit(key);
    }

    pub(super) fn abort(&mut self, key: Key) {
        let socket = &self.sockets[key];
        if let Some(to) = socket.stream.peer.filter(|_| !socket.stream.is_dead) {
            self.send_packet(key, Packet::Reset { from: socket.host, to });
        }
        self.remove_stream(key);
    }

    pub(super) fn remove_stream(&mut self, key: Key) {
        let peer = self.sockets.remove(key).and_then(|socket| socket.stream.peer);
        let Some((key, peer)) = peer.and_then(|key| Some((key, self.sockets.get(key)?))) else {
            return;
        };
        if peer.option(SocketOption::KeepAlive) != 0 && !peer.stream.fin_received {
            let setting =
                |option| u64::from(u16::try_from(peer.option(option)).unwrap_or(u16::MAX));
            let probing =
                setting(SocketOption::KeepAliveInterval) * setting(SocketOption::KeepAliveProbes);
            let patience = Duration::from_secs(setting(SocketOption::KeepAliveIdle) + probing);
            self.schedule(self.now + patience, Event::Packet(Packet::Probe(key)));
        }
        // A peer that was waiting for room sends again, and so learns that nobody is there.
        self.stirred.push_back(key);
        self.transmit(key);
    }

    pub(super) fn on_probe(&mut self, key: Key) {
        if self.sockets.get(key).is_some() {
            self.fail_stream(key, ErrorKind::TimedOut);
        }
    }

    /// A reset is sent once, so a partition loses it.
    pub(super) fn on_reset(&mut self, from: HostId, to: Key) {
        if self.sockets.get(to).map(|to| to.host).is_some_and(|to| self.gets_through(from, to)) {
            self.fail_stream(to, ErrorKind::ConnectionReset);
        }
    }

    pub(super) fn fail_stream(&mut self, key: Key, error: ErrorKind) {
        let stream = &mut self.sockets[key].stream;
        if std::mem::replace(&mut stream.is_dead, true) {
            return;
        }
        let after_fin = error == ErrorKind::ConnectionReset && stream.fin_received;
        stream.error = Some(if after_fin { ErrorKind::BrokenPipe } else { error });
        stream.unsent.clear();
        stream.awaiting_ack = 0;
        self.stirred.push_back(key);
        if stream.is_orphan { self.remove_stream(key) } else { self.prompt_peer(key) }
    }
}
