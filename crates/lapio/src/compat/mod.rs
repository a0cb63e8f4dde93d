//! Running libraries that were written for tokio, futures or hyper, and lapio's files in a tokio program.
//!
//! | Feature | Gives |
//! |---|---|
//! | `tokio` | `fs`, which stands in for `tokio::fs` and needs no loop |
//! | `tokio` | tokio's `AsyncRead`, `AsyncBufRead` and `AsyncWrite` for [`Io`] |
//! | `tokio` | `Builder::host_tokio` and `attach_to_tokio`, which put both runtimes on one thread |
//! | `futures-io` | the same three traits of futures, for [`Io`] |
//! | `hyper` | hyper's `Read` and `Write` for [`Io`]; `Executor`, `LocalExecutor` and `Timer` |
//!
//! Those libraries expect I/O and timers to be `Send`, so the rest of what is here belongs to the loop that made
//! it, its *home*, and works on any thread. At home it calls the loop directly. Elsewhere each
//! operation makes a trip through the home loop, which is slower, and needs that loop to be turning.
//!
//! Once that thread has exited, reads and flushes fail. [`Io`] accepts at most 64 KiB ahead of the
//! kernel, and a flush waits for that, so a write's error may show only at the next write or flush.

#[cfg(feature = "tokio")]
pub mod fs;
#[cfg(feature = "futures-io")]
mod futures;
mod home;
#[cfg(feature = "hyper")]
mod hyper;
mod io;
mod target;
mod this_thread;
#[cfg(feature = "tokio")]
mod tokio;

#[cfg(feature = "hyper")]
pub use hyper::{Executor, LocalExecutor, Timer};
pub use io::Io;
pub use this_thread::{OnThisThread, on_this_thread};
#[cfg(feature = "tokio")]
pub use tokio::attach_to_tokio;
