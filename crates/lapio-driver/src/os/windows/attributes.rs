//! Modes, times, links and locks. Of a mode, Windows has only the owner's right to write.

use super::file::{reopen, transfer};
use super::{check, is};
use crate::os::{Attribute, FileTimes, Handle, Lock};
use std::fs::{self, File};
use std::io;
use std::os::windows::fs::{OpenOptionsExt, symlink_dir, symlink_file};
use std::path::Path;
use windows_sys::Win32::Foundation::{ERROR_LOCK_VIOLATION, ERROR_NOT_LOCKED};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_ATTRIBUTE_NORMAL, FILE_ATTRIBUTE_READONLY, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_READ_ATTRIBUTES, FILE_WRITE_ATTRIBUTES,
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};

const OWNER_WRITES: u32 = 0o200;
const ACCESS: u32 = FILE_READ_ATTRIBUTES | FILE_WRITE_ATTRIBUTES;
/// Windows refuses reads and writes of a locked range, so the lock is on a byte that no file
/// reaches. `std` locks every byte, and so still meets it.
const LOCKED_BYTE: u64 = 1 << 62;

/// The attributes of a new file that is to have `mode`.
pub(super) fn for_mode(mode: u32) -> u32 {
    if mode & OWNER_WRITES == 0 { FILE_ATTRIBUTE_READONLY } else { FILE_ATTRIBUTE_NORMAL }
}

/// The mode that stands for a file's `attributes`.
pub(super) fn to_mode(attributes: u32, is_dir: bool) -> u16 {
    let mode = if attributes & FILE_ATTRIBUTE_READONLY == 0 { 0o666 } else { 0o444 };
    if is_dir { mode | 0o111 } else { mode }
}

pub(crate) fn with_mode(options: &mut fs::OpenOptions, mode: u32) -> &mut fs::OpenOptions {
    options.attributes(for_mode(mode))
}

pub(crate) fn create_dir(path: &Path, _mode: u32, recursive: bool) -> io::Result<()> {
    fs::DirBuilder::new().recursive(recursive).create(path)
}

/// A new file takes its rights from its folder, and one that is read-only cannot be replaced.
pub(crate) fn inherit(_new: &File, _old: &fs::Metadata) -> io::Result<()> {
    Ok(())
}

/// A link must say whether it leads to a folder. One that leads nowhere yet is taken for a file's.
pub(crate) fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    match crate::os::whole_file::folder_of(link).join(target).is_dir() {
        true => symlink_dir(target, link),
        false => symlink_file(target, link),
    }
}

fn apply(file: &File, attribute: Attribute) -> io::Result<()> {
    match attribute {
        Attribute::Mode(mode) => {
            let mut permissions = file.metadata()?.permissions();
            permissions.set_readonly(mode & OWNER_WRITES == 0);
            file.set_permissions(permissions)
        }
        Attribute::Times(FileTimes { accessed, modified }) => {
            let times =
                accessed.into_iter().fold(fs::FileTimes::new(), fs::FileTimes::set_accessed);
            file.set_times(modified.into_iter().fold(times, fs::FileTimes::set_modified))
        }
    }
}

pub(crate) fn set(file: &Handle, attribute: Attribute) -> io::Result<()> {
    match file.open_flags().writes() {
        true => apply(file.descriptor().file(), attribute),
        false => apply(&reopen(file.descriptor().file(), ACCESS)?, attribute),
    }
}

fn open(path: &Path, flags: u32) -> io::Result<File> {
    File::options().access_mode(ACCESS).custom_flags(FILE_FLAG_BACKUP_SEMANTICS | flags).open(path)
}

pub(crate) fn set_by_path(path: &Path, attribute: Attribute) -> io::Result<()> {
    apply(&open(path, 0)?, attribute)
}

pub(crate) fn set_link_times(path: &Path, times: FileTimes) -> io::Result<()> {
    apply(&open(path, FILE_FLAG_OPEN_REPARSE_POINT)?, Attribute::Times(times))
}

/// Says whether `lock` was granted. It never waits for another holder.
///
/// `std`'s own call would send a completion to the port that the handle has joined.
pub(crate) fn try_lock(file: &Handle, lock: Lock) -> io::Result<bool> {
    // Locks pile up on a handle here, where on Unix a new one takes the place of the old.
    let (low, high) = (LOCKED_BYTE as u32, (LOCKED_BYTE >> 32) as u32);
    // SAFETY: the handle is open, and the call takes no memory.
    match check(unsafe { UnlockFile(file.descriptor().raw(), low, high, 1, 0) }) {
        // It had none. The second is how Wine says so.
        Err(error) if is(&error, ERROR_NOT_LOCKED) || is(&error, ERROR_LOCK_VIOLATION) => {}
        result => result?,
    }
    let flags = match lock {
        Lock::Exclusive => LOCKFILE_FAIL_IMMEDIATELY | LOCKFILE_EXCLUSIVE_LOCK,
        Lock::Shared => LOCKFILE_FAIL_IMMEDIATELY,
        Lock::None => return Ok(true),
    };
    // SAFETY: the handle is open, and `at` lives until the call is over.
    match transfer(file, LOCKED_BYTE, |handle, at| unsafe {
        LockFileEx(handle, flags, 0, 1, 0, at)
    }) {
        Err(error) if is(&error, ERROR_LOCK_VIOLATION) => Ok(false),
        result => result.map(|_| true),
    }
}
