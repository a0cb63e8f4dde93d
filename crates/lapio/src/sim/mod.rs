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
//! On Linux the seed also decides `std`'s clocks, a `HashMap`'s order, `rand`, and the choices of
//! `tokio::select!` and `futures::select!`, so code that uses them replays as it is. Elsewhere, take
//! time from [`time::now`](crate::time::now) and chance from [`random`]. Threads, and I/O that does
//! not go through lapio, are not simulated. Hosts share statics and thread-locals, which a crash
//! does not clear. [`testing`](crate::testing) has the marks that go in a program's own code.

mod failure;
mod host;
mod program;
mod running;
mod search;
mod simulator;

pub use failure::Failure;
pub use host::{Host, Process};
pub use lapio_driver::proactor::sim::Faults;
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
