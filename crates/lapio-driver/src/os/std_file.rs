//! `std`'s files and paths, for a thread that has no loop: which calls on them cannot wait, and
//! which lane of the thread pool suits the rest.

use crate::buf::BufMut;
use crate::os::{self, Volume, whole_file};
use crate::threads::{self, Lane};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};

pub use whole_file::{PREFETCH, text};

/// What tells a file from all others, under whatever name: its device and its inode.
pub type FileId = (u64, u64);

/// Gives a type that is `From<std::fs::File>` the platform's `FromRawFd` or `FromRawHandle`, for a
/// crate that has no `unsafe` of its own.
#[macro_export]
macro_rules! impl_from_raw {
    ($type:ty) => {
        #[cfg(unix)]
        impl std::os::fd::FromRawFd for $type {
            unsafe fn from_raw_fd(fd: std::os::fd::RawFd) -> Self {
                // SAFETY: the caller keeps the same contract for this call.
                unsafe { <std::fs::File as std::os::fd::FromRawFd>::from_raw_fd(fd) }.into()
            }
        }

        #[cfg(windows)]
        impl std::os::windows::io::FromRawHandle for $type {
            unsafe fn from_raw_handle(handle: std::os::windows::io::RawHandle) -> Self {
                use std::os::windows::io::FromRawHandle;
                // SAFETY: the caller keeps the same contract for this call.
                unsafe { <std::fs::File as FromRawHandle>::from_raw_handle(handle) }.into()
            }
        }
    };
}

/// Where an open file is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Location {
    pub device: u64,
    /// `None` unless it is a regular file whose reads go through a page cache that can be asked.
    pub volume: Option<Volume>,
    /// A pipe, a socket or a terminal: it has no position, and may never answer.
    pub is_stream: bool,
    pub only_reads: bool,
    /// The system would put a write at an offset at the end instead.
    pub ignores_offsets: bool,
}

impl Location {
    pub fn local_volume(&self) -> Option<Volume> {
        self.volume.filter(|&volume| volume != Volume::Remote)
    }

    /// A remote close is a round trip, and the last close of a deleted file frees all its blocks.
    /// Any other file that was written closes at once, as `std`'s does: until then it could not be
    /// run as a program, and a network file system would not have its bytes.
    fn closes_on_the_pool(&self, file: &File) -> bool {
        match self.volume {
            Some(Volume::Remote) => self.only_reads,
            Some(_) => os::is_deleted(file),
            None => false,
        }
    }
}

/// Learns the mount table, which a loop would have done when it started.
fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(os::prepare);
}

/// The device that `path` is likely to be on, found without asking any.
pub fn device_of(path: &Path) -> u64 {
    prepare();
    os::device_of(path)
}

/// Whether opening `path` may wait for another process. Finding out may wait for a disk.
pub fn is_stream(path: &Path) -> bool {
    os::file::leads_to_stream(path)
}

/// The regular file that `path` leads to, if any. It waits.
pub fn id_of(path: &Path) -> Option<FileId> {
    os::file::id_at(path)
}

/// As [`id_of`], if that can be known without waiting.
pub fn id_cached(path: &Path) -> Option<Option<FileId>> {
    cfg_select! {
        unix => metadata_cached(path, true).map(|found| os::file::id_in(&found.ok()?)),
        _ => metadata_cached(path, true).and(None),
    }
}

/// What `std` would say of `path`, if that can be known without waiting.
pub fn metadata_cached(path: &Path, follow: bool) -> Option<io::Result<fs::Metadata>> {
    prepare();
    os::std_metadata_cached(path, follow)
}

/// All of a file of at most `limit` bytes, if that takes no waiting. A stream that it came to open
/// is left in `opened`, which [`read_whole`] must get.
pub fn read_whole_cached(
    path: &Path,
    limit: usize,
    opened: &mut Option<File>,
) -> Option<io::Result<Vec<u8>>> {
    prepare();
    os::read_whole_cached(path, limit, opened)
}

