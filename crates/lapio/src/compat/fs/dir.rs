//! Listing and making folders.

use super::pool::{self, Call, Effect};
use lapio_driver::os::std_file::device_of;
use lapio_driver::threads::Lane;
use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{io, vec};

/// The most entries that one trip to a thread fetches.
const BATCH: usize = 256;

/// Some entries, and the folder if it may have more.
type Batch = (Vec<io::Result<DirEntry>>, Option<fs::ReadDir>);

/// Opens a folder to list it.
pub async fn read_dir(path: impl AsRef<Path>) -> io::Result<ReadDir> {
    let (device, path) = (device_of(path.as_ref()), path.as_ref().to_owned());
    let first = move || Ok(read_batch(fs::read_dir(path)?));
    let (entries, folder) = pool::start(Effect::Query, Lane::Names(device), first).await?;
    Ok(ReadDir { entries: entries.into_iter(), folder, reading: None, device })
}

fn read_batch(mut folder: fs::ReadDir) -> Batch {
    let describe = |std: fs::DirEntry| DirEntry { kind: std.file_type().ok(), std: Arc::new(std) };
    let entries: Vec<_> = folder.by_ref().take(BATCH).map(|entry| entry.map(describe)).collect();
    let folder = (entries.len() == BATCH).then_some(folder);
    (entries, folder)
}

/// A folder's entries, in no order, from [`read_dir`].
#[derive(Debug)]
#[must_use = "nothing is returned unless it is read"]
pub struct ReadDir {
    entries: vec::IntoIter<io::Result<DirEntry>>,
    /// `None` while a thread has it, and after the last batch.
    folder: Option<fs::ReadDir>,
    reading: Option<Call<Batch>>,
    device: u64,
}

impl ReadDir {
    /// The next entry, or `None` after the last. Dropping the future loses nothing.
    pub async fn next_entry(&mut self) -> io::Result<Option<DirEntry>> {
        poll_fn(|cx| self.poll_next_entry(cx)).await
    }

    /// As [`next_entry`](Self::next_entry). Only the waker of the latest call is woken.
    pub fn poll_next_entry(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<DirEntry>>> {
        if let Some(folder) = self.folder.take_if(|_| self.entries.len() == 0) {
            let next = move || Ok(read_batch(folder));
            self.reading = Some(pool::start(Effect::Query, Lane::Names(self.device), next));
        }
        if let Some(reading) = &mut self.reading {
            let batch = ready!(Pin::new(reading).poll(cx));
            self.reading = None;
            let (entries, folder) = batch?;
            (self.entries, self.folder) = (entries.into_iter(), folder);
        }
        Poll::Ready(self.entries.next().transpose())
    }
}

/// One name in a folder.
#[derive(Debug)]
pub struct DirEntry {
    pub(super) std: Arc<fs::DirEntry>,
    kind: Option<FileType>,
}

impl DirEntry {
    /// The path that the folder was opened by, joined with the name.
    pub fn path(&self) -> PathBuf {
        self.std.path()
    }

    /// The name, without the folder.
    pub fn file_name(&self) -> OsString {
        self.std.file_name()
    }

    /// Its metadata. A symbolic link is not followed.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        let entry = self.std.clone();
        pool::on_path(Effect::Query, Lane::Names, &self.path(), move |_| entry.metadata()).await
    }

    /// Its kind, which is usually known from the folder. A symbolic link is not followed.
    pub async fn file_type(&self) -> io::Result<FileType> {
        match self.kind {
            Some(kind) => Ok(kind),
            None => self.metadata().await.map(|metadata| metadata.file_type()),
        }
    }
}

/// How to make a folder.
#[derive(Debug, Default)]
pub struct DirBuilder {
    recursive: bool,
    /// With the platform's way to set it.
    pub(super) mode: Option<(SetMode, u32)>,
}

type SetMode = fn(&mut fs::DirBuilder, u32) -> &mut fs::DirBuilder;

impl DirBuilder {
    /// For one folder, with the default mode.
    pub fn new() -> DirBuilder {
        DirBuilder::default()
    }

    /// Makes the folders above it too, and accepts those that exist.
    pub fn recursive(&mut self, recursive: bool) -> &mut DirBuilder {
        self.recursive = recursive;
        self
    }

    /// Makes the folder.
    pub async fn create(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut builder = fs::DirBuilder::new();
        builder.recursive(self.recursive);
        if let Some((set_mode, mode)) = self.mode {
            set_mode(&mut builder, mode);
        }
        pool::on_path(Effect::Change, Lane::Names, path.as_ref(), move |path| builder.create(path))
            .await
    }
}
