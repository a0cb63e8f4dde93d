//! `File`.

use super::{Metadata, OpenOptions, ReadAhead};
use crate::engine::{Begun, Engine};
use crate::op::{Op, outcome};
use crate::runtime::current;
use crate::{Buf, BufMut};
use lapio_driver::proactor::{Handle, Outcome, Request};
use lapio_driver::slots::Key;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::path::Path;

/// A read asks for at least this much memory at first, however small the file was at the open.
const FIRST_READ: u64 = 1 << 20;
/// The smallest sector that any device has.
const SECTOR: u64 = 512;

/// An open file.
///
/// Reads and writes name their position and run in any order, so overlapping writes race. A sync
/// or a close waits for the writes called before it, and fails if any write has failed.
///
/// Clones share the file. Dropping the last one closes it once its writes are done, but only
/// [`close`](Self::close) tells whether they succeeded.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("greeting");
/// let file = lapio::fs::File::create(&path).wait()?;
/// drop(file.write_at(0, "hello "));
/// drop(file.write_at(6, "world"));
/// file.sync_all().wait()?; // waits for both, and reports their errors
/// assert_eq!(std::fs::read(&path)?, b"hello world");
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct File {
    pub(crate) key: Key,
    opened: Metadata,
    not_send: PhantomData<*const ()>,
}

impl File {
    /// Opens a file for reading. Dropping the operation closes it.
    pub fn open(path: impl AsRef<Path>) -> Op<File> {
        OpenOptions::new().read(true).open(path)
    }

    /// Creates or empties a file, and opens it for writing and reading.
    pub fn create(path: impl AsRef<Path>) -> Op<File> {
        OpenOptions::new().read(true).write(true).create(true).truncate(true).open(path)
    }

    /// Takes over a file that `std` opened. It can do what it was opened for, and its position is
    /// ignored. Dropping the operation closes it.
    pub fn from_std(file: std::fs::File) -> Op<File> {
        let request = Request::FromStd { file: Some(file) };
        Op::start(|e| Ok(e.command(request)), outcome!(Outcome::Opened(file) => File::new(file)))
    }

    /// Gives the file to `std`, once the writes called before it are done. It fails if any of them
    /// did. Clones fail from now on.
    ///
    /// Seek before using its position. On Windows a file that lapio opened is opened anew, and so
    /// loses its lock.
    pub fn into_std(self) -> Op<std::fs::File> {
        Op::start(|engine| Ok(engine.give_up_file(self.key)), outcome!(Outcome::Std(file) => file))
    }

    pub(super) fn new(handle: Handle) -> File {
        let opened = *handle.opened_metadata();
        File { key: current::engine(|e| e.add_file(handle)), opened, not_send: PhantomData }
    }

    /// Reads `len` bytes at `offset`, fewer only at the end of the file. Dropping it cancels it.
    #[inline]
    pub fn read_at(&self, offset: u64, len: usize) -> Op<Buf> {
        // Asking for far more than the file holds must not cost that much memory.
        let likely =
            self.opened.len().saturating_sub(offset) / FIRST_READ * FIRST_READ + FIRST_READ;
        let buffer = BufMut::with_capacity(likely.min(len as u64) as usize);
        self.read(offset, len, buffer, outcome!(Outcome::Filled(buffer) => buffer.freeze()))
    }

    /// Appends the bytes at `offset` to `buffer` until it is at its capacity or the file ends, and
    /// gives it back. Dropping the operation cancels it, and drops the buffer when that is safe.
    #[inline]
    pub fn read_into_at(&self, offset: u64, buffer: BufMut) -> Op<BufMut> {
        let len = buffer.capacity() - buffer.len();
        self.read(offset, len, buffer, outcome!(Outcome::Filled(buffer) => buffer))
    }

    /// Reads `range` in order, `chunk` bytes at a time, with `depth` reads in flight from now on.
    ///
    /// It holds `chunk × depth` bytes of memory. A depth of 8 and chunks of 256 KiB suit most
    /// disks.
    pub fn read_ahead(
        &self,
        range: impl RangeBounds<u64>,
        chunk: usize,
        depth: usize,
    ) -> ReadAhead {
        ReadAhead::new(self.clone(), range, chunk, depth)
    }

    #[inline]
    fn read<T>(&self, offset: u64, len: usize, buffer: BufMut, convert: fn(Outcome) -> T) -> Op<T> {
        Op::start(|engine| File::begin_read(engine, self.key, offset, len, buffer), convert)
    }

