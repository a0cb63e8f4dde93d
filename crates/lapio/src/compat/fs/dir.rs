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
    if_simulated!({
        let found = super::simulated::on(path.as_ref(), crate::fs::read_dir).await?;
        let paths = found.iter().map(|entry| path.as_ref().join(entry.name()));
        let entries =
            paths.map(|path| Ok(DirEntry { source: Source::Simulated(path), kind: None }));
        let entries = Vec::from_iter(entries).into_iter();
        Ok(ReadDir { entries, folder: None, reading: None, device: 0 })
    });
    let (device, path) = (device_of(path.as_ref()), path.as_ref().to_owned());
    let first = move || Ok(read_batch(fs::read_dir(path)?));
    let (entries, folder) = pool::start(Effect::Query, Lane::Names(device), first).await?;
    Ok(ReadDir { entries: entries.into_iter(), folder, reading: None, device })
}

fn read_batch(mut folder: fs::ReadDir) -> Batch {
    let describe = |std: fs::DirEntry| DirEntry {
        kind: std.file_type().ok(),
        source: Source::Real(Arc::new(std)),
    };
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
    source: Source,
    kind: Option<FileType>,
}

#[derive(Debug)]
enum Source {
    Real(Arc<fs::DirEntry>),
    #[cfg_attr(not(feature = "sim"), expect(dead_code))]
    Simulated(PathBuf),
}

impl DirEntry {
    pub(super) fn real(&self) -> Option<&Arc<fs::DirEntry>> {
        if let Source::Real(entry) = &self.source { Some(entry) } else { None }
    }

    /// The path that the folder was opened by, joined with the name.
    pub fn path(&self) -> PathBuf {
        match &self.source {
            Source::Real(entry) => entry.path(),
            Source::Simulated(path) => path.clone(),
        }
    }

    /// The name, without the folder.
    pub fn file_name(&self) -> OsString {
        match &self.source {
            Source::Real(entry) => entry.file_name(),
            Source::Simulated(path) => path.file_name().unwrap_or_default().to_owned(),
        }
    }

    /// Its metadata. A symbolic link is not followed.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        let Some(entry) = self.real().cloned() else {
            return super::symlink_metadata(self.path()).await;
        };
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
        if_simulated!({
            let mut builder = crate::fs::DirBuilder::new();
            builder.recursive(self.recursive).mode(self.mode.map_or(0o777, |(_, mode)| mode));
            super::simulated::on(path.as_ref(), move |path| builder.create(path)).await
        });
        let mut builder = fs::DirBuilder::new();
        builder.recursive(self.recursive);
        if let Some((set_mode, mode)) = self.mode {
            set_mode(&mut builder, mode);
        }
        pool::on_path(Effect::Change, Lane::Names, path.as_ref(), move |path| builder.create(path))
            .await
    }
}
