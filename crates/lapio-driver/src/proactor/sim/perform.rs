//! Each request, as a change to the world.

use super::world::{HostId, World};
use crate::proactor::perform::{INLINE_COPY, content};
use crate::proactor::{Outcome, Request};
use std::io::{self, ErrorKind, IoSlice};
use std::time::Instant;

impl World {
    /// What a real backend does at the call only if it is cached, this does half of the time.
    pub fn attempt(&mut self, host: HostId, request: &mut Request) -> Option<io::Result<Outcome>> {
        let at_once = match request {
            Request::Bind { .. }
            | Request::SetOption { .. }
            | Request::GetOption { .. }
            | Request::LocalAddress { .. }
            | Request::PeerAddress { .. }
            | Request::ShutdownWrite { .. }
            | Request::Unacknowledged { .. }
            | Request::IsCached { .. }
            | Request::Pair { .. }
            | Request::Standard { .. }
            | Request::SetPeer { .. }
            | Request::SetMembership { .. }
            | Request::ShutdownRead { .. }
            | Request::WatchSignals { .. }
            | Request::Connect { .. }
            | Request::SendTo { .. }
            | Request::TryLock { .. }
            | Request::FileMetadata { .. } => true,
            Request::Read { len, .. } => *len <= INLINE_COPY && self.random.coin(),
            Request::Open { flags, .. } => !flags.writes() && self.random.coin(),
            Request::Accept { .. }
            | Request::RecvFrom { .. }
            | Request::SendFile { .. }
            | Request::PathMetadata { .. }
            | Request::ReadWhole { .. }
            | Request::Close { .. } => self.random.coin(),
            _ => false,
        };
        at_once.then(|| self.try_now(host, request))?
    }

