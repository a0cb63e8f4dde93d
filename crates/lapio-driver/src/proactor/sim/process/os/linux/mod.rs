//! Linux, on x86-64 and AArch64.

mod fork;
mod generators;
mod intercept;

pub use fork::in_forked_child;
pub use generators::{seed_generators, seed_tokio, set_hash_key};

/// Whether `std` and libraries take their time and their randomness from a run.
pub const IS_INTERCEPTED: bool = true;
