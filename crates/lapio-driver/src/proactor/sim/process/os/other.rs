//! Where nothing is intercepted, a run has a new thread and no more.

use crate::proactor::sim::Random;
use std::io;

/// Whether `std` and libraries take their time and their randomness from a run.
pub const IS_INTERCEPTED: bool = false;

pub fn seed_generators(_: Random) {}

pub fn seed_tokio(_: u64) {}

pub fn set_hash_key(_: u64) {}

/// Always fails, as `Unsupported`.
pub fn in_forked_child(_: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "a process for each run needs Linux"))
}
