//! Reading, copying and replacing a whole file, each in one trip to a pool thread.

use super::{attributes, file};
use crate::os::{FileKind, Volume};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// The largest file that `Request::ReadWhole` reads. A device may have no end.
pub(crate) const MAX_READ: u64 = 1 << 30;

/// How far ahead of a reader the kernel is asked to be: enough to keep a slow disk's queue full.
pub const PREFETCH: u64 = 8 << 20;
/// A larger file is read this much at a time, with the kernel kept ahead.
const STEP: u64 = 2 << 20;

pub(crate) fn too_large(limit: u64) -> io::Error {
    let message = format!("the file has more than {limit} bytes: read it in chunks");
    io::Error::new(ErrorKind::FileTooLarge, message)
}

/// Reads all of `path`, which `read_whole_cached` may have `opened` already.
pub(crate) fn read(path: &Path, opened: Option<File>, limit: u64) -> io::Result<Vec<u8>> {
    let file = opened.map_or_else(|| File::open(path), file::make_blocking)?;
    // Only a hint: files in `/proc` say that they are empty, and any file may grow.
    let len = file.metadata()?.len();
    if len > limit {
        return Err(too_large(limit));
    }
    let mut content = Vec::new();
    content.try_reserve_exact(usize::try_from(len).unwrap_or(usize::MAX))?;
    if len > STEP
        && let Some(volume) = super::location_of(&file)?.local_volume()
    {
        read_large(&file, volume, len, &mut content)?;
    }
    file.take(limit.saturating_add(1) - content.len() as u64).read_to_end(&mut content)?;
    match content.len() as u64 > limit {
        true => Err(too_large(limit)),
        false => Ok(content),
    }
}

/// Reads most of a file of `len` bytes. From the first that is not in memory, it keeps the kernel
/// reading ahead.
fn read_large(file: &File, volume: Volume, len: u64, content: &mut Vec<u8>) -> io::Result<()> {
    // If this fails, the reads that follow will say why.
    let cached = super::read_into_cached(file, volume, None, len as usize, content).unwrap_or(0);
    let ahead = len.min(cached as u64 + PREFETCH);
    super::prefetch(file, cached as u64..ahead);
    for offset in (ahead..len).step_by(STEP as usize) {
        file.take(STEP).read_to_end(content)?;
        super::prefetch(file, offset..len.min(offset + STEP));
    }
    Ok(())
}

/// A file's content as text.
pub fn text(content: Vec<u8>) -> io::Result<String> {
    String::from_utf8(content).map_err(|error| {
        io::Error::new(ErrorKind::InvalidData, format!("the file is not UTF-8 text: {error}"))
    })
}

/// `std` would empty a file that is copied onto itself.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<u64> {
    let source = file::path_metadata(from, Some(0))?;
    check_copy(source.kind, file::path_metadata(to, Some(0)).is_ok_and(|m| m.id() == source.id()))?;
    fs::copy(from, to)
}

pub(crate) fn check_copy(source: FileKind, onto_itself: bool) -> io::Result<()> {
    let refusal = match source {
        FileKind::File if onto_itself => "a file cannot be copied onto itself",
        FileKind::File => return Ok(()),
        _ => "only a regular file can be copied",
    };
    Err(io::Error::new(ErrorKind::InvalidInput, refusal))
}

pub(crate) fn not_replaceable() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "only a regular file can be replaced")
}

/// The folder that has `path`'s last name.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a new file beside `path`, makes it durable, and gives it the name, durably too.
pub(crate) fn replace(path: &Path, data: &[u8]) -> io::Result<()> {
    let (path, old) = match fs::metadata(path) {
        // If the path is a link, it stays one.
        Ok(old) if old.is_file() => (super::file::canonicalize(path)?, Some(old)),
        Ok(_) => return Err(not_replaceable()),
        Err(error) if error.kind() == ErrorKind::NotFound => (path.to_owned(), None),
        Err(error) => return Err(error),
    };
    let folder = folder_of(&path);
    // Nobody else may open it before it has the old file's permissions.
    let (temporary, mut new) = create_temporary(folder, if old.is_some() { 0o600 } else { 0o666 })?;
    let renamed = (new.write_all(data))
        .and_then(|()| old.map_or(Ok(()), |old| attributes::inherit(&new, &old)))
        .and_then(|()| super::file::sync_std(&new, false))
        .and_then(|()| fs::rename(&temporary, &path));
    renamed.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    file::sync_dir(folder)
}

fn create_temporary(folder: &Path, mode: u32) -> io::Result<(PathBuf, File)> {
    static MADE: AtomicU64 = AtomicU64::new(0);
    loop {
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let path = folder.join(format!(".lapio-{}-{serial}.tmp", std::process::id()));
        match attributes::with_mode(File::options().write(true).create_new(true), mode).open(&path)
        {
            // A crash left it, in a process that had the same number.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return created.map(|file| (path, file)),
        }
    }
}
