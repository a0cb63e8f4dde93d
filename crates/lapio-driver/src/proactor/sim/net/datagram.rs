//! Datagrams. UDP's may be lost, doubled or overtaken; a Unix socket's arrive at once.

use super::{Packet, limits};
use crate::buf::{Buf, join};
use crate::proactor::sim::Random;
use crate::proactor::sim::strikes::tell;
use crate::proactor::sim::world::{Event, HostId, World};
use crate::proactor::{self, Address, Envelope, Outcome, SocketKind, SocketOption};
use crate::slots::Key;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

#[derive(Clone)]
pub(in crate::proactor::sim) struct Datagram {
    from: (HostId, Address),
    to: (HostId, Address),
    data: Buf,
    ecn: u8,
}

impl World {
    pub fn recv_from(&mut self, key: Key) -> io::Result<Outcome> {
        let socket = &mut self.sockets[key];
        if socket.is_unix() || socket.datagrams.is_empty() {
            let first = socket.datagrams.pop_front().ok_or(ErrorKind::WouldBlock)?;
            return Ok(Outcome::Datagram(first.data, first.from.1));
        }
        let coalesces = socket.option(SocketOption::Coalescing) != 0;
        let count = 1 + self.random.index(socket.datagrams.len().min(limits::DATAGRAMS_AT_ONCE));
        let mut all = VecDeque::<proactor::Datagram>::new();
        for Datagram { from, to, data, ecn } in socket.datagrams.drain(..count) {
            let local = if let Address::Inet(to) = to.1 { Some(to.ip()) } else { None };
            let envelope = Envelope { peer: Some(from.1), local, ecn };
            let run = all.back_mut().filter(|run| coalesces && run.envelope == envelope);
            match run.and_then(|run| Some((size_to_join(run, &data)?, run))) {
                Some((size, run)) => {
                    (run.data, run.segment_size) = (join(run.data.clone(), data), size);
                }
                None => all.push_back(proactor::Datagram { data, envelope, segment_size: 0 }),
            }
        }
        Ok(Outcome::Datagrams(all))
    }

    pub fn send_to(&mut self, key: Key, data: &[u8], envelope: &Envelope) -> io::Result<()> {
        let socket = &self.sockets[key];
        let (host, to) =
            (socket.host, envelope.peer.clone().map_or_else(|| socket.peer_address(), Ok)?);
        if data.len() > limits::MAX_DATAGRAM {
            let message = format!("a datagram holds at most {} bytes", limits::MAX_DATAGRAM);
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let from = match (&socket.local, &to) {
            (Address::Inet(local), _) if let Some(chosen) = envelope.local => {
                let chosen = Address::Inet(SocketAddr::new(chosen, local.port()));
                let is_own = self.route(host, &chosen).ok() == Some(host);
                is_own.then_some(chosen).ok_or(ErrorKind::AddrNotAvailable)?
            }
            (Address::Inet(local), Address::Inet(to)) if local.ip().is_unspecified() => {
                Address::Inet(SocketAddr::new(World::source_ip(host, *to), local.port()))
            }
            (local, _) => local.clone(),
        };
        let (to, data) = ((self.route(host, &to)?, to), Buf::copy_from_slice(data));
        let datagram = Datagram { from: (host, from), to, data, ecn: envelope.ecn };
        if !socket.is_unix() {
            self.launch(key, datagram);
            return Ok(());
        }
        let twin = socket.stream.peer.filter(|&twin| self.sockets.get(twin).is_some());
        let to = self.recipient(&datagram).or(twin);
        let has_room = self.enqueue(to.ok_or(ErrorKind::ConnectionRefused)?, datagram);
        has_room.then_some(()).ok_or(ErrorKind::ResourceBusy.into())
    }

    pub fn set_peer(&mut self, key: Key, address: &Address) -> io::Result<()> {
        self.route(self.sockets[key].host, address)?;
        self.sockets[key].remote = Some(address.clone());
        Ok(())
    }

    fn launch(&mut self, key: Key, datagram: Datagram) {
        let (from, to) = (datagram.from.0, datagram.to.0);
        if self.is_congested(from, to) {
            return;
        }
        let earliest = self.sockets[key].last_arrival.unwrap_or(self.now);
        let on_time = self.arrival(key, to, datagram.data.len()).max(earliest);
        self.sockets[key].last_arrival = Some(on_time);
        let mut arrivals = [Some(on_time), None];
        if let Some(mut strike) = self.strikes.roll(from, "datagram", self.faults.datagram_errors) {
            let late = Some(on_time + strike.random.within(limits::STALL));
            let fates =
                [("LOST", [None; 2]), ("DOUBLED", [Some(on_time), late]), ("LATE", [late, None])];
            let fate = fates[strike.random.index(fates.len())];
            tell!(self, from, strike.id, "{} datagram from {}", fate.0, self.name_socket(key));
            arrivals = fate.1;
        }
        for at in arrivals.into_iter().flatten() {
            self.schedule(at, Event::Packet(Packet::Datagram(Box::new(datagram.clone()))));
        }
    }

    pub(super) fn on_datagram(&mut self, datagram: Datagram) {
        let Datagram { from, to, .. } = &datagram;
        if self.gets_through(from.0, to.0)
            && let Some(key) = self.recipient(&datagram)
            && self.sockets[key].remote.as_ref().is_none_or(|remote| *remote == from.1)
        {
            self.enqueue(key, datagram);
        }
    }

    /// Among sockets that share a port, a hash of the sender's address chooses, as on Linux. So one
    /// sender's datagrams go to one socket, until the set of sockets changes.
    fn recipient(&self, Datagram { from, to, .. }: &Datagram) -> Option<Key> {
        let port = if let Address::Inet(sender) = from.1 { sender.port() } else { 0 };
        let sender = (from.0 as u64) << 16 | u64::from(port);
        let mut hash = Random::of(self.strikes.plan.seed, "shared port", sender);
        let mut sockets = self.bound_at(to.0, SocketKind::Datagram, &to.1);
        sockets.nth(hash.index(sockets.clone().count()))
    }

    /// Says whether there was room.
    fn enqueue(&mut self, key: Key, datagram: Datagram) -> bool {
        let queue = &mut self.sockets[key].datagrams;
        let has_room = queue.len() < limits::BACKLOG;
        queue.extend(has_room.then_some(datagram));
        self.stirred.push_back(key);
        has_room
    }
}

/// The segment size of `run`, if `next` can be its last.
fn size_to_join(run: &proactor::Datagram, next: &[u8]) -> Option<u16> {
    let size = if run.segment_size == 0 { run.data.len() } else { run.segment_size.into() };
    let fits = (1..=size).contains(&next.len()) && run.data.len().is_multiple_of(size);
    size.try_into().ok().filter(|_| fits)
}
