//! `TlsStream`.

use super::handshake::{self, Agreement};
use super::invalid;
use crate::Op;
use crate::net::endpoint::Endpoint;
use crate::net::relay::HasEndpoint;
use crate::net::{Connection, TcpStream};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ProtocolVersion, ServerConfig};
use std::io;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

/// A TCP connection that has started TLS.
///
/// It dereferences to its [`TcpStream`], whose methods and promises it has. The handshake changes
/// the connection itself, so every handle to it then sends and receives plaintext, earlier clones
/// included. What differs from TCP:
///
/// - Closing, dropping and `shutdown_write` send `close_notify`. An end without the peer's is
///   `UnexpectedEof`, after the bytes that had arrived.
/// - A TLS failure is `InvalidData`, and [`error_of`](super::error_of) gives its cause. It fails
///   both directions, and the peer is sent the alert.
/// - Queued sends are encrypted when their turn comes, up to 240 KiB at a time, and share records.
/// - `send_file` reads the file, and `into_std` is refused.
///
/// A handshake on a `TlsStream` runs inside it, as through an HTTPS proxy. Closing ends both.
///
/// A configuration's early data (0-RTT), which can be replayed, is never used. Renegotiation is
/// refused. A client's session store is called from inside the loop, and must not use lapio.
#[derive(Clone, Debug)]
pub struct TlsStream {
    stream: TcpStream,
    agreement: Rc<Agreement>,
}

impl TlsStream {
    /// Shakes hands as the server, starting with any bytes that were [put back](TcpStream::unread).
    ///
    /// A client can make this wait for ever, so give it a [timeout](crate::time::timeout). After a
    /// handshake that failed or was dropped, the connection is only good for closing.
    pub async fn accept(
        stream: impl Into<TcpStream>,
        config: Arc<ServerConfig>,
    ) -> io::Result<TlsStream> {
        let stream = stream.into();
        // Boxed, or the connection's task would keep room for the handshake as long as it lives.
        let agreement = Box::pin(handshake::accept(&stream, config)).await?;
        Ok(TlsStream { stream, agreement: Rc::new(agreement) })
    }

    /// Shakes hands as the client of the server `name`: a host name or an IP address, with no port.
    ///
    /// In TLS 1.3 the server checks a client's certificate after this is done, so its refusal shows
    /// in the first receive.
    pub async fn connect(
        stream: impl Into<TcpStream>,
        name: &str,
        config: Arc<ClientConfig>,
    ) -> io::Result<TlsStream> {
        let host = name.trim().trim_start_matches('[').trim_end_matches(']');
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            invalid(format!("{name:?} is not a host name or an IP address, like example.com"))
        })?;
        let stream = stream.into();
        let agreement = Box::pin(handshake::connect(&stream, name, config)).await?;
        Ok(TlsStream { stream, agreement: Rc::new(agreement) })
    }

    /// The application protocol that the two sides chose (ALPN), such as `h2`.
    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.agreement.alpn_protocol.as_deref()
    }

    /// The host name that the client asked for (SNI), in lower case.
    pub fn server_name(&self) -> Option<&str> {
        self.agreement.server_name.as_deref()
    }

    /// The peer's chain, its own certificate first. It is empty if a client gave none.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        &self.agreement.peer_certificates
    }

    /// The version of TLS in use.
    pub fn protocol_version(&self) -> ProtocolVersion {
        self.agreement.version
    }

    /// Whether the handshake resumed an earlier session.
    pub fn is_resumed(&self) -> bool {
        self.agreement.is_resumed
    }

    /// As [`TcpStream::close`].
    pub fn close(self) -> Op<()> {
        self.stream.close()
    }
}

/// The same connection, for code that serves both kinds with one type, or detaches it. It stays
/// [encrypted](TcpStream::is_encrypted).
impl From<TlsStream> for TcpStream {
    fn from(stream: TlsStream) -> Self {
        stream.stream
    }
}

crate::net::methods::frame_source!(TlsStream);

impl Connection for TlsStream {}

impl HasEndpoint for TlsStream {
    fn endpoint(&self) -> &Endpoint {
        &self.stream.0
    }
}

impl Deref for TlsStream {
    type Target = TcpStream;

    fn deref(&self) -> &TcpStream {
        &self.stream
    }
}

#[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
impl From<TlsStream> for crate::compat::Io {
    fn from(stream: TlsStream) -> Self {
        stream.stream.into()
    }
}
