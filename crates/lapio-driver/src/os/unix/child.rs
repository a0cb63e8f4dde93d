//! Learning that a child has ended, and reaping those that nobody waits for.
//!
//! On Linux a pidfd tells a loop directly. One thread for the whole process, woken by `SIGCHLD`,
//! looks after the rest: every child where there is no pidfd, and any that is dropped while it runs.
//! It lives only while there are such children.

use crate::os::process::Shared;
use crate::os::{Handle, HandleKind, Process, Signal};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Pid;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, thread};

/// How often the thread looks by itself, in case the program blocks `SIGCHLD` or takes it over.
const LOOK_ANYWAY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct Reaper {
    /// Each with the pipe to close when it ends, if somebody may be waiting.
    children: Vec<(Shared, Option<Handle>)>,
    /// Gets a byte for each `SIGCHLD`.
    signals: Option<Handle>,
    has_thread: bool,
}

static REAPER: Mutex<Reaper> =
    Mutex::new(Reaper { children: Vec::new(), signals: None, has_thread: false });

fn lock() -> MutexGuard<'static, Reaper> {
    REAPER.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub(crate) struct ExitNotice {
    pub handle: Handle,
}

impl ExitNotice {
    pub(in crate::os) fn new(child: &Shared) -> io::Result<ExitNotice> {
        #[cfg(target_os = "linux")]
        {
            let (id, flags) =
                (Pid::from_child(&child.lock()), rustix::process::PidfdFlags::empty());
            // A sandbox may forbid this.
            if let Ok(pidfd) = rustix::process::pidfd_open(id, flags) {
                return Ok(ExitNotice { handle: Handle::new(pidfd, HandleKind::Pipe) });
            }
        }
        let (reader, writer) = super::pipe::pair()?;
        watch(child, Some(writer)).map(|()| ExitNotice { handle: reader })
    }
}

pub(in crate::os) fn reap_later(child: &Shared) {
    // With no thread to be had, the child waits in the list for the next one.
    let _ = watch(child, None);
}

fn watch(child: &Shared, to_close: Option<Handle>) -> io::Result<()> {
    let mut reaper = lock();
    reaper.children.push((child.clone(), to_close));
    let signals = match &reaper.signals {
        Some(signals) => signals.clone(),
        None => reaper.signals.insert(super::signal::watch(&[Signal::Child])?).clone(),
    };
    // Its signal may have come before it was in the list.
    if !child.is_running() {
        reaper.children.pop();
    } else if !reaper.has_thread {
        thread::Builder::new().name("lapio-reaper".into()).spawn(move || reap(&signals))?;
        reaper.has_thread = true;
    }
    Ok(())
}

fn reap(signals: &Handle) {
    loop {
        let readable = PollFd::new(signals.descriptor(), PollFlags::IN);
        // Whatever ends the wait, the children are looked at.
        let _ = rustix::event::poll(&mut [readable], Some(&LOOK_ANYWAY));
        while rustix::io::read(signals.descriptor(), &mut [0; 1024]).is_ok() {}
        let mut reaper = lock();
        reaper.children.retain(|(child, _)| child.is_running());
        if reaper.children.is_empty() {
            reaper.has_thread = false;
            return;
        }
    }
}

pub(in crate::os) fn adopt_pipe(end: impl Into<OwnedFd>) -> io::Result<Handle> {
    super::adopt(end, HandleKind::Pipe)
}

impl Process {
    /// Sends it `signal`, unless it has ended.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let number = rustix::process::Signal::from_named_raw(super::signal::number(signal));
        // While the lock is held nobody can reap it, so its id stays its own.
        let mut child = self.child.lock();
        if child.try_wait()?.is_none() {
            rustix::process::kill_process(Pid::from_child(&child), number.expect("it has a name"))?;
        }
        Ok(())
    }
}
