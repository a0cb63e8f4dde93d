//! What differs between platforms: signals, local sockets and limits.

#[cfg(unix)]
mod local;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use local::{LocalSocket, local_sockets};
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// A local socket, and what to call it.
pub type NamedSocket = (LocalSocket, String);
