//! One file of records, open or not: appending to it, and rotating it. No line is ever joined to
//! part of another.

use super::compress::Compressor;
use super::rotation::{self, Rotation};
use super::writer::Doubts;
use crate::logd::failed;
use crate::logd::limits::COMPLAINT_INTERVAL;
use lapio::Buf;
use lapio::fs::{self, DirBuilder, File, OpenOptions};
use lapio::task::JoinHandle;
use lapio::time::{now, system_time};
use lapio_lines::whole_len;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Logs hold secrets, and so may their names.
pub const FILE_MODE: u32 = 0o640;
pub const FOLDER_MODE: u32 = 0o750;

/// What the files of one output share.
pub struct Context {
    pub rotation: Rotation,
    pub doubts: Rc<Doubts>,
    pub compressor: Compressor,
    /// Whether a folder that is missing is made. For one file it is at first a typing mistake.
    pub makes_folders: Cell<bool>,
    /// How many of the folders above a file may be new, or have a new name in them.
    pub depth: Cell<usize>,
    /// A file whose name is not on the disk does not survive a power cut.
    pub unsynced_folders: RefCell<BTreeSet<PathBuf>>,
}

pub enum Fault {
    Open(io::Error),
    Write(io::Error),
}

#[derive(Default)]
pub struct Log {
    pub file: Option<File>,
    /// Which file it was after the last write, and how long. One that is found so again needs no
    /// look at its end, and no sync of its name.
    known: Option<((u64, u64), u64)>,
    /// It may end in the middle of a line, which the next write must end first.
    pub is_torn: bool,
    /// Its last LF was not written through this `Log`, so it may be only in memory.
    has_foreign_end: bool,
    pub is_unsynced: bool,
    /// The period of the last write.
    period: Option<i64>,
    /// Set when it could not be rotated.
    grows_until: Option<Instant>,
    compressing: Option<JoinHandle<()>>,
    pub last_used: Option<Instant>,
}

impl Log {
    fn len(&self) -> u64 {
        self.known.map_or(0, |(_, len)| len)
    }

    /// A failure changes nothing.
    pub async fn open(&mut self, path: &Path, cx: &Context) -> io::Result<File> {
        let open = |reads| {
            OpenOptions::new().read(reads).append(true).create(true).mode(FILE_MODE).open(path)
        };
        let file = match open(true).await {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => open(false).await?,
            Err(error) if error.kind() == ErrorKind::NotFound && cx.makes_folders.get() => {
                DirBuilder::new()
                    .recursive(true)
                    .mode(FOLDER_MODE)
                    .create(path.parent().unwrap_or(path))
                    .await?;
                open(true).await?
            }
            opened => opened?,
        };
        let found = file.opened_metadata();
        let (id, len) = (found.id(), found.len());
        if self.known != Some((id, len)) || len == 0 {
            self.period = cx.rotation.period_of(found.modified());
            // If the end cannot be read, an empty line is the lesser harm.
            let is_whole = async || file.read_at(len - 1, 1).await.is_ok_and(|last| last == b"\n");
            self.is_torn = len > 0 && (self.is_torn || !is_whole().await);
            self.has_foreign_end = len > 0;
            let real = fs::canonicalize(path).await.unwrap_or_else(|_| path.into());
            let folders = real.ancestors().skip(1).take(cx.depth.get());
            cx.unsynced_folders.borrow_mut().extend(folders.map(PathBuf::from));
        }
        (self.file, self.known) = (Some(file.clone()), Some((id, len)));
        Ok(file)
    }

    /// Takes what it writes off `lines`.
    pub async fn append(
        &mut self,
        path: &Path,
        lines: &mut Buf,
        cx: &Context,
    ) -> Result<(), Fault> {
        self.last_used = Some(now());
        while !lines.is_empty() {
            let file = match &self.file {
                Some(file) => file.clone(),
                None => self.open(path, cx).await.map_err(Fault::Open)?,
            };
            let piece = match self.room_for(lines, &cx.rotation) {
                0 => {
                    self.rotate(path, cx).await;
                    continue;
                }
                _ if mem::take(&mut self.has_foreign_end) && !self.is_torn => {
                    self.is_torn = renew_end(path, &file).await.is_err();
                    continue;
                }
                _ if self.is_torn => Buf::from("\n"),
                len => lines.slice(..len),
            };
            let appended = file.append(piece.clone()).await;
            // Asked afterwards, so that no deletion can slip between the question and the write.
            let len = match file.metadata().await {
                Ok(found) if is_deleted(&file, &found) => {
                    tracing::warn!("{} has been deleted, so it is started again", path.display());
                    (self.file, self.known, self.is_unsynced) = (None, None, false);
                    cx.makes_folders.set(true);
                    cx.depth.set(cx.depth.get().max(path.components().count()));
                    continue;
                }
                found => found.ok().map(|found| found.len()),
            };
            let (was_torn, id) = (self.is_torn, file.opened_metadata().id());
            let written = match &appended {
                Ok(()) => {
                    (self.known, self.is_torn) =
                        (Some((id, len.unwrap_or(self.len() + piece.len() as u64))), false);
                    piece.len()
                }
                Err(_) => self.take_back(&file, &piece, len).await,
            };
            if written > 0 {
                self.is_unsynced = true;
                lines.advance(if was_torn { 0 } else { written });
                cx.doubts.status.note_progress();
            }
            if let Err(error) = appended {
                self.retire_failed(path, cx).await;
                return Err(Fault::Write(error));
            }
        }
        Ok(())
    }