    /// Does `request`, which was `started` earlier. A socket that is not ready gives `WouldBlock`.
    pub fn perform(
        &mut self,
        host: HostId,
        request: &mut Request,
        started: Instant,
    ) -> io::Result<Outcome> {
        let done = |()| Outcome::Done;
        match request {
            Request::Bind { address, kind, flags } => {
                self.bind(host, address, *kind, *flags).map(Outcome::Opened)
            }
            Request::Pair { kind } => Ok(self.pair(host, *kind)),
            Request::Standard { stream } => self.standard(host, *stream).map(Outcome::Opened),
            Request::WatchSignals { signals } => {
                Ok(Outcome::Opened(self.watch_signals(host, signals)))
            }
            Request::SetPeer { socket, address } => {
                self.set_peer(self.socket_of(socket)?, address).map(done)
            }
            Request::SetMembership { .. } => {
                Err(io::Error::new(ErrorKind::Unsupported, "the simulator has no multicast"))
            }
            Request::ShutdownRead { socket } => {
                self.shutdown_read(self.socket_of(socket)?);
                Ok(Outcome::Done)
            }
            Request::SetOption { socket, option, value } => {
                self.set_option(self.socket_of(socket)?, *option, *value);
                Ok(Outcome::Done)
            }
            Request::GetOption { socket, option } => {
                Ok(Outcome::Count(self.sockets[self.socket_of(socket)?].option(*option)))
            }
            Request::LocalAddress { socket } => {
                Ok(Outcome::Address(self.sockets[self.socket_of(socket)?].local.clone()))
            }
            Request::PeerAddress { socket } => {
                self.sockets[self.socket_of(socket)?].peer_address().map(Outcome::Address)
            }
            Request::ShutdownWrite { socket } => self.shutdown(self.socket_of(socket)?).map(done),
            Request::Unacknowledged { socket } => {
                Ok(Outcome::Count(self.sockets[self.socket_of(socket)?].stream.unacknowledged()))
            }
            Request::IsCached { .. } => {
                Ok(Outcome::Known([None, Some(false), Some(true)][self.random.index(3)]))
            }

            Request::Accept { listener } => self.accept(self.socket_of(listener)?),
            Request::Connect { address, source, socket } => {
                self.connect(host, address, source.as_deref(), socket).map(Outcome::Opened)
            }
            Request::Recv { stream } => {
                self.recv(self.socket_of(stream)?, crate::buf::RECV_BLOCK).map(Outcome::Data)
            }
            Request::Send { stream, data } => {
                self.send(self.socket_of(stream)?, &[IoSlice::new(data)]).map(Outcome::Count)
            }
            Request::SendFile { stream, file, offset, len } => {
                let stream = self.socket_of(stream)?;
                let len = (*len).min(self.room_to_send(stream)? as u64) as usize;
                match self.read(self.file_of(file)?, *offset, len)? {
                    data if data.is_empty() => Ok(Outcome::Count(0)),
                    data => self.send(stream, &[IoSlice::new(&data)]).map(Outcome::Count),
                }
            }
            Request::RecvFrom { socket, .. } => self.recv_from(self.socket_of(socket)?),
            Request::SendTo { socket, datagram } => {
                self.send_to(self.socket_of(socket)?, &datagram.data, &datagram.envelope).map(done)
            }
            Request::Ready { handle, interest } => {
                let is_ready = self.is_ready(self.socket_of(handle)?, *interest);
                is_ready.then_some(Outcome::Done).ok_or(ErrorKind::WouldBlock.into())
            }
            Request::Resolve { host, port } => self.look_up(host, *port).map(Outcome::Addresses),

            Request::Open { path, flags } => self.open(host, path, *flags).map(Outcome::Opened),
            Request::Read { file, offset, len, buffer } => {
                let data = self.read(self.file_of(file)?, *offset, *len)?;
                let mut buffer = buffer.take().expect("a read is done once");
                buffer.extend_from_slice(&data);
                Ok(Outcome::Filled(buffer))
            }
            Request::Write { file, offset, data } => {
                self.write(self.file_of(file)?, Some(*offset), data).map(done)
            }
            Request::Append { file, data } => self.write(self.file_of(file)?, None, data).map(done),
            Request::SetLen { file, len } => self.set_len(self.file_of(file)?, *len).map(done),
            Request::Allocate { file, offset, len } => {
                self.allocate(self.file_of(file)?, *offset, *len).map(done)
            }
            Request::ChangePath { path, change } => {
                self.change_path(host, path, change, started).map(done)
            }
            Request::Sync { file, .. } => self.sync(self.file_of(file)?, started).map(done),
            Request::SyncFileSystem { .. } => Err(ErrorKind::Unsupported.into()),
            Request::Close { file } => {
                *file = None;
                Ok(Outcome::Done)
            }
            Request::FileMetadata { file } => {
                Ok(Outcome::Metadata(self.file_metadata(self.file_of(file)?)))
            }
            Request::PathMetadata { path } => {
                self.disk(host)?.path_metadata(path).map(Outcome::Metadata)
            }
            Request::Canonicalize { path } => {
                self.disk(host)?.canonicalize(path).map(Outcome::Path)
            }
            Request::ReadDir { path } => {
                let mut entries = self.disk(host)?.read_dir(path)?;
                self.random.shuffle(&mut entries);
                Ok(Outcome::Entries(entries))
            }
            Request::ScanDir { path, cursor } => self.scan_dir(host, path, cursor.take()),
            Request::LinkMetadata { path } => {
                self.disk(host)?.link_metadata(path).map(Outcome::Metadata)
            }
            Request::ReadLink { path } => self.disk(host)?.read_link(path).map(Outcome::Path),
            Request::ReadWhole { path, as_text, .. } => {
                content(self.read_whole(host, path)?, *as_text)
            }
            Request::Copy { from, to } => self.copy(host, from, to).map(Outcome::Length),
            Request::SetAttribute { file, attribute } => {
                self.set_file_attribute(self.file_of(file)?, *attribute).map(done)
            }
            Request::TryLock { file, lock } => {
                Ok(Outcome::Known(Some(self.try_lock(self.file_of(file)?, *lock))))
            }
            Request::FromStd { .. } | Request::IntoStd { .. } => {
                let message = "the simulator's files are not `std`'s: open them through lapio";
                Err(io::Error::new(ErrorKind::Unsupported, message))
            }

            Request::Spawn { .. } | Request::Wait { .. } => {
                Err(io::Error::new(ErrorKind::Unsupported, "the simulator runs no processes"))
            }
            Request::Compute { .. } => unreachable!("`finish` runs it"),
        }
    }
}
