//! Overlapped I/O: an operation starts when you call it, and dropping it never loses a byte.
//!
//! Starting is separate from waiting, so one task keeps the disk and the network busy at once:
//!
//! ```
//! use lapio::{fs::File, net::TcpStream};
//!
//! async fn stream_file(file: &File, socket: &TcpStream) -> std::io::Result<u64> {
//!     const CHUNK: usize = 256 << 10;
//!     let (mut sent, mut next) = (0, file.read_at(0, CHUNK));
//!     loop {
//!         let chunk = next.await?;
//!         if chunk.is_empty() {
//!             return Ok(sent);
//!         }
//!         sent += chunk.len() as u64;
//!         next = file.read_at(sent, CHUNK); // the disk starts here...
//!         socket.send(chunk).await?; // ...and works while this is sent
//!     }
//! }
//! ```
//!
//! # The five promises
//!
//! 1. **It starts at the call.** The kernel or a pool thread has the first step of a send, a
//!    connect or a file operation when the call returns. [`batch`] holds them back.
//! 2. **Wait anywhere.** An [`Op`] borrows nothing: await it, block on it with [`Op::wait`], or
//!    give it a callback with [`Op::on_complete`].
//! 3. **Call order is wire order.** A stream's sends go out whole and in order, and its receives
//!    are served in order. A file's sync waits for the writes called before it.
//! 4. **Dropping loses nothing.** A dropped receive leaves its bytes in the stream, and a dropped
//!    send or write still completes. **So a send that timed out must not be sent again.**
//! 5. **The loop does not wait for a disk.** Work done at the call is bounded, and one slow disk
//!    holds up nothing else.
//!
//! Each thread has its own loop. Sockets, files, operations and tasks stay on the thread that made
//! them; a [`Buf`], a waker and a [`runtime::Handle`] may go anywhere.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

#[cfg(any(feature = "futures-io", feature = "hyper", feature = "tokio"))]
pub mod compat;
mod engine;
pub mod framing;
pub mod fs;
pub mod net;
mod op;
#[cfg(unix)]
pub mod os;
pub mod pipe;
pub mod proactor;
pub mod process;
pub mod reactor;
pub mod runtime;
pub mod server;
pub mod signal;
#[cfg(feature = "sim")]
pub mod sim;
pub mod stdio;
pub mod task;
pub mod testing;
pub mod time;
#[cfg(feature = "tls")]
pub mod tls;

pub use lapio_driver::buf::{Buf, BufMut};
pub use op::Op;
pub use runtime::entry::{batch, defer, drain, run};
pub use task::{spawn, spawn_blocking};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
