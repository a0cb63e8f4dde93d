//! The defaults that depend on the machine: its cores, and how its descriptors and its memory are
//! shared out.

use std::num::NonZeroUsize;
use std::thread;

use lapio_http::{Config, Limits};

const MOST_DEFAULT_CONNECTIONS: u64 = 100_000;
/// Stands for a default that depends on other settings, until those have been read.
const OPEN: usize = usize::MAX;

pub fn threads(config: &Config) -> usize {
    config.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}

/// Leaves a quarter of the descriptors for files and backends.
pub fn default_connections(descriptors: Option<u64>) -> usize {
    descriptors.map_or(u64::MAX, |limit| limit / 4 * 3).min(MOST_DEFAULT_CONNECTIONS) as usize
}

/// Before the settings are read.
pub fn leave_open(config: &mut Config) {
    config.limits.connections = default_connections(crate::os::descriptor_limit().soft);
    (config.limits.cache_files, config.limits.cache_bytes) = (OPEN, OPEN);
}

/// After they have been. Unless they say otherwise, the threads' caches share an eighth of the
/// descriptors, and of the memory.
pub fn settle(config: &mut Config) {
    let descriptors = crate::os::descriptor_limit().soft;
    if config.limits.cache_files == OPEN {
        let share = descriptors.map_or(usize::MAX, |limit| limit as usize / 8 / threads(config));
        config.limits.cache_files = share.min(Limits::default().cache_files);
    }
    if config.limits.cache_bytes == OPEN {
        let memory = super::memory::limit().map(|all| usize::try_from(all).unwrap_or(usize::MAX));
        config.limits.cache_bytes =
            memory.map_or(Limits::default().cache_bytes, |all| all / 8 / threads(config));
    }
    if let Some(limit) = descriptors.filter(|&limit| limit < config.limits.connections as u64) {
        tracing::warn!(
            "only {limit} descriptors are allowed, fewer than --max-connections (raise ulimit -n)"
        );
    }
}
