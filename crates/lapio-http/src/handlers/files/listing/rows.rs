//! Reads the rows of a folder, a batch at a time. Only what a link would reach gets one.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, StreamExt};
use lapio::fs::{self, Metadata, ScanDir, ScanEntry};

use crate::cache::secrets::{self, Secrets};
use crate::handlers::files::Site;
use crate::handlers::path;
use crate::limits;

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
    folder: Metadata,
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
    pub async fn scan(site: &Arc<Site>, key: &[u8], real: &Arc<Path>) -> io::Result<Self> {
        let (scan, folder) = (Some(fs::scan_dir(real)), fs::metadata(real).await?);
        Ok(Rows { site: site.clone(), key: key.into(), real: real.clone(), folder, scan })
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
        let secrets = secrets::current().await;
        let rows = stream::iter(&entries).map(|entry| self.row(entry, secrets.as_deref()));
        Ok(rows.buffered(limits::LISTING_LOOKUPS).filter_map(async |row| row).collect().await)
    }

    async fn row(&self, entry: &ScanEntry, secrets: Option<&Secrets>) -> Option<Row> {
        let (root, name) = (&self.site.root, entry.name().as_encoded_bytes());
        let key = path::join(&[&self.key, b"/", name]);
        let real: Arc<Path> = match entry.is_symlink() {
            true => root.resolve(&root.locate(&key)?).await.ok()??.into(),
            false => root.permits(&key).then(|| self.real.join(entry.name()))?.into(),
        };
        // With the folder's metadata for a hint, what the kernel has in memory needs no thread.
        let found = fs::revalidate(&real, &self.folder).await.ok()?;
        if let Some(secrets) = secrets
            && secrets.include(&real, &found).await
        {
            return None;
        }
        let size = found.is_file().then(|| found.len());
        (found.is_file() || found.is_dir()).then(|| Row::new(name, size, found.modified()))
    }
}
