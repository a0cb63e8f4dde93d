//! The handlers that `lapio serve` is made of. None of them knows a protocol or a socket.

pub mod admin;
pub mod auth;
pub mod compress;
pub mod cors;
pub mod custom_errors;
pub mod error_page;
pub mod files;
pub mod headers;
mod jobs;
mod open_files;
pub mod path;
pub mod proofs;
pub mod proxy;
pub mod rate;
pub mod real_address;
pub mod redirect;
pub mod rules;
pub mod sites;

use crate::message::Request;

/// Picks the requests that a guard lets through unchecked.
pub type Exemption = fn(&Request) -> bool;
