//! Each request as plain system calls: non-blocking ones for sockets, blocking ones for files.
//!
//! This is all that the emulated backend needs, and what io_uring falls back on.
//!
//! # What is tried at the call
//!
//! | Tried at the call | When |
//! |---|---|
//! | send, connect, a datagram's receive | always: sockets are non-blocking |
//! | a stream's receive | it is in bulk: its last read filled a block. Blocks double up to 256 KiB, and a long message is read into its own |
//! | accept | on Unix, `poll` says that the backlog has a connection: an accept that finds none costs several times as much |
//! | read | up to 256 KiB, with `RWF_NOWAIT` or on tmpfs; never with direct I/O, which waits whatever the flags |
//! | open for reading | the mount table says that the path is local, it has no symbolic link, and its names are cached |
//! | `sendfile`, 2 MiB at a time | the slice has been seen in memory within the last second |
//! | a path's stat | the mount table says that the path is local, and its names are cached |
//! | an open file's stat | it is on a local file system |
//! | close | the file is on a local file system, was not opened for writing, and has not been deleted |
//!
//! The loop only polls the mount table for a change. A pool thread reads it, and until then no path
//! counts as local.

use super::{Outcome, PairKind, PathChange, Request};
use crate::buf::BufMut;
use crate::os::{self, attributes, file, socket, whole_file};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::{fs, path::Path};

