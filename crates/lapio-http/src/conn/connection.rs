//! The life of a connection: idle, then busy until it has nothing left to answer, then idle again.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use lapio::Buf;
use lapio::net::TcpStream;
#[cfg(feature = "tls")]
pub use lapio::tls::rustls::ServerConfig;

use super::reclaim::Reclaimer;
use super::resources::Resources;
use super::responder::{Client, Responder};
use super::spares::Spares;
use super::{Ports, h1, h2, stopping};
use crate::counters::Metric;
use crate::handler::Handler;
use crate::message::LocalAddress;
use crate::reload::Reloadable;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// There can be none.
#[cfg(not(feature = "tls"))]
pub enum ServerConfig {}

/// What one loop can speak, and what each protocol needs.
pub struct Protocols<H> {
    pub resources: Resources,
    pub responder: Rc<Responder<H>>,
    pub http2: h2::Server<H>,
    pub tls: Option<Arc<Reloadable<ServerConfig>>>,
    /// Where HTTP/3 is announced.
    pub ports: Option<Arc<Ports>>,
    /// Whether handlers need to know where each connection arrived.
    pub notes_address: bool,
    pub spares: Spares,
    pub reclaimer: Reclaimer,
}

struct Connection {
    socket: h1::Socket,
    client: Client,
    /// Whether nothing has been received yet.
    is_new: bool,
}

enum Next {
    Wait(Connection),
    /// The rest of the connection's life, in a protocol that has no idle state of this kind.
    Switch(LocalBoxFuture<'static, ()>),
    Close,
}

/// This future is all that an idle HTTP/1 connection keeps, so it holds as little as it can.
pub fn serve<H: Handler>(
    protocols: Rc<Protocols<H>>,
    stream: TcpStream,
    peer: SocketAddr,
    refusal: Option<StatusCode>,
) -> impl Future<Output = ()> + 'static {
    stream.set_send_timeout(Some(protocols.resources.limits.send_timeout));
    let (address, port) = (peer.ip().to_canonical(), peer.port());
    let client = Client { address, port, is_encrypted: false, has_http3: false, refusal };
    let socket = h1::Socket::new(stream);
    if let Some(Ok(address)) = protocols.notes_address.then(|| socket.stream.local_addr()) {
        socket.state.get_or_init(Default::default).add(LocalAddress(address));
    }
    let mut next = Next::Wait(Connection { socket, client, is_new: true });
    let open = Open::new(protocols);
    async move {
        let protocols = open.protocols();
        while let Next::Wait(connection) = &next {
            let waits = &protocols.resources.waits;
            let list = if connection.is_new { &waits.heads } else { &waits.idle };
            let received = list.ticket().or(connection.socket.stream.recv());
            let busy = match (received.await, std::mem::replace(&mut next, Next::Close)) {
                (Some(Ok(received)), Next::Wait(connection)) if !received.is_empty() => {
                    protocols.spares.fill(|| connection.work(protocols.clone(), received))
                }
                (Some(Err(error)), _) => return protocols.count_failure(&error),
                _ => return,
            };
            next = protocols.spares.run(busy).await;
        }
        if let Next::Switch(rest) = &mut next {
            rest.await;
        }
    }
}

impl Connection {
    /// Answers what has arrived.
    async fn work<H: Handler>(mut self, protocols: Rc<Protocols<H>>, received: Buf) -> Next {
        let is_first = std::mem::take(&mut self.is_new);
        #[cfg(feature = "tls")]
        if is_first && let (Some(config), TLS_HANDSHAKE) = (&protocols.tls, received[0]) {
            self.socket.stream.unread(received);
            return self.start_tls(&protocols, config.get()).await;
        }
        let Protocols { resources, responder, .. } = &*protocols;
        let mut unfinished = Unfinished(Some(self.socket.stream.clone()));
        let mut session = h1::Session::new(resources, &mut self.socket, self.client, received);
        let end = session.serve(responder, is_first).await;
        drop(session);
        // A TLS failure has closed the stream already, behind the alert that explains it.
        unfinished.0.take_if(|_| end.as_ref().err().is_none_or(is_tls_failure));
        match end {
            Ok(h1::End::Idle) => Next::Wait(self),
            Ok(h1::End::Closed) => Next::Close,
            Ok(h1::End::Http2) => self.switch_to_http2(protocols),
            Ok(h1::End::Upgraded(take_over)) => {
                let protocol = take_over(self.socket.stream);
                Next::Switch(Box::pin(stopping::run_upgraded(protocol, &resources.waits)))
            }
            Err(error) => {
                protocols.count_failure(&error);
                Next::Close
            }
        }
    }

