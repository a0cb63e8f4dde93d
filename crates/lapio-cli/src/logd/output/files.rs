//! An output's files, by name. There is one, unless a template sorts the records into many.
//!
//! Thousands of files cost no more syncs than one. Those that there is no descriptor for are opened,
//! appended to and closed, and a sync of their whole file system covers them all.

use super::chunk::Chunk;
use super::folder::Folder;
use super::log::{Context, Fault, Log, sync_error, sync_folder};
use super::writer::Doubts;
use super::{Destination, FileSettings};
use crate::logd::failed;
use crate::logd::limits::{CHUNK_BYTES, FILES_AT_ONCE, IDLE_FILE, SEPARATE_SYNCS};
use futures_util::{StreamExt, stream};
use lapio::Buf;
use lapio::fs::File;
use lapio::time::now;
use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

/// The name of the only file or, with a template, of the overflow file.
const MAIN: &str = "";

/// Lines that are yet to be written to the file called `name`.
pub struct Pending {
    name: String,
    pub lines: Buf,
}

impl Pending {
    fn whole(lines: Buf) -> Pending {
        Pending { name: MAIN.into(), lines }
    }

    /// The first of `chunks`, or as many small ones as make one, for the only file. Says how many.
    pub fn joined(chunks: &[Chunk]) -> (usize, Vec<Pending>) {
        let lines = match &chunks[..Chunk::count_within(chunks, CHUNK_BYTES as u64)] {
            [only] => return (1, vec![Pending::whole(only.bytes.clone())]),
            several => several.iter().map(|chunk| &chunk.bytes[..]).collect::<Vec<_>>(),
        };
        (lines.len(), vec![Pending::whole(lines.concat().into())])
    }
}

pub struct Files {
    main: PathBuf,
    folder: Option<Folder>,
    cx: Rc<Context>,
    logs: HashMap<String, Log>,
    max_open: usize,
    open: usize,
    /// The names of the open files that the next sync is for.
    unsynced: Vec<String>,
    /// The root, if its file system can be synced whole. Unknown until there are many files.
    volume: Option<Option<File>>,
    /// A file has been closed that only such a sync will cover.
    owes_volume_sync: bool,
    /// The count of doubts when the files were last known to be sound.
    doubts: u64,
    last_sweep: Instant,
}

impl Files {
    /// Opens the main file, which shows at the start whether anything can be written.
    pub async fn open(settings: FileSettings, doubts: Rc<Doubts>) -> io::Result<Files> {
        let (main, folder, flag) = match &settings.destination {
            Destination::File(path) => (path.clone(), None, "--output"),
            Destination::Template(template) => {
                let folder = Folder::new(template.clone(), &settings);
                (folder.overflow_path(), Some(folder), "--output-template")
            }
            Destination::Stdout => unreachable!("that is a stream"),
        };
        let cx = Rc::new(Context {
            rotation: settings.rotation,
            doubts,
            compressor: Default::default(),
            makes_folders: folder.is_some().into(),
            depth: folder.as_ref().map_or(1, Folder::depth).into(),
            unsynced_folders: Default::default(),
        });
        let mut log = Log::default();
        log.open(&main, &cx)
            .await
            .map_err(|error| failed(format_args!("open {} ({flag})", main.display()), error))?;
        let (logs, max_open, last_sweep) = ([(MAIN.into(), log)].into(), settings.max_open, now());
        let (unsynced, volume, owes_volume_sync, doubts) = Default::default();
        Ok(Files {
            main,
            folder,
            cx,
            logs,
            max_open,
            open: 1,
            unsynced,
            volume,
            owes_volume_sync,
            doubts,
            last_sweep,
        })
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.folder
            .as_ref()
            .filter(|_| name != MAIN)
            .map_or_else(|| self.main.clone(), |folder| folder.path_of(name))
    }

    /// Sorts the lines of some of the first `chunks` by their file, and says of how many.
    pub async fn sort(&mut self, chunks: &[Chunk]) -> (usize, Vec<Pending>) {
        let day = chunks[0].day;
        if self.folder.as_ref().is_some_and(|folder| folder.begins_afresh(day)) {
            self.forget_all().await;
            self.folder.as_mut().expect("there is one").survey(day, &self.cx.compressor).await;
        }
        let Some(folder) = &mut self.folder else {
            return Pending::joined(chunks);
        };
        let count = chunks.iter().take_while(|chunk| chunk.day == day).count();
        let mut by_name = HashMap::<&str, Vec<u8>>::new();
        for chunk in &chunks[..count] {
            for (name, lines) in chunk.runs() {
                match by_name.get_mut(name) {
                    Some(earlier) => earlier.extend(lines),
                    None => by_name
                        .entry(if folder.admit(name) { name } else { MAIN })
                        .or_default()
                        .extend(lines),
                }
            }
        }
        (
            count,
            by_name
                .into_iter()
                .map(|(name, lines)| Pending { name: name.into(), lines: lines.into() })
                .collect(),
        )
    }

