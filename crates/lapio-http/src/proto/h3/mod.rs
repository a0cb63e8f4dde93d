//! The server's side of HTTP/3 (RFC 9114): what is on QUIC's streams, as state machines.
//!
//! A [`RequestStream`] reads one request, and the functions in [`send`] write its response.
//! [`PeerStreams`] reads all of a client's unidirectional streams. Flow control, resets and the order
//! of sending are QUIC's, and so the caller's.

mod error;
mod frame;
mod peer_streams;
mod request_stream;
pub mod send;
#[cfg(test)]
mod tests;

pub use self::error::{Code, Error, Scope};
pub use self::peer_streams::{Notice, PeerStreams};
pub use self::request_stream::{Head, Part, RequestStream, decode_trailers};
