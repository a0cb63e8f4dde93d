//! Runs HTTP over a socket: its timeouts, its memory, and the calls to its handler.

mod admission;
mod connection;
mod h1;
mod h2;
#[cfg(feature = "http3")]
mod h3;
mod output;
#[cfg_attr(not(feature = "http3"), path = "quic/absent.rs")]
pub mod quic;
mod reclaim;
mod record;
mod resources;
mod responder;
mod service;
mod spares;
mod stopping;
mod stream;
#[cfg_attr(not(feature = "proxy"), path = "upstream/absent.rs")]
pub mod upstream;
mod waiting;
mod websocket;

pub use self::admission::{Admission, OpenByClient};
#[cfg(not(feature = "tls"))]
pub use self::connection::ServerConfig;
pub use self::quic::Ports;
#[cfg(test)]
pub use self::record::Asker;
pub use self::record::{Entry, Journal};
pub use self::service::{Connections, Settings};
