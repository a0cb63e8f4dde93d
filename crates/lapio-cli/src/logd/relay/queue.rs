//! The queue's folder: numbered files of entries, and a cursor that says how many of them the next
//! server has. A file is never appended to after a restart or a failure, so only its end can be torn.

use super::entry::{self, Found};
use crate::logd::limits::*;
use crate::logd::output::{Chunk, FILE_MODE, FOLDER_MODE, Status, is_deleted, sync_folder};
use crate::logd::outwait_predecessor;
use lapio::fs::{self, DirBuilder, File, OpenOptions};
use lapio::time::{now, sleep};
use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::watch;

const VERSION: &str = "v1";

pub fn segment_bytes(queue_size: u64) -> u64 {
    (queue_size / 8).min(SEGMENT_BYTES)
}

/// A place in the queue: a file's number, and an offset in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Position(pub u64, pub u64);

/// One file.
#[derive(Clone, Copy)]
pub struct Segment {
    pub number: u64,
    /// How much of it has been synced, which is all that is read.
    pub len: u64,
    pub may_grow: bool,
}

/// The file that is being appended to.
pub struct Tail {
    file: File,
    number: u64,
    len: u64,
}

pub struct Queue {
    folder: PathBuf,
    pub status: Arc<Status>,
    /// Its lock keeps another logd out.
    cursor: File,
    pub segments: watch::Sender<VecDeque<Segment>>,
    last_number: Cell<u64>,
    /// The next server has all that comes before this.
    released: watch::Sender<Position>,
    warned_full: Cell<Option<Instant>>,
}

