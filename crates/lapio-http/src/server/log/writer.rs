//! The access log's file, behind a thread, so that a full pipe or a slow disk stalls no loop.

use std::io;
use std::sync::Arc;

use lapio_lines::{LineFile, LossyWriter, Target};

use crate::config::AccessLog;
use crate::error::context;
use crate::limits;

/// As for any new file, the umask decides.
const MODE: u32 = 0o666;

pub struct Writer {
    target: Target,
    lines: LossyWriter,
}

impl Writer {
    /// `None` if the log is off. This blocks while it opens the file.
    pub fn start(log: AccessLog) -> io::Result<Option<Arc<Self>>> {
        let target = match log {
            AccessLog::Off => return Ok(None),
            AccessLog::Stdout => Target::Stdout,
            AccessLog::File(path) => Target::File { path, mode: MODE },
        };
        let file = LineFile::open(target.clone()).map_err(|error| cannot_open(&target, error))?;
        let lines = LossyWriter::spawn(file, "the access log", limits::LOG_QUEUE_BYTES)?;
        Ok(Some(Arc::new(Writer { target, lines })))
    }

    /// Queues the lines that there is room for, and counts the rest as dropped.
    pub fn offer(&self, batch: &[u8]) {
        self.lines.offer(batch);
    }

    pub fn dropped(&self) -> u64 {
        self.lines.dropped()
    }

    /// Opens the file again, as log rotation needs. This blocks.
    pub fn reopen(&self) -> io::Result<()> {
        let Target::File { .. } = self.target else { return Ok(()) };
        self.lines.reopen(limits::LOG_CLOSE).map_err(|error| cannot_open(&self.target, error))
    }

    /// Blocks until what is queued has been written, or it is clear that nobody reads it.
    pub fn finish(&self) {
        self.lines.finish(limits::LOG_CLOSE);
    }
}

fn cannot_open(target: &Target, error: io::Error) -> io::Error {
    context(format_args!("cannot open the access log {target}"), error)
}
