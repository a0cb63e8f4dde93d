//! Everything that a backend can be asked to do, and what it can answer.

use super::{Address, BindFlags, DirEntry, Group, Handle, HandleKind, Metadata, OpenFlags};
use super::{Attribute, DirCursor, Lock, ScanEntry};
use super::{PairKind, PathChange, Signal, SocketKind, SocketOption, Source, StandardStream};
use crate::buf::{Buf, BufMut};
use crate::os;
use crate::reactor::Interest;
use crate::threads::Lane;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

/// One step of I/O. Each variant's doc ends with the [`Outcome`] that it succeeds with.
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Request {
    /// Makes a socket at `address`, or an unbound one for `Unix(None)`. Never waits. `Opened`.
    Bind { address: Address, kind: SocketKind, flags: BindFlags },
    /// Never waits. `Pair`.
    Pair { kind: PairKind },
    /// Makes a new `Blocking` handle on a standard stream. Never waits. `Opened`.
    Standard { stream: StandardStream },
    /// Connects a datagram socket. Never waits. `Done`.
    SetPeer { socket: Handle, address: Address },
    /// Joins or leaves a multicast group. Never waits. `Done`.
    SetMembership { socket: Handle, group: Group, member: bool },
    /// Never waits. `Done`.
    SetOption { socket: Handle, option: SocketOption, value: usize },
    /// Never waits. `Count`.
    GetOption { socket: Handle, option: SocketOption },
    /// Never waits. `Address`.
    LocalAddress { socket: Handle },
    /// Never waits. `Address`.
    PeerAddress { socket: Handle },
    /// Sends FIN. Never waits. `Done`.
    ShutdownWrite { socket: Handle },
    /// Ends a Unix stream's input after what has already arrived. Never waits. `Done`.
    ShutdownRead { socket: Handle },
    /// How many sent bytes the peer has yet to acknowledge, FIN included. Never waits. `Count`, or
    /// an error where the system will not say.
    Unacknowledged { socket: Handle },
    /// Whether a range of a file is in memory. Never waits. `Known`.
    IsCached { file: Handle, offset: u64, len: u64 },
    /// Makes a stream that gets the byte `signal as u8` for each of these signals that comes, and
    /// never ends. Never waits. `Opened`.
    WatchSignals { signals: Box<[Signal]> },

    /// `Accepted`.
    Accept { listener: Handle },
    /// Connects a new stream; `socket` starts as `None`. `Opened`.
    Connect { address: Address, source: Option<Box<Source>>, socket: Option<Handle> },
    /// Receives from a stream into pooled memory, perhaps several times but a bounded amount in
    /// all. `Data`, empty at the end of the stream.
    Recv { stream: Handle },
    /// Sends some of `data`, at least a byte. `Count`.
    Send { stream: Handle, data: Buf },
    /// Sends some of a file's range. It waits for the disk, but may fail with `WouldBlock` rather
    /// than wait for the peer. `Count`, zero at the end of the file.
    SendFile { stream: Handle, file: Handle, offset: u64, len: u64 },
    /// `Datagram`, or for UDP it may be `Datagrams`: a bounded number, and at least one.
    RecvFrom { socket: Handle, is_udp: bool },
    /// Sends one datagram, not a run. It fails with `ResourceBusy` if there is no room and no way
    /// to wait for any. `Done`.
    SendTo { socket: Handle, datagram: Box<os::Datagram> },
    /// Waits until `handle` is readable, or else until it is writable. `Done`.
    Ready { handle: Handle, interest: Interest },
    /// Looks up a name. `Addresses`.
    Resolve { host: String, port: u16 },

    /// `Opened`.
    Open { path: Arc<Path>, flags: OpenFlags },
    /// Appends `len` bytes of the file to `buffer`, fewer only at its end. `Filled`.
    Read { file: Handle, offset: u64, len: usize, buffer: Option<BufMut> },
    /// Writes all of `data`. `Done`.
    Write { file: Handle, offset: u64, data: Buf },
    /// Writes all of `data` at the end of a file that was opened to append. `Done`.
    Append { file: Handle, data: Buf },
    /// Shortens the file, or extends it with zeros. `Done`.
    SetLen { file: Handle, len: u64 },
    /// Reserves disk space for a range, and extends the file if it ends sooner. `Done`.
    Allocate { file: Handle, offset: u64, len: u64 },
    /// `Done`.
    Sync { file: Handle, data_only: bool },
    /// Syncs the whole file system that `file` is on, or fails with `Unsupported`. `Done`.
    SyncFileSystem { file: Handle },
    /// Closes `file`, which is `Some` until then. `Done`.
    Close { file: Option<Handle> },
    /// `Metadata`.
    FileMetadata { file: Handle },
    /// `Metadata`.
    PathMetadata { path: Arc<Path> },
    /// `Path`.
    Canonicalize { path: Arc<Path> },
    /// `Entries`.
    ReadDir { path: Arc<Path> },
    /// The batch after `cursor`, or else the first. `Scanned`.
    ScanDir { path: Arc<Path>, cursor: Option<Box<DirCursor>> },
    /// Does not follow a last name that is a symbolic link. `Metadata`.
    LinkMetadata { path: Arc<Path> },
    /// `Path`.
    ReadLink { path: Arc<Path> },
    /// `opened` starts as `None`. `Text` if `as_text`, or else `Data`.
    ReadWhole { path: Arc<Path>, opened: Option<std::fs::File>, as_text: bool },
    /// Copies the content and the mode. `Length`.
    Copy { from: Arc<Path>, to: Arc<Path> },
    /// `Done`.
    SetAttribute { file: Handle, attribute: Attribute },
    /// Does not wait for another holder. `Known`, which says whether `lock` was granted.
    TryLock { file: Handle, lock: Lock },
    /// Takes over `file`, which is `Some` until then. `Opened`.
    FromStd { file: Option<std::fs::File> },
    /// Gives up `file`, which is `Some` until then. `Std`.
    IntoStd { file: Option<Handle> },
    /// `Done`.
    ChangePath { path: Arc<Path>, change: PathChange },

    /// Starts `command`, which is `Some` until then. `Spawned`.
    Spawn { command: Option<Box<std::process::Command>>, kill_on_drop: bool },
    /// Waits for a child to end, and reaps it. `Exited`.
    Wait { process: Arc<os::Process> },

    /// Runs `work`, which must not panic, on another thread. `Done`.
    Compute { work: Option<Box<dyn FnOnce() + Send>> },
}

