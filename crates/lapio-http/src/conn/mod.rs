//! Runs HTTP over a socket: its timeouts, its memory, and the calls to its handler.

mod admission;
mod connection;
mod h1;
mod h2;
mod output;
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
#[cfg(test)]
pub use self::record::Asker;
pub use self::record::{Entry, Journal};
pub use self::service::{Connections, Settings};
