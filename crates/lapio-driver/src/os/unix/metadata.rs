//! Blocking calls that ask what a file is.
//!
//! They use `stat`, not the `statx` behind std's, which costs more for fields that are not wanted.

use crate::os::{DirEntry, FileKind, Handle, Metadata, Volume};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A file or a folder is taken to be local. A device node says nothing of the device behind it.
#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
pub(super) fn convert(status: &Stat) -> Metadata {
    let nanoseconds =
        |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
    let kind = match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Dir,
        FileType::Symlink => FileKind::Symlink,
        _ => FileKind::Other,
    };
    Metadata {
        len: status.st_size as u64,
        modified: nanoseconds(status.st_mtime as i64, status.st_mtime_nsec as i64),
        changed: nanoseconds(status.st_ctime as i64, status.st_ctime_nsec as i64),
        accessed: nanoseconds(status.st_atime as i64, status.st_atime_nsec as i64),
        device: status.st_dev as u64,
        inode: status.st_ino as u64,
        links: (status.st_nlink as u64).try_into().unwrap_or(u32::MAX),
        mode: (status.st_mode & 0o7777) as u16,
        kind,
        local: matches!(kind, FileKind::File | FileKind::Dir),
    }
}

pub(crate) fn metadata(file: &Handle) -> io::Result<Metadata> {
    let found = convert(&rustix::fs::fstat(file.descriptor())?);
    Ok(Metadata { local: file.traits().metadata.local, ..found })
}

/// With `local_device`, the file is local if it is still there, and no second call is made.
pub(crate) fn path_metadata(path: &Path, local_device: Option<u64>) -> io::Result<Metadata> {
    let found = convert(&rustix::fs::stat(path)?);
    let local = local_device.map_or_else(|| found.local && is_local(path), |it| it == found.device);
    Ok(Metadata { local, ..found })
}

pub(crate) fn link_metadata(path: &Path) -> io::Result<Metadata> {
    let found = convert(&rustix::fs::lstat(path)?);
    Ok(Metadata { local: found.local && is_local(path), ..found })
}

fn is_local(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|system| super::volume_of(&system) != Volume::Remote)
}

pub(crate) fn read_dir(path: &Path) -> io::Result<Vec<DirEntry>> {
    let (folder, mut entries) = (path_metadata(path, None)?, Vec::new());
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut names = Dir::new(rustix::fs::open(path, flags, Mode::empty())?)?;
    while let Some(entry) = names.read().transpose()? {
        let (name, within) = (entry.file_name(), names.fd()?);
        if matches!(name.to_bytes(), b"." | b"..") {
            continue;
        }
        let look = |flags| rustix::fs::statat(within, name, flags).map(|it| convert(&it));
        let own = match look(AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            result => result?,
        };
        DirEntry::check_room(&entries)?;
        let is_symlink = own.is_symlink();
        let found = if is_symlink { look(AtFlags::empty()).unwrap_or(own) } else { own };
        let metadata = Metadata { local: folder.local && found.device == folder.device, ..found };
        let name = OsStr::from_bytes(name.to_bytes()).into();
        entries.push(DirEntry { name, metadata, is_symlink });
    }
    Ok(entries)
}