// Every idle connection has one in flight.
const _: () = assert!(size_of::<Request>() <= 72);

/// What a request that succeeded came to.
#[expect(missing_docs, reason = "each request names its outcome")]
pub enum Outcome {
    Done,
    Count(usize),
    /// `None` where the system will not say.
    Known(Option<bool>),
    Data(Buf),
    Filled(BufMut),
    Datagram(Buf, Address),
    Datagrams(std::collections::VecDeque<os::Datagram>),
    Opened(Handle),
    Pair(Handle, Handle),
    Accepted(Handle, Address),
    Address(Address),
    Addresses(Vec<SocketAddr>),
    Metadata(Metadata),
    Path(std::path::PathBuf),
    Entries(Vec<DirEntry>),
    /// With no cursor, it is the last batch.
    Scanned(Vec<ScanEntry>, Option<Box<DirCursor>>),
    Text(String),
    Length(u64),
    Std(std::fs::File),
    Spawned(Box<os::Spawned>),
    Exited(std::process::ExitStatus),
    /// Never from a backend: the layer above passes its own results this way.
    Other(Box<dyn std::any::Any + Send>),
}

impl Request {
    /// The socket or pipe that the request waits on, and for what. `None` for what only a thread
    /// can wait for.
    pub(super) fn readiness(&self) -> Option<(&Handle, Interest)> {
        let (handle, interest) = match self {
            Self::Accept { listener: handle }
            | Self::Recv { stream: handle }
            | Self::RecvFrom { socket: handle, .. } => (handle, Interest::READ),
            Self::Connect { socket: Some(handle), .. }
            | Self::Send { stream: handle, .. }
            | Self::SendTo { socket: handle, .. } => (handle, Interest::WRITE),
            Self::Wait { process } => (process.exit_notice(), Interest::READ),
            Self::Ready { handle, interest } => (handle, *interest),
            _ => return None,
        };
        (handle.kind() != HandleKind::Blocking).then_some((handle, interest))
    }

    /// The file whose content the request reads or changes.
    pub(super) fn file(&self) -> Option<&Handle> {
        match self {
            Self::Read { file, .. }
            | Self::Write { file, .. }
            | Self::Append { file, .. }
            | Self::SetLen { file, .. }
            | Self::Allocate { file, .. }
            | Self::Sync { file, .. }
            | Self::SyncFileSystem { file }
            | Self::SendFile { file, .. } => Some(file),
            _ => None,
        }
    }

    /// The lane of the thread pool that runs it, chosen by what it may have to wait for.
    pub(super) fn lane(&self) -> Lane {
        if let Some(file) = self.file() {
            return Lane::Data(file.traits().metadata.device);
        }
        match self {
            Self::Close { file: Some(file) }
            | Self::IntoStd { file: Some(file) }
            | Self::FileMetadata { file }
            | Self::SetAttribute { file, .. }
            | Self::TryLock { file, .. } => Lane::Names(file.traits().metadata.device),
            // Asking which device it is on could wait.
            Self::FromStd { .. } => Lane::Names(0),
            Self::Copy { from, to } => Lane::between(os::device_of(from), os::device_of(to)),
            Self::ReadWhole { opened: Some(_), .. } => Lane::Stream,
            // These can take as long as any transfer.
            Self::ChangePath { path, change: PathChange::SyncDir | PathChange::RemoveDirAll }
            | Self::ChangePath { path, change: PathChange::Write(_) | PathChange::Replace(_) }
            | Self::ReadWhole { path, .. } => Lane::Data(os::device_of(path)),
            Self::Open { path, .. }
            | Self::ChangePath { path, .. }
            | Self::PathMetadata { path }
            | Self::Canonicalize { path }
            | Self::LinkMetadata { path }
            | Self::ReadLink { path }
            | Self::ScanDir { path, .. }
            | Self::ReadDir { path } => Lane::Names(os::device_of(path)),
            Self::Resolve { .. } => Lane::Lookup,
            Self::Spawn { .. } => Lane::Spawn,
            Self::Compute { .. } => Lane::Compute,
            _ => Lane::Stream,
        }
    }
}