    /// After a failed write, removes the part of a line that it left, so that a full disk holds only
    /// whole lines. Gives the length of those of `piece`.
    async fn take_back(&mut self, file: &File, piece: &[u8], len: Option<u64>) -> usize {
        let start = self.len();
        let grown = len.and_then(|len| piece.get(..len.checked_sub(start)? as usize));
        // If the end is anything else, someone else writes there too.
        let is_own = async |grown: &[u8]| {
            file.read_at(start, grown.len() + 1).await.is_ok_and(|end| end == grown)
        };
        let whole = match grown {
            Some([]) => return 0,
            Some(grown) if is_own(grown).await => whole_len(grown),
            _ => {
                self.is_torn = true;
                return 0;
            }
        };
        self.is_torn =
            file.set_len(start + whole as u64).await.is_err() || (self.is_torn && whole == 0);
        self.known = Some((file.opened_metadata().id(), start + whole as u64));
        whole
    }

    /// A failed write fails its handle's syncs, so what came before is synced through another.
    async fn retire_failed(&mut self, path: &Path, cx: &Context) {
        let id = self.file.take().map(|file| file.opened_metadata().id());
        if self.is_unsynced {
            match OpenOptions::new().append(true).open(path).await {
                Ok(file) if Some(file.opened_metadata().id()) == id => self.file = Some(file),
                Ok(_) => self.doubt(path, io::Error::other("it was moved as a write failed"), cx),
                Err(error) => self.doubt(path, error, cx),
            }
            self.close(path, cx).await;
        }
    }

    /// Syncs it first.
    pub async fn close(&mut self, path: &Path, cx: &Context) {
        let is_unsynced = mem::take(&mut self.is_unsynced);
        if let Some(file) = self.file.take().filter(|_| is_unsynced) {
            match file.sync_data().await {
                Ok(()) => cx.doubts.status.note_progress(),
                Err(error) => self.doubt(path, error, cx),
            }
        }
    }

    fn doubt(&mut self, path: &Path, error: io::Error, cx: &Context) {
        // The disk may lack the last line's end, though reading the file still shows it.
        self.is_torn = true;
        cx.doubts.raise(sync_error(path, error));
    }

    /// How much of `lines` belongs in this file. None of it does if it must be rotated first.
    fn room_for(&mut self, lines: &[u8], rotation: &Rotation) -> usize {
        if !rotation.is_wanted() || self.grows_until.is_some_and(|until| now() < until) {
            return lines.len();
        }
        let (period, is_empty) = (rotation.period_of(system_time()), self.len() == 0);
        // A clock that goes back starts no new period.
        if !is_empty && period > self.period {
            return 0;
        }
        self.period = period;
        let room = rotation.size.map_or(u64::MAX, |size| size.saturating_sub(self.len()));
        match whole_len(&lines[..room.min(lines.len() as u64) as usize]) {
            // A record that is larger than the size gets a file to itself.
            0 if is_empty => memchr::memchr(b'\n', lines).map_or(lines.len(), |end| end + 1),
            len => len,
        }
    }

    /// Syncs the file and renames it to `NAME.1`. If that fails, says so and lets it grow a while.
    async fn rotate(&mut self, path: &Path, cx: &Context) {
        self.close(path, cx).await;
        if let Some(compressing) = self.compressing.take() {
            drop(compressing.await);
        }
        match rotation::shift(path, cx.rotation.keep.expect("rotating needs --keep")).await {
            Ok(plain) if cx.rotation.compresses => {
                self.compressing = Some(cx.compressor.start(plain, Duration::ZERO))
            }
            Ok(_) => {}
            Err(error) => {
                tracing::error!("cannot rotate {}, so it grows on: {error}", path.display());
                self.grows_until = Some(now() + COMPLAINT_INTERVAL);
            }
        }
        self.known = None;
    }

    /// Whether forgetting it would let a rotation overtake its compression.
    pub fn is_compressing(&self) -> bool {
        self.compressing.as_ref().is_some_and(|task| !task.is_finished())
    }
}

/// Writes a file's last LF again. If a sync failed before a restart, reading shows an LF that no later
/// sync would save, and after a power cut the next record would be joined to a torn one.
async fn renew_end(path: &Path, file: &File) -> io::Result<()> {
    let end = match OpenOptions::new().read(true).write(true).open(path).await {
        // It may only be appended to.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
        opened => opened?,
    };
    let (found, last) = (end.opened_metadata(), file.opened_metadata().len().saturating_sub(1));
    if found.id() == file.opened_metadata().id() && end.read_at(last, 1).await? == b"\n" {
        end.write_at(last, "\n").await?;
    }
    Ok(())
}

/// Some file systems count no links at all.
pub fn is_deleted(file: &File, now: &fs::Metadata) -> bool {
    now.links() == 0 && file.opened_metadata().links() > 0
}

pub fn sync_error(path: &Path, error: io::Error) -> io::Error {
    failed(format_args!("sync {}, which may lack records", path.display()), error)
}

/// Does nothing for a folder that is gone, or cannot be synced at all.
pub async fn sync_folder(path: &Path) -> io::Result<()> {
    use ErrorKind::*;
    fs::sync_dir(path).await.or_else(|error| match error.kind() {
        NotFound | PermissionDenied | InvalidInput | Unsupported | ReadOnlyFilesystem => Ok(()),
        _ => Err(error),
    })
}
