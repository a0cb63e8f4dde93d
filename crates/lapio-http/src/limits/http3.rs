//! The fixed limits of HTTP/3. Those on streams, resets and control frames are HTTP/2's.

use std::time::Duration;

use super::{HEAD_BYTES, KIB, MIB};

/// A header block as it is sent. A longer one is refused by its frame's length, before it is read.
pub const BLOCK_BYTES: usize = HEAD_BYTES;
/// A frame on the control stream that has to be read whole. Browsers' longest is under 100 bytes.
pub const CONTROL_FRAME_BYTES: u64 = KIB as u64;
/// The empty and unknown frames of one request, each of which counts for its length and for
/// `OVERHEAD_FRAME_BYTES` more. The request's data earns the allowance back.
pub const STREAM_OVERHEAD_BYTES: u64 = 16 * KIB as u64;
pub const OVERHEAD_FRAME_BYTES: u64 = 64;
/// The unfinished heads and trailers of one connection. A request past it is refused.
pub const PARTIAL_HEAD_BYTES: usize = MIB;
/// Unidirectional streams that a client may have open. It needs three.
pub const UNI_STREAMS: u32 = 8;

// Handshakes, for each socket.

/// With this many under way, a client is sent a Retry, and so has to show that its address is its own.
pub const HANDSHAKES_WITHOUT_RETRY: usize = 256;
/// With this many, one that has dawdled gives way, or else the newcomer is refused.
pub const HANDSHAKES: usize = 2048;

// Memory.

/// What a client may send on a stream before it is read.
pub const STREAM_WINDOW: u32 = 512 * KIB as u32;
/// The same for a connection. Each large upload adds its stream's window, while those of a loop are
/// under `LOOP_WINDOW_BYTES`.
pub const CONNECTION_WINDOW: u32 = 128 * KIB as u32;
pub const LOOP_WINDOW_BYTES: usize = 256 * MIB;
/// Half of that is kept for this many uploads of each connection.
pub const USUAL_UPLOADS: usize = 2;
/// What a loop's connections hold until it is acknowledged. Each may hold twice its congestion window,
/// but only one part in `UNACKNOWLEDGED_SHARE` of what is left.
pub const LOOP_UNACKNOWLEDGED_BYTES: usize = 128 * MIB;
pub const UNACKNOWLEDGED_SHARE: usize = 16;
/// What it may hold in any case.
pub const LEAST_UNACKNOWLEDGED_BYTES: usize = 64 * KIB;
/// What is read of a body at a time when no more is left, or when many streams of its connection are stalled.
pub const LEAST_CHUNK_BYTES: usize = 4 * KIB;

// Sockets.

/// A larger one is dropped. Clients are told so in the handshake.
pub const DATAGRAM_BYTES: usize = 1472;
/// What the kernel is asked to buffer in each direction. It may grant less (`net.core.rmem_max`).
pub const SOCKET_BUFFER_BYTES: usize = 4 * MIB;
/// Datagrams that wait for room in that buffer. More are lost, which slows their connections down.
pub const QUEUED_BYTES: usize = 8 * MIB;
/// Datagrams that wait to be taken by the loop that they were meant for. More are lost.
pub const PASSED_DATAGRAMS: usize = 4096;
/// What a socket takes in before the loop's other tasks get a turn, and what a new handshake counts as.
pub const DATAGRAMS_A_TURN: usize = 256;
pub const HANDSHAKE_DATAGRAMS: usize = 32;
/// The datagrams of one send, which fit in 64 KiB, and the sends of a connection in one turn.
pub const RUN_DATAGRAMS: usize = 44;
pub const RUNS_A_TURN: usize = 8;
/// A client that has the ACK frequency extension is asked to acknowledge this many packets at a time,
/// and not two. The delay is short, so that a small congestion window does not wait for it.
pub const PACKETS_AN_ACK: u32 = 10;
pub const ACK_DELAY: Duration = Duration::from_millis(5);

// Time.

/// The longest time between two looks at a busy connection, each of which pings it.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The least wait for the end of a `GET` that declares no length. Then it is taken to have a body.
pub const STREAM_END_WAIT: Duration = Duration::from_millis(250);
/// After an upgrade, a connection goes on in the old process for this long, or for half of the grace,
/// before its client is asked to open another.
pub const HANDOVER_STAY: Duration = Duration::from_secs(30);
/// At a stop, each step towards a connection's end waits for four round trips, and at least this long.
pub const LEAST_GOAWAY_WAIT: Duration = Duration::from_millis(25);
/// A connection that the server has closed repeats that for three probe timeouts, and at most this long.
pub const CLOSING: Duration = Duration::from_secs(1);
/// A stateless reset goes to a client that has used an unknown ID for this long. A socket remembers so
/// many IDs, and QUIC makes no more than 50 resets a second.
pub const RESET_DELAY: Duration = Duration::from_secs(1);
pub const UNKNOWN_IDS: usize = 256;
/// How often a socket that is kept only for earlier processes looks whether they have ended.
pub const PREDECESSOR_CHECK: Duration = Duration::from_secs(1);
