//! The thread that writes the access log, so that a full pipe or a slow disk stalls no loop.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread;
use std::time::{Duration, Instant};

use crate::counters::{Counters, Metric};
use crate::error::context;
use crate::limits;
use crate::server::config::AccessLog;

type Sink = Box<dyn Write + Send>;

enum Message {
    Lines(Vec<u8>),
    Switch(Sink),
    /// Dropped by the thread once all before it is written.
    Mark(#[expect(dead_code, reason = "only its drop is observed")] SyncSender<()>),
}

pub struct Writer {
    target: AccessLog,
    queue: SyncSender<Message>,
    /// Lines dropped since the last warning.
    unreported: Arc<AtomicU64>,
}

impl Writer {
    /// `None` if the log is off. This blocks while it opens the file.
    pub fn start(target: AccessLog, counters: Arc<Counters>) -> io::Result<Option<Arc<Self>>> {
        let sink = match &target {
            AccessLog::Off => return Ok(None),
            AccessLog::Stdout => Box::new(io::stdout()),
            AccessLog::File(path) => open(path)?,
        };
        let (queue, messages) = mpsc::sync_channel(limits::LOG_BATCHES);
        let writer = Writer { target, queue, unreported: Arc::default() };
        let unreported = writer.unreported.clone();
        thread::Builder::new()
            .name("lapio-log".into())
            .spawn(move || write_all(messages, sink, &unreported, &counters))?;
        Ok(Some(Arc::new(writer)))
    }

    /// Queues a batch, or drops it if the queue is full. Returns the number of lines dropped.
    pub fn offer(&self, batch: Vec<u8>) -> u64 {
        let Err(TrySendError::Full(Message::Lines(batch))) =
            self.queue.try_send(Message::Lines(batch))
        else {
            return 0;
        };
        let dropped = count_lines(&batch);
        self.unreported.fetch_add(dropped, Relaxed);
        dropped
    }

    /// Opens the file again, as log rotation needs. This blocks.
    pub fn reopen(&self) -> io::Result<()> {
        let AccessLog::File(path) = &self.target else { return Ok(()) };
        if self.send_by(Message::Switch(open(path)?), Instant::now() + limits::LOG_CLOSE) {
            return Ok(());
        }
        Err(io::Error::other(format!("cannot reopen {}: writing to it is stuck", path.display())))
    }

    /// Blocks until what is queued has been written, or it is clear that nobody reads it.
    pub fn finish(&self) {
        let deadline = Instant::now() + limits::LOG_CLOSE;
        let (mark, reached) = mpsc::sync_channel(0);
        if self.send_by(Message::Mark(mark), deadline) {
            let _ = reached.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }

    fn send_by(&self, mut message: Message, deadline: Instant) -> bool {
        while let Err(TrySendError::Full(unsent)) = self.queue.try_send(message) {
            if Instant::now() >= deadline {
                return false;
            }
            message = unsent;
            thread::sleep(Duration::from_millis(10));
        }
        true
    }
}

fn open(path: &Path) -> io::Result<Sink> {
    match OpenOptions::new().append(true).create(true).open(path) {
        Ok(file) => Ok(Box::new(file)),
        Err(error) => {
            Err(context(format_args!("cannot open the access log {}", path.display()), error))
        }
    }
}

fn write_all(
    messages: Receiver<Message>,
    mut sink: Sink,
    unreported: &AtomicU64,
    counters: &Counters,
) {
    let mut failing = false;
    let mut last_report: Option<Instant> = None;
    for message in messages {
        let is_last = matches!(message, Message::Mark(_));
        match message {
            Message::Lines(ref batch) => {
                let written = sink.write_all(batch).and_then(|()| sink.flush());
                if let Err(error) = &written {
                    counters.add(Metric::LogDrops, count_lines(batch));
                    if !failing {
                        tracing::warn!(
                            "cannot write the access log, so lines are dropped: {error}"
                        );
                    }
                }
                failing = written.is_err();
            }
            Message::Switch(reopened) => sink = reopened,
            Message::Mark(_) => {}
        }
        let is_due =
            is_last || last_report.is_none_or(|last| last.elapsed() >= limits::WARNING_INTERVAL);
        if is_due && let dropped @ 1.. = unreported.swap(0, Relaxed) {
            last_report = Some(Instant::now());
            tracing::warn!(
                "dropped {dropped} lines of the access log, which is being read too slowly"
            );
        }
    }
}

fn count_lines(batch: &[u8]) -> u64 {
    batch.iter().filter(|&&byte| byte == b'\n').count() as u64
}
