//! A watched folder in which many names are missed learns what it lacks, so that a scanner's
//! requests need neither the file system nor room in the cache.

use std::cell::{Cell, OnceCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use lapio::fs;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::Entry;
use crate::limits::{self, NAME_FILTER_BYTES};

pub struct Folder<T> {
    /// Free of symlinks.
    pub real: Arc<Path>,
    /// How many names it has, once it has been listed.
    pub count: Rc<Cell<Option<usize>>>,
    misses: Cell<usize>,
    /// With the entry that stands for every name that it lacks.
    names: OnceCell<(Names, Rc<Entry<T>>)>,
}

/// A bit for each name, chosen by its hash.
struct Names(Box<[u8; NAME_FILTER_BYTES]>);

impl<T> Folder<T> {
    pub(super) fn new(real: Arc<Path>) -> Self {
        Folder { real, count: Rc::default(), misses: Cell::new(0), names: OnceCell::new() }
    }

    /// The entry for `name`, if the folder is known to lack it.
    pub(super) fn lacks(&self, name: &[u8]) -> Option<&Rc<Entry<T>>> {
        let (names, missing) = self.names.get()?;
        // Some file systems find such a name under another spelling.
        let is_plain = name.is_ascii() && !name.contains(&b'~') && !name.ends_with(b".");
        let (byte, bit) = place(name);
        (is_plain && names.0[byte] & bit == 0).then_some(missing)
    }

    /// The folder must be watched, so that what is read of it holds for as long as its entry does.
    pub(super) async fn note_miss(&self, missing: impl FnOnce() -> Rc<Entry<T>>) {
        if self.misses.replace(self.misses.get() + 1) == limits::MISSES_BEFORE_SCAN
            && let Some(names) = Box::pin(scan(&self.real)).await
        {
            self.names.get_or_init(|| (names, missing()));
        }
    }
}

async fn scan(folder: &Path) -> Option<Names> {
    let (mut scan, mut names) = (fs::scan_dir(folder), Names(Box::new([0; _])));
    for _ in 0..=limits::FILTERED_NAMES {
        let Some(entry) = scan.next_entry().await.ok()? else { return Some(names) };
        let (byte, bit) = place(entry.name().as_encoded_bytes());
        names.0[byte] |= bit;
    }
    None
}

/// In any letter case, since a folder may ignore that.
fn place(name: &[u8]) -> (usize, u8) {
    let hash = xxh3_64(&SmallVec::<[u8; 64]>::from_iter(name.iter().map(u8::to_ascii_lowercase)));
    ((hash >> 3) as usize % NAME_FILTER_BYTES, 1 << (hash & 7))
}
