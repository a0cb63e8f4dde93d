//! A deterministic simulator: unchanged lapio code, as several hosts in one thread, with a virtual
//! clock, network and disks. It needs the `sim` feature.
//!
//! One seed decides task order, latency, short transfers and every fault, so a failure happens
//! again whenever its seed is run. `LAPIO_SEED` replays one, with a trace.
//!
//! ```
//! use lapio::fs::{self, File};
//! use lapio::sim::{Host, Simulator};
//!
//! Simulator::new().check(0..100, async || {
//!     let host = Host::new("db");
//!     let save = host.spawn(async || {
//!         let file = File::create("/state").await?;
//!         file.write_at(0, "saved").await?;
//!         file.sync_all().await?;
//!         fs::sync_dir("/").await // without this, some seed loses the file
//!     });
//!     save.await.unwrap().unwrap();
//!     host.crash();
//!     let load = host.spawn(async || File::open("/state").await?.read_at(0, 100).await);
//!     assert_eq!(load.await.unwrap().unwrap(), b"saved");
//! });
//! ```
//!
//! [`testing`](crate::testing) has the marks that go in a program's own code.
//!
//! # What replays
//!
//! | The program uses | Linux on x86-64 and AArch64 | Elsewhere |
//! |---|---|---|
//! | lapio, and `sim::random` | replays | replays |
//! | `Instant`, `SystemTime` | the host's virtual clocks | real: use `lapio::time::now` and `system_time` |
//! | `HashMap`, `HashSet`, `rand`, `getrandom`, `fastrand`, `Uuid::new_v4` | from the seed | real |
//! | `tokio::select!`, `futures::select!`, `tokio::sync` | from the seed | `watch` and the macros vary, unless `biased` |
//! | statics that a run changes: a counter, a cache, the state behind `Uuid::now_v7` | replay with `Simulator::isolated` | carry over from run to run |
//!
//! This needs no patched crate and no flag. Each run has a new thread, for which the caller waits,
//! so the scenario can borrow what a scoped thread can, and has thread-locals of its own. The
//! feature links in its own `getrandom`, `clock_gettime`, `nanosleep`, `clock_nanosleep`,
//! `syscall`, `epoll_wait` and `epoll_ctl`. They answer from the run on that thread and in its
//! blocking calls, and pass every other thread's calls on, so the rest of the process keeps real
//! time and real randomness. They cannot be linked beside another crate's, such as madsim's.
//!
//! - **What a run draws is no secret.** A key that it makes and leaves in a static is known to
//!   whoever knows the seed. Keep the feature in `[dev-dependencies]`.
//! - The clocks stand still during a turn. `thread::sleep` and a timed wait take real time, and
//!   move their host's clocks as far. So does a loop that only watches the clock, by 1 µs a reading
//!   after 100,000. An `Instant` from outside the run cannot be compared with one from inside.
//! - A lazy static is made in the first run that uses it, from that run's seed. If making it draws
//!   randomness, as making a `HashMap` does, what the same poll draws afterwards shifts as well.
//!
//! `Simulator::new().isolated().check(..)` cures the last, and all else that statics carry over. It
//! starts the test program again for the calling test alone, and forks that for each run. So what
//! the test does before `check` is done twice, and changes to captured variables are lost. A test
//! that leaves another thread running is refused, since a fork would take that thread's locks and
//! reuse its stack.
//!
//! # Faults and crashes
//!
//! [`Faults`] has the chances. Chance spares the clocks and the turns of `main`. A slow link drops
//! datagrams that would queue for more than 10 s. At a crash:
//!
//! - Each write that no sync has covered is kept, lost, or torn at 512-byte sectors, whatever
//!   became of the others. Closing a file syncs nothing.
//! - Each create, rename or remove is kept or lost, until its folder is synced (`fs::sync_dir`).
//! - Tasks are dropped, but their destructors reach neither the disk nor the network, and no
//!   callback runs. A peer gets no FIN. If it sends, it times out, or is reset once the host is up
//!   again.
//!
//! # Shrinking a failure
//!
//! [`Simulator::check`] takes faults away for as long as the seed fails at the same place with the
//! same message, numbers aside.
//!
//! - A crash and a kill always stay, since the scenario goes on to restart the host. What a crash
//!   did to each unsynced write can be taken away, and so can every other fault, by chance or by
//!   call.
//! - Taking one away shifts all later timing, so each is tried under eight orders of events. The
//!   shortened run may therefore differ in its timing from the seed's own.
//! - It stops after 1,000 runs or a million turns, and says so. A scenario's own prints and side
//!   effects happen in each of those runs.
//! - If the second run differs from the first, the report says `DOES NOT REPLAY`, and shows the
//!   first event in which they part, as each run had it. No story follows, unless only the bytes of
//!   messages differ. Of a long trace, the first 16 MiB are compared line by line and the middle by
//!   a hash.
//!
//! # Whole programs
//!
//! On Linux a `main` may use `host_tokio`, and `Simulator::runtime` does that for every host.
//! tokio's tasks, timers and channels are then simulated too. `compat::fs` always uses the host's
//! disk.
//!
//! With the feature on, `LAPIO_BACKEND=sim` gives a plain `lapio::run` one simulated host with no
//! faults, on seed 0 or `LAPIO_SEED`. Its disk starts as a copy of the real one, and **what it
//! writes is gone when it exits**. `std`'s clocks and outside randomness stay real there. `sim` is
//! never picked unless it is named.
//!
//! # What is not simulated
//!
//! | Thing | What happens |
//! |---|---|
//! | `std`'s sockets and files; the Reactor | They work for real, and can keep a seed from replaying. |
//! | tokio's sockets and blocking calls, `tokio::fs` among them | The run fails, and says what to use instead. |
//! | Chance from `/dev/urandom`, the processor or addresses in memory | It stays real. That includes the default hashers of `hashbrown` and `ahash`, and `aws-lc` under TLS, whose bytes differ from run to run. Give it an Ed25519 or RSA key: an ECDSA signature varies in length too. |
//! | Other threads | They have real time and randomness. The clock does not wait for them, and waiting only for one is reported as a deadlock. |
//! | `spawn_blocking` | The call runs at a moment that the seed picks, while the simulation stands still. Its own I/O is real. It must not wait for a task: after 30 real seconds it is reported as hung. |
//! | A lapio socket or file from another host | Using or dropping it panics. |
//! | Statics and thread-locals | All hosts share them, and a crash does not clear them. |
//! | `from_std`, `into_std`, foreign descriptors, child processes, `Workers`, `compat::fs`'s `set_times`, standard input, multicast | They are refused with an error. |
//! | Standard output | It goes to the real stream. |
//! | Permissions | A mode is kept, under a umask of 022, but refuses nobody. Modes and times are durable at once. |
//! | IPv6 between hosts, IPv4-mapped addresses, ICMP | There are none. A Unix socket's path is not a file, and its datagram queue holds 4,096 messages. Keepalive notices a crash, but not a partition. |

