//! Putting what happens into words.

use super::requests::would_block;
use super::world::{HostId, World};
use crate::proactor::{Address, Handle, Outcome, PathChange, Request};
use crate::slots::Key;
use std::fmt::{self, Write};
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Instant;

/// Takes the trace, a line at a time.
pub type Tracer = Arc<dyn Fn(&str) + Send + Sync>;

/// Requests that a report of a deadlock names.
const LISTED: usize = 20;
/// Bytes of a message that the trace shows.
const SHOWN: usize = 24;
/// Bytes that most lines fit in.
const USUAL_LINE: usize = 128;

/// Adds a line to the trace. Its arguments are evaluated only if there is one.
macro_rules! note {
    ($world:expr, $host:expr, $($text:tt)*) => {
        if $world.tracer.is_some() {
            $world.write_line($host, format_args!($($text)*));
        }
    };
}
pub(super) use note;

impl World {
    pub fn write_line(&self, host: HostId, text: fmt::Arguments<'_>) {
        if let Some(tracer) = &self.tracer {
            tracer(&self.line(host, text));
        }
    }

    pub fn line(&self, host: HostId, text: fmt::Arguments<'_>) -> String {
        let (time, name) = (self.elapsed(), &self.hosts[host].name);
        let mut line = String::with_capacity(USUAL_LINE);
        let _ = write!(line, "{:>4}.{:06} {name:<8} {text}", time.as_secs(), time.subsec_micros());
        line
    }

    pub fn perform_traced(
        &mut self,
        host: HostId,
        request: &mut Request,
        started: Instant,
    ) -> io::Result<Outcome> {
        self.doing = self.tracer.as_ref().and_then(|_| self.describe(request));
        let result = self.perform(host, request, started);
        if let Some(what) = self.doing.take().filter(|_| !would_block(&result)) {
            let summary = match (&*request, &result) {
                (Request::Send { data, .. }, Ok(Outcome::Count(sent))) => excerpt(&data[..*sent]),
                _ => self.summarize(&result),
            };
            note!(self, host, "{what}: {summary}");
        }
        result
    }

    pub fn deadlock(&self) -> String {
        let mut report = "deadlock: every task is waiting, and no timer, packet or disk can wake \
                          one (the simulator does not wait for other threads)"
            .to_owned();
        for (_, pending) in self.pending.iter().take(LISTED) {
            let what = self.describe(&pending.request).unwrap_or_default();
            let _ = write!(report, "\n  {} waits in: {what}", self.hosts[pending.host].name);
        }
        if self.pending.len() > LISTED {
            let _ = write!(report, "\n  and {} more", self.pending.len() - LISTED);
        }
        report
    }

    /// `None` for what is too small to be worth a line.
    pub fn describe(&self, request: &Request) -> Option<String> {
        let name = |handle| self.name_handle(handle);
        Some(match request {
            Request::Bind { address, .. } => format!("bind {}", self.name_address(address)),
            Request::ShutdownWrite { socket } => format!("shutdown {}", name(socket)),
            Request::Accept { listener } => format!("accept {}", name(listener)),
            Request::Connect { address, .. } => format!("connect {}", self.name_address(address)),
            Request::Recv { stream: socket } | Request::RecvFrom { socket, .. } => {
                format!("recv {}", name(socket))
            }
            Request::Send { stream, .. } => format!("send {}", name(stream)),
            Request::SendFile { stream, file, offset, .. } => {
                format!("send {} from {} at {offset}", name(stream), name(file))
            }
            Request::SendTo { socket, datagram } => {
                let (data, to) = (&datagram.data, &datagram.envelope.peer);
                let to = to.as_ref().map_or_else(|| name(socket), |to| self.name_address(to));
                format!("send {} to {to}", excerpt(data))
            }
            Request::Ready { handle, .. } => format!("wait for {}", name(handle)),
            Request::Resolve { host, .. } => format!("look up {host:?}"),
            Request::Open { path, .. } => format!("open {path:?}"),
            Request::Read { file, offset, .. } => format!("read {} at {offset}", name(file)),
            Request::Write { file, offset, data } => {
                format!("write {} at {offset}, {}", name(file), excerpt(data))
            }
            Request::Append { file, data } => {
                format!("append to {}, {}", name(file), excerpt(data))
            }
            Request::SetLen { file, len } => format!("resize {} to {len}", name(file)),
            Request::Allocate { file, offset, len } => {
                format!("allocate {len} bytes of {} at {offset}", name(file))
            }
            Request::ChangePath { path, change: PathChange::Write(data) } => {
                format!("write {} to {path:?}", excerpt(data))
            }
            Request::ChangePath { path, change: PathChange::Replace(data) } => {
                format!("replace {path:?} with {}", excerpt(data))
            }
            Request::ReadWhole { path, .. } => format!("read {path:?}"),
            Request::Copy { from, to } => format!("copy {from:?} to {to:?}"),
            Request::SetAttribute { file, attribute } => format!("{attribute:?} {}", name(file)),
            Request::TryLock { file, lock } => format!("lock {} {lock:?}", name(file)),
            Request::ChangePath { path, change } => format!("{change:?} {path:?}"),
            Request::Sync { file, .. } => format!("sync {}", name(file)),
            Request::PathMetadata { path }
            | Request::LinkMetadata { path }
            | Request::ReadLink { path } => format!("look at {path:?}"),
            Request::ReadDir { path } | Request::ScanDir { path, .. } => format!("list {path:?}"),
            Request::Compute { .. } => "blocking call".to_owned(),
            _ => return None,
        })
    }

