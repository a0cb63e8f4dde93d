//! A connection to a backend, whatever carries it.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use lapio::net::{Connection, TcpStream};
use lapio::tls::TlsStream;
use lapio::tls::rustls::ClientConfig;
use lapio::{Buf, Op};

use super::address::{Address, Endpoint};
use super::os::{self, UnixStream};

#[derive(Clone)]
pub enum Socket {
    /// With or without TLS.
    Tcp(TcpStream),
    Unix(UnixStream),
}

macro_rules! on_either {
    ($socket:expr, $stream:ident => $action:expr) => {
        match $socket {
            Socket::Tcp($stream) => $action,
            Socket::Unix($stream) => $action,
        }
    };
}

impl Socket {
    /// Also says whether the server has chosen HTTP/2 in its handshake.
    pub async fn connect(
        address: &Address,
        tls: Option<&Arc<ClientConfig>>,
    ) -> io::Result<(Self, bool)> {
        let stream = match &address.endpoint {
            Endpoint::Unix(path) => {
                return Ok((Socket::Unix(os::connect_unix(path).await?), false));
            }
            Endpoint::Tcp(authority) => TcpStream::connect(authority.as_str()).await?,
        };
        // If the socket is broken, the first send says so.
        let _ = stream.set_nodelay(true);
        if stream.peer_addr().is_ok_and(|peer| peer.ip().is_loopback()) {
            // Nothing is congested there, and BBR's pacing would take a third of an upload's CPU.
            let _ = stream.use_reno();
        }
        let Some((name, tls)) = address.tls_name().zip(tls) else {
            return Ok((Socket::Tcp(stream), false));
        };
        let stream = TlsStream::connect(stream, name, tls.clone()).await?;
        let is_http2 = stream.alpn_protocol() == Some(b"h2");
        Ok((Socket::Tcp(stream.into()), is_http2))
    }

    pub fn connection(&self) -> &dyn Connection {
        on_either!(self, stream => stream)
    }

    pub fn shared(&self) -> Rc<dyn Connection> {
        on_either!(self, stream => Rc::new(stream.clone()))
    }

    #[inline]
    pub fn recv(&self) -> Op<Buf> {
        on_either!(self, stream => stream.recv())
    }

    pub fn recv_at_most(&self, len: usize) -> Op<Buf> {
        on_either!(self, stream => stream.recv_at_most(len))
    }

    pub fn unread(&self, bytes: Buf) {
        on_either!(self, stream => stream.unread(bytes));
    }

    #[inline]
    pub fn send(&self, bytes: Buf) -> Op<()> {
        on_either!(self, stream => stream.send(bytes))
    }

    pub fn send_vectored<const N: usize>(&self, pieces: [Buf; N]) -> Op<()> {
        on_either!(self, stream => stream.send_vectored(pieces))
    }

    pub fn queued_bytes(&self) -> usize {
        on_either!(self, stream => stream.queued_bytes())
    }

    pub fn set_send_timeout(&self, timeout: Duration) {
        on_either!(self, stream => stream.set_send_timeout(Some(timeout)));
    }

    pub fn shutdown_write(&self) -> Op<()> {
        on_either!(self, stream => stream.shutdown_write())
    }

    pub fn close(&self) {
        drop(on_either!(self, stream => stream.clone().close()));
    }

    pub fn abort(&self) {
        on_either!(self, stream => stream.abort());
    }
}
