//! Running something in a copy of the process, so that it leaves no mark on the original.

use rustix::process::{self, Pid, Signal, WaitOptions};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitStatus;

/// Gives what `work` returns in a child process. No other thread may hold a lock that it needs.
pub fn in_forked_child(work: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    let (mut reader, mut writer) = io::pipe()?;
    // Or else the child would print it a second time.
    io::stdout().flush()?;
    // SAFETY: the C library leaves its allocator usable in the child. Whatever else another thread
    // was changing stays behind its lock there, so the child may hang but cannot see it half done.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        child => Pid::from_raw(child),
    };
    let Some(child) = child else {
        let finish = || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            writer.write_all(&work())?;
            io::stdout().flush()
        };
        let is_done = matches!(panic::catch_unwind(AssertUnwindSafe(finish)), Ok(Ok(())));
        // SAFETY: it has no preconditions. Unlike `exit`, it runs none of the parent's handlers.
        unsafe { libc::_exit(i32::from(!is_done)) }
    };
    drop(writer);
    let mut output = Vec::new();
    let read = reader.read_to_end(&mut output);
    let ended = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()))?;
    let status = ExitStatus::from_raw(ended.expect("it waits for the end").1.as_raw());
    match read? {
        1.. if status.success() => Ok(output),
        _ => Err(io::Error::other(format!("its process ended early ({status})"))),
    }
}