impl Queue {
    pub async fn open(folder: PathBuf, status: Arc<Status>) -> io::Result<Queue> {
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&folder).await?;
        let path = folder.join(format!("cursor.{VERSION}"));
        let cursor = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .mode(FILE_MODE)
            .open(path)
            .await?;
        if !outwait_predecessor(async || cursor.try_lock().await).await? {
            return Err(io::Error::other("another logd is using it"));
        }
        let (mut segments, mut entries) = (Vec::new(), fs::scan_dir(&folder));
        while let Some(entry) = entries.next_entry().await? {
            let name = entry.name().to_string_lossy();
            let Some((Ok(number), version)) =
                name.split_once(".v").map(|(stem, version)| (stem.parse(), version))
            else {
                continue;
            };
            if name == file_name(number) {
                let len = fs::metadata(folder.join(entry.name())).await?.len();
                segments.push(Segment { number, len, may_grow: false });
            } else if version.parse::<u32>().is_ok_and(|version| version > 1) {
                return Err(io::Error::other(format!("{name} is from a later release of logd")));
            }
        }
        segments.sort_by_key(|segment| segment.number);
        // Without a cursor all is sent again, which repeats messages and loses none.
        let released = read_position(&cursor.read_at(0, 64).await?).unwrap_or_default();
        let last_number = segments.last().map_or(0, |last| last.number).max(released.0).into();
        let (segments, released) =
            (watch::Sender::new(segments.into()), watch::Sender::new(released));
        let queue = Queue {
            folder,
            status,
            cursor,
            segments,
            last_number,
            released,
            warned_full: Cell::new(None),
        };
        // New files are numbered by this cursor, so an older one must not come back.
        queue.save_cursor().await?;
        queue.cursor.sync_data().await?;
        for folder in fs::canonicalize(&queue.folder)
            .await?
            .ancestors()
            .take(queue.folder.components().count() + 1)
        {
            sync_folder(folder).await?;
        }
        queue.note_backlog();
        Ok(queue)
    }

    pub fn path_of(&self, number: u64) -> PathBuf {
        self.folder.join(file_name(number))
    }

    /// What it takes on the disk.
    pub fn bytes(&self) -> u64 {
        total(&self.segments.borrow())
    }

    pub async fn shrunk_below(&self, bytes: u64) {
        drop(self.segments.subscribe().wait_for(|segments| total(segments) < bytes).await);
    }

    pub fn note_full(&self) {
        self.status.set_obstacle(Some("a queue is full"));
        if self.warned_full.get().is_none_or(|when| now() - when >= COMPLAINT_INTERVAL) {
            self.warned_full.set(Some(now()));
            tracing::warn!(
                "{} is full (--queue-size), so senders wait and datagrams are dropped",
                self.status.name
            );
        }
    }

    /// Appends the chunks and syncs them. After a failure none of them is in the queue.
    pub async fn append(
        &self,
        tail: &mut Option<Tail>,
        chunks: &[Chunk],
        queue_size: u64,
    ) -> io::Result<()> {
        let Tail { file, number, len } = match tail.take() {
            Some(tail) => tail,
            None => self.create().await?,
        };
        let writes: Vec<_> = chunks.iter().map(|chunk| file.append(chunk.bytes.clone())).collect();
        let mut outcome = file.sync_data().await;
        for write in writes.into_iter().rev() {
            outcome = write.await.and(outcome);
        }
        if outcome.is_ok() && len == 0 {
            outcome = sync_folder(&self.folder).await;
        }
        let added: u64 = chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum();
        let len = len + if outcome.is_ok() { added } else { 0 };
        // A file that someone has deleted can be read no more.
        let is_named = file.metadata().await.map_or(true, |found| !is_deleted(&file, &found));
        let may_grow = outcome.is_ok() && is_named && len < segment_bytes(queue_size);
        self.segments.send_modify(|segments| {
            segments.pop_back_if(|last| last.number == number);
            segments.extend((len > 0).then_some(Segment { number, len, may_grow }));
        });
        self.note_backlog();
        match &outcome {
            Ok(()) if !is_named => return Err(io::Error::other("its file has been deleted")),
            Ok(()) => *tail = may_grow.then_some(Tail { file, number, len }),
            // What stays in spite of these is sent twice, or reported as torn.
            Err(_) if len == 0 => drop(fs::remove_file(self.path_of(number)).await),
            Err(_) => drop(file.set_len(len).await),
        }
        outcome
    }

    /// Ends the last file if a reload has left it too large. Only one that has ended is ever removed.
    pub fn limit_tail(&self, tail: &mut Option<Tail>, queue_size: u64) {
        if tail.take_if(|tail| tail.len >= segment_bytes(queue_size)).is_some() {
            self.segments.send_modify(|all| all.back_mut().expect("it is there").may_grow = false);
        }
    }

    async fn create(&self) -> io::Result<Tail> {
        let number = self.last_number.get() + 1;
        self.last_number.set(number);
        let create = || {
            OpenOptions::new()
                .append(true)
                .create_new(true)
                .mode(FILE_MODE)
                .open(self.path_of(number))
        };
        let file = match create().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&self.folder).await?;
                sync_folder(self.folder.parent().unwrap_or(&self.folder)).await?;
                create().await?
            }
            created => created?,
        };
        Ok(Tail { file, number, len: 0 })
    }

    pub fn released(&self) -> Position {
        *self.released.borrow()
    }

    /// Notes that the next server has all before `position`, which is `messages` more.
    pub fn release(&self, position: Position, messages: u64) {
        assert!(position >= self.released(), "messages are released in order");
        self.released.send_if_modified(|old| std::mem::replace(old, position) != position);
        self.status.forwarded.add(messages);
        self.note_backlog();
    }

    /// Waits until the next server has everything.
    pub async fn emptied(&self) {
        drop(self.released.subscribe().wait_for(|_| self.status.backlog.get() == 0).await);
    }

    fn note_backlog(&self) {
        let released = self.released();
        self.status
            .backlog
            .set(self.segments.borrow().iter().map(|segment| unsent(segment, released)).sum());
    }

    /// Keeps the folder up with what is released.
    pub async fn tidy(&self) -> Infallible {
        let mut released = self.released.subscribe();
        loop {
            self.remove_released(|segment| !segment.may_grow).await;
            sleep(CURSOR_INTERVAL).await;
            let _ = released.changed().await;
        }
    }

    /// Nothing may be appended afterwards.
    pub async fn close(&self) {
        self.remove_released(|_| true).await;
        let _ = self.cursor.sync_data().await;
    }

    async fn remove_released(&self, is_finished: impl Fn(&Segment) -> bool) {
        // A cursor that is behind only repeats messages, so it is not synced, and may fail.
        let _ = self.save_cursor().await;
        let is_done =
            |segment: &Segment| is_finished(segment) && unsent(segment, self.released()) == 0;
        let first = || self.segments.borrow().front().copied();
        while let Some(Segment { number, .. }) = first().filter(is_done) {
            match fs::remove_file(self.path_of(number)).await {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    tracing::warn!(
                        "cannot remove {}, which has been sent: {error}",
                        self.path_of(number).display()
                    );
                }
                _ => {}
            }
            self.segments.send_modify(|segments| _ = segments.pop_front());
        }
    }

    async fn save_cursor(&self) -> io::Result<()> {
        let (Position(number, offset), mut bytes) = (self.released(), Vec::new());
        entry::write(&mut bytes, |out| {
            out.extend([number, offset].map(u64::to_le_bytes).as_flattened())
        });
        self.cursor.write_at(0, bytes).await
    }
}

fn file_name(number: u64) -> String {
    format!("{number:016}.{VERSION}")
}

fn total(segments: &VecDeque<Segment>) -> u64 {
    segments.iter().map(|segment| segment.len).sum()
}

fn unsent(segment: &Segment, Position(number, offset): Position) -> u64 {
    match segment.number.cmp(&number) {
        std::cmp::Ordering::Less => 0,
        std::cmp::Ordering::Equal => segment.len.saturating_sub(offset),
        std::cmp::Ordering::Greater => segment.len,
    }
}

fn read_position(bytes: &[u8]) -> Option<Position> {
    let Found::Message(range) =
        Some(bytes).filter(|it| !it.is_empty()).map(|it| entry::scan(it, true))?
    else {
        return None;
    };
    let (number, offset) = bytes[range].split_first_chunk()?;
    Some(Position(u64::from_le_bytes(*number), u64::from_le_bytes(*offset.first_chunk()?)))
}
