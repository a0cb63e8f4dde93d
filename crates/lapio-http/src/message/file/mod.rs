//! A file that is being sent, and the check that a response is one version of it.
//!
//! Time stamps cannot tell a write from a `touch` or an append, and a write through a mapping may
//! not move them. So a transfer takes a [`Fingerprint`] of what it sends. Unless the file is at rest
//! and its stamps have not moved, the last chunk waits until the file is seen to hold those bytes.

mod fingerprint;
mod snapshot;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lapio::fs::File;
use lapio::time;
use tokio::sync::{Semaphore, SetOnce};

pub(super) use self::fingerprint::{Fingerprint, Hasher};
use self::snapshot::Snapshot;
pub use self::snapshot::SnapshotMemory;
use crate::limits::{self, CHUNK_BYTES};
use crate::os;

/// How many there are in the process.
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub struct OpenFile {
    pub file: File,
    /// Where it was found, if that is known.
    pub path: Option<Arc<Path>>,
    /// Of its end, as it was opened, so that another file which starts the same is not taken for it.
    /// `None` if that could not be read.
    end: Rc<SetOnce<Option<Fingerprint>>>,
    /// The hashes of the blocks that have been sent while it was at rest, by their offsets.
    pub(super) blocks: RefCell<BTreeMap<u64, u64>>,
    /// Bounds the memory that checks hold, however many downloads end together.
    checking: Semaphore,
    snapshot: Option<Snapshot>,
}

impl OpenFile {
    pub fn new(file: File, path: Option<Arc<Path>>) -> Self {
        COUNT.fetch_add(1, Relaxed);
        let (len, end) = (file.opened_metadata().len(), Rc::new(SetOnce::new()));
        let (from, known) = (len - (len / 16).min(CHUNK_BYTES as u64), end.clone());
        file.read_at(from, (len - from) as usize).on_complete(move |read| {
            drop(known.set(read.ok().map(|bytes| Hasher::at(from).finish_with(&bytes))));
        });
        let checking = Semaphore::new(limits::CHECKING_READS);
        OpenFile { file, path, end, blocks: RefCell::default(), checking, snapshot: None }
    }

    /// Lets it be sent from a copy in `memory` while it is in demand.
    pub fn with_snapshot_in(mut self, memory: &Arc<SnapshotMemory>) -> Self {
        self.snapshot = Some(Snapshot::new(memory.clone()));
        self
    }

    pub fn count() -> usize {
        COUNT.load(Relaxed)
    }

    /// Whether a write from now on is sure to move its time stamps, as far as they can show that.
    pub(super) fn is_at_rest(&self) -> bool {
        let opened = self.file.opened_metadata();
        let written = opened.modified().min(opened.changed());
        !opened.is_local() || os::is_written_back(written, time::system_time())
    }

    /// Fails unless the file holds all that was `sent` of it. `was_at_rest` is as of the first read.
    pub(super) async fn check(
        &self,
        was_at_rest: bool,
        sent: impl FnOnce() -> Vec<Fingerprint>,
    ) -> io::Result<()> {
        let mut before = self.file.metadata().await?;
        if was_at_rest && before == *self.file.opened_metadata() {
            return Ok(());
        }
        let mut sent = sent();
        sent.push(self.end.wait().await.clone().ok_or_else(changed)?);
        // A pass that races with a writer may meet the same mix by chance, but not every time.
        for _ in 0..limits::LOAD_ATTEMPTS {
            if let Some(path) = self.path.as_ref().filter(|_| before.is_local()) {
                os::wait_for_writes(path).await;
            }
            for expected in &sent {
                let mut hasher = Hasher::at(expected.range.start);
                self.read_through(expected.range.clone(), |chunk| hasher.push(chunk, |_, _| {}))
                    .await?;
                if hasher.finish_with(&[]) != *expected {
                    return Err(changed());
                }
            }
            let after = self.file.metadata().await?;
            if after == before || after.len() > before.len() {
                break;
            }
            before = after;
        }
        Ok(())
    }

    /// Shows `range` to `take` chunk by chunk, and lets the loop's other tasks run in between.
    async fn read_through(&self, range: Range<u64>, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        for (count, at) in (1..).zip(range.clone().step_by(CHUNK_BYTES)) {
            if count % limits::CHUNKS_IN_A_TURN == 0 {
                lapio::task::yield_now().await;
            }
            let _permit = self.checking.acquire().await;
            let len = (range.end - at).min(CHUNK_BYTES as u64) as usize;
            let chunk = self.file.read_at(at, len).await?;
            if chunk.len() < len {
                return Err(changed());
            }
            take(&chunk);
        }
        Ok(())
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
