//! What an output tells the rest of the server: how far it has got, and whether it is in trouble.

use crate::logd::limits::{COMPLAINT_INTERVAL, RETRY_DELAY, TEMPLATE_FACTOR, UNHEALTHY_STALL};
use crate::logd::metrics::Counter;
use lapio::time::{now, sleep};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tokio::sync::watch;

#[derive(Default)]
pub struct Status {
    pub name: String,
    pub is_relay: bool,
    has_many_files: bool,
    /// The bytes in chunks that it has been given, and has not finished.
    pub(super) queued: Counter,
    /// Records that it has been given.
    pub(super) accepted: Counter,
    pub written: Counter,
    pub dropped: Counter,
    pub forwarded: Counter,
    pub connected: Counter,
    pub backlog: Counter,
    pub damaged: Counter,
    has_ended: AtomicBool,
    is_stopping: watch::Sender<bool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// While it has work: when it last got anywhere.
    busy_since: Option<Instant>,
    /// Why it cannot write now.
    obstacle: Option<&'static str>,
    last_sync_failed: bool,
}

impl Status {
    pub fn new(name: String, is_relay: bool, has_many_files: bool) -> Arc<Status> {
        Arc::new(Status { name, is_relay, has_many_files, ..Status::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn holds_under(&self, bytes: usize) -> bool {
        self.queued.get() < (bytes * if self.has_many_files { TEMPLATE_FACTOR } else { 1 }) as u64
    }

    /// The records that it has been given, and has not taken.
    pub fn unwritten(&self) -> u64 {
        self.accepted.get() - self.written.get()
    }

    /// Why records are not getting to the disk, if they are not.
    pub fn trouble(&self) -> Option<&'static str> {
        let is_stalled = self.stalled_for() >= UNHEALTHY_STALL;
        let state = self.state();
        (state.obstacle)
            .or(state.last_sync_failed.then_some("the last sync failed"))
            .or(is_stalled.then_some("the output has stalled"))
            .filter(|_| !self.has_ended())
    }

    /// How long it has had work, and got nowhere.
    pub fn stalled_for(&self) -> Duration {
        let since = self.state().busy_since.filter(|_| !self.has_ended());
        since.map_or(Duration::ZERO, |since| now() - since)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.state().busy_since.is_some()
    }

    pub fn note_progress(&self) {
        self.state().busy_since = Some(now());
    }

    pub fn set_busy(&self, is_busy: bool) {
        let since = &mut self.state().busy_since;
        *since = is_busy.then(|| since.unwrap_or_else(now));
    }

    pub fn set_obstacle(&self, obstacle: Option<&'static str>) {
        self.state().obstacle = obstacle;
    }

    pub(super) fn note_sync(&self, has_failed: bool) {
        self.state().last_sync_failed = has_failed;
        self.note_progress();
    }

    pub fn note_stop(&self) {
        self.is_stopping.send_if_modified(|is_stopping| !std::mem::replace(is_stopping, true));
    }

    /// Waits until the server is stopping, or a reload has taken this output away.
    pub async fn stopping(&self) {
        drop(self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await);
    }

    pub(super) fn note_end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }
}

/// Attempts at one write. No record is given up on: it is tried until it succeeds.
#[derive(Default)]
pub struct Retry {
    complained: Option<Instant>,
}

impl Retry {
    pub async fn after(&mut self, error: &io::Error, status: &Status) {
        status.set_obstacle(Some("writing to the output fails"));
        if self.complained.is_none_or(|when| now() - when >= COMPLAINT_INTERVAL) {
            self.complained = Some(now());
            tracing::error!(
                "{error}. Records are kept and senders wait; writing resumes by itself once it can"
            );
        }
        sleep(RETRY_DELAY).await;
    }

    pub fn succeeded(self, status: &Status) {
        if self.complained.is_some() {
            status.set_obstacle(None);
            tracing::warn!("writing to {} again", status.name);
        }
    }
}
