//! What macOS and FreeBSD do their own way. Neither says what is in the page cache, so every call
//! that could meet a disk goes to the pool.

pub(crate) use crate::os::opaque_cache::{
    CacheKnowledge, read_whole_cached, send_cached, send_file,
};
pub(crate) use crate::os::opaque_cache::{copy_cached, lane_of_cached_copy};
pub(crate) use crate::os::opaque_cache::{id_of_open, prefetch, read_into_cached};
pub(crate) use crate::os::opaque_cache::{is_cached, metadata_cached, open_cached, read_cached};
pub(crate) use crate::os::opaque_cache::{location_of, open_regular_cached, std_metadata_cached};

use crate::os::{Handle, Volume};
use rustix::fs::{OFlags, StatFs};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub(super) use system::{DIRECT, bypass_cache};

pub(super) const MSG_MORE: i32 = 0;
/// Opens a folder only to look names up in it.
pub(super) const SEARCH: OFlags =
    OFlags::from_bits_retain((libc::O_SEARCH | libc::O_DIRECTORY | libc::O_CLOEXEC) as _);

/// FUSE may call itself local, so the file systems are known by name.
const ON_DISK: &[&str] = &["apfs", "hfs", "ufs", "zfs", "msdos", "msdosfs", "exfat"];

pub(crate) fn prepare() {}

/// All paths share one queue.
pub(crate) fn device_of(_: &Path) -> u64 {
    0
}

pub(crate) fn volume_of(system: &StatFs) -> Volume {
    let name = system.f_fstypename.iter().map(|&c| c as u8).take_while(|&byte| byte != 0);
    match ON_DISK.iter().any(|known| name.clone().eq(known.bytes())) {
        true => Volume::Disk,
        false if name.eq("tmpfs".bytes()) => Volume::Memory,
        false => Volume::Remote,
    }
}

pub(crate) fn new_socket(domain: Domain, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(domain, kind, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

pub(super) fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    let (stream, peer) = listener.accept()?;
    // macOS hands over a connection that was reset in the backlog, with no address.
    if peer.len() == 0 && !listener.local_addr()?.is_unix() {
        return Err(io::Error::from_raw_os_error(libc::ECONNABORTED));
    }
    stream.set_nonblocking(true)?;
    Ok((stream, peer))
}

/// The FIN is not counted. Closing does not take it back.
pub(crate) fn unacknowledged(socket: &Handle) -> io::Result<usize> {
    let mut queued: libc::c_int = 0;
    match system::send_queue(socket.descriptor().as_raw_fd(), &mut queued) {
        0 => Ok(queued as usize),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn allocate(file: &Handle, offset: u64, len: u64) -> io::Result<()> {
    system::allocate(file.descriptor(), offset, len).map_err(|error| match error.raw_os_error() {
        // The range has been checked, so this is how ZFS says that it cannot.
        Some(libc::EINVAL | libc::ENOTSUP) => {
            io::Error::new(io::ErrorKind::Unsupported, "this file system cannot reserve space")
        }
        _ => error,
    })
}

#[cfg(target_vendor = "apple")]
mod system {
    use libc::c_int;
    use rustix::fs::OFlags;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::{fs, io};

    pub const DIRECT: OFlags = OFlags::empty();

    pub fn bypass_cache(file: &fs::File) -> io::Result<()> {
        Ok(rustix::fs::fcntl_nocache(file, true)?)
    }

    /// The call adds to what the file has on the disk, so it is asked only for what is missing. It
    /// cannot fill a hole.
    pub fn allocate(file: &OwnedFd, offset: u64, len: u64) -> io::Result<()> {
        let (status, end) = (rustix::fs::fstat(file)?, (offset + len) as libc::off_t);
        if end <= status.st_size {
            return Ok(());
        }
        let mut store = libc::fstore_t {
            fst_flags: libc::F_ALLOCATEALL,
            fst_posmode: libc::F_PEOFPOSMODE,
            fst_offset: 0,
            fst_length: end - status.st_size,
            fst_bytesalloc: 0,
        };
        // SAFETY: this request reads and writes one `fstore_t`.
        if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PREALLOCATE, &raw mut store) } == -1 {
            return Err(io::Error::last_os_error());
        }
        Ok(rustix::fs::ftruncate(file, offset + len)?)
    }

    pub fn send_queue(socket: c_int, queued: &mut c_int) -> c_int {
        let (value, mut len) = (std::ptr::from_mut(queued).cast(), size_of::<c_int>() as _);
        // SAFETY: the call writes at most `len` bytes, which is one `int`.
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_NWRITE, value, &mut len) }
    }
}

#[cfg(target_os = "freebsd")]
mod system {
    use libc::c_int;
    use rustix::fs::{FallocateFlags, OFlags};
    use std::os::fd::OwnedFd;
    use std::{fs, io};

    pub const DIRECT: OFlags = OFlags::DIRECT;

    /// The open's flags have done this.
    pub fn bypass_cache(_: &fs::File) -> io::Result<()> {
        Ok(())
    }

    pub fn allocate(file: &OwnedFd, offset: u64, len: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), offset, len)?)
    }

    pub fn send_queue(socket: c_int, queued: &mut c_int) -> c_int {
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(socket, libc::FIONWRITE, std::ptr::from_mut(queued)) }
    }
}
