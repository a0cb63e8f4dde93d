//! Keeping the process from exiting while a pool thread still has a change to make.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// An exit that is put off for this long says why. It may be for ever, if a pipe is never read.
const SILENCE: Duration = Duration::from_secs(5);

static DELAYS: AtomicUsize = AtomicUsize::new(0);
/// The process whose pool has the changes. A forked child inherits their count, but no threads.
static PROCESS: OnceLock<u32> = OnceLock::new();

extern "C" fn wait_for_delays() {
    if PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    let mut silent_since = Some(Instant::now());
    while DELAYS.load(Ordering::Acquire) > 0 {
        if silent_since.take_if(|since| since.elapsed() > SILENCE).is_some() {
            drop(writeln!(io::stderr(), "lapio: waiting to exit until files have been written"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// While one exists, returning from `main` waits.
pub(super) struct ExitDelay(());

impl ExitDelay {
    pub fn new() -> ExitDelay {
        PROCESS.get_or_init(|| {
            lapio_driver::os::at_exit(wait_for_delays);
            std::process::id()
        });
        DELAYS.fetch_add(1, Ordering::Relaxed);
        ExitDelay(())
    }
}

impl Drop for ExitDelay {
    fn drop(&mut self) {
        DELAYS.fetch_sub(1, Ordering::Release);
    }
}