    #[cfg(feature = "tls")]
    async fn start_tls<H: Handler>(
        mut self,
        protocols: &Rc<Protocols<H>>,
        config: Arc<ServerConfig>,
    ) -> Next {
        self.socket.disable_nagle();
        self.client.is_encrypted = true;
        let handshake = lapio::tls::TlsStream::accept(self.socket.stream.clone(), config);
        match protocols.resources.waits.handshakes.limit(handshake).await {
            Some(Ok(tls)) => {
                if let chain @ [_, ..] = tls.peer_certificates() {
                    let chain = crate::message::ClientCertificates(
                        chain.iter().map(|it| it.to_vec()).collect(),
                    );
                    self.socket.state.get_or_init(Default::default).add(chain);
                }
                let local = || self.socket.stream.local_addr();
                self.client.has_http3 =
                    protocols.ports.as_ref().is_some_and(|it| it.is_open_at(local));
                match tls.alpn_protocol() {
                    Some(b"h2") => self.switch_to_http2(protocols.clone()),
                    _ => Next::Wait(self),
                }
            }
            Some(Err(error)) => {
                protocols.count_failure(&error);
                Next::Close
            }
            None => Next::Close,
        }
    }

    fn switch_to_http2<H: Handler>(mut self, protocols: Rc<Protocols<H>>) -> Next {
        self.socket.disable_nagle();
        let state = self.socket.state.take().unwrap_or_default();
        let (mut unfinished, client) = (Unfinished(Some(self.socket.stream)), self.client);
        Next::Switch(Box::pin(async move {
            let Some(stream) = &unfinished.0 else { return };
            let end = protocols.http2.serve(&protocols.resources, stream, client, state).await;
            end.iter().for_each(|()| unfinished.0 = None);
            if let Err(error) = end {
                unfinished.0.take_if(|_| is_tls_failure(&error));
                protocols.count_failure(&error);
            }
        }))
    }
}

#[cfg(not(feature = "tls"))]
fn is_tls_failure(_: &io::Error) -> bool {
    false
}

#[cfg(feature = "tls")]
fn is_tls_failure(error: &io::Error) -> bool {
    lapio::tls::error_of(error).is_some()
}

impl<H> Protocols<H> {
    fn count_failure(&self, error: &io::Error) {
        self.resources.recorder.counters.add(Metric::TlsFailures, is_tls_failure(error).into());
    }
}

/// Resets a stream that is given up in the middle of a response, whether by an error or because the
/// server stops. The client then sees a failure, and nothing waits for it to read the rest.
struct Unfinished(Option<TcpStream>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.iter().for_each(TcpStream::abort);
    }
}

/// Counts a connection as open.
struct Open<H>(Rc<Protocols<H>>);

impl<H> Open<H> {
    fn new(protocols: Rc<Protocols<H>>) -> Self {
        let counters = &protocols.resources.recorder.counters;
        counters.add(Metric::Connections, 1);
        counters.add(Metric::OpenConnections, 1);
        protocols.reclaimer.note_opened();
        Open(protocols)
    }

    fn protocols(&self) -> &Rc<Protocols<H>> {
        &self.0
    }
}

impl<H> Drop for Open<H> {
    fn drop(&mut self) {
        self.0.resources.recorder.counters.subtract(Metric::OpenConnections, 1);
        self.0.reclaimer.note_closed();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Request;

    #[test]
    fn an_idle_connection_keeps_a_small_future() {
        fn size_of_result<H, B, C, D, R>(
            _: H,
            _: impl Fn(Rc<Protocols<H>>, B, C, D) -> R,
        ) -> usize {
            size_of::<R>()
        }
        let size = size_of_result(async |_: &mut Request| "", serve);
        assert!(size <= 200, "{size} bytes");
    }
}
