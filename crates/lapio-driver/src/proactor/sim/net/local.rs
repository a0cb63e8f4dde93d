//! Streams that never leave their host: pairs, pipes, standard output and signals.

use super::Socket;
use crate::proactor::Signal;
use crate::proactor::sim::world::{HostId, World};
use crate::proactor::{Address, Handle, HandleKind, Outcome, PairKind, SocketKind, StandardStream};
use crate::slots::Key;
use std::io::{self, ErrorKind, IoSlice};

impl World {
    fn unnamed(&mut self, host: HostId, kind: Option<SocketKind>) -> Key {
        let mut socket = Socket::new(host, kind, Address::Unix(None));
        (socket.remote, socket.stream.peer_host) = (Some(Address::Unix(None)), host);
        self.sockets.insert(socket)
    }

    pub fn pair(&mut self, host: HostId, pair: PairKind) -> Outcome {
        let kind = (pair == PairKind::Datagram).then_some(SocketKind::Datagram);
        let (one, other) = (self.unnamed(host, kind), self.unnamed(host, kind));
        self.sockets[one].stream.peer = Some(other);
        self.sockets[other].stream.peer = Some(one);
        let kind = if pair == PairKind::Pipe { HandleKind::Pipe } else { HandleKind::Socket };
        Outcome::Pair(self.handle_for(one, kind), self.handle_for(other, kind))
    }

    pub fn standard(&mut self, host: HostId, stream: StandardStream) -> io::Result<Handle> {
        if stream == StandardStream::Input {
            let message = "a simulated host has no standard input: give it a pipe or a file";
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        let key = self.unnamed(host, None);
        self.sockets[key].console = Some(stream);
        self.sockets[key].stream.fin_received = true;
        Ok(self.handle_for(key, HandleKind::Pipe))
    }

    pub fn watch_signals(&mut self, host: HostId, signals: &[Signal]) -> Handle {
        let (reader, writer) = (self.unnamed(host, None), self.unnamed(host, None));
        self.sockets[reader].stream.peer = Some(writer);
        self.sockets[writer].stream.peer = Some(reader);
        self.hosts[host].signal_watches.push((signals.to_vec(), writer));
        self.handle_for(reader, HandleKind::Socket)
    }

    /// Says whether `host`'s program catches `signal`.
    pub fn signal(&mut self, host: HostId, signal: Signal) -> bool {
        let mut watches = self.hosts[host].signal_watches.clone();
        watches.retain(|(signals, _)| signals.contains(&signal));
        for &(_, writer) in &watches {
            // It fails once the watch has been dropped.
            let _ = self.send(writer, &[IoSlice::new(&[signal as u8])]);
        }
        !watches.is_empty()
    }

    pub fn shutdown_read(&mut self, key: Key) {
        let stream = &mut self.sockets[key].stream;
        stream.fin_received = true;
        if let Some(peer) = stream.peer.and_then(|peer| self.sockets.get_mut(peer)) {
            (peer.stream.fin_queued, peer.stream.fin_delivered) = (true, true);
        }
        self.stirred.push_back(key);
        self.prompt_peer(key);
    }
}

/// What a simulated host prints appears on the real stream.
pub(super) fn print(to: StandardStream, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
    let real: &mut dyn io::Write = match to {
        StandardStream::Error => &mut io::stderr(),
        _ => &mut io::stdout(),
    };
    pieces.iter().try_for_each(|piece| real.write_all(piece))?;
    real.flush().map(|()| pieces.iter().map(|piece| piece.len()).sum())
}
