//! The defaults that depend on the machine: its cores, and how its descriptors are shared out.

use std::num::NonZeroUsize;
use std::thread;

use super::args::Flags;

const MOST_DEFAULT_CONNECTIONS: u64 = 100_000;

pub fn threads(flags: &Flags) -> usize {
    flags.threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}

pub fn most_connections(flags: &Flags, descriptors: Option<u64>) -> usize {
    let most =
        flags.limits.max_connections.map_or(default_connections(descriptors), NonZeroUsize::get);
    if let Some(limit) = descriptors.filter(|&limit| limit < most as u64) {
        tracing::warn!(
            "only {limit} descriptors are allowed, fewer than --max-connections (raise ulimit -n)"
        );
    }
    most
}

/// Leaves a quarter of the descriptors for files and backends.
pub fn default_connections(descriptors: Option<u64>) -> usize {
    descriptors.map_or(u64::MAX, |limit| limit / 4 * 3).min(MOST_DEFAULT_CONNECTIONS) as usize
}

/// Each thread's share of an eighth of the descriptors.
pub fn most_cached_files(flags: &Flags, descriptors: Option<u64>) -> usize {
    descriptors.map_or(usize::MAX, |limit| limit as usize / 8 / threads(flags))
}
