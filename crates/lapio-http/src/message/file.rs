//! A file that is being sent, and the check that it does not change on the way.
//!
//! Metadata cannot tell a file that was appended to from one that was rewritten and is now longer.
//! So a file that may be growing has each block hashed before it is first sent. If those blocks are
//! still the same once it has grown, all that was sent is the start of the file as it is now.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use lapio::fs::{self, File, Metadata};
use lapio::time;
use xxhash_rust::xxh3::xxh3_64;

use crate::limits::{self, HASHED_BLOCK_BYTES as BLOCK};

/// How many there are in the process.
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub struct OpenFile {
    pub file: File,
    /// Where it was found, if that is known.
    pub path: Option<Arc<Path>>,
    last_sent: Cell<Option<Instant>>,
    may_grow: OnceCell<bool>,
    /// By the number of the block.
    hashes: RefCell<BTreeMap<u64, u64>>,
    /// The last state of the file in which the hashes were found right, and how many there were.
    verified: Cell<Option<(Metadata, usize)>>,
}

impl OpenFile {
    pub fn new(file: File, path: Option<Arc<Path>>) -> Self {
        COUNT.fetch_add(1, Relaxed);
        let (last_sent, may_grow, hashes, verified) = Default::default();
        OpenFile { file, path, last_sent, may_grow, hashes, verified }
    }

    pub fn count() -> usize {
        COUNT.load(Relaxed)
    }

    /// Notes that it is being sent, and says whether it was a moment ago too.
    #[inline]
    pub fn is_in_demand(&self) -> bool {
        let now = time::now();
        self.last_sent.replace(Some(now)).is_some_and(|last| now < last + limits::IN_DEMAND)
    }

    /// Whether `range` may be sent with no call to [`prepare`](Self::prepare).
    #[inline]
    pub fn is_prepared(&self, range: &Range<u64>) -> bool {
        !self.may_grow() || self.unhashed(range).is_none()
    }

    /// Hashes what is needed to tell later whether `range` is unchanged.
    pub async fn prepare(&self, range: Range<u64>) -> io::Result<()> {
        let mut rest = range;
        while self.may_grow()
            && let Some(block) = self.unhashed(&rest)
        {
            let hash = self.hash(block).await?;
            self.hashes.borrow_mut().entry(block).or_insert(hash);
            if block * BLOCK <= rest.start {
                rest.start = rest.end.min((block + 1) * BLOCK);
            }
        }
        Ok(())
    }

    /// Fails if what has been read of the file may be a mix of two versions, or not the opened one.
    pub async fn check_unchanged(&self) -> io::Result<()> {
        let (then, now) = (self.file.opened_metadata(), self.file.metadata().await?);
        let is_unchanged = if now.len() > then.len() {
            self.may_grow() && self.verify(now).await?
        } else if (now.len(), now.modified()) != (then.len(), then.modified()) {
            false
        } else if now.changed() == then.changed() {
            true
        } else if self.may_grow() {
            self.verify(now).await?
        } else {
            // The change time alone moves when the file is linked, deleted or replaced, which leaves
            // its bytes whole. Otherwise a writer may have put the modification time back.
            now.links() != then.links() || !self.has_its_name().await
        };
        if is_unchanged { Ok(()) } else { Err(changed()) }
    }

    async fn has_its_name(&self) -> bool {
        let (Some(path), then) = (&self.path, self.file.opened_metadata()) else { return false };
        fs::revalidate(path, then).await.is_ok_and(|named| named.id() == then.id())
    }

    /// A file that is being appended to was written lately, so its end is in memory. Only Linux
    /// can say whether it is.
    #[inline]
    fn may_grow(&self) -> bool {
        *self.may_grow.get_or_init(|| {
            let opened = self.file.opened_metadata();
            self.path.is_some()
                && opened.is_local()
                && opened.modified() + limits::GROWING > time::system_time()
                && (cfg!(not(target_os = "linux"))
                    || self.file.is_cached(opened.len().saturating_sub(1), 1) != Some(false))
        })
    }

    /// A block that must be hashed before `range` is sent. The file's last is the first of them, so
    /// that a longer file which only starts as this one did is not taken for it.
    fn unhashed(&self, range: &Range<u64>) -> Option<u64> {
        let blocks = self.file.opened_metadata().len().div_ceil(BLOCK);
        let hashes = self.hashes.borrow();
        let needed = (blocks.saturating_sub(1)..blocks)
            .chain(range.start / BLOCK..range.end.div_ceil(BLOCK));
        (hashes.len() as u64 != blocks).then_some(needed)?.find(|it| !hashes.contains_key(it))
    }

    async fn hash(&self, block: u64) -> io::Result<u64> {
        if block % 4 == 3 {
            lapio::task::yield_now().await;
        }
        let len = BLOCK.min(self.file.opened_metadata().len().saturating_sub(block * BLOCK));
        Ok(xxh3_64(&self.file.read_at(block * BLOCK, len as usize).await?))
    }

    async fn verify(&self, now: Metadata) -> io::Result<bool> {
        let state = Some((now, self.hashes.borrow().len()));
        if self.verified.get() != state {
            let hashes = self.hashes.borrow().clone();
            for (block, hash) in hashes {
                if self.hash(block).await? != hash {
                    return Ok(false);
                }
            }
            self.verified.set(state);
        }
        Ok(true)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}

pub(super) fn changed() -> io::Error {
    io::Error::other("the file changed while it was being sent")
}
