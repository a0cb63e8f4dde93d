//! What all Unix systems share. `linux` and `bsd` have what each does its own way.

pub(crate) mod attributes;
#[cfg(not(target_os = "linux"))]
mod bsd;
pub(super) mod child;
mod cores;
pub(crate) mod file;
#[cfg(target_os = "linux")]
mod linux;
mod metadata;
pub(crate) mod pipe;
pub(crate) mod signal;
mod sigpipe;
pub(crate) mod stream;

#[cfg(not(target_os = "linux"))]
pub(crate) use bsd::*;
pub use cores::pin_thread;
#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(target_os = "linux")]
pub use linux::{has_dirty_pages, write_back_pages};

use crate::os::{Handle, HandleKind};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::path::Path;

pub(crate) type Descriptor = OwnedFd;

/// Takes over a stream or a socket, and makes it non-blocking unless `kind` is `Blocking`.
pub fn adopt(descriptor: impl Into<OwnedFd>, kind: HandleKind) -> io::Result<Handle> {
    let descriptor = descriptor.into();
    if kind != HandleKind::Blocking {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
    }
    Ok(Handle::new(descriptor, kind))
}

/// Gives up a socket or a pipe, made blocking again, as one of `std`'s types.
pub fn disown<T: From<OwnedFd>>(handle: Handle) -> io::Result<T> {
    let descriptor = handle.into_descriptor()?;
    rustix::io::ioctl_fionbio(&descriptor, false)?;
    Ok(descriptor.into())
}

/// A handle to wait on someone else's descriptor with. It leaves the descriptor's mode alone.
pub fn duplicate(descriptor: BorrowedFd<'_>) -> io::Result<Handle> {
    Ok(Handle::new(descriptor.try_clone_to_owned()?, HandleKind::Pipe))
}

/// The descriptor behind a handle.
pub fn borrow(handle: &Handle) -> BorrowedFd<'_> {
    handle.descriptor().as_fd()
}

#[cfg(feature = "sim")]
pub(crate) fn symlink_refusal() -> io::Error {
    io::Error::from_raw_os_error(libc::ELOOP)
}

/// Whether the process or the system is out of descriptors or memory, which passes.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

pub(crate) fn socket_path(address: &socket2::SockAddr) -> Option<&Path> {
    address.as_pathname()
}

/// Whether an open file has lost its last name.
pub(crate) fn is_deleted(file: &impl AsFd) -> bool {
    rustix::fs::fstat(file).is_ok_and(|status| status.st_nlink == 0)
}

/// Unlike dropping, this reports what a network file system only finds out at the close.
pub(crate) fn close(descriptor: Descriptor) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again whatever the result.
    match unsafe { libc::close(descriptor.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
