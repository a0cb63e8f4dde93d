//! The bytes of a stream, with the buffers, the flow control and the errors that Linux has.
//!
//! Bytes stay in the sender's buffer until a segment moves them to the receiver's, which also
//! acknowledges them, unless the way back is cut. Each direction has one segment under way at most,
//! so none overtakes another.

use super::{Packet, limits, local};
use crate::buf::Buf;
use crate::proactor::SocketOption;
use crate::proactor::sim::strikes::tell;
use crate::proactor::sim::world::{HostId, World};
use crate::slots::Key;
use bytes::{Buf as _, BytesMut};
use std::io::{self, ErrorKind, IoSlice};

#[derive(Default)]
pub(in crate::proactor::sim) struct Stream {
    /// `None` until it is connected. The socket may have gone since.
    pub(super) peer: Option<Key>,
    pub(super) peer_host: HostId,
    pub(super) unsent: BytesMut,
    pub(super) received: BytesMut,
    segment_under_way: bool,
    /// What that segment left with, on a slow link. Elsewhere it takes along what is sent meanwhile.
    pub(super) segment_size: Option<usize>,
    /// Bytes that the peer has got, but cannot say so.
    pub(super) awaiting_ack: usize,
    pub(super) failed_tries: u32,
    pub(super) fin_queued: bool,
    pub(super) fin_delivered: bool,
    pub(super) fin_received: bool,
    /// It was closed, and stays only to deliver what it holds.
    pub(super) is_orphan: bool,
    /// It was refused, reset or timed out.
    pub(super) is_dead: bool,
    /// Why it is dead. Only the first call to come across it is told.
    pub(super) error: Option<ErrorKind>,
}

impl Stream {
    pub fn unacknowledged(&self) -> usize {
        self.unsent.len() + self.awaiting_ack + usize::from(self.fin_queued && !self.fin_delivered)
    }

    pub(super) fn is_readable(&self) -> bool {
        !self.received.is_empty() || self.fin_received || self.is_dead
    }
}

impl World {
    pub fn recv(&mut self, key: Key, most: usize) -> io::Result<Buf> {
        let stream = &mut self.sockets[key].stream;
        if !stream.is_readable() {
            return Err(ErrorKind::WouldBlock.into());
        }
        if stream.received.is_empty() {
            let error = stream.error.take_if(|_| !stream.fin_received);
            return error.map_or(Ok(Buf::new()), |error| Err(error.into()));
        }
        let count = self.random.part(stream.received.len().min(most));
        let data = Buf::copy_from_slice(&stream.received[..count]);
        stream.received.advance(count);
        self.prompt_peer(key);
        Ok(data)
    }

    /// How many bytes a send may hand over now, which is at least one.
    pub fn room_to_send(&mut self, key: Key) -> io::Result<usize> {
        let socket = &self.sockets[key];
        if socket.is_unix() && socket.stream.peer.is_some_and(|p| self.sockets.get(p).is_none()) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let stream = &mut self.sockets[key].stream;
        if stream.is_dead || stream.fin_queued {
            return Err(stream.error.take().unwrap_or(ErrorKind::BrokenPipe).into());
        }
        Some(self.room(key)).filter(|&room| room > 0).ok_or(ErrorKind::WouldBlock.into())
    }

    pub(super) fn room(&self, key: Key) -> usize {
        let socket = &self.sockets[key];
        match socket.is_unix() {
            true => self.window(key),
            false => {
                let held = socket.stream.unsent.len() + socket.stream.awaiting_ack;
                socket.option(SocketOption::SendBuffer).saturating_sub(held)
            }
        }
    }

    /// What the peer has room for. One that has gone takes anything, to answer with a reset.
    fn window(&self, key: Key) -> usize {
        match self.sockets[key].stream.peer.and_then(|peer| self.sockets.get(peer)) {
            Some(peer) if !peer.stream.is_dead => {
                peer.option(SocketOption::RecvBuffer).saturating_sub(peer.stream.received.len())
            }
            _ => limits::SOCKET_BUFFER,
        }
    }

    pub fn send(&mut self, key: Key, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        if let Some(console) = self.sockets[key].console {
            return local::print(console, pieces);
        }
        let offered: usize = pieces.iter().map(|piece| piece.len()).sum();
        let room = self.room_to_send(key)?;
        let count = self.random.part(offered.min(room));
        let (unsent, mut left) = (&mut self.sockets[key].stream.unsent, count);
        for piece in pieces {
            let step = left.min(piece.len());
            unsent.extend_from_slice(&piece[..step]);
            left -= step;
        }
        self.transmit(key);
        Ok(count)
    }

