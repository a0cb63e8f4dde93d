//! Learning that a child has ended. A completion port cannot wait for a process, so one of the
//! system's shared waiting threads closes a pipe, which it can wait for.

use super::descriptor::Object;
use crate::os::process::Shared;
use crate::os::{Handle, HandleKind};
use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, mem, ptr};
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Threading::{
    INFINITE, RegisterWaitForSingleObject, UnregisterWaitEx, WT_EXECUTEINWAITTHREAD,
    WT_EXECUTEONLYONCE,
};

#[derive(Debug)]
struct Watch {
    /// Keeps the process's handle open while it is waited on.
    _child: Shared,
    to_close: Mutex<Option<Handle>>,
}

#[derive(Debug)]
pub(crate) struct ExitNotice {
    pub handle: Handle,
    /// The registered wait's handle, which any thread may use.
    wait: usize,
    watch: Arc<Watch>,
}

impl ExitNotice {
    pub(in crate::os) fn new(child: &Shared) -> io::Result<ExitNotice> {
        let (reader, writer) = super::pipe::pair()?;
        let watch = Arc::new(Watch { _child: child.clone(), to_close: Mutex::new(Some(writer)) });
        let (process, context) = (child.lock().as_raw_handle(), Arc::as_ptr(&watch).cast());
        let (mut wait, flags) = (ptr::null_mut(), WT_EXECUTEONLYONCE | WT_EXECUTEINWAITTHREAD);
        // SAFETY: `drop` keeps the watch, and with it the process's handle, until the callback
        // cannot run.
        super::check(unsafe {
            RegisterWaitForSingleObject(&mut wait, process, Some(on_exit), context, INFINITE, flags)
        })?;
        Ok(ExitNotice { handle: reader, wait: wait.expose_provenance(), watch })
    }
}

unsafe extern "system" fn on_exit(watch: *mut c_void, _timed_out: bool) {
    // SAFETY: this is the pointer that `new` gave, and `drop` waits for this function.
    let watch = unsafe { &*watch.cast::<Watch>() };
    *watch.to_close.lock().unwrap_or_else(PoisonError::into_inner) = None;
}

impl Drop for ExitNotice {
    fn drop(&mut self) {
        let wait = ptr::with_exposed_provenance_mut(self.wait);
        // SAFETY: the wait is registered. With this argument, a running callback is waited for.
        if unsafe { UnregisterWaitEx(wait, INVALID_HANDLE_VALUE) } == 0 {
            mem::forget(self.watch.clone());
        }
    }
}

/// Windows has no zombies: a process's remains go with its last handle.
pub(in crate::os) fn reap_later(_: &Shared) {}

/// `std` opens its own end of a child's pipe for overlapped I/O.
pub(in crate::os) fn adopt_pipe(end: impl Into<OwnedHandle>) -> io::Result<Handle> {
    Ok(Handle::new(Object::File { file: end.into().into(), overlaps: true }, HandleKind::Pipe))
}
