//! Plain values that describe files.

use crate::buf::Buf;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How to open a file. The first six mean what they do in [`std::fs::OpenOptions`].
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs)]
pub struct OpenFlags {
    pub read: bool,
    pub write: bool,
    pub append: bool,
    pub truncate: bool,
    pub create: bool,
    pub create_new: bool,
    /// Bypass the page cache.
    pub direct: bool,
    /// A write completes only once it is durable.
    pub dsync: bool,
    /// Fail if any part of the path is a symbolic link.
    pub no_symlinks: bool,
    /// The mode of a file that the open creates.
    pub mode: Option<u16>,
}

impl OpenFlags {
    /// Whether the file can be changed through this open.
    pub fn writes(&self) -> bool {
        self.write || self.append
    }

    /// The mode of a file that the open creates, before the umask.
    pub(crate) fn new_mode(&self) -> u16 {
        self.mode.unwrap_or(0o666)
    }
}

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Dir,
    /// A symbolic link that was not followed, or leads nowhere.
    Symlink,
    /// A device, a FIFO or a socket.
    Other,
}

impl From<std::fs::FileType> for FileKind {
    fn from(kind: std::fs::FileType) -> FileKind {
        match kind {
            _ if kind.is_file() => FileKind::File,
            _ if kind.is_dir() => FileKind::Dir,
            _ if kind.is_symlink() => FileKind::Symlink,
            _ => FileKind::Other,
        }
    }
}

/// A file's size, kind, mode, times and identity, at one moment.
///
/// Two are equal if they show the same file, unchanged. The time of the last read does not count.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Metadata {
    pub(crate) len: u64,
    /// Nanoseconds from the Unix epoch, which keeps every completion small.
    pub(crate) modified: i64,
    pub(crate) changed: i64,
    pub(crate) accessed: i64,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    pub(crate) links: u32,
    pub(crate) mode: u16,
    pub(crate) kind: FileKind,
    pub(crate) local: bool,
}

impl PartialEq for Metadata {
    #[inline]
    fn eq(&self, other: &Metadata) -> bool {
        let state = |m: &Metadata| (m.len, m.modified, m.changed, m.links, m.mode, m.kind, m.local);
        self.id() == other.id() && state(self) == state(other)
    }
}

impl Metadata {
    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "as in std")]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.kind == FileKind::File
    }

    /// Whether it is a folder.
    pub fn is_dir(&self) -> bool {
        self.kind == FileKind::Dir
    }

    /// Whether it is a symbolic link that was not followed.
    pub fn is_symlink(&self) -> bool {
        self.kind == FileKind::Symlink
    }

    /// The permission bits, such as `0o644`. On Windows they are `0o666`, or `0o444` if the file is
    /// read-only, with `0o111` added for a folder.
    pub fn mode(&self) -> u32 {
        self.mode.into()
    }

    /// How many names the file has.
    pub fn links(&self) -> u64 {
        self.links.into()
    }

    /// When the content was last read. Most systems keep this only roughly.
    pub fn accessed(&self) -> SystemTime {
        from_epoch(self.accessed)
    }

    /// When the content was last written. Programs can set this to anything.
    pub fn modified(&self) -> SystemTime {
        from_epoch(self.modified)
    }

    /// When the content or the metadata last changed (`ctime`). Only the system sets this.
    pub fn changed(&self) -> SystemTime {
        from_epoch(self.changed)
    }

    /// The device and the inode, which together tell one file from another.
    pub fn id(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    /// Whether the file system is known to be on this machine, and not a network or FUSE one.
    pub fn is_local(&self) -> bool {
        self.local
    }
}

fn from_epoch(nanoseconds: i64) -> SystemTime {
    let span = Duration::from_nanos(nanoseconds.unsigned_abs());
    if nanoseconds < 0 { SystemTime::UNIX_EPOCH - span } else { SystemTime::UNIX_EPOCH + span }
}

/// Nanoseconds from the Unix epoch.
#[cfg(any(unix, feature = "sim"))]
pub(crate) fn since_epoch(time: SystemTime) -> i128 {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}

/// Times to give a file. One that is not set stays as it is.
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "it changes no file until it is given to `set_times`"]
pub struct FileTimes {
    pub(crate) accessed: Option<SystemTime>,
    pub(crate) modified: Option<SystemTime>,
}

impl FileTimes {
    /// With neither time set.
    pub fn new() -> FileTimes {
        FileTimes::default()
    }

    /// Sets the time of the last read.
    pub fn set_accessed(self, time: SystemTime) -> FileTimes {
        FileTimes { accessed: Some(time), ..self }
    }

    /// Sets the time of the last write.
    pub fn set_modified(self, time: SystemTime) -> FileTimes {
        FileTimes { modified: Some(time), ..self }
    }
}

/// Both of a file's times, to give to its copy.
impl From<&Metadata> for FileTimes {
    fn from(metadata: &Metadata) -> FileTimes {
        FileTimes::new().set_accessed(metadata.accessed()).set_modified(metadata.modified())
    }
}

/// A part of a file's metadata that a program may set.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub enum Attribute {
    Mode(u32),
    Times(FileTimes),
}

/// The advisory lock that an open file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Lock {
    #[default]
    None,
    Shared,
    Exclusive,
}

/// One name in a folder.
#[derive(Clone, Debug)]
pub struct DirEntry {
    pub(crate) name: OsString,
    pub(crate) metadata: Metadata,
    pub(crate) is_symlink: bool,
}

impl DirEntry {
    /// Fails if a listing may take no more entries, which bounds its memory.
    pub(crate) fn check_room(listing: &[DirEntry]) -> io::Result<()> {
        const MAX_ENTRIES: usize = 4 << 20;
        if listing.len() < MAX_ENTRIES {
            return Ok(());
        }
        let message = format!("the folder has more than {MAX_ENTRIES} entries");
        Err(io::Error::new(io::ErrorKind::QuotaExceeded, message))
    }

    /// The name, without the folder.
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// What the name leads to. A link that leads nowhere is neither a file nor a folder.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Whether the name itself is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.is_symlink
    }
}

/// What to do to a path. Those with no doc mean what they do in [`std::fs`].
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub enum PathChange {
    Rename {
        to: Arc<Path>,
    },
    RemoveFile,
    CreateDir {
        mode: u32,
    },
    CreateDirAll {
        mode: u32,
    },
    RemoveDir,
    RemoveDirAll,
    /// Makes the folder's names durable.
    SyncDir,
    /// Makes the path a symbolic link.
    Symlink {
        target: Arc<Path>,
    },
    /// Makes the path another name of a file.
    HardLink {
        original: Arc<Path>,
    },
    /// Changes what the path leads to.
    Set(Attribute),
    /// Changes the path itself, even if it is a symbolic link.
    SetLinkTimes(FileTimes),
    Write(Buf),
    /// As `Write`, but durably, and so that nobody ever sees a part of the content.
    Replace(Buf),
}
