//! `File`.

use super::cursor::{Cursor, DEFAULT_MAX_BUF_SIZE, Target};
use super::pool::{self, Call, Effect};
#[cfg(feature = "sim")]
use super::simulated::{self, mode_of, refusal, stand_in};
use super::{FileTimes, INLINE_COPY, OpenOptions, budget};
use crate::{Buf, BufMut};
use lapio_driver::os::std_file::StdFile;
use lapio_driver::threads::Lane;
use std::fmt;
use std::fs::{self, Metadata, Permissions};
use std::future::poll_fn;
use std::io::{self, IoSlice, SeekFrom};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::SystemTime;
use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};
use tokio::sync::Mutex;

/// An open file with tokio's I/O traits, in place of `tokio::fs::File`.
///
/// A write returns once it is queued. It happens even if the file is dropped, but only a flush
/// tells whether it succeeded. The methods wait for the writes that came before them.
pub struct File {
    pub(super) target: Target,
    /// Only the methods that take `&self` have to lock it.
    pub(super) cursor: Mutex<Cursor>,
    /// It takes the place of the other two.
    #[cfg(feature = "sim")]
    simulated: Option<simulated::File>,
}

impl File {
    /// Opens a file for reading.
    pub async fn open(path: impl AsRef<Path>) -> io::Result<File> {
        File::options().read(true).open(path).await
    }

    /// Creates or empties a file, and opens it for writing.
    pub async fn create(path: impl AsRef<Path>) -> io::Result<File> {
        File::options().write(true).create(true).truncate(true).open(path).await
    }

    /// Creates a file that must not exist, and opens it for reading and writing.
    pub async fn create_new<P: AsRef<Path>>(path: P) -> io::Result<File> {
        File::options().read(true).write(true).create_new(true).open(path).await
    }

    /// The same as [`OpenOptions::new`].
    #[must_use]
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Takes over one of `std`'s files, at its position.
    pub fn from_std(std: fs::File) -> File {
        File::new(StdFile::new(std))
    }

    pub(super) fn new(file: StdFile) -> File {
        let (file, writes) = (Arc::new(file), Arc::default());
        let target = Target { file, writes, max_buf_size: DEFAULT_MAX_BUF_SIZE };
        File {
            target,
            cursor: Mutex::default(),
            #[cfg(feature = "sim")]
            simulated: None,
        }
    }

    #[cfg(feature = "sim")]
    pub(super) fn simulated(file: simulated::File) -> File {
        File { simulated: Some(file), ..File::new(StdFile::absent()) }
    }

    /// Waits for whatever was started before.
    async fn finish_earlier(&self) {
        let mut cursor = self.cursor.lock().await;
        poll_fn(|cx| cursor.poll_step(cx, &self.target)).await;
        self.target.writes.finished().await;
    }

    /// As `finish_earlier`, and gives back to the file what a dropped read took from it.
    async fn settle(&self) {
        let mut cursor = self.cursor.lock().await;
        poll_fn(|cx| cursor.poll_settle(cx, &self.target)).await;
        self.target.writes.finished().await;
    }

