//! The fixed limits of the file handler and its cache.

use std::time::Duration;

use super::KIB;

pub const RANGES: usize = 16;

// The cache.

/// The largest file kept in memory. Above this, `sendfile` costs less than the copy to the socket.
pub const SMALL_FILE_BYTES: u64 = 32 * KIB as u64;
/// How long a copy is trusted where `stat` is too slow to ask, or would miss the change.
pub const MAX_STALENESS: Duration = Duration::from_secs(1);
/// When a file on a remote file system is fetched again in the background, so no request waits.
pub const REFRESH_AFTER: Duration = Duration::from_millis(750);
/// An open file is closed once unused for between one and two of these, which frees the disk space
/// of a deleted one.
pub const UNUSED_FILE_SWEEP: Duration = Duration::from_secs(5);
/// Entries in use that the cache passes over before it drops one all the same.
pub const SPARED_ENTRIES: usize = 256;
/// Files being opened at once.
pub const LOADS: usize = 256;
/// Tries to read a small file while it is not being written.
pub const LOAD_ATTEMPTS: usize = 4;
/// How many missing folders above a missing file still let its absence be cached.
pub const MISSING_DEPTH: usize = 4;
/// The longest step of the clock that stamps files, with a margin.
pub const CLOCK_TICK: Duration = Duration::from_millis(25);
/// The same where time stamps have no fraction. FAT counts in steps of two seconds.
pub const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);
/// A precompressed file that is older than its original by more than this is out of date.
pub const SIBLING_LAG: Duration = Duration::from_secs(2);
/// The files of one secret folder that are known by identity, and as many that were secret earlier.
pub const SECRET_FILES: usize = 4096;

// Listings.

pub const LISTING_ROWS: usize = 1000;
/// Folders being listed at once.
pub const LISTINGS: usize = 2;
/// Symlinks that one listing follows at once.
pub const LISTING_LOOKUPS: usize = 8;
