//! Every limit of the server: those an operator can set, then the fixed ones.

pub mod acme;
pub mod client;
pub mod compress;
pub mod http2;
#[cfg(feature = "http3")]
pub mod http3;
pub mod proxy;

mod files;
mod front;

use std::time::Duration;

pub use self::files::*;
pub use self::front::*;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The deadlines and sizes that can be set. Sizes apply to each loop.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// Connections served at once, by all loops together. 10,000.
    pub connections: usize,
    /// How long a client may take to send a request's head. 10 s.
    pub head_timeout: Duration,
    /// How long a TLS, HTTP/2 or QUIC handshake may take. 10 s.
    pub handshake_timeout: Duration,
    /// How long a connection is kept between requests. 75 s.
    pub idle_timeout: Duration,
    /// How long a response may wait for a client that reads nothing. 60 s.
    pub send_timeout: Duration,
    /// How long a handler may wait for a client that sends no more of its request's body. 60 s.
    pub body_timeout: Duration,
    /// The largest request body that a handler can read, unless it
    /// [sets its own limit](crate::Request::set_body_limit). 16 MiB.
    pub body_bytes: u64,
    /// Memory for cached files. 64 MiB.
    pub cache_bytes: usize,
    /// Large files kept open between requests. 128.
    pub cache_files: usize,
    /// Memory for what is read or encrypted ahead of the sockets. 32 MiB.
    pub read_ahead_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            connections: 10_000,
            head_timeout: Duration::from_secs(10),
            handshake_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(75),
            send_timeout: Duration::from_secs(60),
            body_timeout: Duration::from_secs(60),
            body_bytes: 16 * MIB as u64,
            cache_bytes: 64 * MIB,
            cache_files: 128,
            read_ahead_bytes: 32 * MIB,
        }
    }
}

// Messages.

pub const HEAD_BYTES: usize = 32 * KIB;
pub const HEADERS: usize = 100;
/// A file name of 255 bytes is 765 when percent-encoded, so this leaves room for deep paths.
pub const TARGET_BYTES: usize = 16 * KIB;
/// A body that its handler left unread is skipped up to this size. Past it the connection closes.
pub const SKIPPED_BODY_BYTES: u64 = 64 * KIB as u64;
/// The line that gives a chunk's size, with its extensions.
pub const CHUNK_LINE_BYTES: usize = 4 * KIB;
/// The chunk extensions and trailers of one body.
pub const CHUNK_METADATA_BYTES: usize = 32 * KIB;
/// Responses with the status 103 to one request. More are dropped.
pub const EARLY_HINTS: usize = 32;
/// Empty chunks taken from a body's stream before the loop's other tasks get a turn.
pub const EMPTY_CHUNKS: usize = 64;
/// Requests, and lists of headers, that a loop keeps for their memory, and the most that each holds.
pub const SPARE_HEADS: usize = 256;
pub const SPARE_HEAD_BYTES: usize = 4 * KIB;

// Connections.

/// Pipelined replies, and the chunks of a stream, are joined into one send up to this size.
pub const JOINED_BYTES: usize = 64 * KIB;
/// Bytes up to this size are copied behind their head, which is cheaper than a vectored send.
pub const COPIED_BYTES: usize = 2 * KIB;
/// A client that has not finished its head or handshake after this long is closed to make room for
/// another, or to let the server stop.
pub const DAWDLING: Duration = Duration::from_secs(1);
/// Once the server is stopping, an upgraded connection or an event stream that is idle this long is ended.
pub const STOPPING_IDLE: Duration = Duration::from_secs(2);
/// How long after a client's FIN it is first probed. Each later probe waits four times as long.
pub const FIRST_PROBE: Duration = Duration::from_millis(10);
/// Boxes kept for the next connections that become busy.
pub const SPARE_BOXES: usize = 256;
/// Once a loop has had this many connections, and has had under a quarter of its peak for
/// `RECLAIM_DELAY`, it gives its spare memory back to the system.
pub const CROWD: usize = 16;
pub const RECLAIM_DELAY: Duration = Duration::from_secs(1);
/// Calls of a tower service that its handler's loop has yet to begin. More wait.
#[cfg(feature = "tower")]
pub const TOWER_QUEUE: usize = 1024;
pub const ADMIN_CONNECTIONS: usize = 64;
/// TLS clients past the connection limit that are being told so. More are reset.
pub const TLS_REFUSALS: usize = 32;
pub const TLS_REFUSAL_TIME: Duration = Duration::from_secs(5);

// Transfers.

/// What is read at a time. A size that straddles the kernel's read-ahead slows a cold disk by half.
pub const CHUNK_BYTES: usize = 128 * KIB;
/// What is sent at a time of bytes that are in memory. The kernel sends in batches of just under 64 KiB,
/// so a chunk would end in a packet of a few bytes, which costs as much as a full one.
pub const PART_BYTES: usize = 124 * KIB;
/// Reads in flight, shared by a loop's transfers that wait for the disk. Each may have two.
pub const READ_AHEAD_DEPTH: usize = 16;
/// The one buffer that a connection may use when the budget is spent, so slow readers starve nobody.
pub const FLOOR_BYTES: usize = 16 * KIB;
/// How far that buffer is filled, which leaves room for frames and records around the bytes.
pub const FLOOR_FILL_BYTES: usize = 15 * KIB;
/// A longer range goes out in sends of this size, which the access log counts as they finish.
pub const WINDOW_BYTES: u64 = 16 * MIB as u64;

// Passwords and the log.

/// Passwords being hashed at once.
pub const PASSWORD_CHECKS: usize = 2;
/// Requests waiting for a listing, or for a password check. More are answered with 503.
pub const QUEUED_JOBS: usize = 256;
pub const REMEMBERED_LOGINS: usize = 1024;
/// The longest `Authorization` header. Some hashes take time quadratic in the password's length.
pub const CREDENTIAL_BYTES: usize = KIB;
/// The largest certificate, key or password file.
pub const SETTINGS_FILE_BYTES: u64 = 16 * MIB as u64;
/// A loop hands its log lines to the writer at this size, or after `LOG_DELAY`.
pub const LOG_BATCH_BYTES: usize = 32 * KIB;
pub const LOG_DELAY: Duration = Duration::from_millis(50);
/// Lines waiting for the writer. More are dropped, and counted.
pub const LOG_QUEUE_BYTES: usize = 8 * MIB;
/// How long stopping waits for the log to be written.
pub const LOG_CLOSE: Duration = Duration::from_secs(2);
/// The shortest time between two warnings of one kind.
pub const WARNING_INTERVAL: Duration = Duration::from_secs(1);
