//! Child processes, whose end a loop waits for as it does for a readable stream.

use super::Handle;
use super::platform::child;
use std::io::{self, ErrorKind};
use std::process::{self, Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// `std`'s child, which remembers being reaped and so never signals its id's next owner.
#[derive(Clone, Debug)]
pub(super) struct Shared(Arc<Mutex<process::Child>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, process::Child> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it has yet to end. One that has ended is reaped by this.
    pub fn is_running(&self) -> bool {
        matches!(self.lock().try_wait(), Ok(None))
    }
}

/// A child process. If it is still running when this is dropped, it is reaped when it ends.
#[derive(Debug)]
pub struct Process {
    pub(super) child: Shared,
    /// Becomes readable when the child ends, and stays so.
    exit: child::ExitNotice,
}

/// The user's hold on a process. If asked to, it kills the process when it is dropped, even while
/// a wait still refers to that.
#[derive(Debug)]
pub struct KillGuard {
    /// It is shared with each wait that is under way.
    pub process: Arc<Process>,
    /// Whether dropping this kills it.
    pub kills: bool,
}

/// A new child, and this side's ends of the standard streams that were piped.
#[derive(Debug)]
#[expect(missing_docs, reason = "the fields are the child and its three streams")]
pub struct Spawned {
    pub guard: KillGuard,
    pub stdin: Option<Handle>,
    pub stdout: Option<Handle>,
    pub stderr: Option<Handle>,
}

/// Starts `command`, which waits until the system has read the program's file.
pub(crate) fn spawn(mut command: Command, kill_on_drop: bool) -> io::Result<Spawned> {
    let child = Shared(Arc::new(Mutex::new(command.spawn()?)));
    take_over(&child, kill_on_drop).inspect_err(|_| {
        let mut child = child.lock();
        // Nobody could wait for it, or read what it writes.
        let _ = child.kill().and_then(|()| child.wait());
    })
}

fn take_over(child: &Shared, kills: bool) -> io::Result<Spawned> {
    let mut inner = child.lock();
    let stdin = inner.stdin.take().map(child::adopt_pipe).transpose()?;
    let stdout = inner.stdout.take().map(child::adopt_pipe).transpose()?;
    let stderr = inner.stderr.take().map(child::adopt_pipe).transpose()?;
    drop(inner);
    let process = Arc::new(Process { child: child.clone(), exit: child::ExitNotice::new(child)? });
    Ok(Spawned { guard: KillGuard { process, kills }, stdin, stdout, stderr })
}

impl Process {
    /// The system's number for it, which another process may get once it has been reaped.
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// How it ended, if it has.
    pub fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        self.child.lock().try_wait()
    }

    /// Ends it by force, unless it has ended.
    pub fn kill(&self) -> io::Result<()> {
        self.child.lock().kill()
    }

    pub(crate) fn exit_notice(&self) -> &Handle {
        &self.exit.handle
    }

    /// How it ended, or `WouldBlock`.
    pub(crate) fn status(&self) -> io::Result<ExitStatus> {
        self.try_wait()?.ok_or_else(|| ErrorKind::WouldBlock.into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.is_running() {
            child::reap_later(&self.child);
        }
    }
}

impl Drop for KillGuard {
    fn drop(&mut self) {
        if self.kills {
            // It fails only for a child that has become another user's.
            let _ = self.process.kill();
        }
    }
}