    #[inline]
    pub(crate) fn begin_read(
        engine: &mut Engine,
        key: Key,
        offset: u64,
        len: usize,
        buffer: BufMut,
    ) -> io::Result<Begun> {
        check_range(offset, 0)?;
        let file = engine.file_handle(key)?;
        require(file.open_flags().read, "the file is not open for reading: add `read(true)`")?;
        check_direct(&file, offset, len, buffer.as_ptr_range().end)?;
        Ok(engine.query(Request::Read { file, offset, len, buffer: Some(buffer) }))
    }

    /// Writes all of `data` at `offset`. **Dropping the operation does not stop the write.**
    ///
    /// A file may have 1 GiB waiting to be written. Past that, a write fails with `QuotaExceeded`.
    ///
    /// A written [`BufMut`]'s memory goes back to the thread's pool, and the next buffer of its
    /// size comes from there. To reuse the very same one, keep a clone of the [`Buf`], and call
    /// [`Buf::try_into_mut`] when the write is done.
    pub fn write_at(&self, offset: u64, data: impl Into<Buf>) -> Op<()> {
        let data = data.into();
        Op::start(|engine| Ok(File::begin_write(engine, self.key, offset, data)), drop)
    }

    pub(crate) fn begin_write(engine: &mut Engine, key: Key, offset: u64, data: Buf) -> Begun {
        let len = data.len();
        let request = |file: Handle| {
            check_writable(&file)?;
            require(!file.open_flags().append, "the file is open to append: call `append`")?;
            check_range(offset, len as u64)?;
            check_direct(&file, offset, len, data.as_ptr())?;
            Ok(Request::Write { file, offset, data })
        };
        engine.change_file(key, len, request)
    }

    /// Writes all of `data` at the end of a file that was opened to [append](OpenOptions::append).
    /// **Dropping the operation does not stop the write.**
    ///
    /// Appends land whole and in call order, and small ones that are called while the disk is busy
    /// share one write. If one fails, so do all later ones. The limit is that of
    /// [`write_at`](Self::write_at).
    pub fn append(&self, data: impl Into<Buf>) -> Op<()> {
        let mut data = data.into();
        Op::start(|engine| Ok(File::begin_append(engine, self.key, &mut data)), drop)
    }

    #[inline]
    pub(crate) fn begin_append(engine: &mut Engine, key: Key, data: &mut Buf) -> Begun {
        engine.append_to_file(key, data, |file, data| {
            let is_open_to_append = file.open_flags().append;
            require(is_open_to_append, "the file is not open to append: add `append(true)`")?;
            check_direct(file, 0, data.len(), data.as_ptr())
        })
    }

    /// Shortens the file, or extends it with zeros. It counts as a write: it races with those in
    /// flight, a sync waits for it, and dropping it does not stop it.
    pub fn set_len(&self, len: u64) -> Op<()> {
        let request = |file: Handle| {
            check_writable(&file)?;
            check_range(0, len)?;
            Ok(Request::SetLen { file, len })
        };
        Op::start(|engine| Ok(engine.change_file(self.key, 0, request)), drop)
    }

    /// Reserves disk space for a range, and extends the file with zeros if it ends sooner. A sync
    /// waits for it, and dropping it does not stop it.
    ///
    /// It fails with `Unsupported` where the file system cannot do this. Unlike a write's, its
    /// failure does not fail later syncs.
    pub fn allocate(&self, offset: u64, len: u64) -> Op<()> {
        let begin = |engine: &mut Engine| {
            check_writable(&self.range(engine, offset, len)?)?;
            if len == 0 {
                return Ok(Begun::Done(Ok(Outcome::Done)));
            }
            Ok(engine.change_file(self.key, 0, |file| Ok(Request::Allocate { file, offset, len })))
        };
        Op::start(begin, drop)
    }

    /// Makes the content and the metadata durable, once the writes called before it are done.
    /// Later writes do not wait for it. Dropping it does not stop it.
    ///
    /// Syncs that wait together share one call to the kernel, so many tasks can each write a record
    /// and sync it (group commit). To gather them, a sync may wait for up to 256 KiB of later
    /// writes.
    ///
    /// A failure sticks, since the kernel may have discarded what it could not write.
    pub fn sync_all(&self) -> Op<()> {
        Op::start(|engine| Ok(engine.sync_file(self.key, false)), drop)
    }