    fn start<T: Send + 'static>(
        &self,
        effect: Effect,
        lane: fn(&StdFile) -> Lane,
        work: impl FnOnce(&StdFile) -> io::Result<T> + Send + 'static,
    ) -> Call<T> {
        let file = self.target.file.clone();
        pool::after(&self.target.others_writes(), effect, lane(&file), move || {
            file.learn();
            work(&file)
        })
    }

    /// Makes the content and the metadata durable. It fails if a write has failed unreported.
    pub async fn sync_all(&self) -> io::Result<()> {
        self.sync(false).await
    }

    /// As [`sync_all`](Self::sync_all), but leaves out metadata that reading does not need.
    pub async fn sync_data(&self) -> io::Result<()> {
        self.sync(true).await
    }

    async fn sync(&self, data_only: bool) -> io::Result<()> {
        if_simulated!(it = &self.simulated => it.on(crate::fs::File::sync_all).await);
        self.finish_earlier().await;
        self.start(Effect::Change, StdFile::data_lane, move |file| file.sync(data_only)).await?;
        self.target.writes.peek_error()
    }

    /// Shortens the file, or extends it with zeros. The position stays where it is.
    pub async fn set_len(&self, size: u64) -> io::Result<()> {
        if_simulated!(it = &self.simulated => it.on(move |file| file.set_len(size)).await);
        let mut cursor = self.cursor.lock().await;
        poll_fn(|cx| cursor.poll_settle(cx, &self.target)).await;
        self.target.writes.finished().await;
        cursor.resize(&self.target, size);
        poll_fn(|cx| cursor.poll_complete(cx, &self.target)).await.map(drop)
    }

    /// The file's metadata.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        if_simulated!(it = &self.simulated => it.on(crate::fs::File::metadata).await.and_then(stand_in));
        self.finish_earlier().await;
        budget::proceed().await;
        match self.target.is_current().then(|| self.target.file.metadata_cached()).flatten() {
            Some(metadata) => metadata,
            None => self.start(Effect::Query, StdFile::names_lane, |f| f.std().metadata()).await,
        }
    }

    /// Another handle on the same open file, which shares its position.
    pub async fn try_clone(&self) -> io::Result<File> {
        if_simulated!(it = &self.simulated => Ok(File::simulated(it.duplicate())));
        self.settle().await;
        let mut clone = File::new(self.target.file.try_clone()?);
        clone.target.max_buf_size = self.target.max_buf_size;
        Ok(clone)
    }

    /// Gives the file to `std`, at its position, once nothing is under way.
    pub async fn into_std(mut self) -> fs::File {
        self.settle().await;
        loop {
            match self.give_up() {
                Ok(file) => return file,
                Err(shared) => self = shared,
            }
            // With no descriptor to spare, this has to wait its turn behind whatever holds the file.
            drop(self.start(Effect::Query, StdFile::data_lane, |_| Ok(())).await);
        }
    }

    /// As [`into_std`](Self::into_std), unless a read, a write or a seek is under way.
    #[allow(clippy::result_large_err, reason = "as in tokio")]
    pub fn try_into_std(mut self) -> Result<fs::File, File> {
        let is_idle = self.cursor.get_mut().is_settled() && self.target.writes.is_idle();
        if is_idle { self.give_up() } else { Err(self) }
    }

    #[allow(clippy::result_large_err, reason = "it is what `try_into_std` returns")]
    fn give_up(mut self) -> Result<fs::File, File> {
        match Arc::try_unwrap(self.target.file) {
            Ok(file) => Ok(file.into_std()),
            // A call that was dropped still has it, or reading ahead has.
            Err(shared) => {
                self.target.file = shared;
                self.target.file.std().try_clone().map_err(|_| self)
            }
        }
    }

    /// Sets the file's permissions.
    pub async fn set_permissions(&self, perm: Permissions) -> io::Result<()> {
        if_simulated!(it = &self.simulated => it.on(move |file| file.set_permissions(mode_of(&perm))).await);
        self.finish_earlier().await;
        self.start(Effect::Change, StdFile::names_lane, |f| f.std().set_permissions(perm)).await
    }

    /// Sets the file's times.
    pub async fn set_times(&self, times: FileTimes) -> io::Result<()> {
        if_simulated!(_it = &self.simulated => Err(refusal("`set_times`")));
        self.finish_earlier().await;
        self.start(Effect::Change, StdFile::names_lane, move |f| f.std().set_times(times.0)).await
    }

    /// Sets the time of the last write.
    pub async fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.set_times(FileTimes::new().set_modified(time)).await
    }

    /// Sets the most that one read or write moves, which at first is 2 MiB.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn set_max_buf_size(&mut self, max_buf_size: usize) {
        assert!(max_buf_size > 0, "`max_buf_size` must not be zero");
        self.target.max_buf_size = max_buf_size;
    }

    /// The most that one read or write moves.
    pub fn max_buf_size(&self) -> usize {
        self.target.max_buf_size
    }

    /// Reads `len` bytes at `offset`, fewer only at the end of the file. **It starts at the call**,
    /// so many can be under way at once. It neither moves the position nor waits for this
    /// handle's own writes.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// let file = lapio::compat::fs::File::open("Cargo.toml").await?;
    /// let (first, second) = (file.read_at(0, 1), file.read_at(1, 7)); // both under way
    /// assert_eq!(second.await?, b"package");
    /// assert_eq!(first.await?, b"[");
    /// # std::io::Result::Ok(())
    /// # })?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn read_at(
        &self,
        offset: u64,
        len: usize,
    ) -> impl Future<Output = io::Result<Buf>> + use<> {
        let started = self.begin_read_at(offset, len);
        async move {
            match started {
                Ok(data) => {
                    budget::proceed().await;
                    Ok(data)
                }
                Err(call) => call.await,
            }
        }
    }

    /// The bytes, or else the call that is to fetch them.
    fn begin_read_at(&self, offset: u64, len: usize) -> Result<Buf, Call<Buf>> {
        if_simulated!(it = &self.simulated => Err(it.on(move |file| file.read_at(offset, len))));
        // Asking for far more than the file holds must not cost that much memory.
        let mut data = BufMut::with_capacity(len.min(INLINE_COPY));
        let is_done = len <= INLINE_COPY
            && self.target.is_current()
            && self.target.file.read_cached(Some(offset), len, &mut data);
        budget::spend(data.len());
        match is_done {
            true => Ok(data.freeze()),
            false => Err(self.start(Effect::Query, StdFile::data_lane, move |file| {
                file.read_all_at(offset, len, &mut data).map(|()| data.freeze())
            })),
        }
    }

    /// Writes all of `data` at `offset`, after the writes that came before it, and does not move the
    /// position. **It starts at the call, and dropping the future does not stop it.** Its failure
    /// shows at the flush too.
    ///
    /// Past 1 GiB of queued bytes it fails with `QuotaExceeded`. On Linux, which would ignore the
    /// offset, a file that was opened to append fails it with `InvalidInput`.
    pub fn write_at<D: Into<Buf>>(
        &self,
        offset: u64,
        data: D,
    ) -> impl Future<Output = io::Result<()>> + use<D> {
        if_simulated!(it = &self.simulated => it.write_at(offset, data.into()));
        let (reply, call) = Call::channel();
        self.target.writes.write_at(&self.target.file, offset, data.into(), reply);
        call
    }
}

