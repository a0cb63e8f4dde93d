//! The fixed limits of the reverse proxy. Counts apply to one set of backends on one loop.

use std::time::Duration;

/// Requests and tunnels under way. More are answered with 503.
pub const EXCHANGES: usize = 10_000;
/// Unused connections that are kept to each backend.
pub const IDLE_CONNECTIONS: usize = 256;
/// How long one is kept. Node, Apache and uvicorn close theirs after 5 s, and a request that crosses
/// such a close cannot always be sent again.
pub const IDLE_TIME: Duration = Duration::from_secs(4);
/// How often those that have expired, or that the backend has closed, are looked for.
pub const IDLE_SWEEP: Duration = Duration::from_secs(1);
/// How long a backend that fails gets no requests, if there is another.
pub const REST: Duration = Duration::from_secs(5);
/// Failed requests in a row that earn a rest. A connection that cannot be made earns one at once.
pub const FAILURES_BEFORE_REST: u32 = 3;
/// Responses such as `103 Early Hints` before the final one.
pub const INTERIM_RESPONSES: usize = 32;
/// How long a WebSocket may carry nothing in either direction.
pub const TUNNEL_SILENCE: Duration = Duration::from_secs(60 * 60);
/// The ways in which backends might read one path. A path with more is refused.
pub const SPELLINGS: usize = 32;
