//! Puts listeners, loops, connections and handlers together, and runs them.

mod config;
mod file_server;
mod http_server;
mod log;
mod metrics;
mod tls;

pub use self::config::{AccessLog, Config, HttpConfig, LogFormat, TlsFiles};
pub use self::file_server::FileServer;
pub use self::http_server::HttpServer;
#[cfg(test)]
mod proxy_tests;
