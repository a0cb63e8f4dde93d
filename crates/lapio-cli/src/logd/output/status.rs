//! What the writer's thread tells the others: how far it has got, and whether it is in trouble.

use crate::logd::limits::UNHEALTHY_STALL;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// Which chunks are on the disk, by their numbers, which start at 1.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Durability {
    /// All up to this one have been through a sync...
    pub synced: u64,
    /// ...but any up to this one may have been lost by a sync that failed.
    pub failed: u64,
}

#[derive(Default)]
pub struct Status {
    /// The bytes in chunks that the writer has been given, and has not finished.
    pub(super) queued: AtomicUsize,
    /// The number of the last chunk that the writer has begun.
    pub(super) begun: AtomicU64,
    pub(super) write_is_failing: AtomicBool,
    progress: AtomicUsize,
    synced: AtomicU64,
    failed: AtomicU64,
    /// While the writer has work: when it last got anywhere.
    busy_since: Mutex<Option<Instant>>,
    /// The kernel reports a lost write once, so a later sync that succeeds does not undo this.
    sync_error: Mutex<Option<io::Error>>,
}

impl Status {
    pub fn durability(&self) -> Durability {
        // In this order, so that a sync is never seen without the failures before it.
        let synced = self.synced.load(Acquire);
        Durability { synced, failed: self.failed.load(Relaxed) }
    }

    /// A number that changes as long as the output takes anything.
    pub fn progress(&self) -> usize {
        self.progress.load(Relaxed)
    }

    /// Why records are not getting to the disk, if they are not.
    pub fn trouble(&self) -> Option<&'static str> {
        let Durability { synced, failed } = self.durability();
        if self.write_is_failing.load(Relaxed) {
            Some("writing to the output fails")
        } else if failed > 0 && failed >= synced {
            Some("the last sync failed")
        } else if lock(&self.busy_since).is_some_and(|since| since.elapsed() >= UNHEALTHY_STALL) {
            Some("the output has stalled")
        } else {
            None
        }
    }

    pub(super) fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
        self.set_busy(true);
    }

    pub(super) fn set_busy(&self, is_busy: bool) {
        *lock(&self.busy_since) = is_busy.then(Instant::now);
    }

    pub(super) fn note_synced(&self, chunk: u64) {
        self.synced.store(chunk, Release);
    }

    pub(super) fn note_failed_sync(&self, error: io::Error) {
        tracing::error!("{error}");
        self.failed.store(self.begun.load(Relaxed), Relaxed);
        *lock(&self.sync_error) = Some(error);
    }

    pub(super) fn take_sync_error(&self) -> Option<io::Error> {
        lock(&self.sync_error).take()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
