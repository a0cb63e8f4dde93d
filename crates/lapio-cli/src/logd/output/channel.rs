//! The queue in memory from the loops to one output. It takes whatever it is given: the inputs stay
//! within the limits by asking whether it has room.

use super::chunk::{Chunk, Draft, Promise};
use super::status::Status;
use crate::logd::limits::{DROP_BYTES, PAUSE_BYTES};
use crate::logd::metrics::Listeners;
use jiff::civil::Date;
use std::sync::Arc;
use tokio::sync::{Notify, mpsc};

/// `room` is told whenever the output has made some.
pub fn channel(status: Arc<Status>, listeners: Listeners, room: Arc<Notify>) -> (Feed, Inbox) {
    let (sender, chunks) = mpsc::unbounded_channel();
    (Feed { chunks: sender, status: status.clone() }, Inbox { chunks, status, listeners, room })
}

/// The output ends when all its feeds have been dropped.
#[derive(Clone)]
pub struct Feed {
    chunks: mpsc::UnboundedSender<Chunk>,
    status: Arc<Status>,
}

impl Feed {
    /// An output that has been given up on holds up nobody, and only counts what it is sent.
    pub fn has_room(&self) -> bool {
        self.status.holds_under(PAUSE_BYTES) || self.status.has_ended()
    }

    pub fn is_busy(&self) -> bool {
        self.status.is_busy()
    }

    /// Whether a datagram is to be dropped, in which case it is counted.
    pub fn sheds(&self) -> bool {
        let sheds = !self.status.holds_under(DROP_BYTES) && !self.status.has_ended();
        self.status.dropped.add(sheds.into());
        sheds
    }

    pub fn send(&self, draft: &mut Draft, day: Date) {
        if !draft.bytes.is_empty() {
            let chunk = draft.finish(day);
            self.status.queued.add(chunk.bytes.len() as u64);
            self.status.accepted.add(chunk.label.records);
            let _ = self.chunks.send(chunk);
        }
    }
}

pub struct Inbox {
    chunks: mpsc::UnboundedReceiver<Chunk>,
    pub status: Arc<Status>,
    listeners: Listeners,
    room: Arc<Notify>,
}

impl Inbox {
    /// All that is queued, or nothing once there will be no more. Safe to cancel.
    pub async fn next(&mut self) -> Vec<Chunk> {
        let mut chunks = Vec::new();
        self.chunks.recv_many(&mut chunks, usize::MAX).await;
        chunks
    }

    /// Adds those that have come since.
    pub fn top_up(&mut self, chunks: &mut Vec<Chunk>) {
        chunks.extend(std::iter::from_fn(|| self.chunks.try_recv().ok()));
    }

    /// Notes that `chunk` has been written. Gives what is owed once it has been synced.
    pub fn release(&self, Chunk { bytes, label, .. }: Chunk) -> Option<Promise> {
        self.listeners
            .0
            .iter()
            .zip(label.counts)
            .for_each(|(listener, count)| listener.written.add(count));
        self.status.written.add(label.records);
        self.status.queued.subtract(bytes.len() as u64);
        self.status.note_progress();
        self.room.notify_waiters();
        label.promise
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.status.note_end();
        self.room.notify_waiters();
    }
}