    pub fn shutdown(&mut self, key: Key) -> io::Result<()> {
        self.sockets[key].peer_address()?;
        self.sockets[key].stream.fin_queued = true;
        self.transmit(key);
        Ok(())
    }

    /// Tells the peer that there may be room.
    pub(super) fn prompt_peer(&mut self, key: Key) {
        let peer = self.sockets[key].stream.peer;
        if let Some(peer) = peer.filter(|&peer| self.sockets.get(peer).is_some()) {
            self.stirred.push_back(peer);
            self.transmit(peer);
        }
    }

    /// Puts a segment under way, if there is something to send and room for it.
    pub(super) fn transmit(&mut self, key: Key) {
        let (window, socket) = (self.window(key), &self.sockets[key]);
        let speed = self.speed(socket.host, socket.stream.peer_host);
        let stream = &mut self.sockets[key].stream;
        let has_work = stream.peer.is_some()
            && stream.unacknowledged() > 0
            && (stream.unsent.is_empty() || window > 0);
        if has_work && !stream.is_dead && !std::mem::replace(&mut stream.segment_under_way, true) {
            let size = stream.unacknowledged().min(window.max(1));
            stream.segment_size = speed.map(|speed| speed.segment_size().min(size));
            self.send_packet(key, Packet::Segment(key));
        }
    }

    pub(super) fn on_segment(&mut self, key: Key) {
        let Some(socket) = self.sockets.get(key).filter(|s| !s.stream.is_dead) else { return };
        let (host, peer_host, is_unix) = (socket.host, socket.stream.peer_host, socket.is_unix());
        let peer = socket.stream.peer.expect("only a connected stream sends");
        if !self.gets_through(host, peer_host) {
            return self.retransmit(key, Packet::Segment(key), limits::SEND_TRIES);
        }
        let stream = &self.sockets[key].stream;
        let size = stream.segment_size;
        let most = stream.unsent.len().min(self.window(key)).min(size.unwrap_or(usize::MAX));
        let is_welcome = match self.sockets.get(peer) {
            Some(peer) if !peer.stream.is_dead => most == 0 || !peer.stream.is_orphan,
            // A peer that closed in good order still acknowledges a FIN.
            _ => most == 0 && stream.fin_received,
        };
        if self.is_cut(peer_host, host) {
            // It arrives, but no answer does. So the sender repeats it, and sends nothing new.
            if is_welcome && stream.awaiting_ack == 0 {
                self.deliver(key, peer, most);
                self.sockets[key].stream.awaiting_ack = most;
            }
            return self.retransmit(key, Packet::Segment(key), limits::SEND_TRIES);
        }
        let stream = &mut self.sockets[key].stream;
        (stream.segment_under_way, stream.failed_tries, stream.awaiting_ack) = (false, 0, 0);
        let strike =
            self.strikes.roll(host, "reset", if is_unix { 0.0 } else { self.faults.resets });
        if let Some(strike) = &strike {
            tell!(self, host, strike.id, "RESET {}", self.name_socket(key));
        }
        if strike.is_some() || !is_welcome {
            for end in [key, peer] {
                if self.sockets.get(end).is_some() {
                    self.fail_stream(end, ErrorKind::ConnectionReset);
                }
            }
            return;
        }
        let count = if is_unix || size.is_some() { most } else { self.random.part(most) };
        let is_last = self.deliver(key, peer, count);
        let stream = &mut self.sockets[key].stream;
        stream.fin_delivered = is_last;
        if is_last && stream.is_orphan { self.remove_stream(key) } else { self.transmit(key) }
    }

    /// Moves `count` bytes, and the FIN if they are the last. Says whether they were.
    fn deliver(&mut self, key: Key, peer: Key, count: usize) -> bool {
        let stream = &mut self.sockets[key].stream;
        let data = stream.unsent.split_to(count);
        let has_room = stream.segment_size.is_none_or(|size| count < size);
        let is_last = stream.fin_queued && stream.unsent.is_empty() && has_room;
        if let Some(peer) = self.sockets.get_mut(peer) {
            peer.stream.received.extend_from_slice(&data);
            peer.stream.fin_received |= is_last;
        }
        self.stirred.extend([key, peer]);
        is_last
    }
}
