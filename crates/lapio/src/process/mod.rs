//! Child processes. Their piped streams are [pipes](crate::pipe), with the five promises, and
//! waiting for one takes no thread.
//!
//! ```
//! use lapio::process::{Command, Stdio};
//!
//! let mut sort = Command::new("sort").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().wait()?;
//! drop(sort.stdin.take().unwrap().send("pear\napple\n")); // still sent, and then closed
//! let first = sort.stdout.as_ref().unwrap().recv_until("\n", 100).wait()?;
//! assert!(first.starts_with(b"apple"));
//! assert!(sort.wait().wait()?.success());
//! # std::io::Result::Ok(())
//! ```
//!
//! A child that is dropped while it runs is reaped when it ends, so it leaves no zombie. That takes
//! a handler for `SIGCHLD` and one thread for all such children. So does every child on macOS and
//! FreeBSD, and on Linux where `pidfd_open` is forbidden. The simulator runs no processes.

mod child;
mod command;

pub use child::Child;
pub use command::Command;
#[doc(no_inline)]
pub use std::process::{ExitStatus, Output, Stdio};
