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
//!
//! rustls's own record layer allocates for each record and copies it again. The engine calls the
//! records between a stream's queues and its socket. Both queues hold plaintext, which is why the
//! promises need no second implementation.
//!
//! # What differs from TCP
//!
//! The handshake changes the connection itself. A `TlsStream` dereferences to its `TcpStream`, and
//! every handle to that sends and receives plaintext, with all the methods and the five promises.
//! `compat::Io` and `detach` work too. `TcpStream::from` gives such a handle, and its
//! `is_encrypted` says so. A handshake on a `TlsStream` runs inside it, as through an HTTPS proxy.
//!
//! | When | Then |
//! |---|---|
//! | The stream is closed, dropped or shut down | `close_notify` follows the last send |
//! | The peer ends without `close_notify` | the bytes that arrived, then `UnexpectedEof` |
//! | A record is forged or malformed, or the peer sends an alert | `InvalidData` in both directions. It reads in plain words, and `tls::error_of` gives rustls's cause. The peer is sent the alert |
//! | `send_file` | the file is read, since the kernel cannot encrypt it |
//! | `into_std` | `Unsupported`, and the other handles go on |
//! | The peer offers early data (0-RTT), or renegotiates | it is refused |
//!
//! # Cryptography
//!
//! `tls::provider()` is AWS-LC, through rustls. Key exchange is X25519MLKEM768, which resists a
//! quantum computer, or else X25519 or P-256. A client also offers P-384. A server does not,
//! because rustls would prefer it to the share that most clients send, which costs them a round
//! trip. Records use AES-GCM or ChaCha20-Poly1305.
//!
//! Sessions resume by ticket, on any loop that shares the configuration, for 6 to 12 hours. A new
//! configuration resumes none.
//!
//! # PEM files
//!
//! Byte order marks, any line ending, indentation and text between the sections do no harm. A
//! version 1 certificate loads, and so does an expired one, with a warning. An error names the file
//! and its fault: DER, PKCS#7, PKCS#12, UTF-16, an encrypted key, text that was pasted as one line,
//! or a key that is not the first certificate's.
//!
//! # Limits
//!
//! | What | Limit | Past it |
//! |---|---|---|
//! | Time for a handshake | none: give it a `timeout` | |
//! | Bytes received in a handshake | 256 KiB, and 64 KiB for one message | `InvalidData` |
//! | Plaintext encrypted ahead of the socket | 240 KiB | the rest waits in the queue |
//! | Records and messages in a row that bring no data | 64 | `InvalidData` |
//! | Records sent under one AES-GCM key | 2²⁴ | TLS 1.3 changes the key; TLS 1.2 resets the stream |
//! | A PEM file | 16 MiB | `InvalidInput` |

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
