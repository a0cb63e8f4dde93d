//! The fixed limits of compression.

use std::time::Duration;

use super::{KIB, MIB};

/// Below this, the headers that compression adds cost what it saves.
pub const SMALLEST_BYTES: u64 = 256;
/// A larger file is sent as it is.
pub const LARGEST_FILE_BYTES: u64 = 16 * MIB as u64;
/// A larger file is compressed less hard, since a client is waiting.
pub const THOROUGH_BYTES: usize = MIB;
/// Up to this size a file is hashed on the loop, which costs less than the trip to a thread.
pub const HASHED_IN_PLACE_BYTES: usize = 32 * KIB;
/// One file of each class is compressed at a time, by all loops together. The smallest class ends at
/// 16 KiB.
pub const SIZE_CLASSES: usize = 6;
/// Files of one class that one handler has waiting for that. More are sent as they are.
pub const QUEUED_FILES: usize = 256;
/// Slow clients keep copies that the cache has dropped. No new one is made that could take all of
/// them past this many times the cache's size.
pub const ALIVE_CACHES: usize = 2;
/// How long a request waits for its file to be compressed, before it gets the file as it is.
pub const WAIT: Duration = Duration::from_secs(5);
/// How long the bytes of a file that is sent from the disk are taken to be the same. A write through
/// a mapping may change nothing else.
pub const RECHECK: Duration = Duration::from_secs(1);
/// Versions of files whose compressed copy one handler can find without hashing them. As many
/// files on the disk have their hashes remembered.
pub const KNOWN_VERSIONS: usize = 8192;
/// Other responses being compressed at once, by all loops together. More are sent as they are.
pub const STREAMS: usize = 64;
/// One that has arrived whole and is no longer than this is compressed on the loop, in about 0.1 ms, which
/// costs less than the trip to a thread.
pub const IN_PLACE_BYTES: usize = 32 * KIB;
/// One that arrives with no pause is compressed in one go, if it has no more bytes and pieces than these.
pub const WHOLE_BYTES: usize = MIB;
pub const WHOLE_PIECES: usize = 16;