impl AsyncRead for File {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if_simulated!(it = &mut this.simulated => it.poll_read(cx, buf));
        let File { target, cursor, .. } = this;
        cursor.get_mut().poll_read(cx, target, buf)
    }
}

impl AsyncSeek for File {
    #[inline]
    fn start_seek(self: Pin<&mut Self>, position: SeekFrom) -> io::Result<()> {
        let this = self.get_mut();
        if_simulated!(it = &mut this.simulated => it.start_seek(position));
        let File { target, cursor, .. } = this;
        cursor.get_mut().start_seek(target, position)
    }

    #[inline]
    fn poll_complete(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        let this = self.get_mut();
        if_simulated!(it = &mut this.simulated => it.poll_complete(cx));
        let File { target, cursor, .. } = this;
        cursor.get_mut().poll_complete(cx, target)
    }
}

impl AsyncWrite for File {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if_simulated!(it = &mut this.simulated => it.poll_write(cx, bufs));
        let File { target, cursor, .. } = this;
        cursor.get_mut().poll_write(cx, target, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if_simulated!(it = &mut this.simulated => it.poll_flush(cx));
        let File { target, cursor, .. } = this;
        cursor.get_mut().poll_flush(cx, target)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

impl From<fs::File> for File {
    fn from(std: fs::File) -> File {
        File::from_std(std)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if_simulated!(_it = &self.simulated => f.write_str("File(simulated)"));
        f.debug_tuple("File").field(self.target.file.std()).finish()
    }
}
