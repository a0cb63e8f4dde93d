//! The thread that waits for the output, so that the loop never does. It gives up on no record:
//! a write that fails is tried again until it succeeds.

use super::files::{Destination, Files};
use super::spool::Chunk;
use super::{Rotation, Status};
use crate::logd::limits::{
    CHUNK_BYTES, CHUNKS_PER_BATCH, COMPLAINT_INTERVAL, RESUME_BYTES, RETRY_DELAY,
};
use crate::logd::metrics::Metrics;
use lapio::reactor::Remote;
use lapio_lines::Shortfall;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TryRecvError};
use std::time::{Duration, Instant};
use std::{io, thread};

/// Written buffers that are kept for reuse.
const SPARE_BUFFERS: usize = 32;
/// A chunk is full once it passes `CHUNK_BYTES`, so it has room for a usual last record.
const CHUNK_CAPACITY: usize = CHUNK_BYTES + 8192;

enum Job {
    /// The first job: open the output, and say whether it can be synced.
    Open(Box<(Destination, Rotation, Metrics)>, Sender<io::Result<bool>>),
    Write(Chunk),
    /// Look at `reopen`.
    Wake,
    Finish,
}

/// The loop's handle to the writer.
pub struct WriterHandle {
    status: Arc<Status>,
    /// Not a job, because it must overtake writes that are stuck on a full disk.
    reopen: Arc<AtomicBool>,
    jobs: Sender<Job>,
    spares: Receiver<Vec<u8>>,
    outcome: Receiver<io::Result<()>>,
}

impl WriterHandle {
    /// Starts the thread. It wakes `reactor` when it has made room, after a sync that a sender
    /// waits for, and when it ends.
    pub fn spawn(sync_interval: Duration, reactor: Remote) -> io::Result<Self> {
        let (jobs, job_queue) = mpsc::channel();
        let (spare_queue, spares) = mpsc::sync_channel(SPARE_BUFFERS);
        let (report, outcome) = mpsc::channel();
        let (status, reopen) = Default::default();
        let handle = WriterHandle { status, reopen, jobs, spares, outcome };
        let (status, reopen) = (handle.status.clone(), handle.reopen.clone());
        thread::Builder::new().name("logd-writer".into()).spawn(move || {
            let Some(Job::Open(settings, opened)) =
                job_queue.iter().find(|job| !matches!(job, Job::Wake))
            else {
                return;
            };
            let (destination, rotation, metrics) = *settings;
            let files = match Files::open(destination, rotation, status.clone()) {
                Ok(files) => files,
                Err(error) => return drop(opened.send(Err(error))),
            };
            let _ = opened.send(Ok(files.can_sync()));
            let mut writer = Writer {
                files,
                metrics,
                sync_interval,
                status,
                reopen,
                reactor,
                spares: spare_queue,
                written: 0,
                is_awaited: false,
                unsynced_since: None,
            };
            let _ = report.send(writer.run(&job_queue));
            writer.reactor.wake();
        })?;
        Ok(handle)
    }

    /// Has the output opened. The answer says whether it is one that can be synced.
    pub fn open(
        &self,
        destination: Destination,
        rotation: Rotation,
        metrics: Metrics,
    ) -> Receiver<io::Result<bool>> {
        let (opened, answer) = mpsc::channel();
        let _ = self.jobs.send(Job::Open(Box::new((destination, rotation, metrics)), opened));
        answer
    }

    pub(super) fn write(&self, chunk: Chunk) {
        self.status.queued.fetch_add(chunk.lines.len(), Relaxed);
        // If the writer has ended, `outcome` says why.
        let _ = self.jobs.send(Job::Write(chunk));
    }

    pub(super) fn finish(&self) {
        let _ = self.jobs.send(Job::Finish);
    }

    /// A function, for any thread, that has the output reopened before the next write.
    pub fn reopener(&self) -> impl Fn() + Send + use<> {
        let (reopen, jobs) = (self.reopen.clone(), self.jobs.clone());
        move || {
            if !reopen.swap(true, Relaxed) {
                let _ = jobs.send(Job::Wake);
            }
        }
    }

    pub(super) fn spare_buffer(&self) -> Vec<u8> {
        self.spares.try_recv().unwrap_or_else(|_| Vec::with_capacity(CHUNK_CAPACITY))
    }

    pub fn status(&self) -> &Arc<Status> {
        &self.status
    }

    /// How the writer ended, once it has.
    pub fn outcome(&self) -> Option<io::Result<()>> {
        match self.outcome.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(io::Error::other("the writer panicked"))),
        }
    }
}

