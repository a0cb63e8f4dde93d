//! A connection to a backend, whatever carries it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use lapio::net::TcpStream;
use lapio::tls::TlsStream;
use lapio::tls::rustls::ClientConfig;
use lapio::{Buf, Op};

use super::address::Address;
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
    pub async fn connect(address: &Address, tls: Option<&Arc<ClientConfig>>) -> io::Result<Self> {
        let stream = match address {
            Address::Unix(path) => return os::connect_unix(path).await.map(Socket::Unix),
            Address::Tcp { authority, .. } => TcpStream::connect(authority.as_str()).await?,
        };
        // If the socket is broken, the first send says so.
        let _ = stream.set_nodelay(true);
        Ok(Socket::Tcp(match address.tls_name().zip(tls) {
            Some((name, tls)) => TlsStream::connect(stream, name, tls.clone()).await?.into(),
            None => stream,
        }))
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

    pub fn abort(&self) {
        on_either!(self, stream => stream.abort());
    }
}
