//! Signals as bytes in a pipe, so that a loop waits for them as it does for any stream.

use crate::os::{Handle, Signal};
use signal_hook::{SigId, low_level};
use std::io;
use std::sync::{Mutex, PoisonError};

/// The handlers that write to one pipe.
struct Watcher {
    handlers: Vec<SigId>,
    /// Held until the handlers are gone, or their writes would raise `SIGPIPE`.
    reader: Handle,
}

impl Drop for Watcher {
    fn drop(&mut self) {
        for &handler in &self.handlers {
            low_level::unregister(handler);
        }
    }
}

static WATCHERS: Mutex<Vec<Watcher>> = Mutex::new(Vec::new());

pub(crate) fn watch(signals: &[Signal]) -> io::Result<Handle> {
    let mut watchers = WATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
    watchers.retain(|watcher| watcher.reader.is_shared());
    let (reader, writer) = super::pipe::pair()?;
    let mut watcher = Watcher { handlers: Vec::new(), reader: reader.clone() };
    for (at, &signal) in signals.iter().enumerate() {
        if signals[..at].contains(&signal) {
            continue;
        }
        let writer = writer.clone();
        // It fails only when the pipe is full, and a handler cannot wait.
        let handler = move || _ = rustix::io::write(writer.descriptor(), &[signal as u8]);
        // SAFETY: the handler makes one `write`, which is async-signal-safe, and cannot panic.
        watcher.handlers.push(unsafe { low_level::register(number(signal), handler) }?);
    }
    watchers.push(watcher);
    Ok(reader)
}

pub(super) fn number(signal: Signal) -> libc::c_int {
    match signal {
        Signal::Interrupt => libc::SIGINT,
        Signal::Terminate => libc::SIGTERM,
        Signal::Hangup => libc::SIGHUP,
        Signal::Quit => libc::SIGQUIT,
        Signal::User1 => libc::SIGUSR1,
        Signal::User2 => libc::SIGUSR2,
        Signal::Child => libc::SIGCHLD,
        Signal::WindowChange => libc::SIGWINCH,
    }
}
