//! Lists a folder. Reading, sorting and writing the page all happen off the loop.

mod page;

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use lapio::fs::{self, DirEntry, Metadata};

use self::page::{Row, View};
use super::Site;
use crate::handlers::jobs::Jobs;
use crate::handlers::path;
use crate::limits;
use crate::off_loop::off_loop;

/// The HTML for the folder `key`, which is at `real`.
pub async fn page(
    site: &Arc<Site>,
    jobs: &Jobs,
    key: &[u8],
    real: &Arc<Path>,
    query: &str,
) -> Result<io::Result<String>, StatusCode> {
    jobs.run(list(site.clone(), key.to_vec(), real.clone(), View::from_query(query))).await
}

async fn list(site: Arc<Site>, key: Vec<u8>, real: Arc<Path>, view: View) -> io::Result<String> {
    let entries = fs::read_dir(&real).await?;
    let (listed, folder) = (site.clone(), key.clone());
    let (mut rows, symlinks) = off_loop(move || {
        let (symlinks, plain): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .filter(|entry| listed.root.permits(&child(&folder, entry)))
            .partition(DirEntry::is_symlink);
        let rows: Vec<_> = plain.iter().filter_map(|entry| row(entry, entry.metadata())).collect();
        (rows, symlinks)
    })
    .await?;
    let followed = stream::iter(&symlinks).map(|entry| follow(&site, &key, entry));
    let followed: Vec<_> = followed.buffered(limits::LISTING_LOOKUPS).collect().await;
    rows.extend(followed.into_iter().flatten());
    off_loop(move || page::render(site.settings.base_path.as_bytes(), &key, rows, view)).await
}

/// A symlink is listed only if its link would work.
async fn follow(site: &Site, folder: &[u8], symlink: &DirEntry) -> Option<Row> {
    let full = site.root.locate(&child(folder, symlink))?;
    let target = site.root.resolve(&full).await.ok()??;
    row(symlink, &fs::metadata(target).await.ok()?)
}

fn child(folder: &[u8], entry: &DirEntry) -> path::Key {
    path::join(&[folder, b"/", entry.name().as_encoded_bytes()])
}

fn row(entry: &DirEntry, metadata: &Metadata) -> Option<Row> {
    (metadata.is_file() || metadata.is_dir()).then(|| Row {
        name: entry.name().as_encoded_bytes().to_vec(),
        size: metadata.is_file().then(|| metadata.len()),
        modified: metadata.modified(),
    })
}
