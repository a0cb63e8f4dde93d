//! What the contestants and the loads share, so that all are timed alike.
//!
//! Each program prints its figures as one JSON object, which `bench/run` reads.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

pub const BLOCK: usize = 4096;

/// The command line's argument at `position`, counting from one.
pub fn argument<T: FromStr<Err: Debug>>(position: usize) -> T {
    let word = std::env::args().nth(position);
    let word = word.unwrap_or_else(|| panic!("argument {position} is missing"));
    word.parse().unwrap_or_else(|error| panic!("argument {position}, {word:?}: {error:?}"))
}

pub fn seconds_argument(position: usize) -> Duration {
    Duration::from_secs_f64(argument(position))
}

pub fn loopback_argument(position: usize) -> SocketAddr {
    let address: SocketAddr = argument(position);
    assert!(address.ip().is_loopback(), "load goes to loopback only");
    address
}

/// The CPU time of a process (0 is this one), with its exited threads and io_uring's workers.
pub fn cpu_time(pid: i32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the variable that it is given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    assert!(read, "process {pid} has gone");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