/// All of a file. It waits.
pub fn read_whole(path: &Path, opened: Option<File>) -> io::Result<Vec<u8>> {
    whole_file::read(path, opened, u64::MAX)
}

/// One of `std`'s files. The methods whose names end in `cached` never wait, and give `None` or
/// `WouldBlock` instead. Those that may wait belong in the file's lanes.
#[derive(Debug)]
pub struct StdFile {
    /// `None` in the simulator, and once it is given up or closing.
    file: Option<File>,
    location: OnceLock<Location>,
    id: OnceLock<Option<FileId>>,
    /// Another descriptor shares its position, which the kernel keeps locked during a slow read.
    is_cloned: AtomicBool,
    refuses_cached_reads: AtomicBool,
    /// Held by whoever uses the position, since on Windows a transfer at an offset moves it too.
    position: Mutex<()>,
}

impl StdFile {
    /// Takes over `file` without asking anything of it. Until [`learn`](Self::learn) is called, it
    /// is taken for a stream.
    pub fn new(file: File) -> StdFile {
        let mut new = StdFile::absent();
        new.file = Some(file);
        new
    }

    /// What a simulated file has in place of one. Using it panics.
    pub fn absent() -> StdFile {
        let (location, id, is_cloned, refuses_cached_reads, position) = Default::default();
        StdFile { file: None, location, id, is_cloned, refuses_cached_reads, position }
    }

    /// Opens a regular file for reading, if that takes no waiting.
    pub fn open_cached(path: &Path) -> Option<io::Result<StdFile>> {
        prepare();
        let located = |(file, location)| {
            let file = StdFile::new(file);
            file.location.get_or_init(|| location);
            file
        };
        os::open_regular_cached(path).map(|opened| opened.map(located))
    }

    /// Finds out where the file is, unless that is known. It may wait.
    pub fn learn(&self) {
        if self.location.get().is_none() {
            // If the file cannot be asked, the call that is to follow fails too, and reports why.
            let _ = self.location.set(os::location_of(self.std()).unwrap_or_default());
        }
    }

    /// `None` unless it is a regular file. It goes by what the system remembers from the open.
    pub fn id(&self) -> Option<FileId> {
        *self.id.get_or_init(|| os::id_of_open(self.std()))
    }

    /// The file itself.
    #[inline]
    pub fn std(&self) -> &File {
        self.file.as_ref().expect("a simulated file has no descriptor, and is none of `std`'s")
    }

    /// Gives the file up.
    pub fn into_std(mut self) -> File {
        self.file.take().expect("a simulated file has no descriptor, and is none of `std`'s")
    }

    /// Another descriptor, which shares the position.
    pub fn try_clone(&self) -> io::Result<StdFile> {
        let mut clone = StdFile::new(self.std().try_clone()?);
        (clone.location, clone.is_cloned) = (self.location.clone(), true.into());
        self.is_cloned.store(true, Ordering::Relaxed);
        Ok(clone)
    }

    /// Whether it has no position, as far as is known.
    pub fn is_stream(&self) -> bool {
        self.location.get().is_none_or(|location| location.is_stream)
    }

    /// The lane for its reads, writes and syncs.
    pub fn data_lane(&self) -> Lane {
        self.lane(Lane::Data)
    }

    /// The lane for its metadata.
    pub fn names_lane(&self) -> Lane {
        self.lane(Lane::Names)
    }

    fn lane(&self, on_device: fn(u64) -> Lane) -> Lane {
        let location = self.location.get().filter(|location| !location.is_stream);
        location.map_or(Lane::Stream, |location| on_device(location.device))
    }

    #[inline]
    fn local_volume(&self) -> Option<Volume> {
        self.location.get()?.local_volume()
    }

    /// Its metadata.
    pub fn metadata_cached(&self) -> Option<io::Result<fs::Metadata>> {
        self.local_volume().map(|_| self.std().metadata())
    }

