//! What Linux does its own way, mostly to learn that a call will not wait.

mod cached_paths;
mod congestion;
mod control;
pub(crate) mod datagrams;
mod mounts;
mod options;
mod page_cache;
mod send_file;
mod small_copy;
mod splice;
mod std_file;

pub(crate) use cached_paths::{metadata_cached, read_whole_cached};
pub(crate) use mounts::{device_of, prepare, volume_of};
pub(crate) use options::set_low_water;
pub(crate) use page_cache::{CacheKnowledge, is_cached, is_congested, read_cached};
pub(crate) use page_cache::{allow_waiting, read_into_cached};
pub use page_cache::{has_dirty_pages, write_back_pages};
pub(crate) use send_file::{send_cached, send_file};
pub(crate) use small_copy::{copy_cached, lane_of_cached_copy};
pub(crate) use splice::Splicer;
pub(crate) use std_file::{
    id_of_open, location_of, open_regular_cached, prefetch, std_metadata_cached,
};

use super::file;
use crate::os::{Handle, OpenFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub(super) const MSG_MORE: i32 = libc::MSG_MORE;
pub(super) const DIRECT: OFlags = OFlags::DIRECT;
/// Opens a folder only to look names up in it.
pub(super) const SEARCH: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A sandbox may kill for a call that it does not know or allow, as systemd's do.
fn is_sandboxed() -> bool {
    // SAFETY: this request takes no arguments, and changes nothing.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}

/// The open's flags have done this.
pub(super) fn bypass_cache(_: &std::fs::File) -> io::Result<()> {
    Ok(())
}

pub(crate) fn new_socket(domain: Domain, kind: Type) -> io::Result<Socket> {
    Socket::new(domain, kind.nonblocking(), None)
}

pub(super) fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
}

pub(crate) fn unacknowledged(socket: &Handle) -> io::Result<usize> {
    let mut queued: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    let result =
        unsafe { libc::ioctl(socket.descriptor().as_raw_fd(), libc::TIOCOUTQ, &mut queued) };
    if result == 0 { Ok(queued as usize) } else { Err(io::Error::last_os_error()) }
}

pub(crate) fn allocate(file: &Handle, offset: u64, len: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file.descriptor(), rustix::fs::FallocateFlags::empty(), offset, len)?)
}

/// FUSE and network file systems may not pass it on to their server.
pub(crate) fn sync_file_system(file: &Handle) -> io::Result<()> {
    match file.opened_metadata().is_local() {
        true => Ok(rustix::fs::syncfs(file.descriptor())?),
        false => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// Opens a file for reading if that touches no disk.
pub(crate) fn open_cached(path: &Path, flags: OpenFlags) -> Option<io::Result<Handle>> {
    if flags.writes() {
        return None;
    }
    let mount = mounts::local_mount(path)?;
    match cached_paths::open_local(path, file::os_flags(flags)) {
        Ok(opened) => {
            let file = file::describe(opened, flags, Some((mount.device, mount.volume)));
            Some(file.inspect(page_cache::note_nonblocking))
        }
        Err(error @ (Errno::NOENT | Errno::NOTDIR)) => Some(Err(error.into())),
        Err(Errno::LOOP) if flags.no_symlinks => Some(Err(Errno::LOOP.into())),
        Err(_) => None,
    }
}
