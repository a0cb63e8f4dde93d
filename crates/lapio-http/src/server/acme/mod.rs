//! Automatic HTTPS: gets a certificate for each site's name from an ACME authority (RFC 8555).

mod account;
mod client;
mod keeper;
mod order;
mod plan;
mod renewal_info;
mod schedule;
mod store;

use std::io;
use std::time::Duration;

pub use self::keeper::Keeper;
pub use self::plan::{Plan, Settings};

/// Why the authority gave no certificate, or no answer.
#[derive(Default)]
struct Failure {
    cause: String,
    /// How long the authority asked to be left alone.
    retry_after: Duration,
    /// The name could not be proved in the way that was tried.
    is_unproved: bool,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure { cause: error.to_string(), ..Failure::default() }
    }
}
