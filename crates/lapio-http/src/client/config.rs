//! The settings of a client.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lapio::tls::rustls;

/// How a [`Client`](super::Client) behaves. Start from the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientConfig {
    /// For the lookup, the connection and the handshake together. 10 s.
    pub connect_timeout: Duration,
    /// How long a server may take over a response's head once it has the request, be silent within
    /// the body, or leave an upload unread. 60 s. For a deadline, use [`lapio::time::timeout`].
    pub timeout: Duration,
    /// How many redirects are followed. One more is an error. With 0, a redirect is a response like
    /// any other. 10.
    pub redirects: usize,
    /// The most that a body may decompress to. With 0, or without the feature `compress`, no
    /// compression is asked for. 256 MiB.
    pub decompressed_bytes: u64,
    /// Whom to trust, and which certificate to show. By default the system's authorities, which are
    /// read at the first `https` request. Unless it names protocols, HTTP/2 and HTTP/1.1 are offered.
    pub tls: Option<Arc<rustls::ClientConfig>>,
    /// A Unix socket that takes every request, whatever its URL's host. There is no TLS on it.
    pub unix_socket: Option<PathBuf>,
}

impl Default for ClientConfig {
    fn default() -> Self {
        ClientConfig {
            connect_timeout: Duration::from_secs(10),
            timeout: Duration::from_secs(60),
            redirects: 10,
            decompressed_bytes: 256 << 20,
            tls: None,
            unix_socket: None,
        }
    }
}
