//! Modes, times, links and locks.

use super::file::as_std;
use crate::os::{Attribute, FileTimes, Handle, Lock};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};
use std::fs::{self, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::SystemTime;

pub(crate) use std::os::unix::fs::symlink;

pub(crate) fn with_mode(options: &mut fs::OpenOptions, mode: u32) -> &mut fs::OpenOptions {
    options.mode(mode)
}

pub(crate) fn create_dir(path: &Path, mode: u32, recursive: bool) -> io::Result<()> {
    fs::DirBuilder::new().recursive(recursive).mode(mode).create(path)
}

/// Gives `new` the mode of `old`, and its owner and group as far as this user may.
pub(crate) fn inherit(new: &fs::File, old: &fs::Metadata) -> io::Result<()> {
    // Only root may give a file away, but a member of its group may still keep that.
    let _ = fchown(new, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(new, None, Some(old.gid())));
    new.set_permissions(old.permissions())
}

pub(crate) fn set(file: &Handle, attribute: Attribute) -> io::Result<()> {
    match attribute {
        Attribute::Mode(mode) => as_std(file).set_permissions(Permissions::from_mode(mode)),
        Attribute::Times(times) => Ok(rustix::fs::futimens(file.descriptor(), &stamps(times))?),
    }
}

pub(crate) fn set_by_path(path: &Path, attribute: Attribute) -> io::Result<()> {
    match attribute {
        Attribute::Mode(mode) => fs::set_permissions(path, Permissions::from_mode(mode)),
        Attribute::Times(times) => {
            Ok(rustix::fs::utimensat(CWD, path, &stamps(times), AtFlags::empty())?)
        }
    }
}

pub(crate) fn set_link_times(path: &Path, times: FileTimes) -> io::Result<()> {
    Ok(rustix::fs::utimensat(CWD, path, &stamps(times), AtFlags::SYMLINK_NOFOLLOW)?)
}

fn stamps(times: FileTimes) -> Timestamps {
    const SECOND: i128 = 1_000_000_000;
    let stamp = |time: Option<SystemTime>| match time.map(crate::os::since_epoch) {
        Some(at) => {
            Timespec { tv_sec: at.div_euclid(SECOND) as _, tv_nsec: at.rem_euclid(SECOND) as _ }
        }
        None => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
    };
    Timestamps { last_access: stamp(times.accessed), last_modification: stamp(times.modified) }
}

/// Says whether `lock` was granted. It never waits for another holder.
pub(crate) fn try_lock(file: &Handle, lock: Lock) -> io::Result<bool> {
    let taken = match lock {
        Lock::Exclusive => as_std(file).try_lock(),
        Lock::Shared => as_std(file).try_lock_shared(),
        Lock::None => as_std(file).unlock().map_err(TryLockError::Error),
    };
    match taken {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
