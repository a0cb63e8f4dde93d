//! The fixed limits of HTTP/2, most of them defences against a client that costs more than it pays.

use std::time::Duration;

use super::{HEAD_BYTES, KIB, MIB};

/// Streams open at once on a connection.
pub const STREAMS: usize = 100;

/// Streams that a client may reset before they are answered, or have reset by its own fault, in each
/// `RESET_WINDOW`. Each stream that runs to its end takes one off the count.
pub const RESETS: u32 = 1000;
pub const RESET_WINDOW: Duration = Duration::from_secs(10);

/// Frames in a row that carry no request and no data: pings, settings, priorities, window updates,
/// empty and unknown frames. Useful work earns the allowance back, and so does time.
pub const OVERHEAD_FRAMES: u32 = 10_000;
pub const OVERHEAD_FRAMES_A_SECOND: u32 = 100;
/// The bytes of data that earn one such frame.
pub const BYTES_PER_OVERHEAD_FRAME: u32 = 256;

/// A header block as it is sent, and the frames that it may be split into.
pub const BLOCK_BYTES: usize = 2 * HEAD_BYTES;
pub const BLOCK_FRAMES: usize = 64;
/// A header block once decoded. Between `HEAD_BYTES` and this, only its own request is refused.
pub const EXPANDED_BYTES: usize = 8 * HEAD_BYTES;

/// What a client may send of a request's body before its handler reads. Every stream is sure of it.
pub const FIRST_WINDOW: u32 = 16 * KIB as u32;
/// What the streams that are being read share beyond that, and the most that one of them has in all.
pub const SHARED_WINDOW: u32 = MIB as u32;
pub const STREAM_WINDOW: u32 = 512 * KIB as u32;
/// The connection's window is renewed in steps of this size.
pub const WINDOW_STEP: u32 = 256 * KIB as u32;
/// Enough for all that the streams are granted, and for the 64 KiB that a client may send before it
/// has read the settings. So a stream that is not read never holds up one that is.
pub const CONNECTION_WINDOW: u32 =
    STREAMS as u32 * FIRST_WINDOW + SHARED_WINDOW + WINDOW_STEP + 64 * KIB as u32;
/// After a response, a body that nobody reads is taken in for between one and two of these.
pub const LINGER: Duration = Duration::from_secs(1);

/// Frames held for a socket that is busy with the last send. Past it, nothing more is read.
pub const BACKLOG_BYTES: usize = 4 * KIB;
/// Streams of one connection that may each hold chunks of a file from the loop's budget.
pub const READING_STREAMS: usize = 8;
/// The unsent bytes that the kernel may hold. What it holds can no longer be overtaken.
pub const UNSENT_BYTES: usize = 128 * KIB;

/// Progress is looked for this many times within a timeout.
pub const PROGRESS_CHECKS: u32 = 4;
/// How long a stop waits for the client to show that it has seen the first `GOAWAY`.
pub const GOAWAY_WAIT: Duration = Duration::from_secs(1);
/// After the last `GOAWAY`, how long the client may be silent, and how long it may take to close.
pub const FAREWELL_SILENCE: Duration = Duration::from_secs(1);
pub const FAREWELL: Duration = Duration::from_secs(10);

/// The places of a quota that one connection may hold once half of all are taken.
pub const SCARCE_SHARE: usize = 6;
/// How long a request waits for its connection's share, and how often it looks whether that has grown.
pub const SHARE_WAIT: Duration = Duration::from_secs(60);
pub const SHARE_RECHECK: Duration = Duration::from_secs(1);
/// The quota of open files for downloads is the limit on descriptors divided by this.
pub const DESCRIPTORS_PER_DOWNLOAD: usize = 4;
/// The same for WebSockets on streams, each of which takes two.
pub const DESCRIPTORS_PER_WEBSOCKET: usize = 16;
/// Once one sends no more, how long it may go on receiving.
pub const WEBSOCKET_LINGER: Duration = Duration::from_secs(2);