    /// Moves its position.
    #[inline]
    pub fn seek_cached(&self, to: SeekFrom) -> Option<io::Result<u64>> {
        let can = self.local_volume().is_some() && !self.is_cloned.load(Ordering::Relaxed);
        can.then(|| self.std().seek(to))
    }

    /// Adds to `buffer` what is in memory of the `len` bytes at `offset`, or else at the position.
    /// It says whether that was all of them, or all up to the end of the file.
    #[inline]
    pub fn read_cached(
        &self,
        offset: Option<u64>,
        len: usize,
        buffer: &mut impl bytes::BufMut,
    ) -> bool {
        let can = !self.refuses_cached_reads.load(Ordering::Relaxed)
            && (offset.is_some() || !self.is_cloned.load(Ordering::Relaxed));
        let Some(volume) = self.local_volume().filter(|_| can) else { return false };
        let mut done = 0;
        while done < len {
            let at = offset.map(|offset| offset.saturating_add(done as u64));
            match os::read_into_cached(self.std(), volume, at, len - done, buffer) {
                Ok(0) => break,
                Ok(count) => done += count,
                // A real error will come again, from the read that waits.
                Err(error) => {
                    let refuses = error.kind() == ErrorKind::Unsupported;
                    self.refuses_cached_reads.store(refuses, Ordering::Relaxed);
                    return false;
                }
            }
        }
        true
    }

    /// Has the kernel start to read `range` into the page cache. It may wait.
    pub fn prefetch(&self, range: Range<u64>) {
        os::prefetch(self.std(), range);
    }

    /// Makes what was written durable. It waits.
    pub fn sync(&self, data_only: bool) -> io::Result<()> {
        os::file::sync_std(self.std(), data_only)
    }

    fn hold_position(&self) -> MutexGuard<'_, ()> {
        self.position.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves its position. It may wait.
    pub fn seek(&self, to: SeekFrom) -> io::Result<u64> {
        let _held = self.hold_position();
        self.std().seek(to)
    }

    /// Makes one read at `offset`, or else at the position, into the spare room of `buffer`. It waits.
    pub fn read(&self, offset: Option<u64>, buffer: &mut BufMut) -> io::Result<usize> {
        let start = buffer.len();
        buffer.resize(buffer.capacity(), 0);
        let count = loop {
            let room = &mut buffer[start..];
            let count = match offset {
                Some(offset) => os::file::read_std_at(self.std(), &self.position, offset, room),
                None => {
                    let _held = self.hold_position();
                    self.std().read(room)
                }
            };
            if !count.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
                break count;
            }
        };
        buffer.truncate(start + count.as_ref().unwrap_or(&0));
        count
    }

    /// Fills `buffer` up to `len` bytes, or to the end of the file. It starts at `offset`. It waits.
    pub fn read_all_at(&self, offset: u64, len: usize, buffer: &mut BufMut) -> io::Result<()> {
        while buffer.len() < len {
            buffer.reserve(1);
            if self.read(Some(offset.saturating_add(buffer.len() as u64)), buffer)? == 0 {
                break;
            }
        }
        buffer.truncate(len);
        Ok(())
    }

    /// Writes all of `data` at `offset`, or else at the position. It waits.
    pub fn write_all(&self, offset: Option<u64>, data: &[u8]) -> io::Result<()> {
        match offset {
            Some(_) if self.location.get().is_some_and(|location| location.ignores_offsets) => {
                let message = "a file that was opened to append cannot be written at an offset";
                Err(io::Error::new(ErrorKind::InvalidInput, message))
            }
            Some(offset) => os::file::write_std_at(self.std(), &self.position, offset, data),
            None => {
                let _held = self.hold_position();
                self.std().write_all(data)
            }
        }
    }
}

impl Drop for StdFile {
    fn drop(&mut self) {
        if let Some(location) = self.location.get()
            && let Some(file) = self.file.take_if(|file| location.closes_on_the_pool(file))
        {
            threads::run_detached(Lane::Names(location.device), || drop(file));
        }
    }
}
