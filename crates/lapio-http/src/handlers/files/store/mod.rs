//! Finds what a key names, through a cache that never hides a change.
//!
//! On a local file system an entry is checked with one `stat` in each turn of the loop that uses it.
//! That is enough, because every request read in a turn was sent before the turn began. Elsewhere,
//! and for what `stat` cannot see (a write through `mmap`), an entry is trusted for a second.

mod cache;
mod entry;
mod load;
mod root;

use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;
use tokio::sync::Semaphore;

use self::cache::Cache;
pub use self::entry::{Content, Entry, Kind};
pub use self::root::Root;
use super::Site;
use crate::counters::{Counters, Metric};
use crate::error::Warnings;
use crate::limits;

/// One loop's view of the files.
pub struct Store {
    site: Arc<Site>,
    cache: Rc<Cache>,
    loads: Semaphore,
    counters: Arc<Counters>,
    warnings: Warnings,
}

/// An error is the status to answer with.
pub type Found = Result<Rc<Entry>, StatusCode>;

impl Store {
    pub fn new(site: Arc<Site>, counters: Arc<Counters>) -> Rc<Self> {
        Rc::new(Store {
            cache: Cache::new(&site.settings.limits, counters.clone()),
            site,
            loads: Semaphore::new(limits::LOADS),
            counters,
            warnings: Warnings::default(),
        })
    }

    pub fn lookup(self: &Rc<Self>, key: &[u8]) -> impl Future<Output = Found> {
        self.find(key, limits::MISSING_DEPTH)
    }

    async fn find(self: &Rc<Self>, key: &[u8], climb: usize) -> Found {
        if let Some(entry) = self.cache.get(key)
            && self.is_fresh(key, &entry).await
        {
            self.counters.add(Metric::CacheHits, 1);
            return Ok(entry);
        }
        self.counters.add(Metric::CacheMisses, 1);
        Box::pin(self.load(key, climb)).await
    }

    async fn is_fresh(self: &Rc<Self>, key: &[u8], entry: &Entry) -> bool {
        let Some(witness) = &entry.witness else { return false };
        let age = lapio::time::now().saturating_duration_since(entry.confirmed.get());
        if witness.metadata.is_local() {
            return witness.holds().await
                && (age < limits::MAX_STALENESS || entry.reconfirm(&witness.metadata).await);
        }
        if (limits::REFRESH_AFTER..limits::MAX_STALENESS).contains(&age)
            && !entry.refreshing.replace(true)
        {
            self.refresh(key.to_vec());
        }
        age < limits::MAX_STALENESS
    }

    fn refresh(self: &Rc<Self>, key: Vec<u8>) {
        let files = self.clone();
        lapio::spawn(async move { drop(files.load(&key, limits::MISSING_DEPTH).await) });
    }

    /// The status for a failed open. A failure that is the server's own is also reported.
    pub fn status_of(&self, key: &[u8], error: &std::io::Error) -> StatusCode {
        let status = root::status_of(error);
        if status == StatusCode::SERVICE_UNAVAILABLE {
            self.cache.close_files();
        }
        if status.is_server_error() {
            self.warnings.emit(format_args!("cannot read {}: {error}", key.escape_ascii()));
        }
        status
    }
}
