//! Standard error, for the whole command: its own messages, `tracing` and panics. One thread
//! writes it, so that no loop and no signal ever waits for a reader.

use lapio_lines::{LineFile, LossyWriter, Target};
use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{panic, thread};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Messages that wait to be written. More are dropped, and counted.
const QUEUE_BYTES: usize = 256 * 1024;
/// How long the end of the process waits for them.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// Empty if there is no standard error to write to.
static WRITER: OnceLock<LossyWriter> = OnceLock::new();

/// Dropping it waits a moment for the last messages.
pub struct Diagnostics(());

impl Diagnostics {
    pub fn start() -> Diagnostics {
        let file = LineFile::open(Target::Stderr);
        match file.and_then(|file| LossyWriter::spawn(file, "standard error", QUEUE_BYTES)) {
            Ok(writer) => drop(WRITER.set(writer)),
            Err(error) => drop(writeln!(io::stderr(), "lapio: cannot show messages: {error}")),
        }
        tracing_subscriber::fmt()
            .with_writer(|| Queue)
            .with_target(false)
            .log_internal_errors(false)
            .without_time()
            .finish()
            .with(
                Targets::new()
                    .with_default(LevelFilter::WARN)
                    .with_target("lapio_http::server", LevelFilter::INFO)
                    // Any client can make it warn, as often as it likes.
                    .with_target("quinn_proto", LevelFilter::OFF),
            )
            .init();
        panic::set_hook(Box::new(|panic| {
            say(format_args!("thread '{}' {panic}", thread::current().name().unwrap_or("?")));
            let backtrace = Backtrace::capture();
            if backtrace.status() == BacktraceStatus::Captured {
                say(backtrace);
            }
        }));
        Diagnostics(())
    }
}

impl Drop for Diagnostics {
    fn drop(&mut self) {
        flush();
    }
}

/// Queues a message of one or more lines.
pub fn say(message: impl Display) {
    offer(format!("{}\n", message.to_string().trim_end()).as_bytes());
}

/// Ends the process at once, but for the last messages.
pub fn exit(status: i32) -> ! {
    flush();
    std::process::exit(status)
}

fn offer(lines: &[u8]) {
    if let Some(writer) = WRITER.get() {
        writer.offer(lines);
    }
}

fn flush() {
    let Some(writer) = WRITER.get() else { return };
    let start = Instant::now();
    writer.finish(EXIT_PATIENCE);
    // That may have queued a count of dropped messages.
    writer.finish(EXIT_PATIENCE.saturating_sub(start.elapsed()));
}

/// The subscriber writes each event whole, in one call.
struct Queue;

impl Write for Queue {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        offer(lines);
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
