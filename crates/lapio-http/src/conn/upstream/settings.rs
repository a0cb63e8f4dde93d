//! What the operator says of a set of backends.

use std::io;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::address::Address;
use crate::error::invalid;
use crate::limits;

/// Where requests are passed to, and how.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub backends: Vec<Address>,
    pub balance: Balance,
    /// What each backend is asked for, and how often, to see whether it is up.
    pub health_check: Option<(String, Duration)>,
    /// The authorities that vouch for backends with TLS, in place of the system's.
    pub ca: Option<PathBuf>,
    /// For the lookup, the connection and the handshake together.
    pub connect_timeout: Duration,
    /// How long a backend may take over a response's head, be silent within its body, or leave a
    /// request's body unread.
    pub timeout: Duration,
    /// Whether bodies are spooled, so that a slow client holds no backend.
    pub buffer: bool,
    /// Where the spool's files are, in place of the system's folder for temporary files.
    pub spool_dir: Option<PathBuf>,
    /// The most that the spool's files hold, with those of all other backends.
    pub spool_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            backends: Vec::new(),
            balance: Balance::default(),
            health_check: None,
            ca: None,
            connect_timeout: Duration::from_secs(5),
            timeout: Duration::from_secs(60),
            buffer: true,
            spool_dir: None,
            spool_bytes: limits::proxy::SPOOL_BYTES,
        }
    }
}

/// How requests are shared out among backends, in proportion to their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Balance {
    /// They take turns.
    #[default]
    RoundRobin,
    /// The one with the fewest requests under way.
    LeastRequests,
    /// A client's address keeps its backend, for as long as that is up.
    Client,
}

impl FromStr for Balance {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        match &*typed.trim().to_ascii_lowercase().replace('_', "-") {
            "round-robin" => Ok(Balance::RoundRobin),
            "least-requests" | "least-conn" => Ok(Balance::LeastRequests),
            "client" | "ip-hash" => Ok(Balance::Client),
            _ => Err(invalid("expected round-robin, least-requests or client")),
        }
    }
}
