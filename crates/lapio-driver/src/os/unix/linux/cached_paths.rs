//! What can be done with a path without waiting, because the kernel has all of it in memory.

use super::mounts;
use crate::os::unix::file::os_flags;
use crate::os::unix::metadata::convert;
use crate::os::{Metadata, OpenFlags, Volume};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

/// Opens `path` if that touches no disk: every file system on the way is local, and every name is
/// in the kernel's cache.
pub(super) fn open(path: &Path, flags: OFlags) -> Option<rustix::io::Result<OwnedFd>> {
    mounts::local_mount(path).map(|_| open_local(path, flags))
}

/// As `open`, for a path that has just been found to be local.
pub(super) fn open_local(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    // A link could lead off the file systems that were checked.
    let resolve = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), resolve)
}

/// The file, or an error that an open which may wait would give too.
pub(super) fn conclusive(opened: rustix::io::Result<OwnedFd>) -> Option<io::Result<File>> {
    match opened {
        Ok(descriptor) => Some(Ok(descriptor.into())),
        Err(error @ (Errno::NOENT | Errno::NOTDIR)) => Some(Err(error.into())),
        Err(_) => None,
    }
}

/// Reads a file of at most `limit` bytes that is all in memory.
///
/// What is not a regular file is left in `opened`, non-blocking: closing a FIFO to open it again
/// would cut off its writer. Any other is closed, so that reads in a queue hold no descriptors.
pub(crate) fn read_whole_cached(
    path: &Path,
    limit: usize,
    opened: &mut Option<File>,
) -> Option<io::Result<Vec<u8>>> {
    // An overlay refuses every read that may not wait.
    mounts::local_mount(path).filter(|mount| mount.volume != Volume::Overlay)?;
    let file = match conclusive(open_local(path, os_flags(OpenFlags::default())))? {
        Ok(file) => file,
        Err(error) => return Some(Err(error)),
    };
    let status = rustix::fs::fstat(&file).ok()?;
    if !rustix::fs::FileType::from_raw_mode(status.st_mode).is_file() {
        *opened = Some(file);
        return None;
    }
    let len = usize::try_from(status.st_size).ok().filter(|&len| len <= limit)?;
    content_cached(&file, len).map(Ok)
}

/// All of a regular file, if it is in memory and still has `len` bytes.
pub(super) fn content_cached(file: &File, len: usize) -> Option<Vec<u8>> {
    // The byte to spare shows whether the file has grown, so no second read has to find the end.
    let mut content = Vec::with_capacity(len + 1);
    let mut read = |volume| super::read_into_cached(file, volume, Some(0), len + 1, &mut content);
    let is_in_memory =
        || rustix::fs::fstatfs(file).is_ok_and(|on| mounts::volume_of(&on) == Volume::Memory);
    let count = match read(Volume::Disk) {
        // Only a file system that refuses the flag is worth a call to ask what it is.
        Err(error) if error.kind() == io::ErrorKind::Unsupported && is_in_memory() => {
            read(Volume::Memory)
        }
        count => count,
    };
    (count.ok()? == len).then_some(content)
}

/// The metadata of `path` if that touches no disk. A plain `stat` would wait for an evicted inode.
pub(crate) fn metadata_cached(path: &Path) -> Option<io::Result<Metadata>> {
    let (mount, flags) = (mounts::local_mount(path)?, OFlags::PATH | OFlags::CLOEXEC);
    let opened = match open_local(path, flags) {
        Err(Errno::LOOP) => Ok(open_through_links(path, flags, mount.device)?),
        opened => opened,
    };
    Some(conclusive(opened)?.and_then(|file| Ok(convert(&rustix::fs::fstat(file)?))))
}

/// Opens `path` if all its names are cached and it ends on `device`. A link may also lead to a
/// network file system, which must not be asked.
fn open_through_links(path: &Path, flags: OFlags, device: u64) -> Option<OwnedFd> {
    let found = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok()?;
    let unasked = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let place = rustix::fs::statx(&found, c"", unasked, StatxFlags::empty()).ok()?;
    (rustix::fs::makedev(place.stx_dev_major, place.stx_dev_minor) == device).then_some(found)
}
