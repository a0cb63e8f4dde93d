//! Every size and wait that no flag sets. `docs/logd-operation.md` lists them for operators.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// What one connection may deliver before the next has its turn.
pub const READ_BYTES: usize = 64 * KIB;
/// This much of its start is read even while the outputs are behind, to see whether it has any.
pub const PEEKED_BYTES: usize = 2 * KIB;
/// The default of `--max-frame`.
pub const FRAME_BYTES: usize = MIB;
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
pub const HELD_REPLY_BYTES: usize = 256 * KIB;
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

/// Records go to an output once there is this much of them, which with the last fits 256 KiB...
pub const CHUNK_BYTES: usize = 248 * KIB;
/// ...or the oldest has waited this long.
pub const CHUNK_DELAY: Duration = Duration::from_millis(10);
/// With this much unwritten, senders that can wait are not read.
pub const PAUSE_BYTES: usize = 8 * MIB;
/// With this much unwritten, UDP datagrams are dropped.
pub const DROP_BYTES: usize = 16 * MIB;
/// A template has this many times as much, since going round thousands of files takes a while.
pub const TEMPLATE_FACTOR: usize = 4;

/// The defaults of `--sync-interval`, `--max-files` and `--max-open-files`.
pub const SYNC_INTERVAL: Duration = Duration::from_secs(1);
pub const FILES: usize = 100_000;
pub const OPEN_FILES: usize = 2048;
/// How many of a template's files are written at once.
pub const FILES_AT_ONCE: usize = 64;
/// With more files than this to sync, one sync of their file system does for all.
pub const SEPARATE_SYNCS: usize = 32;
/// An open file that has not been written for this long gives its descriptor to another.
pub const IDLE_FILE: Duration = Duration::from_secs(10);
/// An earlier day's file is compressed once it has not been written for this long.
pub const SETTLED_FILE: Duration = Duration::from_secs(60);

/// The default of `--queue-size`.
pub const QUEUE_BYTES: u64 = 1 << 30;
/// A queue starts a new file at this size, or at an eighth of its own if that is less.
pub const SEGMENT_BYTES: u64 = 16 << 20;
/// What a relay has open: two of those, the cursor and the connection.
pub const QUEUE_DESCRIPTORS: usize = 4;
/// What is read from a queue, and sent, at once.
pub const FORWARD_BYTES: usize = 256 * KIB;
/// With this many messages unacknowledged, no more are sent by RELP.
pub const FORWARD_WINDOW: usize = 8192;
/// For the connection to the next server, and its handshakes.
pub const FORWARD_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that takes nothing for this long is connected to afresh.
pub const FORWARD_TIMEOUT: Duration = Duration::from_secs(300);
/// The wait after a failure starts at [`RETRY_DELAY`], and doubles up to this.
pub const FORWARD_RETRY: Duration = Duration::from_secs(4);
/// Plain syslog has no acknowledgement, so a message counts as taken once TCP has delivered it and
/// the connection has lasted this much longer.
pub const FORWARD_GRACE: Duration = Duration::from_secs(1);
/// How long a stop goes on forwarding. The rest waits in the queue for the next start.
pub const FORWARD_GOODBYE: Duration = Duration::from_secs(1);
/// Between writes of a queue's cursor.
pub const CURSOR_INTERVAL: Duration = Duration::from_millis(50);

/// How long a start waits for its Unix socket or its queue. Linux takes a killed process's io_uring
/// apart in the background, and until then its files stay open.
pub const PREDECESSOR_PATIENCE: Duration = Duration::from_millis(500);
/// How often it tries meanwhile.
pub const PREDECESSOR_RETRY: Duration = Duration::from_millis(5);

/// Between attempts to write to an output that fails.
pub const RETRY_DELAY: Duration = Duration::from_millis(250);
/// Between complaints about an output that keeps failing.
pub const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
/// An output that has taken nothing for this long fails the health check.
pub const UNHEALTHY_STALL: Duration = Duration::from_secs(10);
/// So does a datagram that was dropped within this time.
pub const UNHEALTHY_DROP: Duration = Duration::from_secs(5);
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
/// How long a stop waits for another connection or datagram...
pub const STOP_GLANCE: Duration = Duration::from_millis(5);
/// ...and the most datagrams that it reads, which is more than a socket's buffer holds.
pub const STOP_DATAGRAMS: usize = 1 << 17;
/// A sender that is still sending after this long gets a FIN.
pub const STOP_HINT: Duration = Duration::from_secs(1);
/// A stop is abandoned when the output has taken nothing for this long...
pub const STOP_STALL: Duration = Duration::from_secs(60);
/// ...or for this long, after a second signal.
pub const STOP_STALL_HURRIED: Duration = Duration::from_secs(1);
