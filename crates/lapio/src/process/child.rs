//! `Child`.

use super::{ExitStatus, Output};
use crate::engine::{EndpointKind, Engine};
use crate::net::endpoint::Endpoint;
use crate::op::{Op, outcome};
use crate::pipe::{Reader, Writer};
use futures_lite::future::try_zip;
use lapio_driver::os::{KillGuard, Spawned};
use lapio_driver::proactor::{Outcome, Request};
use std::io::{self, ErrorKind};
use std::time::Duration;

/// The most that is collected of one stream.
const LARGEST_OUTPUT: usize = 256 << 20;

/// A child process. Dropping it lets the child run on, unless it is to be
/// [killed](super::Command::kill_on_drop).
#[derive(Debug)]
pub struct Child {
    /// Its standard input, if that was piped. Once dropped, this goes on sending what is queued for
    /// as long as the child keeps its end open, unless it is given a [linger](Writer::set_linger):
    /// a child could not tell input that was given up on from input that is whole.
    pub stdin: Option<Writer>,
    /// Its standard output, if that was piped.
    pub stdout: Option<Reader>,
    /// Its standard error, if that was piped.
    pub stderr: Option<Reader>,
    guard: KillGuard,
}

impl Child {
    pub(super) fn new(Spawned { guard, stdin, stdout, stderr }: Spawned) -> Child {
        let pipe = |end| Endpoint::new(end, EndpointKind::Pipe);
        let stdin = stdin.map(pipe).map(Writer).inspect(|stdin| stdin.set_linger(Duration::MAX));
        let (stdout, stderr) = (stdout.map(pipe).map(Reader), stderr.map(pipe).map(Reader));
        Child { stdin, stdout, stderr, guard }
    }

    /// The system's number for the child. Another process may get it once the child has ended.
    pub fn id(&self) -> u32 {
        self.guard.process.id()
    }

    /// Waits for the child to end. It may be called again, and dropping the operation loses nothing.
    ///
    /// It first drops `self.stdin`, so that a child that reads to the end of its input can finish.
    /// A child whose piped output nobody receives cannot, once the pipe is full.
    pub fn wait(&mut self) -> Op<ExitStatus> {
        self.stdin = None;
        self.wait_after(Ok(()))
    }

    /// How the child ended, if it has.
    pub fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        self.guard.process.try_wait()
    }

    /// Ends the child by force at this call, unless it has ended, and waits for it. The processes
    /// that it has started go on.
    pub fn kill(&self) -> Op<ExitStatus> {
        self.wait_after(self.guard.process.kill())
    }

    /// Waits for the child, and for the end of its piped output and error streams.
    ///
    /// Past 256 MiB of either it fails with `QuotaExceeded`. Dropping the future drops the child,
    /// with what was collected.
    pub async fn wait_with_output(mut self) -> io::Result<Output> {
        let status = self.wait();
        let (stdout, stderr) = try_zip(collect(&self.stdout), collect(&self.stderr)).await?;
        Ok(Output { status: status.await?, stdout, stderr })
    }

    fn wait_after(&self, first: io::Result<()>) -> Op<ExitStatus> {
        let request = Request::Wait { process: self.guard.process.clone() };
        let begin = |engine: &mut Engine| first.map(|()| engine.watch(request));
        Op::start(begin, outcome!(Outcome::Exited(status) => status))
    }

    #[cfg(unix)]
    pub(crate) fn process(&self) -> &lapio_driver::os::Process {
        &self.guard.process
    }
}

async fn collect(stream: &Option<Reader>) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    while let Some(stream) = stream
        && let part = stream.recv().await?
        && !part.is_empty()
    {
        if all.len() + part.len() > LARGEST_OUTPUT {
            let limit = LARGEST_OUTPUT >> 20;
            let message = format!("the child wrote more than {limit} MiB: receive it in parts");
            return Err(io::Error::new(ErrorKind::QuotaExceeded, message));
        }
        all.extend_from_slice(&part);
    }
    Ok(all)
}
