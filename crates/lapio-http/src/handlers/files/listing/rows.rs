//! Reads the rows of a folder, a batch at a time. Only what a link would reach gets one.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, StreamExt};
use lapio::fs::{self, Metadata, ScanDir};

use super::order;
use crate::cache::secrets;
use crate::handlers::files::{Place, Site};
use crate::handlers::path::{self, Key};
use crate::off_loop::off_loop;
use crate::{limits, os};

pub struct Row {
    pub name: Box<[u8]>,
    /// The name as it is sorted, if it is not ASCII.
    pub folded: Option<Box<str>>,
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
}

pub struct Rows {
    folder: Folder,
    scan: Option<ScanDir>,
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

    /// What a link to `name` would reach. With `is_plain`, this folder has it, and it is no symlink.
    async fn row(&self, name: &[u8], is_plain: bool) -> Option<Row> {
        let url = path::join(&[&self.url(), b"/", name]);
        let site = self.place.as_ref().map_or(Some(&self.site), |place| place.folder_of(&url))?;
        let key = path::strip_base(&url, site.settings.base_path.as_bytes())?;
        let is_here = is_plain
            && site.settings.root == self.site.settings.root
            && site.settings.base_path == self.site.settings.base_path;
        let real: Arc<Path> = match is_here {
            true => site.root.permits(key).then_some(self.real.join(os::file_name(name)?))?.into(),
            false => site.root.resolve(&site.root.locate(key)?).await.ok()??.into(),
        };
        let found = fs::metadata(&real).await.ok()?;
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
        let folded =
            (!name.is_ascii()).then(|| order::folded(&String::from_utf8_lossy(name)).into());
        Row { name: name.into(), folded, size, modified }
    }
}

impl Rows {
    pub fn scan(folder: Folder) -> Self {
        Rows { scan: Some(fs::scan_dir(&folder.real)), folder }
    }

    pub fn is_finished(&self) -> bool {
        self.scan.is_none()
    }

    pub async fn next_batch(&mut self) -> io::Result<Vec<Row>> {
        let mut entries = Vec::new();
        while let Some(scan) = self.scan.as_mut().filter(|_| entries.len() < limits::LISTING_BATCH)
        {
            match scan.next_entry().await? {
                Some(entry) => entries.push(entry),
                None => self.scan = None,
            }
        }
        secrets::refresh().await;
        // A name with a rule of its own need not be on this disk, so those come last, all together.
        let (folder, is_last) = (&self.folder, self.is_finished());
        let ruled = folder.place.as_ref().map_or(&[][..], |place| place.names_in(&folder.url()));
        let names = (entries.iter().map(|it| (it.name().as_encoded_bytes(), !it.is_symlink())))
            .filter(|(name, _)| ruled.binary_search_by(|it| it[..].cmp(name)).is_err())
            .chain(ruled.iter().filter(|_| is_last).map(|name| (&name[..], false)));
        let rows = stream::iter(names).map(|(name, is_plain)| folder.row(name, is_plain));
        Ok(rows.buffered(limits::LISTING_LOOKUPS).filter_map(async |row| row).collect().await)
    }
}

/// The system is asked only about what some users may not read.
async fn is_readable(real: Arc<Path>, found: &Metadata) -> bool {
    const READ_BY_ALL: u32 = 0o444;
    found.mode() & READ_BY_ALL == READ_BY_ALL
        || off_loop(move || os::may_read(&real)).await.unwrap_or(false)
}