mod failure;
mod host;
mod program;
mod running;
mod search;
mod simulator;

pub use failure::Failure;
pub use host::{Host, Process};
pub use lapio_driver::proactor::sim::Faults;
pub use lapio_driver::proactor::sim::fiber::Main;
pub use simulator::Simulator;

use std::fmt::Display;
use std::ops::Range;

/// A number in `range`, decided by the seed.
///
/// # Panics
///
/// Outside a simulation, or if `range` is empty.
#[track_caller]
pub fn random(range: Range<u64>) -> u64 {
    assert!(!range.is_empty(), "there is no number in {range:?}");
    let run = running::current();
    range.start + run.world.random(run.host.get(), range.end - range.start)
}

/// Changes the faults of the running simulation, such as to set a scenario up in peace.
///
/// # Panics
///
/// Outside a simulation.
#[track_caller]
pub fn set_faults(faults: Faults) {
    running::current().world.set_faults(faults);
}

/// Turns every [`buggify`](crate::testing::buggify) point off, or on again, such as to let a
/// scenario end in peace. A run starts with them on, whatever its faults.
///
/// # Panics
///
/// Outside a simulation.
#[track_caller]
pub fn set_buggify(is_on: bool) {
    running::current().buggifies.set(is_on);
}

/// Adds a line to the trace, under the caller's host. Outside a simulation it does nothing.
pub fn note(text: impl Display) {
    running::if_any(|run| run.world.note(run.host.get(), || text.to_string()));
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/testing.md")]
struct Guide;