struct Writer {
    files: Files,
    metrics: Metrics,
    sync_interval: Duration,
    status: Arc<Status>,
    reopen: Arc<AtomicBool>,
    reactor: Remote,
    spares: SyncSender<Vec<u8>>,
    /// The number of the last chunk that has been written whole.
    written: u64,
    /// A sender waits for a chunk that is written, and not yet synced.
    is_awaited: bool,
    unsynced_since: Option<Instant>,
}

impl Writer {
    fn run(&mut self, jobs: &Receiver<Job>) -> io::Result<()> {
        let mut is_finishing = false;
        while !is_finishing {
            self.attend();
            self.status.set_busy(false);
            let first = match jobs.recv_timeout(self.until_sync()) {
                Ok(job) => job,
                Err(RecvTimeoutError::Timeout) => Job::Wake,
                Err(RecvTimeoutError::Disconnected) => Job::Finish,
            };
            self.status.set_busy(true);
            // All that is queued shares one sync, and with a template one write to each file.
            let mut chunks = Vec::new();
            for job in std::iter::once(first).chain(jobs.try_iter()).take(CHUNKS_PER_BATCH) {
                match job {
                    Job::Write(chunk) => chunks.push(chunk),
                    Job::Finish => is_finishing = true,
                    Job::Wake | Job::Open(..) => {}
                }
            }
            self.write(chunks)?;
            if self.is_awaited {
                self.sync();
            }
        }
        self.sync();
        self.status.take_sync_error().map_or(Ok(()), Err)
    }

    fn write(&mut self, mut chunks: Vec<Chunk>) -> io::Result<()> {
        while let Some(first) = chunks.first() {
            let same_day = chunks.iter().take_while(|chunk| chunk.day == first.day).count();
            let count = if self.files.has_template() { same_day } else { 1 };
            self.status.begun.store(chunks[count - 1].number, Relaxed);
            let mut joined = Vec::new();
            for runs in self.files.sort(&chunks[..count]).chunk_by(|a, b| a.0 == b.0) {
                if let [(name, lines)] = runs {
                    self.append(name, lines)?;
                } else {
                    joined.clear();
                    runs.iter().for_each(|(_, lines)| joined.extend_from_slice(lines));
                    self.append(runs[0].0, &joined)?;
                }
            }
            chunks.drain(..count).for_each(|chunk| self.release(chunk));
        }
        Ok(())
    }

    /// Fails only if no write can ever succeed.
    fn append(&mut self, name: &str, mut lines: &[u8]) -> io::Result<()> {
        let mut complained = None::<Instant>;
        loop {
            self.attend();
            self.unsynced_since.get_or_insert_with(Instant::now);
            let Err(Shortfall { written, error }) = self.files.append(name, lines) else { break };
            if self.files.is_gone(&error) {
                return Err(error);
            }
            if written > 0 {
                lines = &lines[written..];
                self.status.note_progress();
            }
            self.status.write_is_failing.store(true, Relaxed);
            if complained.is_none_or(|when| when.elapsed() >= COMPLAINT_INTERVAL) {
                complained = Some(Instant::now());
                tracing::error!(
                    "{error}. Records are kept and senders wait; writing resumes by itself once it can"
                );
            }
            thread::sleep(RETRY_DELAY);
        }
        self.status.note_progress();
        if self.status.write_is_failing.swap(false, Relaxed) {
            tracing::warn!("writing to {} again", self.files.target(name));
        }
        Ok(())
    }

    fn release(&mut self, Chunk { number, mut lines, counts, is_awaited, .. }: Chunk) {
        self.written = number;
        self.is_awaited |= is_awaited;
        for (listener, count) in self.metrics.listeners.iter().zip(counts) {
            listener.written.add(count);
        }
        let before = self.status.queued.fetch_sub(lines.len(), Relaxed);
        if before >= RESUME_BYTES && before - lines.len() < RESUME_BYTES {
            self.reactor.wake();
        }
        if lines.capacity() == CHUNK_CAPACITY {
            lines.clear();
            let _ = self.spares.try_send(lines);
        }
    }

    /// Syncs and reopens, where those are due.
    fn attend(&mut self) {
        let reopen = self.reopen.swap(false, Relaxed);
        if reopen || self.until_sync().is_zero() {
            self.sync();
        }
        if reopen {
            self.files.reopen();
        }
    }

    fn until_sync(&self) -> Duration {
        let left = |since: Instant| self.sync_interval.saturating_sub(since.elapsed());
        self.unsynced_since.map_or(Duration::MAX, left)
    }

    fn sync(&mut self) {
        self.unsynced_since = None;
        self.files.sync();
        self.status.note_synced(self.written);
        if std::mem::take(&mut self.is_awaited) {
            self.reactor.wake();
        }
    }
}