    /// Leaves in `pending` what it cannot write.
    pub async fn write(&mut self, pending: &mut Vec<Pending>) -> io::Result<()> {
        self.heed_doubts();
        let at_once = (self.max_open / 2).clamp(1, FILES_AT_ONCE);
        let most_kept = (self.max_open - at_once).max(1);
        let is_crowded = self.folder.is_some() && self.open + pending.len() > most_kept;
        if is_crowded {
            self.close_idle();
        }
        if is_crowded || pending.len() > SEPARATE_SYNCS {
            self.find_volume().await;
        }
        let mut failure = None;
        while !pending.is_empty() && failure.is_none() {
            let mut overflow = Vec::new();
            for (Pending { name, lines }, fault) in
                self.append_all(mem::take(pending), at_once, most_kept).await
            {
                let path = self.path_of(&name);
                let explain =
                    |doing, error| failed(format_args!("{doing} {}", path.display()), error);
                failure = Some(match (fault, &mut self.folder) {
                    // One sender's file must not hold up all the others.
                    (Fault::Open(error), Some(folder)) if name != MAIN && is_lasting(&error) => {
                        folder.refuse(&name, &explain("open", error));
                        overflow.extend_from_slice(&lines);
                        continue;
                    }
                    (Fault::Open(error), _) => explain("open", error),
                    (Fault::Write(error), _) => explain("write to", error),
                });
                pending.push(Pending { name, lines });
            }
            if !overflow.is_empty() {
                let earlier = pending
                    .extract_if(.., |it| it.name == MAIN)
                    .next()
                    .map(|it| it.lines)
                    .unwrap_or_default();
                pending.push(Pending::whole([&earlier[..], &overflow].concat().into()));
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Writes to several files at a time. Gives what could not be written, and why.
    async fn append_all(
        &mut self,
        all: Vec<Pending>,
        at_once: usize,
        most_kept: usize,
    ) -> Vec<(Pending, Fault)> {
        let jobs: Vec<_> = all
            .into_iter()
            .map(|pending| {
                (
                    self.path_of(&pending.name),
                    self.logs.remove(&pending.name).unwrap_or_default(),
                    pending,
                )
            })
            .collect();
        let (cx, open, owes) =
            (&*self.cx, &Cell::new(self.open), &Cell::new(self.owes_volume_sync));
        let device = self.volume.as_ref().and_then(Option::as_ref).map(device_of);
        let append = async |(path, mut log, mut pending): (PathBuf, Log, Pending)| {
            let (was_open, was_unsynced) = (log.file.is_some(), log.is_unsynced);
            let fault = log.append(&path, &mut pending.lines, cx).await.err();
            open.set(open.get() - usize::from(was_open));
            if open.get() >= most_kept
                && let Some(file) = &log.file
            {
                if device == Some(device_of(file)) {
                    owes.set(owes.get() | mem::take(&mut log.is_unsynced));
                }
                log.close(&path, cx).await;
            }
            open.set(open.get() + usize::from(log.file.is_some()));
            (log.is_unsynced && !was_unsynced, log, pending, fault)
        };
        let mut failed = Vec::new();
        let mut appended = stream::iter(jobs).map(&append).buffer_unordered(at_once);
        while let Some((is_newly_unsynced, log, pending, fault)) = appended.next().await {
            self.unsynced.extend(is_newly_unsynced.then(|| pending.name.clone()));
            self.logs.insert(pending.name.clone(), log);
            failed.extend(fault.map(|fault| (pending, fault)));
        }
        (self.open, self.owes_volume_sync) = (open.get(), owes.get());
        failed
    }

    /// Learns whether the root's file system can be synced whole, by doing so.
    async fn find_volume(&mut self) {
        let (None, Some(folder)) = (&self.volume, &self.folder) else { return };
        let Ok(root) = File::open(folder.path_of("")).await else {
            return self.volume = Some(None);
        };
        self.volume = match root.sync_file_system().await {
            Ok(()) => Some(Some(root)),
            Err(error) if error.kind() == ErrorKind::Unsupported => Some(None),
            Err(error) => return self.cx.doubts.raise(sync_error(&folder.path_of(""), error)),
        };
    }

    /// Frees the descriptors of files that have fallen silent.
    fn close_idle(&mut self) {
        if now() - self.last_sweep >= IDLE_FILE {
            let since = mem::replace(&mut self.last_sweep, now());
            for log in
                self.logs.values_mut().filter(|log| !log.is_unsynced && log.last_used < Some(since))
            {
                self.open -= usize::from(log.file.take().is_some());
            }
        }
    }

    /// A failed sync sticks to its handle, and any file may have lost the end of its last line.
    fn heed_doubts(&mut self) {
        if mem::replace(&mut self.doubts, self.cx.doubts.count()) != self.doubts {
            // What is unsynced will be doubted anyway.
            for log in self.logs.values_mut() {
                (log.file, log.is_unsynced, log.is_torn) = (None, false, true);
            }
            (self.open, self.owes_volume_sync) =
                (0, self.volume.as_ref().is_some_and(Option::is_some));
        }
    }

    /// Covers what has been written until now.
    pub fn sync(&mut self) -> impl Future<Output = io::Result<()>> + use<> {
        let (cx, root) = (self.cx.clone(), self.path_of(MAIN));
        let folders = cx.unsynced_folders.take();
        let is_worth_it = mem::take(&mut self.owes_volume_sync)
            || self.unsynced.len() + folders.len() > SEPARATE_SYNCS;
        let volume = self.volume.clone().flatten().filter(|_| is_worth_it);
        let (device, mut syncs) = (volume.as_ref().map(device_of), Vec::new());
        for name in mem::take(&mut self.unsynced) {
            let log = self.logs.get_mut(&name).filter(|log| log.is_unsynced);
            let file =
                log.and_then(|log| log.file.clone().filter(|_| mem::take(&mut log.is_unsynced)));
            syncs.extend(
                file.filter(|file| Some(device_of(file)) != device)
                    .map(|file| (file.sync_data(), self.path_of(&name))),
            );
        }
        syncs.extend(
            volume.map(|volume| (volume.sync_file_system(), root.parent().unwrap_or(&root).into())),
        );
        async move {
            let mut outcome = Ok(());
            for (sync, path) in syncs {
                outcome = outcome.and(sync.await.map_err(|error| sync_error(&path, error)));
                cx.doubts.status.note_progress();
            }
            for folder in folders {
                let is_covered = device.is_some()
                    && lapio::fs::metadata(&folder).await.is_ok_and(|it| Some(it.id().0) == device);
                if !is_covered && let Err(error) = sync_folder(&folder).await {
                    outcome = outcome.and(Err(sync_error(&folder, error)));
                    cx.unsynced_folders.borrow_mut().insert(folder);
                }
                cx.doubts.status.note_progress();
            }
            outcome
        }
    }

    async fn forget_all(&mut self) {
        self.sync().await.unwrap_or_else(|error| self.cx.doubts.raise(error));
        self.heed_doubts();
        self.logs.retain(|_, log| {
            log.file = None;
            log.is_torn || log.is_compressing()
        });
        self.open = 0;
    }

    /// Opens each path afresh. The files must have been synced.
    pub async fn reopen(&mut self, settings: FileSettings) {
        self.heed_doubts();
        let Context { doubts, compressor, makes_folders, depth, unsynced_folders, .. } = &*self.cx;
        self.cx = Rc::new(Context {
            rotation: settings.rotation.clone(),
            doubts: doubts.clone(),
            compressor: compressor.clone(),
            makes_folders: makes_folders.clone(),
            depth: depth.clone(),
            unsynced_folders: unsynced_folders.clone(),
        });
        self.max_open = settings.max_open;
        if let Destination::Template(template) = &settings.destination {
            let folder = self.folder.insert(Folder::new(template.clone(), &settings));
            self.main = folder.overflow_path();
            return self.forget_all().await;
        }
        let log = self.logs.entry(MAIN.into()).or_default();
        match log.open(&self.main, &self.cx).await {
            Ok(_) => self.open = 1,
            Err(error) => {
                tracing::error!(
                    "cannot open {}: {error}; still writing to the file that was open",
                    self.main.display()
                );
            }
        }
    }
}

fn device_of(file: &File) -> u64 {
    file.opened_metadata().id().0
}

/// Whether `error` is about one name, and not a shortage that may pass.
fn is_lasting(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        PermissionDenied
            | IsADirectory
            | NotADirectory
            | AlreadyExists
            | InvalidFilename
            | NotFound
    )
}