    /// As [`sync_all`](Self::sync_all), but leaves out metadata that reading does not need.
    pub fn sync_data(&self) -> Op<()> {
        Op::start(|engine| Ok(engine.sync_file(self.key, true)), drop)
    }

    /// Makes every finished write on this file's file system durable, with the names of the files,
    /// whoever wrote them (`syncfs`). That is far cheaper than syncing thousands of files. It may be
    /// a folder, and should be opened before the writes: a failure since then is reported once, on
    /// Linux 5.8 and later.
    ///
    /// It fails with `Unsupported` but on a local disk under Linux, and so in the simulator: sync
    /// each file then. **Dropping the operation does not stop the sync.**
    pub fn sync_file_system(&self) -> Op<()> {
        let request = |file| lapio_driver::proactor::Request::SyncFileSystem { file };
        Op::start(|engine| Ok(engine.command(request(engine.file_handle(self.key)?))), drop)
    }

    /// Closes the file for every clone, once the writes called before it are done. It fails if any
    /// of them did. It does not sync. A read or a `send_file` that is under way keeps the
    /// descriptor open until it ends.
    pub fn close(self) -> Op<()> {
        Op::start(|engine| Ok(engine.close_file(self.key)), drop)
    }

    /// The file's metadata now. It does not wait for writes in flight.
    pub fn metadata(&self) -> Op<Metadata> {
        Op::start(
            |engine| Ok(engine.query(Request::FileMetadata { file: engine.file_handle(self.key)? })),
            outcome!(Outcome::Metadata(metadata) => metadata),
        )
    }

    /// The file's metadata as it was at the open, which costs nothing to get.
    pub fn opened_metadata(&self) -> &Metadata {
        &self.opened
    }

    /// Whether a range is all in the page cache, or `None` if the system will not say. It is
    /// `Some(false)` on network and FUSE file systems, where any read may wait.
    ///
    /// It is advice: pages that are still being read count as cached. Under a seccomp filter the
    /// system is not asked, since the call is new enough for some filters to kill for it.
    pub fn is_cached(&self, offset: u64, len: u64) -> Option<bool> {
        let answer = current::try_engine(|engine| {
            let file = self.range(engine, offset, len)?;
            engine.proactor.call(Request::IsCached { file, offset, len })
        });
        answer.ok().and_then(outcome!(Outcome::Known(cached) => cached))
    }

    /// The handle, if the file is still open and could have such a range.
    #[inline]
    pub(crate) fn range(&self, engine: &Engine, offset: u64, len: u64) -> io::Result<Handle> {
        check_range(offset, len)?;
        engine.file_handle(self.key)
    }
}

/// The system would only say that the descriptor is bad.
#[inline]
fn require(condition: bool, otherwise: &'static str) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::new(ErrorKind::InvalidInput, otherwise)) }
}

fn check_writable(file: &Handle) -> io::Result<()> {
    require(file.open_flags().writes(), "the file is not open for writing: add `write(true)`")
}

/// The kernel takes offsets as signed, and gives some negative ones a meaning of their own.
#[inline]
fn check_range(offset: u64, len: u64) -> io::Result<()> {
    if i64::try_from(offset.saturating_add(len)).is_ok() {
        return Ok(());
    }
    let message = format!("{len} bytes at offset {offset} lie beyond the largest possible file");
    Err(io::Error::new(ErrorKind::InvalidInput, message))
}

#[inline]
fn check_direct(file: &Handle, offset: u64, len: usize, address: *const u8) -> io::Result<()> {
    let parts = [("offset", offset), ("length", len as u64), ("address", address.addr() as u64)];
    let mut misaligned = parts.iter().filter(|(_, value)| !value.is_multiple_of(SECTOR));
    match (file.open_flags().direct && len > 0).then(|| misaligned.next()).flatten() {
        None => Ok(()),
        Some((part, value)) => Err(io::Error::new(
            ErrorKind::InvalidInput,
            format!(
                "direct I/O needs whole sectors, and the {part} {value} is not on one: use offsets \
                 and lengths that are multiples of 4096, and a buffer from `BufMut`"
            ),
        )),
    }
}

impl Clone for File {
    fn clone(&self) -> File {
        current::tidy_up(|engine| engine.add_file_user(self.key));
        File { ..*self }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        current::tidy_up(|engine| engine.remove_file_user(self.key));
    }
}
