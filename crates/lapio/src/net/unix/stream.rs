//! `UnixStream`.

use crate::Buf;
use crate::engine::{EndpointKind, Target};
use crate::net::endpoint::Endpoint;
use crate::net::{Detached, TcpStream, detached, methods};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Handle, HandleKind, Outcome, PairKind};
use std::io;
use std::os::unix::net;
use std::path::{Path, PathBuf};

/// A Unix-domain connection. It behaves as a [`TcpStream`](crate::net::TcpStream) does, except that
/// the system has no reset for it: to the peer, an aborted stream looks like one that has ended.
///
/// ```
/// let (one, other) = lapio::net::UnixStream::pair()?;
/// one.send("hello").wait()?;
/// assert_eq!(other.recv_exact(5).wait()?, b"hello");
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct UnixStream(pub(crate) Endpoint);

impl UnixStream {
    /// Connects to the listener at `path`. A full backlog is `ConnectionRefused`. Dropping the
    /// operation closes whatever it made.
    pub fn connect(path: impl AsRef<Path>) -> Op<UnixStream> {
        let target = Target::Address(super::address(path.as_ref()));
        Op::start(
            |engine| Ok(engine.connect(target, None)),
            outcome!(Outcome::Opened(stream) => UnixStream::new(stream)),
        )
    }

    /// Two streams that are connected to each other.
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        Endpoint::pair(PairKind::Stream).map(|(one, other)| (UnixStream(one), UnixStream(other)))
    }

    /// Takes over a connection, blocking or not.
    pub fn from_std(stream: net::UnixStream) -> io::Result<UnixStream> {
        lapio_driver::os::adopt(stream, HandleKind::Socket).map(UnixStream::new)
    }

    pub(super) fn new(handle: Handle) -> UnixStream {
        UnixStream(Endpoint::new(handle, EndpointKind::Local))
    }

    methods::receive_methods!();
    methods::send_methods!();
    methods::connection_methods!();
    methods::timeout_methods!();
    methods::buffer_methods!();

    /// As [`TcpStream::detach`](crate::net::TcpStream::detach).
    pub fn detach(self) -> Op<Detached<UnixStream>> {
        self.0.detach(detached::as_detached::<UnixStream>)
    }

    /// As [`TcpStream::into_std`](crate::net::TcpStream::into_std).
    pub fn into_std(self) -> Op<(net::UnixStream, Buf)> {
        self.0.detach(|parts| {
            detached::with_bytes(parts, lapio_driver::os::disown::<net::UnixStream>)
        })
    }

    /// This end's path, if it has one.
    pub fn local_addr(&self) -> io::Result<Option<PathBuf>> {
        self.0.local_address().map(super::path)
    }

    /// The other end's path, if it has one.
    pub fn peer_addr(&self) -> io::Result<Option<PathBuf>> {
        self.0.peer_address().map(super::path)
    }
}

methods::frame_source!(UnixStream);

impl Detached<UnixStream> {
    /// Puts the connection on this thread's loop.
    pub fn attach(self) -> UnixStream {
        UnixStream(self.into_endpoint())
    }
}

/// For code that takes a `TcpStream`, TLS included. Its addresses are `0.0.0.0:0`, and TCP's options fail.
impl From<UnixStream> for TcpStream {
    fn from(stream: UnixStream) -> TcpStream {
        TcpStream(stream.0)
    }
}
