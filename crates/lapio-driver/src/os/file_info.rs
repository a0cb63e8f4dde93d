//! Plain values that describe files.

use std::ffi::{OsStr, OsString};
use std::io;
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
}

impl OpenFlags {
    /// Whether the file can be changed through this open.
    pub fn writes(&self) -> bool {
        self.write || self.append
    }
}

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Dir,
    /// A device, a FIFO, a socket, or a link that leads nowhere.
    Other,
}

/// A file's size, kind, times and identity, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub(crate) len: u64,
    /// Nanoseconds from the Unix epoch, which keeps every completion small.
    pub(crate) modified: i64,
    pub(crate) changed: i64,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    pub(crate) kind: FileKind,
    pub(crate) local: bool,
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

/// What to do to a path. All but the last mean what they do in [`std::fs`].
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub enum PathChange {
    Rename {
        to: std::sync::Arc<std::path::Path>,
    },
    RemoveFile,
    CreateDir,
    CreateDirAll,
    RemoveDir,
    RemoveDirAll,
    /// Makes the folder's names durable.
    SyncDir,
}
