//! Console events as bytes in a pipe, so that a loop waits for them as it does for any stream.

use crate::os::{Handle, Signal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, CTRL_SHUTDOWN_EVENT, SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

struct Watcher {
    signals: Vec<Signal>,
    /// Shared for as long as somebody is listening.
    reader: Handle,
    writer: Handle,
}

struct Watchers {
    all: Vec<Watcher>,
    /// Every signal that was ever watched. As on Unix, it has lost its default action for good.
    caught: Vec<Signal>,
}

static WATCHERS: Mutex<Watchers> = Mutex::new(Watchers { all: Vec::new(), caught: Vec::new() });

fn lock() -> MutexGuard<'static, Watchers> {
    let mut watchers = WATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
    watchers.all.retain(|watcher| watcher.reader.is_shared());
    watchers
}

pub(crate) fn watch(signals: &[Signal]) -> io::Result<Handle> {
    let (reader, writer) = super::pipe::pair()?;
    let mut watchers = lock();
    if watchers.caught.is_empty() {
        // SAFETY: the handler is a function of the right type, which lives as long as the process.
        super::check(unsafe { SetConsoleCtrlHandler(Some(on_console_event), true.into()) })?;
    }
    watchers.caught.retain(|signal| !signals.contains(signal));
    watchers.caught.extend(signals);
    watchers.all.push(Watcher { signals: signals.into(), reader: reader.clone(), writer });
    Ok(reader)
}

/// Windows calls this on a new thread, so it may lock and wait. It says whether it took the event.
extern "system" fn on_console_event(event: u32) -> BOOL {
    let signal = match event {
        CTRL_C_EVENT | CTRL_BREAK_EVENT => Signal::Interrupt,
        CTRL_CLOSE_EVENT | CTRL_SHUTDOWN_EVENT => Signal::Terminate,
        _ => return false.into(),
    };
    let watchers = lock();
    if !watchers.caught.contains(&signal) {
        return false.into();
    }
    let listening = watchers.all.iter().filter(|watcher| watcher.signals.contains(&signal));
    let writers: Vec<Handle> = listening.map(|watcher| watcher.writer.clone()).collect();
    drop(watchers);
    for writer in writers {
        // It fails only if the listener has just gone.
        let _ = super::file::write_at(&writer, 0, &[signal as u8]);
    }
    if signal == Signal::Terminate {
        // Returning would end the process. Until Windows loses patience, it can finish its work.
        thread::sleep(Duration::MAX);
    }
    true.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buf::BufMut;

    #[test]
    fn ctrl_c_reaches_each_watcher_and_an_unwatched_event_is_left_to_windows() {
        let readers = [(); 2].map(|()| watch(&[Signal::Interrupt]).unwrap());
        assert_eq!(on_console_event(CTRL_CLOSE_EVENT), 0);
        assert_eq!(on_console_event(CTRL_C_EVENT), 1);
        for reader in readers {
            let mut heard = BufMut::with_capacity(8);
            super::super::file::read_at(&reader, 0, 8, &mut heard).unwrap();
            assert_eq!(*heard, [Signal::Interrupt as u8]);
        }
    }
}
