//! Keeping the process from exiting while a pool thread still has a change to make.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// The longest that an exit is put off. A pipe's reader may never read.
const PATIENCE: Duration = Duration::from_secs(30);

static DELAYS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn wait_for_delays() {
    let began = Instant::now();
    while DELAYS.load(Ordering::Acquire) > 0 && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// While one exists, returning from `main` waits.
pub(super) struct ExitDelay(());

impl ExitDelay {
    pub fn new() -> ExitDelay {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| lapio_driver::os::at_exit(wait_for_delays));
        DELAYS.fetch_add(1, Ordering::Relaxed);
        ExitDelay(())
    }
}

impl Drop for ExitDelay {
    fn drop(&mut self) {
        DELAYS.fetch_sub(1, Ordering::Release);
    }
}
