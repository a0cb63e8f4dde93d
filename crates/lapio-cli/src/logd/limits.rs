//! Every size and wait that no flag sets. `docs/logd-operation.md` lists them for operators.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// What one connection may deliver before the next has its turn.
pub const READ_BYTES: usize = 64 * KIB;
/// The same, for a datagram socket.
pub const DATAGRAMS_PER_READ: usize = 64;
/// A read of this much is a burst: its sender may have more than the network has carried yet.
pub const BURST_BYTES: usize = 16 * KIB;
/// Asked of the kernel, which may grant less.
pub const UDP_BUFFER_BYTES: usize = 4 * MIB;
/// Connections that may wait to be accepted. The kernel may allow fewer.
pub const BACKLOG: usize = 4096;
/// Silence after which a connection is probed, so that those of dead hosts do not pile up.
pub const KEEPALIVE: Duration = Duration::from_secs(300);

/// Any connection may hold this much of an unfinished message...
pub const LONG_MESSAGE_BYTES: usize = 16 * KIB;
/// ...and this many may hold more. The others wait their turn.
pub const LONG_MESSAGES: usize = 64;
/// While they do, a sender has this long to finish its message.
pub const LONG_MESSAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection's first lines wait for a NUL that would make them one message.
pub const FIRST_MESSAGE_DELAY: Duration = Duration::from_millis(250);

/// The default of `--max-connections`, if there are descriptors for it...
pub const CONNECTIONS: usize = 100_000;
/// ...and with fewer than this, it is worth a warning.
pub const FEW_CONNECTIONS: usize = 4096;
/// Once the limit has held for this long, further senders no longer wait...
pub const FULL_PATIENCE: Duration = Duration::from_secs(5);
/// ...but are read and turned away, this many at a time.
pub const EXCESS_CONNECTIONS: usize = 8;

/// For a TLS handshake and a RELP `open` together.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A RELP sender with this much in acknowledgements that wait for a sync is not read.
pub const HELD_REPLY_BYTES: usize = 16 * KIB;
/// How long a closing connection waits for its sender to take the last replies.
pub const GOODBYE_PATIENCE: Duration = Duration::from_millis(500);
/// Connections for health and metrics. Past this, an idle one is closed.
pub const ADMIN_CONNECTIONS: usize = 16;
/// Descriptors that connections leave free: for rotation, reloading, reports, health checks and
/// turning senders away.
pub const SPARE_DESCRIPTORS: usize = 32;

/// The rest after a turn that found only a little TCP input...
pub const GATHER_DELAY: Duration = Duration::from_millis(1);
/// ...unless a datagram has come within this time.
pub const GATHER_HOLD_OFF: Duration = Duration::from_millis(100);

/// Records go to the writer once there is this much of them...
pub const CHUNK_BYTES: usize = 256 * KIB;
/// ...or the oldest has waited this long.
pub const CHUNK_DELAY: Duration = Duration::from_millis(10);
/// The most chunks that the writer takes at once, and so that share a sync.
pub const CHUNKS_PER_BATCH: usize = 16;
/// With this much unwritten, senders that can wait are not read.
pub const PAUSE_BYTES: usize = 8 * MIB;
/// The writer wakes the loop when it gets below this.
pub const RESUME_BYTES: usize = 4 * MIB;
/// With this much unwritten, UDP datagrams are dropped.
pub const DROP_BYTES: usize = 16 * MIB;

/// Between attempts to write to an output that fails.
pub const RETRY_DELAY: Duration = Duration::from_millis(250);
/// Between complaints about an output that keeps failing.
pub const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
/// An output that has taken nothing for this long fails the health check.
pub const UNHEALTHY_STALL: Duration = Duration::from_secs(10);
/// Between reports of dropped datagrams...
pub const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// ...and in that time, how many failed connections are reported.
pub const FAULTS_PER_REPORT: usize = 20;

/// After a signal to stop, a connection is read until it has been silent this long...
pub const STOP_QUIET: Duration = Duration::from_millis(100);
/// ...and this long has passed since its last burst, which allows for three retransmissions...
pub const STOP_AFTER_BURST: Duration = Duration::from_secs(2);
/// ...or for at most this long, not counting its waits for the output...
pub const STOP_LINGER: Duration = Duration::from_secs(5);
/// ...or for this much, which is more than the buffers of both ends hold by default.
pub const STOP_LINGER_BYTES: usize = 64 * MIB;
/// A sender that is still sending after this long gets a FIN.
pub const STOP_HINT: Duration = Duration::from_secs(1);
/// A stop is abandoned when the output has taken nothing for this long...
pub const STOP_STALL: Duration = Duration::from_secs(60);
/// ...or for this long, after a second signal.
pub const STOP_STALL_HURRIED: Duration = Duration::from_secs(1);
