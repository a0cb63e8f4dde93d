//! The system calls behind the Proactor, and the values that they take and give. Each platform offers
//! the same functions.

pub(crate) mod datagram;
mod dir_scan;
mod error;
mod exit;
mod file_info;
mod handle;
mod heap;
#[cfg(not(target_os = "linux"))]
pub(crate) mod opaque_cache;
pub(crate) mod process;
mod processor;
mod signal_info;
pub(crate) mod socket;
mod socket_info;
mod splice;
pub mod std_file;
#[cfg(unix)]
mod unix;
pub(crate) mod whole_file;
#[cfg(windows)]
mod windows;

pub use datagram::{Datagram, Envelope, Segment, segments};
pub use dir_scan::*;
pub use error::{copy_error, explained};
pub use exit::{at_exit, is_process_ending};
pub use file_info::*;
pub use handle::*;
pub use heap::trim_heap;
pub use platform::*;
pub use process::{KillGuard, Process, Spawned};
pub use processor::load_soon;
pub use signal_info::*;
pub use socket::bind_socket;
pub use socket_info::*;
pub use splice::Spliced;
pub(crate) use splice::Splicer;
#[cfg(unix)]
use unix as platform;
#[cfg(windows)]
use windows as platform;

#[cfg(not(target_os = "linux"))]
pub(crate) fn sync_file_system(_: &Handle) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