/// Does `request`. A socket that is not ready gives `WouldBlock`; a file makes the thread wait.
pub(super) fn perform(request: &mut Request) -> io::Result<Outcome> {
    loop {
        match perform_once(request) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn perform_once(request: &mut Request) -> io::Result<Outcome> {
    let done = |()| Outcome::Done;
    match request {
        Request::Bind { address, kind, flags } => {
            socket::bind(address, *kind, *flags).map(Outcome::Opened)
        }
        Request::Pair { kind } => match kind {
            PairKind::Stream => socket::pair(socket2::Type::STREAM),
            PairKind::Datagram => socket::pair(socket2::Type::DGRAM),
            PairKind::Pipe => os::pipe::pair(),
        }
        .map(|(one, other)| Outcome::Pair(one, other)),
        Request::Standard { stream } => os::pipe::standard(*stream).map(Outcome::Opened),
        Request::SetPeer { socket, address } => socket::set_peer(socket, address).map(done),
        Request::SetMembership { socket, group, member } => {
            socket::set_membership(socket, *group, *member).map(done)
        }
        Request::SetOption { socket, option, value } => {
            socket::set_option(socket, *option, *value).map(done)
        }
        Request::GetOption { socket, option } => {
            socket::get_option(socket, *option).map(Outcome::Count)
        }
        Request::LocalAddress { socket } => socket::local_address(socket).map(Outcome::Address),
        Request::PeerAddress { socket } => socket::peer_address(socket).map(Outcome::Address),
        Request::ShutdownWrite { socket } => socket::shutdown_write(socket).map(done),
        Request::ShutdownRead { socket } => socket::shutdown_read(socket).map(done),
        Request::Unacknowledged { socket } => os::unacknowledged(socket).map(Outcome::Count),
        Request::IsCached { file, offset, len } => {
            Ok(Outcome::Known(os::is_cached(file, *offset, *len)))
        }
        Request::WatchSignals { signals } => os::signal::watch(signals).map(Outcome::Opened),
        Request::Accept { listener } => {
            socket::accept(listener).map(|(stream, peer)| Outcome::Accepted(stream, peer))
        }
        Request::Connect { address, source, socket } => {
            socket::connect(address, source.as_deref(), socket).map(Outcome::Opened)
        }
        Request::Recv { stream } => socket::recv(stream).map(Outcome::Data),
        Request::Send { stream, data } => {
            socket::send(stream, &[io::IoSlice::new(data)], false).map(Outcome::Count)
        }
        Request::SendFile { stream, file, offset, len } => {
            os::send_file(stream, file, *offset, *len).map(Outcome::Count)
        }
        Request::RecvFrom { socket, is_udp: true } => {
            os::datagram::receive_udp(socket).map(Outcome::Datagrams)
        }
        Request::RecvFrom { socket, is_udp: false } => {
            socket::recv_from(socket).map(|(data, from)| Outcome::Datagram(data, from))
        }
        Request::SendTo { socket, datagram } => {
            os::datagram::send(socket, &[(&datagram.data, &datagram.envelope)])
                .map(|_| Outcome::Done)
        }
        // Only ever performed once the handle has been reported ready.
        Request::Ready { .. } => Ok(Outcome::Done),
        Request::Resolve { host, port } => look_up(host, *port).map(Outcome::Addresses),
        Request::Open { path, flags } => file::open(path, *flags).map(Outcome::Opened),
        Request::Read { .. } => read_all(request, file::read_at),
        Request::Write { .. } => loop {
            let Request::Write { file, offset, data } = request else { unreachable!() };
            let count = growing(file, || file::write_at(file, *offset, data))?;
            if let Some(result) = advance(request, count) {
                break result;
            }
        },
        Request::Append { file, data } => growing(file, || file::append(file, data)).map(done),
        Request::SetLen { file, len } => growing(file, || file::set_len(file, *len)).map(done),
        Request::Allocate { file, offset, len } => {
            let _alone = file.traits().length.write();
            os::allocate(file, *offset, *len).map(done)
        }
        Request::Sync { file, data_only } => file::sync(file, *data_only).map(done),
        Request::SyncFileSystem { file } => os::sync_file_system(file).map(done),
        Request::Close { file } => file.take().map_or(Ok(()), |file| file.close()).map(done),
        Request::FileMetadata { file } => file::metadata(file).map(Outcome::Metadata),
        Request::PathMetadata { path } => file::path_metadata(path, None).map(Outcome::Metadata),
        Request::Canonicalize { path } => file::canonicalize(path).map(Outcome::Path),
        Request::ReadDir { path } => file::read_dir(path).map(Outcome::Entries),
        Request::ScanDir { path, cursor } => {
            Ok(Outcome::Scanned(os::scan_dir(path, cursor)?, cursor.take()))
        }
        Request::LinkMetadata { path } => file::link_metadata(path).map(Outcome::Metadata),
        Request::ReadLink { path } => fs::read_link(path).map(Outcome::Path),
        Request::ReadWhole { path, opened, as_text } => {
            content(whole_file::read(path, opened.take(), whole_file::MAX_READ)?, *as_text)
        }
        Request::Copy { from, to } => whole_file::copy(from, to).map(Outcome::Length),
        Request::SetAttribute { file, attribute } => attributes::set(file, *attribute).map(done),
        Request::TryLock { file, lock } => {
            attributes::try_lock(file, *lock).map(|granted| Outcome::Known(Some(granted)))
        }
        Request::FromStd { file } => {
            file::from_std(file.take().ok_or(ErrorKind::NotFound)?).map(Outcome::Opened)
        }
        Request::IntoStd { file } => {
            file::into_std(file.take().ok_or(ErrorKind::NotFound)?).map(Outcome::Std)
        }
        Request::ChangePath { path, change } => change_path(path, change).map(done),
        Request::Spawn { command, kill_on_drop } => {
            let spawned =
                os::process::spawn(*command.take().expect("it starts once"), *kill_on_drop);
            spawned.map(|spawned| Outcome::Spawned(Box::new(spawned)))
        }
        Request::Wait { process } => process.status().map(Outcome::Exited),
        Request::Compute { work } => {
            work.take().expect("work runs once")();
            Ok(Outcome::Done)
        }
    }
}

fn growing<T>(file: &super::Handle, change: impl FnOnce() -> T) -> T {
    let _shared = file.traits().length.read();
    change()
}

fn change_path(path: &Path, change: &PathChange) -> io::Result<()> {
    match change {
        PathChange::Rename { to } => fs::rename(path, to),
        PathChange::RemoveFile => fs::remove_file(path),
        PathChange::CreateDir { mode } => attributes::create_dir(path, *mode, false),
        PathChange::CreateDirAll { mode } => attributes::create_dir(path, *mode, true),
        PathChange::RemoveDir => fs::remove_dir(path),
        PathChange::RemoveDirAll => fs::remove_dir_all(path),
        PathChange::SyncDir => file::sync_dir(path),
        PathChange::Symlink { target } => attributes::symlink(target, path),
        PathChange::HardLink { original } => fs::hard_link(original, path),
        PathChange::Set(attribute) => attributes::set_by_path(path, *attribute),
        PathChange::SetLinkTimes(times) => attributes::set_link_times(path, *times),
        PathChange::Write(data) => fs::write(path, data),
        PathChange::Replace(data) => whole_file::replace(path, data),
    }
}

/// The outcome of a `ReadWhole`.
pub(super) fn content(bytes: Vec<u8>, as_text: bool) -> io::Result<Outcome> {
    if as_text {
        whole_file::text(bytes).map(Outcome::Text)
    } else {
        Ok(Outcome::Data(bytes.into()))
    }
}

pub(super) fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let found = (host, port).to_socket_addrs();
    found.map(Vec::from_iter).map_err(|error| match error.raw_os_error() {
        Some(_) => error,
        None => io::Error::new(error.kind(), format!("{host:?}: {error}")),
    })
}

/// Does `request` if the socket is ready for it.
#[inline]
pub(super) fn unless_it_would_block(request: &mut Request) -> Option<io::Result<Outcome>> {
    Some(perform(request)).filter(|result| !would_block(result))
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// The most that a file request copies on the loop's own thread.
pub(super) const INLINE_COPY: usize = 256 << 10;

/// Try first, then queue: finishes `request` here if it is known that this cannot wait.
#[inline]
pub(super) fn attempt(request: &mut Request) -> Option<io::Result<Outcome>> {
    let at_once = match request {
        Request::Bind { .. }
        | Request::Pair { .. }
        | Request::Standard { .. }
        | Request::SetPeer { .. }
        | Request::SetMembership { .. }
        | Request::SetOption { .. }
        | Request::GetOption { .. }
        | Request::LocalAddress { .. }
        | Request::PeerAddress { .. }
        | Request::ShutdownWrite { .. }
        | Request::ShutdownRead { .. }
        | Request::Unacknowledged { .. }
        | Request::WatchSignals { .. }
        | Request::IsCached { .. } => true,
        #[cfg(unix)]
        Request::Accept { listener } if socket::has_empty_backlog(listener) => false,
        Request::Accept { .. }
        | Request::Connect { .. }
        | Request::Wait { .. }
        | Request::RecvFrom { .. }
        | Request::SendTo { .. } => {
            return unless_it_would_block(request);
        }
        Request::Read { len, .. } if *len <= INLINE_COPY => {
            return Some(read_all(request, os::read_cached)).filter(|result| !would_block(result));
        }
        Request::Open { path, flags } => {
            return os::open_cached(path, *flags).map(|file| file.map(Outcome::Opened));
        }
        Request::SendFile { stream, file, offset, len } => {
            return os::send_cached(stream, file, *offset, *len).map(|n| n.map(Outcome::Count));
        }
        Request::Close { file: Some(file) } => file.traits().closes_at_once(file.descriptor()),
        Request::ReadWhole { path, opened, as_text } => {
            return os::read_whole_cached(path, INLINE_COPY, opened)
                .map(|bytes| content(bytes?, *as_text));
        }
        Request::FileMetadata { file } | Request::TryLock { file, .. } => {
            file.traits().metadata.local
        }
        Request::PathMetadata { path } => {
            return os::metadata_cached(path).map(|found| found.map(Outcome::Metadata));
        }
        _ => false,
    };
    at_once.then(|| perform(request))
}

/// Repeats `read`, which appends at most the given length, until the request has all it wants.
#[inline]
fn read_all(
    request: &mut Request,
    read: impl Fn(&super::Handle, u64, usize, &mut BufMut) -> io::Result<usize>,
) -> io::Result<Outcome> {
    loop {
        let Request::Read { file, offset, len, buffer: Some(buffer) } = request else {
            unreachable!("an unfinished read")
        };
        let count = read(file, *offset, *len, buffer)?;
        if let Some(result) = advance(request, count) {
            return result;
        }
    }
}

/// Notes that a read or a write has moved `count` bytes, and gives its result if that ends it.
/// A read's buffer has already grown by them.
#[inline]
pub(super) fn advance(request: &mut Request, count: usize) -> Option<io::Result<Outcome>> {
    match request {
        Request::Read { file, offset, len, buffer } => {
            *offset += count as u64;
            *len -= count;
            // A direct read stops within a sector only at the end, and cannot go on from there.
            let at_end = count == 0 || (file.traits().flags.direct && !count.is_multiple_of(512));
            if at_end || *len == 0 {
                return buffer.take().map(|buffer| Ok(Outcome::Filled(buffer)));
            }
            // A read for more than the file seemed to hold starts with a smaller buffer.
            buffer.as_mut()?.reserve(1);
            None
        }
        Request::Write { offset, data, .. } => {
            *offset += count as u64;
            data.advance(count);
            match (data.is_empty(), count) {
                (true, _) => Some(Ok(Outcome::Done)),
                (false, 0) => Some(Err(ErrorKind::WriteZero.into())),
                (false, _) => None,
            }
        }
        _ => unreachable!("only reads and writes advance"),
    }
}
