//! Waking a task when a handle is signalled, for a runtime that can wait only on its own port.

use super::file::Event;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Waker};
use std::{io, thread};
use windows_sys::Win32::System::Threading::{INFINITE, SetEvent, WaitForMultipleObjects};

/// A thread that waits for one handle. Dropping this ends it.
pub struct Watcher {
    requests: SyncSender<()>,
    shared: Arc<Shared>,
}

struct Shared {
    stop: Event,
    waker: Mutex<Option<Waker>>,
}

impl Watcher {
    /// Starts the thread.
    pub fn new(handle: OwnedHandle) -> io::Result<Watcher> {
        let shared = Arc::new(Shared { stop: Event::new()?, waker: Mutex::default() });
        let ((requests, requested), its) = (mpsc::sync_channel(1), shared.clone());
        let watch = move || {
            for () in requested {
                let handles = [its.stop.raw(), handle.as_raw_handle()];
                // SAFETY: this closure keeps both handles open.
                if unsafe { WaitForMultipleObjects(2, handles.as_ptr(), 0, INFINITE) } == 0 {
                    return;
                }
                let waker = its.waker.lock().unwrap_or_else(PoisonError::into_inner).take();
                waker.into_iter().for_each(Waker::wake);
            }
        };
        thread::Builder::new().name("lapio-watcher".into()).spawn(watch)?;
        Ok(Watcher { requests, shared })
    }

    /// Has the task woken as soon as the handle is signalled.
    pub fn listen(&self, cx: &mut Context<'_>) {
        *self.shared.waker.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(cx.waker().clone());
        // If a request is waiting, that one serves.
        let _ = self.requests.try_send(());
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // SAFETY: the event is open.
        unsafe { SetEvent(self.shared.stop.raw()) };
    }
}
