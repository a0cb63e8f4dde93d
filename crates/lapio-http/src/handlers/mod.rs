//! The handlers that `lapio serve` is made of. None of them knows a protocol or a socket.

pub mod admin;
pub mod allow;
pub mod auth;
#[cfg_attr(not(feature = "compress"), path = "compress/absent.rs")]
pub mod compress;
pub mod cors;
pub mod custom_errors;
mod detour;
pub mod error_page;
#[cfg(feature = "files")]
pub mod files;
pub mod fixed;
pub mod forward_auth;
pub mod glob;
pub mod headers;
mod jobs;
mod open_files;
pub mod path;
mod placeholders;
pub mod proofs;
pub mod proxy;
pub mod rate;
pub mod real_address;
pub mod redirect;
pub mod relay;
pub mod rewrite;
pub mod rules;
pub mod sites;

use futures_util::future::LocalBoxFuture;

use crate::handler::Handler;
use crate::message::{Request, Response};

/// Picks the requests that a guard lets through unchecked.
pub type Exemption = fn(&Request) -> bool;

/// A handler without its type, at the cost of a box for each request.
pub trait Erased {
    fn answer<'a>(&'a self, request: &'a mut Request) -> LocalBoxFuture<'a, Response>;
}

impl<H: Handler> Erased for H {
    fn answer<'a>(&'a self, request: &'a mut Request) -> LocalBoxFuture<'a, Response> {
        Box::pin(self.handle(request))
    }
}
