//! Puts listeners, loops, connections and handlers together, and runs them.

pub mod acme;
mod certificates;
mod config;
mod file_server;
mod http_server;
mod log;
mod metrics;
pub mod model;
mod opened;
mod pipeline;
mod transport;
mod web_server;

pub use self::config::{AccessLog, Config, HttpConfig, LogFormat, TlsFiles};
pub use self::file_server::FileServer;
pub use self::http_server::HttpServer;
#[cfg(test)]
mod proxy_tests;
pub use self::web_server::WebServer;
