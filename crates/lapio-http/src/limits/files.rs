//! The fixed limits of the file handler and its cache.

use std::time::Duration;

use super::KIB;

/// The ranges of one request, and how many there may be if any two overlap.
pub const RANGES: usize = 1024;
pub const OVERLAPPING_RANGES: usize = 16;

// Downloads.

/// A file that was written this lately may be appended to while it is sent.
pub const GROWING: Duration = Duration::from_secs(60 * 60);
/// Such a file is hashed in blocks of this size.
pub const HASHED_BLOCK_BYTES: u64 = 256 * KIB as u64;
/// A file that was sent this lately is taken to be in memory, so that a short one goes out at once.
pub const IN_DEMAND: Duration = Duration::from_millis(500);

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
/// Small files that the process keeps open, if a quarter of its descriptors is more.
pub const SPARE_FILES: usize = 8192;
/// Entries in use that the cache passes over before it drops one all the same.
pub const SPARED_ENTRIES: usize = 256;
/// Keys that a full cache remembers having turned away. It takes one that comes again.
pub const REMEMBERED_MISSES: usize = 1024;
/// What an entry costs in tables, allocations and watches, beyond what it holds.
pub const ENTRY_OVERHEAD_BYTES: usize = 512;
/// The folders and symlinks on the way to a file that is to be watched.
pub const ROUTE_STEPS: usize = 64;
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

/// Names that are looked up, and rows that are written, in one go.
pub const LISTING_BATCH: usize = 1000;
/// A folder with more is listed in the order in which it is read.
pub const SORTED_ROWS: usize = 100_000;
/// Folders being listed at once, of up to one batch. Longer ones share this many times the rows
/// that one may sort.
pub const LISTINGS: usize = 4;
/// How long a listing waits for its turn.
pub const LISTING_WAIT: Duration = Duration::from_secs(30);
/// Names that one listing looks up at once.
pub const LISTING_LOOKUPS: usize = 8;
