//! An HTTP server on lapio: HTTP/1.1, HTTP/2, HTTP/3 and TLS, for your own [`Handler`], for static files and as a
//! reverse proxy. It is the server behind `lapio serve`, and a [`Config`] has all that the command can do.
//!
//! An async function from a request to a response is a server, at `127.0.0.1:8080` until Ctrl-C:
//!
//! ```no_run
//! use lapio_http::{Config, Request};
//!
//! async fn greet(request: &mut Request) -> String {
//!     format!("You asked for {}\n", request.path())
//! }
//!
//! fn main() -> std::io::Result<()> {
//!     lapio_http::run_with(Config::default(), || greet)
//! }
//! ```
//!
//! So is a folder, with ranges, conditional requests, precompressed files and listings:
//!
//! ```no_run
//! let mut config = lapio_http::Config::new("public");
//! config.clean_urls = true;
//! config.path("/downloads")?.list(true);
//! lapio_http::run(config)?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! [`HttpServer`] is for a program that brings its own listeners, decides when to stop, or serves beside
//! its other tasks.
//!
//! | Feature | Adds |
//! |---|---|
//! | `files` (default) | serving folders |
//! | `tls` (default) | HTTPS |
//! | `proxy` (default) | the reverse proxy and the client, with `tls` |
//! | `http3` | HTTP/3 wherever there is HTTPS, with `tls` |
//! | `compress` | Brotli, zstd and gzip for responses, with `files` |
//! | `acme` | certificates from Let's Encrypt, with `proxy` |
//! | `tower`, `axum` | their services as handlers |
//!
//! Without the first six it needs no C compiler. A setting whose feature is off is an error that names it.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]
// What the features share is compiled without them too.
#![cfg_attr(
    not(all(feature = "acme", feature = "compress", feature = "http3")),
    allow(dead_code, unused_imports)
)]

// Imports point down only. `tests/layers.rs` says which module may use which.
mod buffers;
#[cfg_attr(not(feature = "files"), path = "cache/absent.rs")]
mod cache;
#[cfg(feature = "proxy")]
mod client;
mod clients;
pub mod config;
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

#[cfg(feature = "proxy")]
pub use client::{Call, Client, ClientConfig};
#[doc(inline)]
pub use config::{AccessLog, Config, HeaderRule, LogFormat, TlsFiles};
pub use handler::Handler;
#[cfg(feature = "tower")]
pub use handler::tower;
pub use handlers::admin::Admin;
pub use http::{Method, StatusCode, Version};
pub use limits::Limits;
pub use message::{Body, BodySender, Headers, Request, Response};
pub use server::{FileServer, HttpServer, run, run_with};

/// A [`Config`], by the name of its server.
pub type HttpConfig = Config;

// The pages whose code needs this crate, or the libraries that its tests have.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/client.md")]
#[doc = include_str!("../../../docs/files.md")]
#[doc = include_str!("../../../docs/from-tokio.md")]
#[doc = include_str!("../../../docs/handlers.md")]
#[doc = include_str!("../../../docs/serve.md")]
#[doc = include_str!("../../../docs/streams.md")]
#[doc = include_str!("../../../docs/tls.md")]
struct Guides;
