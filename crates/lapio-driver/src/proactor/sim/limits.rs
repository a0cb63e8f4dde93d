//! The sizes and the waits of the virtual world, in one place.

use std::time::Duration;

/// The shortest and the longest that something takes.
pub type Span = (Duration, Duration);

const fn micros(least: u64, most: u64) -> Span {
    (Duration::from_micros(least), Duration::from_micros(most))
}

/// One turn of a loop. Without it, a task that only yields would stop the clock.
pub const TURN: Span = micros(1, 10);
/// A packet's way from one socket to another.
pub const PACKET: Span = micros(10, 300);
/// A file operation, a name lookup or a blocking call.
pub const WORK: Span = micros(20, 1_000);
/// A cancel that does not take effect at once.
pub const LATE_CANCEL: Span = micros(1, 500);
/// What a stall adds to a packet or to a piece of work.
pub const STALL: Span = micros(1_000, 500_000);
/// A partition, a slow link, a pause or a full disk that came about by chance.
pub const OUTAGE: Span = micros(1_000, 5_000_000);
/// What a link that is slow by chance adds to each packet.
pub const SLOW_LATENCY: Span = micros(1_000, 200_000);
/// Its bytes a second are the slowest rate, doubled fewer than this many times: up to 1 MiB.
pub const SLOWEST_RATE: u64 = 8 << 10;
pub const SLOW_RATES: u64 = 8;
/// A slow link drops a datagram that would wait for longer than this.
pub const LINK_QUEUE: Duration = Duration::from_secs(10);
/// What a segment can always carry, however slow its link.
pub const SEGMENT: usize = 1460;
/// How far a calendar clock jumps by chance.
pub const CLOCK_JUMP: Span = micros(1_000, 60_000_000);
/// How far a clock's rate drifts by chance, in parts per million.
pub const DRIFT: u64 = 100_000;
/// A longer pause or latency is cut to this, which an `Instant` can hold.
pub const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// The first and the longest pause before TCP tries again.
pub const RETRANSMIT: Span = micros(200_000, 120_000_000);

/// Tries before a connect, and then an open stream, times out: about 100 seconds, and 15 minutes.
pub const CONNECT_TRIES: u32 = 9;
pub const SEND_TRIES: u32 = 16;
/// The default size of each of a socket's two buffers, and the most that it can be set to.
pub const SOCKET_BUFFER: usize = 128 << 10;
pub const MAX_SOCKET_BUFFER: usize = 4 << 20;
/// Connections that may wait for an accept, and datagrams for a receive.
pub const BACKLOG: usize = 4096;
pub const MAX_DATAGRAM: usize = 65_507;
/// The first of the ports that are handed out for port 0.
pub const FIRST_FREE_PORT: u16 = 32_768;
/// Hosts are numbered within 10.0.0.0/16.
pub const HOSTS: usize = 65_534;

/// The default size of a host's disk.
pub const DISK: u64 = 1 << 30;
/// What a disk writes whole or not at all.
pub const SECTOR: u64 = 512;
/// The real time that a blocking call gets before it counts as hung.
pub const BLOCKING_CALL: Duration = Duration::from_secs(30);
/// Readings of `std`'s clocks that take no time, in one turn, and what each further one takes.
pub const FREE_READINGS: u32 = 100_000;
pub const READING: Duration = Duration::from_micros(1);
/// The stack of a run's thread: what a main thread commonly has.
pub const STACK: usize = 8 << 20;
/// The monotonic clock at the start. It is far from zero, so that an `Instant` can be moved back.
pub const UPTIME: Duration = Duration::from_secs(1_000_000);
/// The calendar clock at the start, from the Unix epoch: 1 January 2024.
pub const CALENDAR: Duration = Duration::from_secs(1_704_067_200);
/// The most datagrams that one receive brings.
pub const DATAGRAMS_AT_ONCE: usize = 32;
