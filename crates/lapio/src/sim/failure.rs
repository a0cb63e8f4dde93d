//! `Failure`: why a run failed.

use std::{error, fmt};

/// Why a run failed, and the seed that makes it fail again.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    pub(super) seed: u64,
    pub(super) reason: String,
}

impl Failure {
    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure { seed, reason } = self;
        write!(f, "seed {seed} failed {reason}\nreplay it, with a trace: LAPIO_SEED={seed}")
    }
}

/// The same as `Display`, so that `unwrap` prints the seed readably.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for Failure {}