    pub fn summarize(&self, result: &io::Result<Outcome>) -> String {
        match result {
            Ok(Outcome::Count(count)) => format!("{count} bytes"),
            Ok(Outcome::Data(data)) if data.is_empty() => "end of stream".to_owned(),
            Ok(Outcome::Data(data)) => excerpt(data),
            Ok(Outcome::Filled(buffer)) => format!("{} bytes", buffer.len()),
            Ok(Outcome::Datagrams(all)) => {
                let each =
                    all.iter().filter_map(|one| Some((&one.data, one.envelope.peer.as_ref()?)));
                let each = each.map(|(data, from)| {
                    format!("{} from {}", excerpt(data), self.name_address(from))
                });
                each.collect::<Vec<_>>().join(", ")
            }
            Ok(Outcome::Datagram(data, from)) => {
                format!("{} from {}", excerpt(data), self.name_address(from))
            }
            Ok(Outcome::Opened(handle) | Outcome::Accepted(handle, _)) => {
                self.socket_of(handle).map_or_else(|_| "ok".to_owned(), |s| self.name_socket(s))
            }
            Ok(_) => "ok".to_owned(),
            Err(error) => format!("ERROR {error}"),
        }
    }

    fn name_handle(&self, handle: &Handle) -> String {
        match (self.socket_of(handle), self.file_of(handle)) {
            (Ok(socket), _) => self.name_socket(socket),
            (_, Ok(file)) => format!("{:?}", self.files[file].path),
            _ => "a real descriptor".to_owned(),
        }
    }

    /// Its own port, and the other end if it has one.
    pub fn name_socket(&self, socket: Key) -> String {
        let socket = &self.sockets[socket];
        let local = match &socket.local {
            Address::Inet(address) => format!(":{}", address.port()),
            path => self.name_address(path),
        };
        match &socket.remote {
            Some(remote) => format!("{local}-{}", self.name_address(remote)),
            None => local,
        }
    }

    pub fn name_address(&self, address: &Address) -> String {
        match address {
            Address::Inet(address) => match self.host_at(address.ip()) {
                Some(host) => format!("{}:{}", self.hosts[host].name, address.port()),
                None => address.to_string(),
            },
            Address::Unix(Some(path)) => format!("{path:?}"),
            Address::Unix(None) => "unnamed".to_owned(),
        }
    }
}

fn excerpt(data: &[u8]) -> String {
    excerpt_of(&[IoSlice::new(data)], data.len())
}

/// The length and the start of the first `len` bytes of `pieces`.
pub(super) fn excerpt_of(pieces: &[IoSlice<'_>], len: usize) -> String {
    let bytes = pieces.iter().flat_map(|piece| piece.iter().copied());
    let shown: Vec<u8> = bytes.take(len.min(SHOWN)).collect();
    format!("{len} bytes \"{}\"{}", shown.escape_ascii(), if len > SHOWN { ".." } else { "" })
}
