//! The calls that Windows makes its own way. What is overlapped is in the `iocp` backend.

pub(crate) mod attributes;
pub(super) mod child;
mod cores;
mod delivery;
mod descriptor;
pub(crate) mod file;
mod metadata;
mod open;
pub(crate) mod pipe;
mod real_path;
pub(crate) mod signal;
pub(crate) mod stream;
mod watcher;

pub(crate) use super::opaque_cache::{CacheKnowledge, read_whole_cached, send_cached, send_file};
pub(crate) use super::opaque_cache::{copy_cached, lane_of_cached_copy};
pub(crate) use super::opaque_cache::{id_of_open, prefetch, read_into_cached};
pub(crate) use super::opaque_cache::{is_cached, metadata_cached, open_cached, read_cached};
pub(crate) use super::opaque_cache::{location_of, open_regular_cached, std_metadata_cached};
pub use cores::pin_thread;
pub(crate) use delivery::unacknowledged;
pub(crate) use descriptor::{Descriptor, close};
pub(crate) use file::allocate;
pub use watcher::Watcher;

use crate::os::{Handle, HandleKind};
use socket2::{Domain, Socket, Type};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrInvalid, HandleOrNull, OwnedHandle, OwnedSocket};
use std::path::Path;
use windows_sys::Win32::Foundation::{
    ERROR_NO_SYSTEM_RESOURCES, ERROR_NOT_ENOUGH_MEMORY, ERROR_TOO_MANY_OPEN_FILES, HANDLE,
};
use windows_sys::Win32::Networking::WinSock::{WSAEMFILE, WSAENOBUFS};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_STANDARD_INFO, FileStandardInfo, GetFileInformationByHandleEx,
};
use windows_sys::core::BOOL;

/// Takes over a socket, and makes it non-blocking.
pub fn adopt(socket: impl Into<OwnedSocket>, kind: HandleKind) -> io::Result<Handle> {
    let socket = Socket::from(socket.into());
    socket.set_nonblocking(true)?;
    Ok(Handle::new(socket, kind))
}

/// Gives up a socket, made blocking again, as one of `std`'s types.
pub fn disown<T: From<OwnedSocket>>(handle: Handle) -> io::Result<T> {
    let descriptor::Object::Socket(socket) = handle.into_descriptor()?.object else {
        unreachable!("only sockets are given up")
    };
    socket.set_nonblocking(false)?;
    Ok(OwnedSocket::from(socket).into())
}

#[cfg(feature = "sim")]
pub(crate) fn symlink_refusal() -> io::Error {
    use windows_sys::Win32::Foundation::ERROR_REPARSE_POINT_ENCOUNTERED;
    io::Error::from_raw_os_error(ERROR_REPARSE_POINT_ENCOUNTERED as i32)
}

/// Whether the process or the system is out of handles or memory, which passes.
pub fn is_exhaustion(error: &io::Error) -> bool {
    let system = [ERROR_TOO_MANY_OPEN_FILES, ERROR_NOT_ENOUGH_MEMORY, ERROR_NO_SYSTEM_RESOURCES];
    matches!(error.raw_os_error(), Some(WSAEMFILE | WSAENOBUFS))
        || system.into_iter().any(|code| is(error, code))
}

pub(crate) fn prepare() {}

/// Whether an open file goes when its last handle does.
pub(crate) fn is_deleted(file: &impl AsRawHandle) -> bool {
    let (file, mut info) = (file.as_raw_handle(), FILE_STANDARD_INFO::default());
    let (to, size) = (std::ptr::from_mut(&mut info).cast(), size_of_val(&info) as u32);
    // SAFETY: the handle is open, and the call writes at most `size` bytes to `info`.
    let asked = unsafe { GetFileInformationByHandleEx(file, FileStandardInfo, to, size) };
    check(asked).is_ok() && (info.DeletePending || info.NumberOfLinks == 0)
}

/// Stands for the drive or the share that `path` names: good enough to choose a queue by.
pub(crate) fn device_of(path: &Path) -> u64 {
    let drive = path.components().next().filter(|_| path.is_absolute());
    BuildHasherDefault::<DefaultHasher>::new().hash_one(drive)
}

pub(crate) fn new_socket(domain: Domain, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(domain, kind, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

pub(crate) fn socket_path(_: &socket2::SockAddr) -> Option<&Path> {
    None
}

pub(crate) fn is(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code as i32)
}

/// The result of a call that returns zero for failure.
pub(crate) fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The result of a Winsock call, which returns zero for success.
pub(crate) fn check_winsock(code: i32) -> io::Result<()> {
    check((code == 0).into())
}

/// The result of a call that makes a handle, whichever way it spells failure.
///
/// # Safety
///
/// That call has just returned `handle`.
pub(crate) unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: nothing else owns a new handle.
    let handle = unsafe {
        match handle.is_null() {
            true => HandleOrNull::from_raw_handle(handle).try_into().ok(),
            false => HandleOrInvalid::from_raw_handle(handle).try_into().ok(),
        }
    };
    handle.ok_or_else(io::Error::last_os_error)
}
