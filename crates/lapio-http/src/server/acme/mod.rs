//! Automatic HTTPS: gets a certificate for each site's name from an ACME authority (RFC 8555).

#![cfg_attr(not(feature = "acme"), allow(dead_code))]

#[cfg(feature = "acme")]
mod client;
mod keeper;
#[cfg_attr(not(feature = "acme"), path = "no_order.rs")]
mod order;
mod plan;
mod schedule;
mod store;

use std::io;
use std::time::Duration;

pub use self::keeper::Keeper;
pub use self::plan::{Plan, Settings};

/// Why an order gave no certificate.
struct Failure {
    cause: String,
    /// How long the authority asked to be left alone.
    retry_after: Duration,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure { cause: error.to_string(), retry_after: Duration::ZERO }
    }
}
