//! Running something in a copy of the process, so that it leaves no mark on the original.

use rustix::process::{self, Pid, Signal, WaitOptions};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// How long a thread that has been joined may still be listed.
const THREAD_EXIT: Duration = Duration::from_secs(1);

/// Gives what `work` returns in a child process. `work` must not use the caller's loop, whose ring
/// the two processes share.
pub fn in_forked_child(work: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    refuse_other_threads()?;
    let (mut reader, mut writer) = io::pipe()?;
    // Or else the child would print it a second time.
    io::stdout().flush()?;
    // SAFETY: the C library leaves its allocator usable in the child. Whatever else another thread
    // was changing stays behind its lock there, so the child may hang but cannot see it half done.
    // No stack that `work` may borrow from is reused, by the check above.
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

/// In a child, new threads get the stacks of all but the main thread and the caller. A scoped thread
/// may be borrowing from one of those.
fn refuse_other_threads() -> io::Result<()> {
    let (is_main, began) = (rustix::thread::gettid() == process::getpid(), Instant::now());
    while !is_main && std::fs::read_dir("/proc/self/task")?.count() > 2 {
        if began.elapsed() > THREAD_EXIT {
            return Err(io::Error::other("the test has left another thread running"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
