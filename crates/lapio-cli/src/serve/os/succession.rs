//! Starts a new process on the sockets of this one. Both accept until the new one says that it is
//! ready, so there is no moment at which nobody listens.
//!
//! The new process's standard input is a Unix socket. It brings the sockets, with a line for the
//! name of each, and takes one byte back. Both ends may be different releases, so that must not change.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, thread};

use lapio_http::FileServer;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::serve::sockets::{Socket, Sockets};

/// Set for the new process, to the id of the old.
const VARIABLE: &str = "LAPIO_PREDECESSOR";
/// The name of each descriptor that is HTTP/3's. A release without that closes them.
const HTTP3: &str = "http3";
const MOST_SOCKETS: usize = 4096;
const SOCKETS_A_MESSAGE: usize = 128;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(SOCKETS_A_MESSAGE));
const NAME_BYTES: usize = 512;
/// How long the new process has to become ready.
const PATIENCE: Duration = Duration::from_secs(60);

/// The process whose place this one takes.
pub struct Predecessor {
    channel: UnixStream,
    http3: Vec<OwnedFd>,
}

impl Predecessor {
    /// With the sockets that it has passed.
    pub fn find() -> io::Result<Option<(Predecessor, Sockets)>> {
        if env::var_os(VARIABLE).is_none() {
            return Ok(None);
        }
        let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let passed = receive(&channel).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot take over the sockets of {VARIABLE}: {error}"),
            )
        })?;
        let (mut sockets, mut http3) = (Sockets::default(), Vec::new());
        for (name, descriptor) in passed {
            match name == HTTP3 {
                true => http3.push(descriptor),
                false => {
                    sockets.0.push(Socket { name, listener: TcpListener::from(descriptor).into() })
                }
            }
        }
        Ok(Some((Predecessor { channel, http3 }, sockets)))
    }

    /// Lets it stop. This fails if it has been stopped meanwhile, and then this one should stop too.
    pub fn relieve(mut self) -> io::Result<()> {
        self.channel
            .write_all(b"!")
            .map_err(|_| io::Error::other("the server to take over from has stopped"))
    }
}

/// Gives `web` the UDP sockets from systemd, and what its predecessor has passed for HTTP/3.
pub fn adopt_http3(
    web: &FileServer,
    activated: Vec<UdpSocket>,
    predecessor: Option<&mut Predecessor>,
) -> io::Result<()> {
    let passed = predecessor.into_iter().flat_map(|predecessor| predecessor.http3.drain(..));
    activated.into_iter().map(OwnedFd::from).chain(passed).try_for_each(|it| web.adopt_http3(it))
}

/// Runs the command that started this process again, and blocks until that is ready.
pub fn start_successor(sockets: &Sockets, web: &FileServer) -> io::Result<Child> {
    if std::process::id() == 1 {
        return Err(io::Error::other("this is process 1, whose end would end the new one too"));
    }
    let http3 = web.http3_descriptors()?;
    let listeners = sockets.0.iter().map(|socket| (&*socket.name, socket.listener.as_fd()));
    let sockets: Vec<_> = listeners.chain(http3.iter().map(|it| (HTTP3, it.as_fd()))).collect();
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
    let Err(error) = send(&channel, &sockets).and_then(|()| channel.read_exact(&mut [0])) else {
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

/// Calls `failed` with how `successor` has ended, if that is a failure. Its status is then still to be collected.
pub fn watch(mut successor: Child, failed: impl FnOnce(String, Child) + Send + 'static) {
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
            return failed(news, successor);
        }
        let _ = successor.wait();
    };
    if let Err(error) = thread::Builder::new().name("lapio-successor".into()).spawn(watching) {
        tracing::warn!("cannot watch the new process: {error}");
    }
}

fn send(mut channel: &UnixStream, sockets: &[(&str, BorrowedFd)]) -> io::Result<()> {
    if sockets.len() > MOST_SOCKETS {
        return Err(ErrorKind::QuotaExceeded.into());
    }
    for some in sockets.chunks(SOCKETS_A_MESSAGE) {
        let names: String = some.iter().map(|(name, _)| format!("{name}\n")).collect();
        let descriptors: Vec<_> = some.iter().map(|&(_, descriptor)| descriptor).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
        let text = [IoSlice::new(names.as_bytes())];
        let sent = net::sendmsg(channel, &text, &mut control, SendFlags::empty())?;
        channel.write_all(&names.as_bytes()[sent..])?;
    }
    channel.shutdown(std::net::Shutdown::Write)
}

fn receive(channel: &UnixStream) -> io::Result<Vec<(String, OwnedFd)>> {
    let (mut names, mut descriptors) = (Vec::new(), Vec::new());
    while names.len() <= MOST_SOCKETS * NAME_BYTES {
        let (mut text, mut space) = ([0; NAME_BYTES], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let slices = &mut [IoSliceMut::new(&mut text)];
        let len = net::recvmsg(channel, slices, &mut control, RecvFlags::empty())?.bytes;
        if len == 0 {
            break;
        }
        names.extend_from_slice(&text[..len]);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(some) = message {
                descriptors.extend(some);
            }
        }
    }
    descriptors.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    let names = String::from_utf8(names).map_err(io::Error::other)?;
    match names.lines().count() == descriptors.len() {
        true => Ok(names.lines().map(String::from).zip(descriptors).collect()),
        false => Err(io::Error::other("some did not arrive")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_sockets_than_fit_in_a_message_arrive_with_their_names() {
        let sockets = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let names = sockets.each_ref().map(|socket| socket.local_addr().unwrap().to_string());
        let each = names.iter().zip(&sockets).map(|(name, socket)| (&**name, socket.as_fd()));
        let (near, far) = UnixStream::pair().unwrap();
        send(&near, &Vec::from_iter(each.cycle().take(SOCKETS_A_MESSAGE + 9))).unwrap();
        let received = receive(&far).unwrap();
        assert_eq!(received.len(), SOCKETS_A_MESSAGE + 9);
        for (name, descriptor) in received {
            assert_eq!(UdpSocket::from(descriptor).local_addr().unwrap().to_string(), name);
        }
    }
}
