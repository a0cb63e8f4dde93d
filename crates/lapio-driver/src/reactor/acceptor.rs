//! The ready-made handler for a listening socket.

use super::{Context, EventHandler, Interest, Reactor, Source};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use std::{fmt, io};

/// Keeps a flood of connections from starving the other handlers.
const ACCEPTS_PER_TURN: usize = 64;
/// How long connections wait in the backlog after a failed accept, in a Reactor or in a loop.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

type OnAccept = dyn FnMut(&mut Reactor, TcpStream, SocketAddr) -> io::Result<()>;

/// An [`EventHandler`] that accepts connections. Register it with [`Interest::READ`].
///
/// When the process runs out of descriptors or memory, clients wait in the listener's backlog, and
/// the acceptor tries again every 50 ms. Removing it closes the listener.
pub struct Acceptor {
    listener: TcpListener,
    on_accept: Box<OnAccept>,
    max_handlers: usize,
    /// Whether the last accept failed, so that a lasting shortage is logged once.
    failing: bool,
}

impl Acceptor {
    /// Passes each connection, already non-blocking, to `on_accept`, which usually registers a
    /// handler for it. An error or a panic there costs only that connection.
    pub fn new(
        listener: TcpListener,
        on_accept: impl FnMut(&mut Reactor, TcpStream, SocketAddr) -> io::Result<()> + 'static,
    ) -> io::Result<Acceptor> {
        listener.set_nonblocking(true)?;
        let on_accept = Box::new(on_accept);
        Ok(Acceptor { listener, on_accept, max_handlers: usize::MAX, failing: false })
    }

    /// Leaves clients in the backlog while the reactor has `limit` handlers, acceptors included.
    /// By default the only limit is that on descriptors.
    pub fn set_max_handlers(&mut self, limit: usize) {
        self.max_handlers = limit;
    }

    /// The listener is still readable, so it must not be watched meanwhile.
    fn pause(&self, cx: &mut Context<'_>) -> io::Result<()> {
        cx.set_timeout(Some(ACCEPT_PAUSE));
        cx.set_interest(Interest::NONE)
    }

    fn hand_over(&mut self, reactor: &mut Reactor, stream: TcpStream, peer: SocketAddr) {
        let result = reactor.callback(|reactor| {
            stream.set_nonblocking(true)?;
            (self.on_accept)(reactor, stream, peer)
        });
        if let Ok(Err(error)) = result {
            tracing::warn!(%peer, %error, "cannot serve a connection");
        }
    }
}

impl EventHandler for Acceptor {
    fn source(&self) -> Source<'_> {
        Source::from(&self.listener)
    }

    fn on_readable(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset, WouldBlock};
        for _ in 0..ACCEPTS_PER_TURN {
            // `on_accept` may have removed or muted this acceptor.
            if !cx.interest(cx.id()).is_some_and(Interest::is_read) {
                break;
            }
            if cx.handler_count() >= self.max_handlers {
                return self.pause(cx);
            }
            match self.listener.accept() {
                Ok((stream, peer)) => {
                    self.failing = false;
                    self.hand_over(cx, stream, peer);
                }
                Err(error) if error.kind() == WouldBlock => break,
                // That client gave up while it waited.
                Err(error) if matches!(error.kind(), ConnectionAborted | ConnectionReset) => {}
                Err(error) => {
                    if !std::mem::replace(&mut self.failing, true) {
                        tracing::warn!(%error, "cannot accept; clients wait until it is possible");
                    }
                    return self.pause(cx);
                }
            }
        }
        Ok(())
    }

    fn on_timeout(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        cx.set_interest(Interest::READ)
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").field("listener", &self.listener).finish_non_exhaustive()
    }
}
