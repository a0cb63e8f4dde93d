//! What is known of the secrets. It does no I/O.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use hashbrown::{HashMap, HashSet};
use lapio::fs::Metadata;

use super::rotation;
use crate::limits;

/// A device and an inode.
type Id = (u64, u64);

#[derive(Default)]
pub struct Registry {
    /// Each declared path, and what it last led to.
    declared: HashMap<Arc<Path>, Option<Metadata>>,
    /// The same paths, the next to be looked at first.
    queue: VecDeque<Arc<Path>>,
    places: Places,
    logs: Places,
    /// The last folder that was found to be in none of `places`: whether in any letter case, and what
    /// `discoveries` was then. The next file is likely to be in it too.
    open_folder: (PathBuf, Option<(bool, u64)>),
    /// With the number of declared paths that lead to each.
    files: HashMap<Id, (Sighting, usize)>,
    /// Those of `files` that another has replaced, oldest first.
    former: VecDeque<Id>,
    /// When the last look began.
    pub looked: Option<SystemTime>,
    /// How often something has become secret.
    pub discoveries: u64,
}

/// Tells a secret from a later file that is given its inode.
#[derive(Clone, Copy, PartialEq)]
pub enum Sighting {
    /// The process has it open, so there is no such file.
    Open,
    Seen {
        changed: SystemTime,
        created: Option<SystemTime>,
    },
}

/// Paths, as they are spelled and in lower case.
#[derive(Default)]
struct Places([HashSet<PathBuf>; 2]);

impl Places {
    fn insert(&mut self, path: &Path) -> bool {
        let [exact, folded] = &mut self.0;
        folded.insert(lower_case(path));
        exact.insert(path.into())
    }

    fn contains(&self, path: &Path, ignores_case: bool) -> bool {
        let [exact, folded] = &self.0;
        if ignores_case { folded.contains(&lower_case(path)) } else { exact.contains(path) }
    }
}

fn lower_case(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

impl Registry {
    pub fn declare(&mut self, path: &Arc<Path>) {
        if !self.declared.contains_key(path) {
            self.declared.insert(path.clone(), None);
            self.queue.push_back(path.clone());
            self.discoveries += u64::from(self.places.insert(path));
        }
    }

    pub fn add_log(&mut self, real: &Path) {
        self.discoveries += u64::from(self.logs.insert(real));
    }

    pub fn add_output(&mut self, file: &Metadata) {
        self.files.insert(file.id(), (Sighting::Open, 1));
        self.discoveries += 1;
    }

    /// Whether a file that changed at `changed` must wait for another look.
    pub fn is_due_for(&self, changed: SystemTime) -> bool {
        let is_recent = |looked: SystemTime| {
            changed + limits::COARSE_CLOCK_TICK < looked
                && looked.elapsed().is_ok_and(|age| age < limits::MAX_STALENESS)
        };
        !(self.queue.is_empty() || self.looked.is_some_and(is_recent))
    }

    pub fn next_paths(&mut self, most: usize) -> Vec<Arc<Path>> {
        let count = most.min(self.queue.len());
        let paths = self.queue.iter().take(count).cloned().collect();
        self.queue.rotate_left(count);
        paths
    }

    /// Whether `path` has led to `found`, as it is now, before.
    pub fn knows(&self, path: &Path, found: &Metadata) -> bool {
        self.declared.get(path) == Some(&Some(*found))
    }

    pub fn note(
        &mut self,
        path: &Arc<Path>,
        real: &Path,
        found: Metadata,
        created: Option<SystemTime>,
    ) {
        let sighting = Sighting::Seen { changed: found.changed(), created };
        let is_new_place = self.places.insert(real);
        let before = self.declared.insert(path.clone(), Some(found)).flatten().map(|it| it.id());
        let (known, paths) = self.files.entry(found.id()).or_insert((sighting, 0));
        if *known != Sighting::Open {
            *known = sighting;
        }
        let is_new_file = before != Some(found.id());
        *paths += usize::from(is_new_file);
        self.discoveries += u64::from(is_new_place || is_new_file);
        if let Some(replaced) = before.filter(|_| is_new_file) {
            self.retire(replaced);
        }
    }

    fn retire(&mut self, id: Id) {
        // With no time of creation, a file that has moved on cannot be told from its inode's heir.
        if let Some((Sighting::Seen { created: None, .. }, _)) = self.files.get(&id) {
            return self.release(id);
        }
        self.former.push_back(id);
        if self.former.len() > limits::FORMER_SECRETS
            && let Some(oldest) = self.former.pop_front()
        {
            self.release(oldest);
        }
    }

    fn release(&mut self, id: Id) {
        match self.files.get_mut(&id) {
            Some((_, paths @ 2..)) => *paths -= 1,
            _ => drop(self.files.remove(&id)),
        }
    }

    /// Whether `real` is secret by its path alone.
    pub fn covers(&mut self, real: &Path, ignores_case: bool) -> bool {
        if !self.queue.is_empty() && self.is_in_place(real, ignores_case) {
            return true;
        }
        let is_rotated = |name: &str| {
            let mut logs = rotation::originals(name).into_iter().map(|it| real.with_file_name(it));
            logs.any(|log| self.logs.contains(&log, ignores_case))
        };
        !self.logs.0[0].is_empty()
            && real.file_name().and_then(OsStr::to_str).is_some_and(is_rotated)
    }

    fn is_in_place(&mut self, real: &Path, ignores_case: bool) -> bool {
        let (folder, terms) =
            (real.parent().unwrap_or(real), Some((ignores_case, self.discoveries)));
        if self.open_folder.1 != terms || self.open_folder.0.as_os_str() != folder.as_os_str() {
            if folder.ancestors().any(|it| self.places.contains(it, ignores_case)) {
                return true;
            }
            folder.clone_into(&mut self.open_folder.0);
            self.open_folder.1 = terms;
        }
        self.places.contains(real, ignores_case)
    }

    pub fn sighting(&self, file: &Metadata) -> Option<Sighting> {
        self.files.get(&file.id()).map(|(sighting, _)| *sighting)
    }
}
