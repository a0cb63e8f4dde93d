//! The folder that a template fills: which files it has, how many more it may have, and which
//! days have expired.

use super::compress::Compressor;
use super::rotation::COMPRESSED;
use super::{FileSettings, Template};
use crate::logd::limits::{FILES_AT_ONCE, SETTLED_FILE};
use crate::logd::sink::Format;
use futures_util::{StreamExt, stream};
use jiff::civil::Date;
use lapio::fs;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Folder {
    template: Template,
    /// No sender can get this name, as no field starts with `_`.
    overflow: &'static str,
    max_files: usize,
    keep_days: Option<usize>,
    compresses: bool,
    /// The day of the last survey.
    surveyed: Option<Date>,
    /// The names that count towards `max_files`, and whether each can be opened.
    names: HashMap<String, bool>,
    has_overflowed: bool,
}

impl Folder {
    pub fn new(template: Template, settings: &FileSettings) -> Folder {
        Folder {
            template,
            overflow: if settings.format == Format::Text {
                "_overflow.log"
            } else {
                "_overflow.jsonl"
            },
            max_files: settings.max_files,
            keep_days: settings.rotation.keep,
            compresses: settings.rotation.compresses,
            surveyed: None,
            names: HashMap::new(),
            has_overflowed: false,
        }
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.template.root().join(name)
    }

    pub fn overflow_path(&self) -> PathBuf {
        self.path_of(self.overflow)
    }

    /// How many folders above a file logd may have made or changed. It makes the root too.
    pub fn depth(&self) -> usize {
        self.template.depth() + self.template.root().components().count()
    }

    /// Whether the records of `day` need a survey first.
    pub fn begins_afresh(&self, day: Date) -> bool {
        // At midnight one loop's last records of a day may follow another's first of the next.
        let is_current = |surveyed: Date| surveyed == day || surveyed.yesterday().ok() == Some(day);
        self.surveyed.is_none_or(|surveyed| !is_current(surveyed) && self.template.has_day())
    }

    /// Counts the files that are there, so that a restart does not lift the limit, removes the
    /// days that are not to be kept, and has the other earlier ones compressed.
    pub async fn survey(&mut self, today: Date, compressor: &Compressor) {
        (self.surveyed, self.has_overflowed) = (Some(today), false);
        self.names.clear();
        let mut earlier_days = BTreeSet::new();
        self.template
            .find(|found| match found.day {
                Some(day) if day < today => drop(earlier_days.insert(day)),
                Some(day) if day > today => {}
                _ => drop(self.names.insert(found.name.into(), true)),
            })
            .await;
        // By the days that are there, so that a clock that jumps ahead removes no more than one.
        let newest_expired = self.keep_days.and_then(|keep| earlier_days.iter().rev().nth(keep));
        if newest_expired.is_none() && (!self.compresses || earlier_days.is_empty()) {
            return;
        }
        // Afterwards, since Windows may not remove a folder while it is being listed.
        let (mut expired, mut plain) = (Vec::new(), Vec::new());
        self.template
            .find(|found| match found.day {
                Some(day) if Some(&day) <= newest_expired => expired.push(found.path.to_owned()),
                Some(day) if day < today && self.compresses && !found.is_compressed => {
                    plain.push(found.path.to_owned())
                }
                _ => {}
            })
            .await;
        let depth = self.template.depth();
        stream::iter(&expired).for_each_concurrent(FILES_AT_ONCE, |path| remove(path, depth)).await;
        lapio::spawn(compress_settled(plain, compressor.clone()));
    }

    /// Whether records may go to the file called `name`, rather than to the overflow file.
    pub fn admit(&mut self, name: &str) -> bool {
        if let Some(&is_usable) = self.names.get(name) {
            return is_usable;
        }
        let has_room = self.names.len() < self.max_files;
        if has_room {
            self.names.insert(name.into(), true);
        } else if !std::mem::replace(&mut self.has_overflowed, true) {
            tracing::warn!(
                "there are {} files (--max-files), so records for {name} and any more go to {}",
                self.names.len(),
                self.overflow_path().display()
            );
        }
        has_room
    }

    pub fn refuse(&mut self, name: &str, error: &io::Error) {
        if self.names.insert(name.into(), false) != Some(false) {
            tracing::warn!("{error}; its records go to {}", self.overflow_path().display());
        }
    }
}

/// Removes a file, and those of the `depth` names on its path that this leaves empty.
async fn remove(path: &Path, depth: usize) {
    if let Err(error) = fs::remove_file(path).await {
        tracing::warn!("cannot remove {}, which has expired: {error}", path.display());
    }
    for folder in path.ancestors().take(depth).skip(1) {
        if fs::remove_dir(folder).await.is_err() {
            break;
        }
    }
}

/// A day's last records may still be on their way, so a file that was just written waits.
async fn compress_settled(paths: Vec<PathBuf>, compressor: Compressor) {
    let (mut settled, mut recent) = (Vec::new(), Vec::new());
    for path in paths {
        // A clock that was set back has written to a day again, and its copy has the rest.
        if fs::metadata(path.with_added_extension(COMPRESSED)).await.is_ok() {
            continue;
        }
        let age = fs::metadata(&path)
            .await
            .map(|found| lapio::time::system_time().duration_since(found.modified()));
        if matches!(age, Ok(Ok(age)) if age >= SETTLED_FILE) { &mut settled } else { &mut recent }
            .push(path);
    }
    compressor.start(settled, Duration::ZERO);
    compressor.start(recent, SETTLED_FILE);
}
