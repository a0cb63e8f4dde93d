//! The fixed limits of the file handler and its cache.

use std::time::Duration;

use super::KIB;

/// The ranges of one request, and how many there may be if any two overlap.
pub const RANGES: usize = 1024;
pub const OVERLAPPING_RANGES: usize = 16;

// Downloads.

/// What is sent is hashed in blocks of this size.
pub const HASHED_BLOCK_BYTES: u64 = 1024 * KIB as u64;
/// The reads of one file that are under way to check it, and those of one check in a turn of the loop.
pub const CHECKING_READS: usize = 4;
pub const CHUNKS_IN_A_TURN: usize = 4;
/// What one HTTP/1 download reads before the loop's other tasks get a turn.
pub const BYTES_IN_A_TURN: u64 = 256 * KIB as u64;
/// A part of a file gets a snapshot once this many times its length is asked for within a second.
pub const SNAPSHOT_DEMAND: u64 = 3;
/// The longest such part. Three requests must not pull a film into memory.
pub const SNAPSHOT_BYTES: u64 = 32 * 1024 * KIB as u64;

// The cache.

/// The largest file that is read whole when it is first asked for.
pub const SMALL_FILE_BYTES: u64 = 32 * KIB as u64;
/// How long a copy is trusted where `stat` is too slow to ask, or would miss the change.
pub const MAX_STALENESS: Duration = Duration::from_secs(1);
/// When a remote file or a snapshot is read again in the background, so that no request waits.
pub const REFRESH_AFTER: Duration = Duration::from_millis(750);
/// An open file is closed once unused for between one and two of these, which frees the disk space
/// of a deleted one.
pub const UNUSED_FILE_SWEEP: Duration = Duration::from_secs(5);
/// Small files that the process keeps open, if a quarter of its descriptors is more.
pub const SPARE_FILES: usize = 8192;
/// Small files that are written back in one trip to a thread. A loop makes one such trip at a time.
pub const FLUSHED_FILES: usize = 64;
/// Entries in use that the cache passes over before it drops one all the same.
pub const SPARED_ENTRIES: usize = 256;
/// Keys that a full cache remembers having turned away. It takes one that comes again.
pub const REMEMBERED_MISSES: usize = 1024;
/// What an entry costs in tables, allocations and watches, beyond what it holds.
pub const ENTRY_OVERHEAD_BYTES: usize = 512;
/// A file gets a watch of its own once that would have spared this many `stat`s, which is its cost.
pub const STATS_BEFORE_WATCH: u8 = 4;
/// The folders and symlinks on the way to a file that is to be watched.
pub const ROUTE_STEPS: usize = 64;
/// Files being opened at once.
pub const LOADS: usize = 256;
/// Tries to read a file while it is not being written.
pub const LOAD_ATTEMPTS: usize = 4;
/// How long a busy machine may keep a writer in the middle of one `write` to a small file.
pub const LONGEST_WRITE: Duration = Duration::from_secs(3);
/// How many missing folders above a missing file still let its absence be cached.
pub const MISSING_DEPTH: usize = 4;
/// A watched folder is read after this many misses, if it has no more names than its filter suits.
pub const MISSES_BEFORE_SCAN: usize = 64;
pub const FILTERED_NAMES: usize = 16_384;
pub const NAME_FILTER_BYTES: usize = 4 * KIB;
/// The longest step of the clock that stamps files, with a margin.
pub const CLOCK_TICK: Duration = Duration::from_millis(25);
/// The same where time stamps have no fraction. FAT counts in steps of two seconds.
pub const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);
/// The secrets that are looked at again before a new file is served.
pub const SECRETS_IN_A_LOOK: usize = 64;
/// Files that stay secret after another has taken their place.
pub const FORMER_SECRETS: usize = 4096;

// PHP.

/// How much of a file is read to see whether it is a script.
pub const SOURCE_START_BYTES: usize = 256;
/// A connection holds one of PHP's few workers. So it is kept unused for only about this long, and
/// not at all while a new one has waited this long for its answer.
pub const WORKER_HOLD: Duration = Duration::from_millis(50);

// Precompressed siblings.

/// How long a request waits for a sibling's check before it gets the original.
pub const SIBLING_WAIT: Duration = Duration::from_secs(2);
/// Siblings being unpacked at once, of originals up to `SMALL_ORIGINAL_BYTES` and of larger ones.
pub const UNPACKINGS: usize = 2;
pub const SMALL_ORIGINAL_BYTES: u64 = 4096 * KIB as u64;
/// Pairs of a sibling and an original whose verdict a loop remembers.
pub const SIBLING_VERDICTS: usize = 16_384;

// Listings.

/// Names that are looked up, and rows that are written, in one go.
pub const LISTING_BATCH: usize = 1000;
/// A local folder that is known to have no more is read with its sizes and dates in one go.
pub const NAMES_READ_WHOLE: usize = 10_000;
/// A folder with more is listed in the order in which it is read.
pub const SORTED_ROWS: usize = 100_000;
/// Folders being listed at once, of up to one batch. Longer ones share this many times the rows
/// that one may sort.
pub const LISTINGS: usize = 4;
/// How long a listing waits for its turn.
pub const LISTING_WAIT: Duration = Duration::from_secs(30);
/// Names that one listing looks up at once.
pub const LISTING_LOOKUPS: usize = 8;
