//! A thread that writes lines for callers that must never wait. What it cannot write, it counts.

use crate::{LineFile, Shortfall, count, whole_len};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

/// The shortest time between two reports of dropped lines.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A buffer that grew past this in a burst is cut back to it.
const KEPT_CAPACITY: usize = 256 * 1024;

#[derive(Default)]
struct State {
    /// Whole lines that the thread has not taken yet.
    waiting: Vec<u8>,
    /// The bytes and the lines that the thread is writing now.
    writing: (usize, u64),
    dropped: u64,
    /// What `dropped` was at the last report.
    reported: u64,
    /// Where to say how a reopening went, while one is wanted.
    reopen: Option<mpsc::Sender<io::Result<()>>>,
    is_closed: bool,
}

struct Shared {
    name: &'static str,
    /// Never held during a write, or a report, which may come back here as a line.
    state: Mutex<State>,
    has_work: Condvar,
    has_written: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, unwritten: u64) {
        let mut state = self.lock();
        let lost = state.dropped - state.reported + unwritten;
        state.reported = state.dropped;
        drop(state);
        if lost > 0 {
            tracing::warn!("dropped {lost} lines of {}, which could not take them", self.name);
        }
    }
}

/// A bounded queue of lines, and the thread that writes them. Dropping it lets the thread end once
/// the queue is empty.
pub struct LossyWriter {
    shared: Arc<Shared>,
    limit: usize,
}

impl LossyWriter {
    /// Starts the thread. At most `limit` bytes are unwritten at once. Warnings call the log `name`.
    pub fn spawn(file: LineFile, name: &'static str, limit: usize) -> io::Result<LossyWriter> {
        let (state, has_work, has_written) = Default::default();
        let shared = Arc::new(Shared { name, state, has_work, has_written });
        let thread = Thread { shared: shared.clone(), file, is_failing: false, last_report: None };
        thread::Builder::new().name("lapio-log".into()).spawn(|| thread.run())?;
        Ok(LossyWriter { shared, limit })
    }

    /// Queues as many of these whole lines as there is room for, and drops the rest.
    pub fn offer(&self, lines: &[u8]) {
        let mut state = self.shared.lock();
        let room = self.limit - state.waiting.len() - state.writing.0;
        let (taken, dropped) = lines.split_at(whole_len(&lines[..lines.len().min(room)]));
        state.waiting.extend_from_slice(taken);
        state.dropped += count(dropped);
        drop(state);
        self.shared.has_work.notify_one();
    }

    /// How many lines were not written, for want of room in the queue or because a write failed.
    pub fn dropped(&self) -> u64 {
        self.shared.lock().dropped
    }

    /// Opens the file's path again, as log rotation needs. Blocks for up to `patience`.
    pub fn reopen(&self, patience: Duration) -> io::Result<()> {
        let (reply, outcome) = mpsc::channel();
        self.shared.lock().reopen = Some(reply);
        self.shared.has_work.notify_one();
        match outcome.recv_timeout(patience) {
            Ok(outcome) => outcome,
            // A later request took this one's place, and does its work.
            Err(mpsc::RecvTimeoutError::Disconnected) => Ok(()),
            Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, "writing to it is stuck")),
        }
    }

    /// Blocks until the queue is empty, or for `patience`. Then reports what was lost or is left.
    pub fn finish(&self, patience: Duration) {
        let is_busy = |state: &mut State| state.waiting.len() + state.writing.0 > 0;
        let waited =
            self.shared.has_written.wait_timeout_while(self.shared.lock(), patience, is_busy);
        let state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let unwritten = count(&state.waiting) + state.writing.1;
        drop(state);
        self.shared.report(unwritten);
    }
}

impl Drop for LossyWriter {
    fn drop(&mut self) {
        self.shared.lock().is_closed = true;
        self.shared.has_work.notify_one();
    }
}

struct Thread {
    shared: Arc<Shared>,
    file: LineFile,
    is_failing: bool,
    last_report: Option<Instant>,
}

impl Thread {
    fn run(mut self) {
        let (shared, mut lines) = (self.shared.clone(), Vec::new());
        loop {
            let mut state = shared.lock();
            if let Some(reply) = state.reopen.take() {
                drop(state);
                let _ = reply.send(self.file.reopen());
                continue;
            }
            let until_report = self.until_report(&state);
            if until_report.is_zero() {
                drop(state);
                self.last_report = Some(Instant::now());
                shared.report(0);
            } else if !state.waiting.is_empty() {
                mem::swap(&mut state.waiting, &mut lines);
                state.writing = (lines.len(), count(&lines));
                drop(state);
                self.write(&lines);
                lines.clear();
                lines.shrink_to(KEPT_CAPACITY);
            } else if state.is_closed {
                return;
            } else {
                drop(shared.has_work.wait_timeout(state, until_report));
            }
        }
    }

    /// Drops are reported once writing works again: the report may be a line of this same log.
    fn until_report(&self, state: &State) -> Duration {
        if state.dropped == state.reported || self.is_failing {
            return Duration::MAX;
        }
        self.last_report
            .map_or(Duration::ZERO, |last| REPORT_INTERVAL.saturating_sub(last.elapsed()))
    }

    fn write(&mut self, lines: &[u8]) {
        let shortfall = self.file.append(lines).err();
        let was_failing = mem::replace(&mut self.is_failing, shortfall.is_some());
        if let Some(Shortfall { error, .. }) = shortfall.as_ref().filter(|_| !was_failing) {
            tracing::warn!("cannot write {}, so lines are dropped: {error}", self.shared.name);
        }
        let mut state = self.shared.lock();
        state.dropped += shortfall.map_or(0, |shortfall| count(&lines[shortfall.written..]));
        state.writing = (0, 0);
        self.shared.has_written.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;
    use std::fs;

    const PATIENCE: Duration = Duration::from_secs(120);

    #[test]
    fn each_line_is_written_whole_or_counted_and_a_reopening_takes_the_later_ones() {
        let dir = tempfile::tempdir().unwrap();
        let (path, rotated) = (dir.path().join("log"), dir.path().join("log.1"));
        let file = LineFile::open(Target::File { path: path.clone(), mode: 0o600 }).unwrap();
        let writer = LossyWriter::spawn(file, "the log", 10).unwrap();
        writer.offer(b"one\ntwo\nthree\nfour\n");
        writer.finish(PATIENCE);
        fs::rename(&path, &rotated).unwrap();
        writer.reopen(PATIENCE).unwrap();
        writer.offer(b"five\n");
        writer.finish(PATIENCE);
        let text = [rotated, path].map(|path| fs::read_to_string(path).unwrap());
        assert_eq!((text, writer.dropped()), (["one\ntwo\n".into(), "five\n".into()], 2));
    }
}
