//! What Linux can tell of one of `std`'s files, and do with it, without waiting.

use super::{cached_paths, congestion, mounts};
use crate::os::OpenFlags;
use crate::os::std_file::{FileId, Location};
use crate::os::unix::file::{id_in, is_stream, os_flags};
use rustix::fs::{Advice, AtFlags, FileType, OFlags, StatxFlags};
use std::fs::{File, Metadata};
use std::io;
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The kernel cuts a piece of advice short at the larger of the device's read-ahead and its largest
/// request, which by default is no less than this.
const ADVICE: u64 = 128 << 10;

pub(crate) fn location_of(file: &File) -> io::Result<Location> {
    location_with(file, rustix::fs::fcntl_getfl(file)?)
}

fn location_with(file: &File, flags: OFlags) -> io::Result<Location> {
    let status = file.metadata()?;
    let is_cached = status.is_file() && !flags.contains(OFlags::DIRECT);
    let system = is_cached.then(|| rustix::fs::fstatfs(file)).transpose()?;
    Ok(Location {
        device: status.dev(),
        volume: system.as_ref().map(mounts::volume_of),
        is_stream: is_stream(status.file_type()),
        only_reads: flags & OFlags::RWMODE == OFlags::RDONLY,
        ignores_offsets: flags.contains(OFlags::APPEND),
    })
}

pub(crate) fn id_of_open(file: &File) -> Option<FileId> {
    // A network file system is not asked.
    let unasked = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let Ok(found) = rustix::fs::statx(file, c"", unasked, StatxFlags::TYPE | StatxFlags::INO)
    else {
        return id_in(&file.metadata().ok()?);
    };
    let device = rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor);
    FileType::from_raw_mode(found.stx_mode.into()).is_file().then_some((device, found.stx_ino))
}

pub(crate) fn std_metadata_cached(path: &Path, follow: bool) -> Option<io::Result<Metadata>> {
    let mut flags = OFlags::PATH | OFlags::CLOEXEC;
    flags.set(OFlags::NOFOLLOW, !follow);
    Some(
        cached_paths::conclusive(cached_paths::open(path, flags)?)?
            .and_then(|file| file.metadata()),
    )
}

/// It looks before it opens, since opening a FIFO or a device has effects of its own.
pub(crate) fn open_regular_cached(path: &Path) -> Option<io::Result<(File, Location)>> {
    match std_metadata_cached(path, true)? {
        Ok(status) if status.is_file() => {}
        found => return found.err().map(Err),
    }
    let opened = cached_paths::open_local(path, os_flags(OpenFlags::default())).ok()?;
    let file = File::from(opened);
    rustix::io::ioctl_fionbio(&file, false).ok()?;
    location_with(&file, OFlags::RDONLY).ok().map(|location| Ok((file, location)))
}

/// Unlike the kernel's own reading ahead, this keeps many requests at the device at once.
pub(crate) fn prefetch(file: impl AsFd, range: Range<u64>) {
    congestion::filling_a_queue(|| {
        for offset in range.clone().step_by(ADVICE as usize) {
            let len = NonZero::new(ADVICE.min(range.end - offset));
            if rustix::fs::fadvise(&file, offset, len, Advice::WillNeed).is_err() {
                return;
            }
        }
    });
}
