//! Reads the rows of a folder, a batch at a time. Only what a link would reach gets one.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, StreamExt};
use lapio::fs::{self, Metadata, ScanDir, ScanEntry};

use crate::cache::secrets;
use crate::handlers::files::Site;
use crate::handlers::path;
use crate::off_loop::off_loop;
use crate::{limits, os};

pub struct Row {
    pub name: Box<[u8]>,
    /// The name in lower case, if it is not ASCII.
    pub folded: Option<Box<str>>,
    /// `None` for a folder.
    pub size: Option<u64>,
    pub modified: SystemTime,
}

pub struct Rows {
    site: Arc<Site>,
    key: Vec<u8>,
    real: Arc<Path>,
    scan: Option<ScanDir>,
}

impl Row {
    pub fn new(name: &[u8], size: Option<u64>, modified: SystemTime) -> Self {
        let folded =
            (!name.is_ascii()).then(|| String::from_utf8_lossy(name).to_lowercase().into());
        Row { name: name.into(), folded, size, modified }
    }
}

impl Rows {
    pub fn scan(site: &Arc<Site>, key: &[u8], real: &Arc<Path>) -> Self {
        let scan = Some(fs::scan_dir(real));
        Rows { site: site.clone(), key: key.into(), real: real.clone(), scan }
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
        let rows = stream::iter(&entries).map(|entry| self.row(entry));
        Ok(rows.buffered(limits::LISTING_LOOKUPS).filter_map(async |row| row).collect().await)
    }

    async fn row(&self, entry: &ScanEntry) -> Option<Row> {
        let (root, name) = (&self.site.root, entry.name().as_encoded_bytes());
        let key = path::join(&[&self.key, b"/", name]);
        let real: Arc<Path> = match entry.is_symlink() {
            true => root.resolve(&root.locate(&key)?).await.ok()??.into(),
            false => root.permits(&key).then(|| self.real.join(entry.name()))?.into(),
        };
        let found = fs::metadata(&real).await.ok()?;
        if secrets::are_known_to_include(&real, &found).await || !is_readable(real, &found).await {
            return None;
        }
        let size = found.is_file().then(|| found.len());
        (found.is_file() || found.is_dir()).then(|| Row::new(name, size, found.modified()))
    }
}

/// The system is asked only about what some users may not read.
async fn is_readable(real: Arc<Path>, found: &Metadata) -> bool {
    const READ_BY_ALL: u32 = 0o444;
    found.mode() & READ_BY_ALL == READ_BY_ALL
        || off_loop(move || os::may_read(&real)).await.unwrap_or(false)
}
