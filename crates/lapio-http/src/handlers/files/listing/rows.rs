//! Reads the rows of a folder, a batch at a time. Only what a link would reach gets one.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, StreamExt};
use lapio::fs::{self, DirEntry, Metadata, ScanDir, ScanEntry};
use smallvec::SmallVec;

use super::order;
use crate::cache::secrets;
use crate::handlers::files::{Place, Site};
use crate::handlers::path::{self, Key};
use crate::off_loop::off_loop;
use crate::{limits, os};

/// Most fit inline, so a row allocates nothing.
pub type Name = SmallVec<[u8; 24]>;

pub struct Row {
    pub name: Name,
    pub sort_key: Name,
    /// `None` for a folder.
    pub size: Option<u64>,
    pub modified: SystemTime,
}

/// A folder that is being listed.
#[derive(Clone)]
pub struct Folder {
    pub site: Arc<Site>,
    pub place: Option<Place>,
    pub key: Vec<u8>,
    pub real: Arc<Path>,
    /// How many names it has, if that is known and it is local.
    pub count: Rc<Cell<Option<usize>>>,
}

pub struct Rows {
    folder: Folder,
    unread: Unread,
    count: usize,
    is_local: bool,
}

enum Unread {
    /// Any folder is read so the first time, since nothing else bounds the memory that it takes.
    Scan(ScanDir),
    Whole(std::vec::IntoIter<DirEntry>),
    Nothing,
}

enum Entry {
    Scanned(ScanEntry),
    Read(DirEntry),
}

/// What a folder says of a name.
#[derive(Clone, Copy)]
enum Known<'a> {
    /// It is a symlink, or has a rule of its own.
    Nothing,
    IsHere,
    Metadata(&'a Metadata),
}

impl Entry {
    fn parts(&self) -> (&[u8], Known<'_>) {
        let (name, is_symlink, known) = match self {
            Entry::Scanned(it) => (it.name(), it.is_symlink(), Known::IsHere),
            Entry::Read(it) => (it.name(), it.is_symlink(), Known::Metadata(it.metadata())),
        };
        (name.as_encoded_bytes(), if is_symlink { Known::Nothing } else { known })
    }
}

impl Folder {
    /// The key of its URL.
    pub fn url(&self) -> Key {
        path::join(&[self.site.settings.base_path.as_bytes(), &self.key])
    }

    /// How many names of its URL the highest folder has that a link may lead up to.
    pub fn top_depth(&self) -> usize {
        let outer = self.place.as_ref().and_then(|place| {
            let base = self.site.settings.base_path.as_bytes();
            let folders = std::iter::successors(path::parent(base), |key| path::parent(key));
            let is_served = |key: &&[u8]| {
                let site = place.folder_of(&path::join(&[key, b"/"]));
                site.is_some_and(|it| {
                    path::strip_base(key, it.settings.base_path.as_bytes()).is_some()
                })
            };
            folders.filter(is_served).last()
        });
        path::names(outer.unwrap_or(self.site.settings.base_path.as_bytes())).count()
    }

    /// What a link to `name` would reach.
    async fn row(&self, name: &[u8], known: Known<'_>) -> Option<Row> {
        let url = path::join(&[self.site.settings.base_path.as_bytes(), &self.key, b"/", name]);
        let site = self.place.as_ref().map_or(Some(&self.site), |place| place.folder_of(&url))?;
        let key = path::strip_base(&url, site.settings.base_path.as_bytes())?;
        let (ours, theirs) = (&self.site.settings, &site.settings);
        let is_here = !matches!(known, Known::Nothing)
            && (std::ptr::eq(ours, theirs)
                || (ours.root == theirs.root && ours.base_path == theirs.base_path));
        let real = match is_here {
            true if !site.root.permits(key) => return None,
            true => {
                let mut real = PathBuf::with_capacity(self.real.as_os_str().len() + 1 + name.len());
                real.extend([self.real.as_os_str(), os::file_name(name)?]);
                real
            }
            false => site.root.resolve(&site.root.locate(key)?).await.ok()??,
        };
        let found = match known {
            Known::Metadata(found) if is_here => *found,
            _ => fs::metadata(&real).await.ok()?,
        };
        if (found.is_file() && site.root.hides_as_source(key, &real))
            || secrets::are_known_to_include(&real, &found).await
            || !is_readable(real, &found).await
        {
            return None;
        }
        let size = found.is_file().then(|| found.len());
        (found.is_file() || found.is_dir()).then(|| Row::new(name, size, found.modified()))
    }
}

impl Row {
    pub fn new(name: &[u8], size: Option<u64>, modified: SystemTime) -> Self {
        Row { name: Name::from_slice(name), sort_key: order::sort_key(name), size, modified }
    }
}

impl Rows {
    pub async fn read(folder: Folder) -> Self {
        let is_small = folder.count.get().is_some_and(|count| count <= limits::NAMES_READ_WHOLE);
        let whole = if is_small { fs::read_dir(&folder.real).await.ok() } else { None };
        let unread = match whole {
            Some(entries) => Unread::Whole(entries.into_iter()),
            None => Unread::Scan(fs::scan_dir(&folder.real)),
        };
        let is_local = is_small || fs::metadata(&folder.real).await.is_ok_and(|it| it.is_local());
        Rows { folder, unread, count: 0, is_local }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.unread, Unread::Nothing)
    }

    pub async fn next_batch(&mut self) -> io::Result<Vec<Row>> {
        let mut entries =
            Vec::with_capacity(self.folder.count.get().unwrap_or(0).min(limits::LISTING_BATCH));
        while entries.len() < limits::LISTING_BATCH
            && let Some(entry) = self.next_entry().await?
        {
            entries.push(entry);
        }
        secrets::refresh().await;
        // A name with a rule of its own need not be on this disk, so those come last, all together.
        let (folder, is_last) = (&self.folder, self.is_finished());
        let ruled = folder.place.as_ref().map_or(&[][..], |place| place.names_in(&folder.url()));
        let names = entries
            .iter()
            .map(Entry::parts)
            .filter(|(name, _)| ruled.binary_search_by(|it| it[..].cmp(name)).is_err())
            .chain(ruled.iter().filter(|_| is_last).map(|name| (&name[..], Known::Nothing)));
        let (mut rows, mut to_look_up) = (Vec::with_capacity(entries.len()), Vec::new());
        for (name, known) in names {
            match known {
                Known::Metadata(found) if is_read_by_all(found) => {
                    rows.extend(folder.row(name, known).await)
                }
                _ => to_look_up.push((name, known)),
            }
        }
        let looked_up = stream::iter(to_look_up).map(|(name, known)| folder.row(name, known));
        let mut looked_up = looked_up.buffered(limits::LISTING_LOOKUPS);
        while let Some(row) = looked_up.next().await {
            rows.extend(row);
        }
        Ok(rows)
    }

    async fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let entry = match &mut self.unread {
            Unread::Scan(scan) => scan.next_entry().await?.map(Entry::Scanned),
            Unread::Whole(entries) => entries.next().map(Entry::Read),
            Unread::Nothing => None,
        };
        if entry.is_some() {
            self.count += 1;
        } else {
            self.unread = Unread::Nothing;
            self.folder.count.set(self.is_local.then_some(self.count));
        }
        Ok(entry)
    }
}

fn is_read_by_all(found: &Metadata) -> bool {
    found.mode() & 0o444 == 0o444
}

/// The system is asked only about what some users may not read.
async fn is_readable(real: PathBuf, found: &Metadata) -> bool {
    is_read_by_all(found) || off_loop(move || os::may_read(&real)).await.unwrap_or(false)
}
