//! The engine's limits, in one place.

use std::time::Duration;

/// Operations that one loop may have unfinished or unclaimed, receives apart, and receives
/// likewise.
pub const OPERATIONS: usize = 1 << 22;
/// The default for the bytes that a stream may have queued.
pub const QUEUED_BYTES: usize = 64 << 20;
/// Sends that a stream may have queued, however small.
pub const QUEUED_SENDS: usize = 1 << 22;
/// Bytes that a file may have waiting to be written. One write is always allowed.
pub const UNWRITTEN_BYTES: usize = 1 << 30;
/// Bytes of small appends that are copied into one write.
pub const JOINED_APPENDS: usize = 256 << 10;
/// Bytes of later writes that a sync waits for, so that their syncs can share its call.
pub const GATHERED_WRITES: usize = 256 << 10;
/// A send that has to wait is copied if it is no longer than this, into a buffer of at most that.
/// A stream that a thread serves has all sends joined that fit such a buffer.
pub const JOINED_SEND: usize = 512;
pub const JOINED_SENDS: usize = 64 << 10;
/// Bytes that a stream which coalesces may have queued while it reports sends as done.
pub const COALESCED_BYTES: usize = 64 << 10;
/// How many held streams are offered bytes in one system call, and how many bytes each.
pub const BURST: std::ops::RangeInclusive<usize> = 4..=64;
pub const BURST_BYTES: usize = 64 << 10;
/// Bytes that one splice moves.
pub const SPLICED_AT_ONCE: usize = 1 << 20;
/// Datagrams sent on one socket in one go. The rest wait for a turn.
pub const INLINE_DATAGRAMS: usize = 1024;
/// How soon a datagram is offered again to a Unix socket that had no room.
pub const DATAGRAM_RETRY: Duration = Duration::from_millis(2);
/// Bytes that a stream sends on the loop's thread before others get a turn. This is the largest
/// socket buffer that Linux gives by default.
pub const INLINE_SEND: usize = 4 << 20;
/// The most that one read takes from a stream in bulk, and how many such it may have before others
/// get a turn.
pub const LARGEST_READ: usize = 256 << 10;
pub const READS_IN_A_TURN: u8 = (INLINE_SEND / LARGEST_READ) as u8;
/// A long message gets a block of at most this many times what has arrived of it.
pub const ROOM_AHEAD: usize = 32;
/// The most plaintext that a TLS record holds.
pub const TLS_RECORD: usize = 16 << 10;
/// Bytes that are encrypted into one buffer: 15 full TLS records, which with their overhead fit a
/// block of 256 KiB.
pub const ENCRYPTED_AT_ONCE: usize = 240 << 10;
/// Deferred operations start before the turn's end once there are this many, or once one is added
/// this long after the first. So a reply is not kept behind a row of tasks that compute.
pub const DEFERRED: usize = 32;
pub const LONGEST_DEFERRAL: Duration = Duration::from_micros(500);
/// Pieces in one vectored send: `IOV_MAX`.
pub const PIECES: usize = 1024;
/// The default for how long a closed stream waits for its peer.
pub const LINGER: Duration = Duration::from_secs(30);
/// When a lingering stream is first looked at, unless the loop is draining. Linux delays the
/// acknowledgement by 40 ms, and a nearer timer makes every wait reprogram the hardware's clock.
pub const FIRST_DELIVERY_CHECK: Duration = Duration::from_millis(50);
/// The shortest and the longest pause between looks at whether a lingering stream is delivered.
pub const DELIVERY_CHECKS: (Duration, Duration) =
    (Duration::from_millis(2), Duration::from_millis(500));
/// How long one address of a connect is tried before the next joins it: RFC 8305's advice.
pub const CONNECT_HEAD_START: Duration = Duration::from_millis(250);
/// Addresses that one connect tries at once. The oldest attempt gives way to another.
pub const CONNECT_ATTEMPTS: usize = 8;
/// The first and the longest pause before a Unix listener with a full backlog is tried again.
pub const CONNECT_RETRIES: (Duration, Duration) =
    (Duration::from_millis(1), Duration::from_millis(50));
/// Emptied send queues kept for reuse: the first few with room for many sends, and the rest with
/// little, as a message to many streams needs.
pub const SPARE_OUTBOXES: [(usize, usize); 2] = [(64, 256), (1024, 4)];

pub fn too_many_operations() -> std::io::Error {
    let message = format!("this loop has {OPERATIONS} operations unfinished: await some first");
    std::io::Error::new(std::io::ErrorKind::QuotaExceeded, message)
}
