//! `UnixListener`.

use super::UnixStream;
use crate::engine::{EndpointKind, Engine};
use crate::net::detached;
use crate::net::endpoint::Endpoint;
use crate::op::{Op, outcome};
use lapio_driver::os::{adopt, disown};
use lapio_driver::proactor::{Handle, HandleKind, Outcome, SocketKind};
use std::io;
use std::os::unix::net;
use std::path::{Path, PathBuf};

/// A socket that accepts Unix-domain connections. It behaves as a
/// [`TcpListener`](crate::net::TcpListener) does. Closing it leaves its file behind.
#[derive(Clone, Debug)]
pub struct UnixListener(pub(crate) Endpoint);

impl UnixListener {
    /// Listens at `path`, which must not exist. The file is made within this call.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<UnixListener> {
        super::bind(path.as_ref(), SocketKind::Listener).map(UnixListener::new)
    }

    /// Takes over a listener, blocking or not.
    pub fn from_std(listener: net::UnixListener) -> io::Result<UnixListener> {
        adopt(listener, HandleKind::Socket).map(UnixListener::new)
    }

    fn new(handle: Handle) -> UnixListener {
        UnixListener(Endpoint::new(handle, EndpointKind::Listener))
    }

    /// The path that it listens at.
    pub fn local_addr(&self) -> io::Result<Option<PathBuf>> {
        self.0.local_address().map(super::path)
    }

    /// The next connection, and its peer's path if it has one. Accepts are served in call order,
    /// and a dropped one leaves its connection for the next.
    pub fn accept(&self) -> Op<(UnixStream, Option<PathBuf>)> {
        self.0.next_item(
            outcome!(Outcome::Accepted(stream, peer) => (UnixStream::new(stream), super::path(peer))),
        )
    }

    /// As [`TcpListener::into_std`](crate::net::TcpListener::into_std).
    pub fn into_std(self) -> Op<(net::UnixListener, Vec<net::UnixStream>)> {
        self.0.detach(|parts| {
            let stream = outcome!(Outcome::Accepted(s, _) => disown::<net::UnixStream>(s));
            detached::with_items(parts, disown::<net::UnixListener>, stream)
        })
    }

    /// Stops listening now, for every clone. Pending accepts fail.
    pub fn close(self) {
        drop(self.0.start(Engine::close, drop));
    }
}
