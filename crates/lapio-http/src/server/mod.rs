//! Puts listeners, loops, connections and handlers together, and runs them.

mod acme;
mod admin;
mod answer;
mod certificates;
mod current;
mod file_server;
mod http_server;
mod key_cache;
mod log;
mod metrics;
mod opened;
mod pipeline;
mod program;
#[cfg(test)]
mod proxy_tests;
mod transport;

pub use self::file_server::FileServer;
pub use self::http_server::HttpServer;
pub use self::program::{run, run_with};
