//! Copies of small files that are in memory, most of whose cost is creating the new name.
//!
//! The kernel creates one name in a folder at a time, and threads that queue for its lock spend
//! more on waking each other than on the work. So such copies take turns in a narrow lane, and only
//! those that must wait for a disk go on to the device's wide one.

use super::{cached_paths, mounts};
use crate::os::Volume;
use crate::threads::Lane;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// For a larger file it pays to have the kernel move the bytes, or share them.
const LARGEST: u64 = 32 << 10;

/// The lane in which to try `copy_cached`, if that can work.
pub(crate) fn lane_of_cached_copy(from: &Path, to: &Path) -> Option<Lane> {
    // An overlay refuses every read that may not wait.
    mounts::local_mount(from).filter(|mount| mount.volume != Volume::Overlay)?;
    Some(Lane::folder(mounts::local_mount(to)?.device, to.parent()?))
}

/// Copies `from` if it is small and in memory, and `to` is a new name. If not, nothing has changed.
pub(crate) fn copy_cached(from: &Path, to: &Path) -> Option<io::Result<u64>> {
    let open = |flags| cached_paths::open_local(from, flags | OFlags::CLOEXEC).ok().map(File::from);
    // Merely opening a FIFO or a device has effects.
    let found = open(OFlags::PATH)?.metadata().ok();
    let status = found.filter(|status| status.is_file() && status.len() <= LARGEST)?;
    let source = open(OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
    let opened = source.metadata().ok()?;
    (opened.dev() == status.dev() && opened.ino() == status.ino()).then_some(())?;
    let content = cached_paths::content_cached(&source, status.len() as usize)?;

    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(status.mode() & 0o7777);
    // A link could lead to a file system that is slow to answer.
    let mut copy =
        File::from(rustix::fs::openat2(CWD, to, flags, mode, ResolveFlags::NO_SYMLINKS).ok()?);
    let mut fill = || {
        // The umask may have taken bits away.
        if copy.metadata()?.mode() != status.mode() {
            copy.set_permissions(status.permissions())?;
        }
        copy.write_all(&content).and(Ok(status.len()))
    };
    Some(fill())
}
