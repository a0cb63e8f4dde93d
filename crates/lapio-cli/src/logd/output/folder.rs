//! The folder that a template fills: which files it has, how many more it may have, and which
//! days have expired.

use super::Template;
use jiff::civil::Date;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// No sender can get this name, as no field starts with `_`.
const OVERFLOW: &str = "_overflow.jsonl";

pub struct Folder {
    template: Template,
    max_files: usize,
    keep_days: Option<usize>,
    /// The day of the last survey.
    surveyed: Option<Date>,
    /// The names that count towards `max_files`, and whether each can be opened.
    names: HashMap<String, bool>,
    has_overflowed: bool,
}

impl Folder {
    pub fn new(template: Template, max_files: usize, keep_days: Option<usize>) -> Folder {
        let names = HashMap::new();
        Folder { template, max_files, keep_days, surveyed: None, names, has_overflowed: false }
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.template.root().join(name)
    }

    pub fn overflow_path(&self) -> PathBuf {
        self.path_of(OVERFLOW)
    }

    /// How many folders above a file logd may have made or changed. It makes the root too.
    pub fn depth(&self) -> usize {
        self.template.depth() + self.template.root().components().count()
    }

    /// Whether the records of `day` need a survey first.
    pub fn begins_afresh(&self, day: Date) -> bool {
        self.surveyed.is_none_or(|surveyed| surveyed != day && self.template.has_day())
    }

    /// Has the next records start with a survey, since files may have been removed.
    pub fn forget(&mut self) {
        self.surveyed = None;
    }

    /// Counts the files that are there, so that a restart does not lift the limit, and removes the
    /// days that are not to be kept.
    pub fn survey(&mut self, today: Date) {
        (self.surveyed, self.has_overflowed) = (Some(today), false);
        self.names.clear();
        let mut earlier_days = BTreeSet::new();
        self.template.find(&mut |found| match found.day {
            Some(day) if day < today => drop(earlier_days.insert(day)),
            Some(day) if day > today => {}
            _ => drop(self.names.insert(found.name.into(), true)),
        });
        // By the days that are there, so that a clock that jumps ahead removes no more than one.
        let newest_expired = self.keep_days.and_then(|keep| earlier_days.iter().rev().nth(keep));
        if let Some(&newest_expired) = newest_expired {
            // Afterwards, since Windows may not remove a folder while it is being listed.
            let mut expired = Vec::new();
            self.template.find(&mut |found| {
                if found.day.is_some_and(|day| day <= newest_expired) {
                    expired.push(found.path.to_owned());
                }
            });
            expired.iter().for_each(|path| self.remove(path));
        }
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

    /// Removes a file, and the folders that this leaves empty.
    fn remove(&self, path: &Path) {
        if let Err(error) = fs::remove_file(path) {
            tracing::warn!("cannot remove {}, which has expired: {error}", path.display());
        }
        let _ = path.ancestors().take(self.template.depth()).skip(1).try_for_each(fs::remove_dir);
    }
}
