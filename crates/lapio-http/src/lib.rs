//! An HTTP server on lapio: HTTP/1.1, HTTP/2 and TLS, for your own [`Handler`] and for static files.
//! It is the server behind `lapio serve`.
//!
//! An async function from a request to a response is a server:
//!
//! ```no_run
//! use lapio::server::Server;
//! use lapio_http::{HttpConfig, HttpServer, Request};
//!
//! async fn greet(request: &mut Request) -> String {
//!     format!("You asked for {}\n", request.path())
//! }
//!
//! let http = lapio::run(HttpServer::open(HttpConfig::default()))?;
//! http.run(Server::new().listen("127.0.0.1:8080")?, || greet)?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! [`FileServer`] serves a folder, with ranges, conditional requests, precompressed files and listings:
//!
//! ```no_run
//! use lapio::server::Server;
//! use lapio_http::{Config, FileServer};
//!
//! let mut config = Config::new("public");
//! config.clean_urls = true;
//! let files = lapio::run(FileServer::open(config))?;
//! files.run(Server::new().listen("127.0.0.1:8080")?)?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Each also has `serve`, which does the same on the current loop, beside a program's other tasks.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

// Imports point down only. `tests/layers.rs` says which module may use which.
mod buffers;
mod cache;
mod clients;
mod conn;
mod counters;
mod error;
mod handler;
mod handlers;
mod limits;
mod message;
mod off_loop;
mod os;
mod proto;
mod reload;
mod server;

pub use handler::Handler;
#[cfg(feature = "tower")]
pub use handler::tower;
pub use handlers::admin::Admin;
pub use handlers::headers::HeaderRule;
pub use http::{Method, StatusCode, Version};
pub use limits::Limits;
pub use message::{Body, BodySender, Headers, Request, Response};
pub use server::{AccessLog, Config, FileServer, HttpConfig, HttpServer, LogFormat, TlsFiles};

// The pages whose code needs this crate, or the libraries that its tests have.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/files.md")]
#[doc = include_str!("../../../docs/from-tokio.md")]
#[doc = include_str!("../../../docs/handlers.md")]
#[doc = include_str!("../../../docs/serve.md")]
#[doc = include_str!("../../../docs/tls.md")]
struct Guides;

/// What the `lapio` command is built on. It is not part of this crate's API, and changes without notice.
#[doc(hidden)]
pub mod command {
    pub use crate::clients::{Network, Trusted};
    pub use crate::conn::Admission;
    pub use crate::conn::upstream::{Address as Backend, Settings as Backends};
    pub use crate::handlers::custom_errors::ErrorPage;
    pub use crate::handlers::rate::Rate;
    pub use crate::handlers::redirect::Destination;
    pub use crate::handlers::rules::Prefix;
    pub use crate::handlers::sites::Host;
    pub use crate::server::WebServer;
    pub use crate::server::acme::Settings as Acme;
    pub use crate::server::model::{Model, Rule, Site, Source};
}
