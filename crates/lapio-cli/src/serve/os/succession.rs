//! Starts a new process on the sockets of this one. Both accept until the new one says that it is
//! ready, so there is no moment at which nobody listens.
//!
//! The new process's standard input is a Unix socket. It brings the listeners, with a line for the
//! name of each, and takes one byte back. Both ends may be different releases, so that must not change.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, thread};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::notice;
use crate::diagnostics;
use crate::serve::sockets::{Socket, Sockets};

/// Set for the new process, to the id of the old.
const VARIABLE: &str = "LAPIO_PREDECESSOR";
const MOST_SOCKETS: usize = 128;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MOST_SOCKETS));
const NAME_BYTES: usize = 512;
/// How long the new process has to become ready.
const PATIENCE: Duration = Duration::from_secs(60);

/// The process whose place this one takes.
pub struct Predecessor(UnixStream);

impl Predecessor {
    /// With the sockets that it has passed.
    pub fn find() -> io::Result<Option<(Predecessor, Sockets)>> {
        if env::var_os(VARIABLE).is_none() {
            return Ok(None);
        }
        let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let sockets = receive(&channel).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot take over the sockets of {VARIABLE}: {error}"),
            )
        })?;
        Ok(Some((Predecessor(channel), sockets)))
    }

    /// Lets it stop. This fails if it has been stopped meanwhile, and then this one should stop too.
    pub fn relieve(mut self) -> io::Result<()> {
        self.0
            .write_all(b"!")
            .map_err(|_| io::Error::other("the server to take over from has stopped"))
    }
}

/// Runs the command that started this process again, and blocks until that is ready.
pub fn start_successor(sockets: &Sockets) -> io::Result<Child> {
    if std::process::id() == 1 {
        return Err(io::Error::other("this is process 1, whose end would end the new one too"));
    }
    let (mut channel, theirs) = UnixStream::pair()?;
    channel.set_read_timeout(Some(PATIENCE))?;
    channel.set_write_timeout(Some(PATIENCE))?;
    // By the name that it was started with, which may by now be another file or another symlink's.
    let mut words = env::args_os();
    let program = words.next().ok_or(ErrorKind::NotFound)?;
    let mut successor = (Command::new(&program).args(words))
        .env(VARIABLE, std::process::id().to_string())
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .map_err(|error| {
            io::Error::new(error.kind(), format!("cannot run {}: {error}", program.display()))
        })?;
    let Err(error) = send(&channel, sockets).and_then(|()| channel.read_exact(&mut [0])) else {
        return Ok(successor);
    };
    let _ = successor.kill();
    let status = successor.wait()?;
    Err(io::Error::other(match error.kind() {
        ErrorKind::WouldBlock => format!("the new process was not ready after {PATIENCE:?}"),
        ErrorKind::QuotaExceeded => format!("at most {MOST_SOCKETS} sockets can be passed on"),
        _ => format!("the new process ended ({status})"),
    }))
}

/// Reports if `successor` fails while this process is still finishing its transfers.
///
/// A service manager hears only of the end of its own children, so it would take the service for
/// running until this process had gone too. Then this one exits at once, and leaves the other's
/// status for the manager to collect.
pub fn watch(mut successor: Child) {
    let watching = move || {
        let wait = || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(Pid::from_child(&successor)), options)
        };
        let Ok(Some(end)) = rustix::io::retry_on_intr(wait) else { return };
        let how = match (end.exit_status(), end.terminating_signal()) {
            // It was stopped, or replaced in its turn.
            (Some(0), _) => None,
            (Some(status), _) => Some(format!("status {status}")),
            (None, signal) => signal.map(|signal| format!("signal {signal}")),
        };
        if let Some(how) = how {
            let news = format!("process {}, which took over, has ended with {how}", successor.id());
            if notice::has_manager() {
                tracing::error!("{news}; this one exits, so that the service can be restarted");
                diagnostics::exit(1);
            }
            tracing::error!("{news}; this one accepts no clients, so start the server again");
        }
        let _ = successor.wait();
    };
    if let Err(error) = thread::Builder::new().name("lapio-successor".into()).spawn(watching) {
        tracing::warn!("cannot watch the new process: {error}");
    }
}

fn send(mut channel: &UnixStream, sockets: &Sockets) -> io::Result<()> {
    let names: String = sockets.0.iter().map(|socket| format!("{}\n", socket.name)).collect();
    let listeners: Vec<_> = sockets.0.iter().map(|socket| socket.listener.as_fd()).collect();
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if listeners.len() > MOST_SOCKETS || !control.push(SendAncillaryMessage::ScmRights(&listeners))
    {
        return Err(ErrorKind::QuotaExceeded.into());
    }
    let sent =
        net::sendmsg(channel, &[IoSlice::new(names.as_bytes())], &mut control, SendFlags::empty())?;
    channel.write_all(&names.as_bytes()[sent..])?;
    channel.shutdown(std::net::Shutdown::Write)
}

fn receive(channel: &UnixStream) -> io::Result<Sockets> {
    let (mut first, mut space) = ([0], [MaybeUninit::uninit(); CONTROL_BYTES]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(channel, &mut [IoSliceMut::new(&mut first)], &mut control, RecvFlags::empty())?;
    let names = io::read_to_string(first.chain(channel).take((MOST_SOCKETS * NAME_BYTES) as u64))?;
    let (mut names, mut sockets) = (names.lines(), Vec::new());
    for message in control.drain() {
        let RecvAncillaryMessage::ScmRights(listeners) = message else { continue };
        for (listener, name) in listeners.zip(&mut names) {
            fcntl_setfd(&listener, FdFlags::CLOEXEC)?;
            sockets
                .push(Socket { name: name.into(), listener: TcpListener::from(listener).into() });
        }
    }
    match names.next() {
        Some(_) => Err(io::Error::other("some did not arrive")),
        None => Ok(Sockets(sockets)),
    }
}
