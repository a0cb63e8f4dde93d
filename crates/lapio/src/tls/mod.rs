//! TLS 1.2 and 1.3 for clients and servers, with the interface and the promises of a TCP stream.
//! It needs the feature `tls`.
//!
//! ```no_run
//! use lapio::net::TcpListener;
//! use lapio::tls::{self, Identity, TlsStream};
//! use std::{io, sync::Arc};
//!
//! async fn greet() -> io::Result<()> {
//!     let identity = Identity::load("fullchain.pem", "privkey.pem").await?;
//!     let config = Arc::new(tls::server_config([identity], None)?);
//!     let (stream, _) = TcpListener::bind("127.0.0.1:8443")?.accept().await?;
//!     let stream = TlsStream::accept(stream, config).await?;
//!     let name = stream.recv_until("\n", 100).await?;
//!     stream.send_vectored(["hello, ".into(), name]).await?;
//!     stream.close().await
//! }
//! ```
//!
//! [`rustls`] shakes hands and derives the keys. The records are lapio's own, so that plaintext is
//! copied once, into a pooled buffer where it is encrypted, and an idle stream holds no buffer.

mod certificate;
mod choice;
mod config;
mod explain;
mod handshake;
mod identity;
mod keys;
mod normalized;
mod pem;
mod records;
mod source;
mod stream;
mod trust;

pub use certificate::names_in;
pub use config::{client_config, provider, server_config};
pub use explain::{error_of, explain};
pub use identity::Identity;
/// The version of rustls whose configurations this module takes.
pub use rustls;
pub use stream::TlsStream;
pub use trust::{Trust, load_roots};

use explain::failure;
use std::io;

fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.to_string())
}
