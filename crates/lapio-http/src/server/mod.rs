//! Puts listeners, loops, connections and handlers together, and runs them.

#[cfg(feature = "acme")]
mod acme;
mod admin;
mod answer;
#[cfg(feature = "tls")]
mod certificates;
#[cfg(feature = "tls")]
mod client_trust;
mod current;
mod file_server;
#[cfg_attr(not(feature = "files"), path = "absent/folders.rs")]
mod folders;
mod http3;
mod http_server;
#[cfg_attr(not(feature = "tls"), path = "absent/https.rs")]
mod https;
#[cfg(feature = "tls")]
mod key_cache;
mod log;
mod metrics;
mod opened;
mod pipeline;
mod program;
#[cfg(all(test, feature = "acme"))]
mod proxy_tests;
mod transport;

pub use self::file_server::FileServer;
pub use self::http_server::HttpServer;
pub use self::program::{run, run_with};
