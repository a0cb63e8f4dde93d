//! The loop's end of the queue to the writer. Lines gather in chunks, so that the disk, the channel
//! and the allocator are each met once in a thousand records.

use super::Status;
use super::template::{Subject, Template};
use super::writer::WriterHandle;
use crate::logd::limits::{CHUNK_BYTES, CHUNK_DELAY};
use jiff::civil::Date;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Records on their way to the writer.
#[derive(Clone, Default)]
pub struct Chunk {
    pub number: u64,
    /// The day on which all of them were received.
    pub day: Date,
    pub lines: Vec<u8>,
    /// How many came by each listener.
    pub counts: Vec<u64>,
    /// A sender waits for them to be synced.
    pub is_awaited: bool,
    /// With a template: the names of their files, joined...
    names: String,
    /// ...and for each run of lines with one name, that name and where the run ends.
    runs: Vec<(Range<usize>, usize)>,
}

impl Chunk {
    /// Each run of lines, with the name that the template gave it.
    pub fn runs(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let starts = std::iter::once(0).chain(self.runs.iter().map(|&(_, end)| end));
        let runs = self.runs.iter().zip(starts);
        runs.map(|((name, end), start)| (&self.names[name.clone()], &self.lines[start..*end]))
    }

    /// Names the file of the last line.
    fn route(&mut self, template: &Template, subject: Subject<'_>) {
        let start = self.names.len();
        template.render(subject, self.day, &mut self.names);
        match self.runs.last_mut() {
            Some((last, end)) if self.names[last.clone()] == self.names[start..] => {
                self.names.truncate(start);
                *end = self.lines.len();
            }
            _ => self.runs.push((start..self.names.len(), self.lines.len())),
        }
    }

    fn clear(&mut self) {
        self.lines.clear();
        self.counts.fill(0);
        self.is_awaited = false;
        self.names.clear();
        self.runs.clear();
    }
}

/// Takes whatever it is given: the inputs stay within the limits by asking for
/// [`unwritten`](Self::unwritten).
pub struct Spool {
    writer: WriterHandle,
    template: Option<Template>,
    /// What the writer has not been given yet.
    chunk: Chunk,
    /// When `chunk` must go, even if it is not full.
    due: Option<Instant>,
    /// The number of the last chunk to go that a sender waited for.
    last_awaited: u64,
    /// The output has been given up on, and records are only counted.
    is_abandoned: bool,
}

impl Spool {
    pub fn new(writer: WriterHandle, template: Option<Template>, listeners: usize) -> Self {
        let chunk = Chunk { number: 1, counts: vec![0; listeners], ..Chunk::default() };
        Spool { writer, template, chunk, due: None, last_awaited: 0, is_abandoned: false }
    }

    pub fn writer(&self) -> &WriterHandle {
        &self.writer
    }

    pub fn status(&self) -> &Status {
        self.writer.status()
    }

    /// Notes the day on which the next records were received.
    pub fn set_day(&mut self, day: Date) {
        if day != self.chunk.day {
            self.flush();
            self.chunk.day = day;
        }
    }

    /// Lets `write` append one line.
    pub fn append(
        &mut self,
        listener: usize,
        subject: Subject<'_>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        if self.is_abandoned {
            return;
        }
        write(&mut self.chunk.lines);
        self.chunk.counts[listener] += 1;
        if let Some(template) = &self.template {
            self.chunk.route(template, subject);
        }
        if self.chunk.lines.len() >= CHUNK_BYTES {
            self.flush();
        }
    }

    /// Has the next line synced soon, and returns the number of the chunk that it will be in.
    pub fn ask_for_sync(&mut self) -> u64 {
        self.chunk.is_awaited = true;
        self.chunk.number
    }

    /// The bytes that have not reached the output.
    pub fn unwritten(&self) -> usize {
        if self.is_abandoned {
            0
        } else {
            self.status().queued.load(Relaxed) + self.chunk.lines.len()
        }
    }

    /// Hands over a chunk that has waited long enough. Returns when to call this again, at latest.
    pub fn tick(&mut self) -> Option<Duration> {
        // While one sync runs, the records for the next gather here. Its end wakes the loop.
        if self.chunk.is_awaited && self.status().durability().synced >= self.last_awaited {
            self.flush();
        }
        if self.is_empty() {
            return None;
        }
        let now = Instant::now();
        let wait = self.due.get_or_insert(now + CHUNK_DELAY).checked_duration_since(now);
        if wait.is_none() {
            self.flush();
        }
        wait
    }

    /// Has the writer write the rest, sync and end.
    pub fn close(&mut self) {
        self.flush();
        self.writer.finish();
    }

    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    fn is_empty(&self) -> bool {
        self.chunk.lines.is_empty() && !self.chunk.is_awaited
    }

    fn flush(&mut self) {
        if self.is_empty() {
            return;
        }
        self.due = None;
        // A chunk that is far from full is copied, or a trickle of records to a stalled output
        // would hold a whole buffer each.
        let lines = if self.chunk.lines.len() < CHUNK_BYTES {
            self.chunk.lines.clone()
        } else {
            mem::replace(&mut self.chunk.lines, self.writer.spare_buffer())
        };
        self.chunk.lines.clear();
        if self.chunk.is_awaited {
            self.last_awaited = self.chunk.number;
        }
        self.writer.write(Chunk { lines, ..self.chunk.clone() });
        self.chunk.clear();
        self.chunk.number += 1;
    }
}
