//! In place of the ACME client, in a build without the feature `acme`.

use std::io;

use super::schedule::Challenge;
use super::{Failure, Plan};
use crate::handlers::proofs::Proofs;

pub const IS_BUILT: bool = false;

pub async fn place(_: &Plan, _: &str, _: Challenge, _: &Proofs) -> Result<String, Failure> {
    Err(io::Error::from(io::ErrorKind::Unsupported).into())
}
