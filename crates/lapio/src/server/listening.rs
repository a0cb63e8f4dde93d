//! The handle that changes where a running server listens.

use async_channel::{Receiver, Sender};
use lapio_driver::proactor::{Handle, HandleKind};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

/// Changes that the accepting loop has yet to make.
const PENDING_CHANGES: usize = 1024;

/// Adds listeners to a [`Server`](super::Server) and takes them away, while it runs.
///
/// Clones share the server, and any thread may use one. Changes take effect in order, soon after the
/// call. They fail once the server has stopped, or if 1,024 are waiting. Dropping it does nothing.
#[derive(Clone, Debug)]
pub struct Listening(Sender<Change>);

#[derive(Debug)]
pub(super) enum Change {
    Add(Handle),
    Remove(SocketAddr),
}

/// The server's end.
pub(super) type Changes = Arc<Receiver<Change>>;

impl Listening {
    pub(super) fn new() -> (Listening, Changes) {
        let (sender, receiver) = async_channel::bounded(PENDING_CHANGES);
        (Listening(sender), Arc::new(receiver))
    }

    /// Has the server accept from one more listener. Connections wait in its backlog until then.
    pub fn add(&self, listener: std::net::TcpListener) -> io::Result<()> {
        self.send(Change::Add(lapio_driver::os::adopt(listener, HandleKind::Socket)?))
    }

    /// Closes the listener at `address`, if there is one. What it has accepted goes on being served.
    pub fn remove(&self, address: SocketAddr) -> io::Result<()> {
        self.send(Change::Remove(address))
    }

    fn send(&self, change: Change) -> io::Result<()> {
        self.0.try_send(change).map_err(|error| match error.is_closed() {
            true => io::Error::new(ErrorKind::NotConnected, "the server has stopped"),
            false => io::Error::new(ErrorKind::QuotaExceeded, "too many changes are waiting"),
        })
    }
}
