//! Pipes and the standard streams.

use crate::os::{Handle, HandleKind, StandardStream};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::AsFd;

/// A new pipe's reading end and writing end, both non-blocking.
pub(crate) fn pair() -> io::Result<(Handle, Handle)> {
    let (reader, writer) = io::pipe()?;
    Ok((super::adopt(reader, HandleKind::Pipe)?, super::adopt(writer, HandleKind::Pipe)?))
}

/// A handle of its own on a standard stream, which stays blocking: other processes share it.
pub(crate) fn standard(stream: StandardStream) -> io::Result<Handle> {
    let descriptor = match stream {
        StandardStream::Input => io::stdin().as_fd().try_clone_to_owned(),
        StandardStream::Output => io::stdout().as_fd().try_clone_to_owned(),
        StandardStream::Error => io::stderr().as_fd().try_clone_to_owned(),
    };
    Ok(Handle::new(descriptor?, HandleKind::Blocking))
}

/// Runs `transfer`. A `Blocking` stream waits even if one of its sharers has made it non-blocking.
pub(super) fn waiting_if_blocking<T>(
    stream: &Handle,
    until: PollFlags,
    mut transfer: impl FnMut() -> rustix::io::Result<T>,
) -> io::Result<T> {
    loop {
        match transfer() {
            Err(Errno::AGAIN) if stream.kind() == HandleKind::Blocking => wait(stream, until)?,
            result => return Ok(result?),
        }
    }
}

/// Blocks this thread until `handle` is ready.
pub(super) fn wait(handle: &Handle, until: PollFlags) -> io::Result<()> {
    let poll = || rustix::event::poll(&mut [PollFd::new(handle.descriptor(), until)], None);
    Ok(rustix::io::retry_on_intr(poll).map(drop)?)
}
