//! What differs between platforms: signals, local sockets, files and limits.

#[cfg(unix)]
mod local;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(windows)]
pub use windows::*;
#[cfg(unix)]
pub use {local::local_sockets, unix::*};

/// What a signal asks for.
#[cfg_attr(windows, allow(dead_code))]
pub enum Request {
    /// Open the output's files again.
    Reopen,
    /// That, and read the certificates again.
    Reload,
    /// What `lapio serve` does at SIGUSR2. A signal that is meant for that must not kill logd.
    Upgrade,
    Stop,
}

/// A local socket, and what to call it.
pub type NamedSocket = (Box<dyn super::input::DatagramSocket>, String);
