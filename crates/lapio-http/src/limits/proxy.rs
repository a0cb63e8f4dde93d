//! The fixed limits of the reverse proxy. Counts apply to one set of backends on one loop.

use std::time::Duration;

use super::{KIB, MIB};

/// Requests and tunnels under way. More are answered with 503.
pub const EXCHANGES: usize = 10_000;
/// The process has this many descriptors for each HTTP/2 request, or connections get only a share.
pub const DESCRIPTORS_PER_STREAM: usize = 4;
/// One in this many descriptors is never taken. Clients are refused from twice as many on.
pub const DESCRIPTOR_RESERVE: usize = 32;

// Connections.

/// Unused connections that are kept to each backend.
pub const IDLE_CONNECTIONS: usize = 256;
/// How long one is kept. Node, Apache and uvicorn close theirs after 5 s.
pub const IDLE_TIME: Duration = Duration::from_secs(4);
/// A request that cannot be sent again takes none that has been unused for longer, since it would
/// fail if it crossed the backend's close. gunicorn closes after 2 s, and some servers after 1 s.
pub const FRESH_TIME: Duration = Duration::from_millis(800);
/// How often those that have expired, or that the backend has closed, are looked for.
pub const IDLE_SWEEP: Duration = Duration::from_secs(1);
/// Connections that are kept for one client connection, because it has logged in on them.
pub const PRIVATE_CONNECTIONS: usize = 8;
/// How long a backend that is marked down gets no requests, if there is another.
pub const DOWN_TIME: Duration = Duration::from_secs(5);
/// Failed requests in a row that mark it down. A connection that cannot be made does so at once.
pub const FAILURES_BEFORE_DOWN: u32 = 3;
/// Health checks in a row that mark it down. One that succeeds brings it back.
pub const FAILED_CHECKS: u32 = 2;
/// The largest weight of a backend.
pub const WEIGHT: u32 = 10_000;
/// How long an upgraded connection may carry nothing in either direction.
pub const TUNNEL_SILENCE: Duration = Duration::from_secs(60 * 60);

// Messages.

pub const RESPONSE_HEADERS: usize = 1000;
/// Responses such as `103 Early Hints` before the final one.
pub const INTERIM_RESPONSES: usize = 32;
/// The ways in which backends might read one path, and their bytes. A path with more is refused.
pub const SPELLINGS: usize = 128;
pub const SPELLING_BYTES: usize = 512 * KIB;

// The spool.

/// The default for its size on disk, in the whole process.
pub const SPOOL_BYTES: u64 = 8 << 30;
/// It has room for this many of the largest bodies, and of the largest shares of a connection.
pub const SPOOL_BODIES: u64 = 8;
pub const SPOOL_CONNECTIONS: u64 = 4;
/// A connection's share once half of it is used.
pub const SPOOL_SCARCE_BYTES: u64 = 16 * MIB as u64;
/// A file grows by this much at a time, and this much may gather while the disk writes.
pub const SPOOL_STEP_BYTES: u64 = 256 * KIB as u64;
/// Names that are tried for a file.
pub const SPOOL_NAMES: usize = 1000;
/// A request's body up to this size stays in memory.
pub const GATHERED_BYTES: usize = 64 * KIB;
/// So does one up to this size, while a loop's budget for them lasts.
pub const HELD_BYTES: u64 = 2 * MIB as u64;
pub const HELD_BUDGET: usize = 16 * MIB;
/// Memory for a body with no length that the spool has no room for, and for all those of a loop.
/// The first is more than the sockets to a backend hold.
pub const OVERFLOW_BYTES: usize = 8 * MIB;
pub const OVERFLOW_BUDGET: usize = 64 * MIB;
/// A client is behind if it keeps a response waiting, and has taken under `FAST_BYTES` in this time.
pub const PACE_CHECK: Duration = Duration::from_millis(50);
pub const FAST_BYTES: u64 = 2 * MIB as u64;
/// Responses of one loop that are being written at once. The others wait, each with the few bytes
/// that show that it has more.
pub const SPOOL_WRITES: usize = 4;
pub const PEEKED_BYTES: usize = 256;
/// A loop's memory for large pieces of responses on their way to clients. Past it, a response moves
/// in pieces of `FLOOR_FILL_BYTES`.
pub const LARGE_PIECES_BUDGET: usize = MIB;
/// What a receive that has to wait may bring.
pub const AWAITED_PIECE_BYTES: usize = 64 * KIB;

// Splicing.

/// A body of at least this length goes from socket to socket without being copied, where it can.
pub const SPLICED_BYTES: u64 = 64 * KIB as u64;
/// A loop's memory for spliced bytes that a client's socket did not take after all. Past it, responses are copied.
pub const UNSENT_BUDGET: usize = 4 * MIB;
/// An upload that is waited for twice within the gap is next waited for until this much has arrived, or
/// for this long.
pub const LOW_WATER_GAP: Duration = Duration::from_millis(2);
pub const LOW_WATER_BYTES: usize = 256 * KIB;
pub const LOW_WATER_WAIT: Duration = Duration::from_millis(10);
/// A tunnel splices for as long as each step moves this much.
pub const TUNNEL_BULK_BYTES: usize = 32 * KIB;
