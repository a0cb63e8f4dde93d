//! The files that are open, by name. There is one, unless a template sorts the records into many.

use super::folder::Folder;
use super::log::{Log, Rotation};
use super::spool::Chunk;
use super::{Status, Template};
use crate::logd::{failed, os};
use lapio_lines::{Shortfall, Target};
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

/// Logs hold secrets, so a new one is not for everyone to read.
const FILE_MODE: u32 = 0o640;
/// The name of the only file or, with a template, of the overflow file.
const MAIN: &str = "";

pub enum Destination {
    Stdout,
    File(PathBuf),
    Template { template: Template, max_files: usize, max_open: usize },
}

pub struct Files {
    main: Target,
    folder: Option<Folder>,
    max_open: usize,
    open: HashMap<String, Log>,
    rotation: Rotation,
    status: Arc<Status>,
    /// A missing folder is then no typing mistake, and is made again.
    has_seen_deletion: bool,
}

impl Files {
    /// Opens the main file, which shows at the start whether anything can be written.
    pub fn open(
        destination: Destination,
        rotation: Rotation,
        status: Arc<Status>,
    ) -> io::Result<Files> {
        let (main, folder, max_open, flag) = match destination {
            Destination::Stdout => (Target::Stdout, None, 1, "--output"),
            Destination::File(path) => (file(path), None, 1, "--output"),
            Destination::Template { template, max_files, max_open } => {
                let folder = Folder::new(template, max_files, rotation.keep);
                (file(folder.overflow_path()), Some(folder), max_open, "--output-template")
            }
        };
        let mut files = Files {
            main,
            folder,
            max_open,
            open: HashMap::new(),
            rotation,
            status,
            has_seen_deletion: false,
        };
        let log = files.open_log(MAIN);
        let log =
            log.map_err(|error| failed(format_args!("open {} ({flag})", files.main), error))?;
        if files.rotation.is_wanted() && (files.main == Target::Stdout || !log.is_regular()) {
            let way_out = "give --output a regular file";
            return Err(io::Error::other(format!("cannot rotate {} ({way_out})", files.main)));
        }
        files.open.insert(MAIN.into(), log);
        Ok(files)
    }

    pub fn has_template(&self) -> bool {
        self.folder.is_some()
    }

    pub fn can_sync(&self) -> bool {
        self.open.values().all(Log::is_regular)
    }

    /// Whether `error` means that no write will ever succeed. A named pipe may get a new reader.
    pub fn is_gone(&self, error: &io::Error) -> bool {
        self.main == Target::Stdout
            && matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::NotFound)
    }

    pub fn target(&self, name: &str) -> Target {
        match &self.folder {
            Some(folder) if name != MAIN => file(folder.path_of(name)),
            _ => self.main.clone(),
        }
    }

    /// The runs of lines in one day's `chunks`, sorted by the name of their file, and then in order.
    pub fn sort<'a>(&mut self, chunks: &'a [Chunk]) -> Vec<(&'a str, &'a [u8])> {
        let Some(folder) = &mut self.folder else {
            return chunks.iter().map(|chunk| (MAIN, &chunk.lines[..])).collect();
        };
        if folder.begins_afresh(chunks[0].day) {
            self.open.drain().for_each(|(_, mut log)| log.sync(&self.status));
            folder.survey(chunks[0].day);
        }
        let runs = chunks.iter().flat_map(Chunk::runs);
        let mut runs: Vec<_> = runs
            .map(|(name, lines)| (if folder.admit(name) { name } else { MAIN }, lines))
            .collect();
        runs.sort_by_key(|&(name, _)| name);
        runs
    }

    pub fn append(&mut self, mut name: &str, lines: &[u8]) -> Result<(), Shortfall> {
        let mut written = 0;
        while written < lines.len() {
            let Some(log) = self.open.get_mut(name) else {
                name = self.add(name).map_err(|error| Shortfall { written, error })?;
                continue;
            };
            match log.room_for(&lines[written..], &self.rotation) {
                0 if log.set_aside(&self.rotation, &self.status) => drop(self.open.remove(name)),
                0 => {}
                len => {
                    let appended = log.append(&lines[written..written + len]);
                    // Asked afterwards, so that no deletion can slip between question and write.
                    if log.is_deleted() {
                        self.forget_deleted(name).map_err(|error| Shortfall { written, error })?;
                        continue;
                    }
                    appended
                        .map_err(|short| Shortfall { written: written + short.written, ..short })?;
                    written += len;
                }
            }
        }
        Ok(())
    }

    pub fn sync(&mut self) {
        self.open.values_mut().for_each(|log| log.sync(&self.status));
    }

    /// Opens each path afresh. The files must have been synced.
    pub fn reopen(&mut self) {
        if let Some(folder) = &mut self.folder {
            self.open.clear();
            folder.forget();
        } else if self.main != Target::Stdout {
            match self.open_log(MAIN) {
                Ok(log) => drop(self.open.insert(MAIN.into(), log)),
                Err(error) => tracing::error!(
                    "cannot open {}: {error}; still writing to the file that was open",
                    self.main
                ),
            }
        }
    }

    /// Has the file called `name` made anew at its next write.
    fn forget_deleted(&mut self, name: &str) -> io::Result<()> {
        let target = self.target(name);
        if target == Target::Stdout {
            let message = "cannot write to standard output: its file has been deleted";
            return Err(io::Error::new(ErrorKind::NotFound, message));
        }
        tracing::warn!("{target} has been deleted, so it is started again");
        self.open.remove(name);
        self.has_seen_deletion = true;
        Ok(())
    }

    /// Opens the file called `name`. Returns that name, or another if the file cannot be had: one
    /// sender's file must not hold up all the others.
    fn add<'a>(&mut self, name: &'a str) -> io::Result<&'a str> {
        if self.open.len() >= self.max_open {
            let oldest =
                self.open.iter().min_by_key(|(_, log)| log.last_used).map(|(n, _)| n.clone());
            let closed = oldest.and_then(|oldest| self.open.remove(&oldest));
            closed.into_iter().for_each(|mut log| log.sync(&self.status));
        }
        let opened = self.open_log(name);
        let opened = opened
            .map_err(|e| (is_lasting(&e), failed(format_args!("open {}", self.target(name)), e)));
        match (opened, &mut self.folder) {
            (Ok(log), _) => {
                self.open.insert(name.into(), log);
                Ok(name)
            }
            (Err((true, error)), Some(folder)) if name != MAIN => {
                folder.refuse(name, &error);
                Ok(MAIN)
            }
            (Err((_, error)), _) => Err(error),
        }
    }

    fn open_log(&self, name: &str) -> io::Result<Log> {
        let target = self.target(name);
        let mut folders = 1;
        if let Target::File { path, .. } = &target
            && (self.folder.is_some() || self.has_seen_deletion)
        {
            path.parent().map_or(Ok(()), os::create_folders)?;
            folders = self.folder.as_ref().map_or(path.components().count(), Folder::depth);
        }
        Log::open(target, folders, &self.rotation)
    }
}

fn file(path: PathBuf) -> Target {
    Target::File { path, mode: FILE_MODE }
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
