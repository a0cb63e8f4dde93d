//! Listing a folder a batch at a time, with only what the folder itself records of each name.

use crate::os::{self, FileKind};
use crate::threads::{self, Lane};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::{fs, path::Path};

/// The most names in one batch: enough to hide the trip to a thread, and few enough to stop soon.
const BATCH: usize = 1024;

/// One name in a folder, and what kind of thing has it. A symbolic link is not followed.
#[derive(Clone, Debug)]
pub struct ScanEntry {
    pub(crate) name: OsString,
    pub(crate) kind: FileKind,
}

impl ScanEntry {
    /// The name, without the folder.
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// As [`name`](Self::name), without a copy.
    pub fn into_name(self) -> OsString {
        self.name
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.kind == FileKind::File
    }

    /// Whether it is a folder.
    pub fn is_dir(&self) -> bool {
        self.kind == FileKind::Dir
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.kind == FileKind::Symlink
    }
}

/// How far a scan has got. Dropping it closes the folder, on a pool thread.
pub struct DirCursor {
    real: Option<fs::ReadDir>,
    /// The entries that are still to come.
    #[cfg(feature = "sim")]
    pub(crate) simulated: Vec<ScanEntry>,
    device: u64,
}

impl DirCursor {
    #[cfg(feature = "sim")]
    pub(crate) fn simulated(entries: Vec<ScanEntry>) -> DirCursor {
        DirCursor { real: None, simulated: entries, device: 0 }
    }

    fn open(path: &Path) -> io::Result<DirCursor> {
        Ok(DirCursor {
            real: Some(fs::read_dir(path)?),
            #[cfg(feature = "sim")]
            simulated: Vec::new(),
            device: os::device_of(path),
        })
    }
}

impl Drop for DirCursor {
    fn drop(&mut self) {
        if let Some(folder) = self.real.take() {
            threads::run_detached(Lane::Names(self.device), || drop(folder));
        }
    }
}

/// Reads the batch after `cursor`, or else the first. After the last there is no cursor.
pub(crate) fn scan_dir(
    path: &Path,
    cursor: &mut Option<Box<DirCursor>>,
) -> io::Result<Vec<ScanEntry>> {
    let folder = match cursor {
        Some(cursor) => cursor,
        None => cursor.insert(Box::new(DirCursor::open(path)?)),
    };
    let mut batch = Vec::new();
    for entry in folder.real.iter_mut().flatten() {
        let entry = entry?;
        let kind = match entry.file_type() {
            // The folder does not record kinds, and the name was removed before it was asked.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            kind => FileKind::from(kind?),
        };
        batch.push(ScanEntry { name: entry.file_name(), kind });
        if batch.len() == BATCH {
            return Ok(batch);
        }
    }
    folder.real = None;
    *cursor = None;
    Ok(batch)
}
