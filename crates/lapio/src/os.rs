//! What only Unix has: the descriptors of lapio's own types, pipes to take over, signals for a
//! child, and a wait for any other descriptor.

mod descriptor;

pub use descriptor::Descriptor;

use crate::engine::EndpointKind;
use crate::net::detached;
use crate::net::endpoint::Endpoint;
use crate::pipe::{Reader, Writer};
use crate::{Buf, Op};
use lapio_driver::os::{adopt, disown, duplicate};
use lapio_driver::proactor::{Handle, HandleKind, Request};
use lapio_driver::reactor::Interest;
use std::io::{self, PipeReader, PipeWriter};
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};

fn adopt_pipe(end: OwnedFd) -> io::Result<Endpoint> {
    adopt(end, HandleKind::Pipe).map(|handle| Endpoint::new(handle, EndpointKind::Pipe))
}

impl Reader {
    /// Takes over the reading end of a pipe or a FIFO, such as a child's standard output.
    ///
    /// It is made non-blocking, which every copy of the descriptor sees. For the process's own
    /// standard streams, use [`stdio`](crate::stdio).
    ///
    /// ```
    /// use std::process::{Command, Stdio};
    ///
    /// let mut child = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
    /// let output = lapio::pipe::Reader::from_std(child.stdout.take().unwrap())?;
    /// assert_eq!(output.recv_until("\n", 100).wait()?, b"hello\n");
    /// child.wait()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn from_std(end: impl Into<OwnedFd>) -> io::Result<Reader> {
        adopt_pipe(end.into()).map(Reader)
    }

    /// Gives a blocking `std` pipe, and the bytes that come before anything that is read from it.
    /// Clones and pending receives fail from now on.
    pub fn into_std(self) -> Op<(PipeReader, Buf)> {
        self.0.detach(|parts| detached::with_bytes(parts, disown::<PipeReader>))
    }
}

impl Writer {
    /// As [`Reader::from_std`], for a writing end, such as a child's standard input.
    pub fn from_std(end: impl Into<OwnedFd>) -> io::Result<Writer> {
        adopt_pipe(end.into()).map(Writer)
    }

    /// Gives a blocking `std` pipe, once all is sent. Clones fail from now on.
    pub fn into_std(self) -> Op<PipeWriter> {
        self.0.detach(|parts| Ok(Box::new(disown::<PipeWriter>(parts.handle)?)))
    }
}

impl crate::process::Child {
    /// Sends the child `signal`, such as `Terminate` to ask it to stop, unless it has ended.
    pub fn signal(&self, signal: crate::signal::Signal) -> io::Result<()> {
        self.process().signal(signal)
    }
}

/// Waits until a descriptor that something else reads and writes is ready: a C library's socket,
/// an inotify instance, a device.
///
/// A wait ends at once for as long as the descriptor is ready, has hung up or has failed, so there
/// is no readiness to clear or to lose. It may also end for nothing, so the descriptor should be
/// non-blocking; lapio leaves its mode alone. A regular file is always ready, or `Unsupported`.
///
/// It waits on a duplicate, so the file stays open until every clone and wait is gone.
///
/// ```
/// let (one, other) = std::os::unix::net::UnixDatagram::pair()?;
/// let readable = lapio::os::Readiness::new(&one)?.readable();
/// other.send(b"ping")?;
/// readable.wait()?;
/// assert_eq!(one.recv(&mut [0; 16])?, 4);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Readiness {
    handle: Handle,
    not_send: PhantomData<*const ()>,
}

impl Readiness {
    /// Prepares to wait on `descriptor`.
    pub fn new(descriptor: impl AsFd) -> io::Result<Readiness> {
        Ok(Readiness { handle: duplicate(descriptor.as_fd())?, not_send: PhantomData })
    }

    /// Waits until a read would not block. Dropping the operation cancels it.
    pub fn readable(&self) -> Op<()> {
        self.ready(Interest::READ)
    }

    /// Waits until a write would not block. Dropping the operation cancels it.
    pub fn writable(&self) -> Op<()> {
        self.ready(Interest::WRITE)
    }

    fn ready(&self, interest: Interest) -> Op<()> {
        let request = Request::Ready { handle: self.handle.clone(), interest };
        Op::start(|engine| Ok(engine.watch(request)), drop)
    }
}
