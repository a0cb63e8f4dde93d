//! Runs HTTP over a socket: its timeouts, its memory, and the calls to its handler.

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
#[allow(dead_code, unused_imports, reason = "no setting leads here yet")]
pub mod upstream;
mod waiting;

#[cfg(test)]
pub use self::record::Asker;
pub use self::record::{Entry, Journal};
pub use self::service::{Connections, Settings};
