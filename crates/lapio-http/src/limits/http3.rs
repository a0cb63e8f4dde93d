//! The fixed limits of HTTP/3. Those on resets and on control frames are HTTP/2's.

use super::{HEAD_BYTES, KIB};

/// A header block as it is sent. A longer one is refused by its frame's length, before it is read.
pub const BLOCK_BYTES: usize = HEAD_BYTES;
/// A frame on the control stream that has to be read whole. Browsers' longest is under 100 bytes.
pub const CONTROL_FRAME_BYTES: u64 = KIB as u64;
/// The empty and unknown frames of one request, each of which counts for its length and for
/// `OVERHEAD_FRAME_BYTES` more. The request's data earns the allowance back.
pub const STREAM_OVERHEAD_BYTES: u64 = 16 * KIB as u64;
pub const OVERHEAD_FRAME_BYTES: u64 = 64;
