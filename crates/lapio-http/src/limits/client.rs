//! The fixed limits of the client, and of the proxy where it speaks HTTP/2.

use std::time::Duration;

use super::{KIB, MIB};

/// Origins whose connections one client keeps. The one that was used least lately makes way.
pub const ORIGINS: usize = 1024;
/// How long it keeps an unused connection. Many load balancers close theirs after 60 s.
pub const IDLE_TIME: Duration = Duration::from_secs(50);
/// What is decompressed in one go, before the loop's other tasks get a turn.
#[cfg(feature = "compress")]
pub const DECOMPRESSED_BYTES: usize = 64 * KIB;

// HTTP/2.

/// Requests under way on one connection, if the server allows so many.
pub const STREAMS: usize = 256;
/// The unread bytes of one response, for the client and for the proxy.
pub const WINDOW: u32 = 4 * MIB as u32;
pub const PROXY_WINDOW: u32 = 16 * KIB as u32;
/// What the proxy adds for a large response, while a loop's budget for that lasts.
pub const WIDENING: u32 = 496 * KIB as u32;
pub const WIDENING_BUDGET: usize = 16 * MIB;
/// Data up to this size is copied out of the block that it came in, and so is all that follows once a
/// stream has `SHARED_BYTES` unread.
pub const SMALL_DATA_BYTES: usize = 4 * KIB;
pub const SHARED_BYTES: usize = 512 * KIB;
/// Uploads wait while this much has gathered for the socket.
pub const OUTPUT_BYTES: usize = 120 * KIB;
/// Answers to pings and settings that may gather for a server that does not read.
pub const UNREAD_REPLIES: usize = 10_000;
/// The start of a streamed body that is kept until the response, in case the server refuses it.
pub const REPLAY_BYTES: usize = 64 * KIB;
/// How often a request is sent again that the server has refused unread.
pub const REFUSALS: usize = 5;
