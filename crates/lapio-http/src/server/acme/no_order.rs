//! In place of the ACME client, in a build without the feature `acme`.

use std::io;

use lapio::tls::Identity;

use super::schedule::{Challenge, Suggestion};
use super::{Failure, Plan};
use crate::handlers::proofs::Proofs;

pub const IS_BUILT: bool = false;

pub async fn place(
    _: &Plan,
    _: &str,
    _: Option<&Identity>,
    _: Challenge,
    _: &Proofs,
) -> Result<String, Failure> {
    Err(io::Error::from(io::ErrorKind::Unsupported).into())
}

pub async fn ask(_: &Plan, _: &Identity) -> Result<Option<Suggestion>, Failure> {
    Ok(None)
}
