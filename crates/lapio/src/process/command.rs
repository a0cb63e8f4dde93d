//! `Command`.

use super::{Child, ExitStatus, Output, Stdio};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Outcome, Request};
use std::ffi::OsStr;
use std::io;
use std::path::Path;

/// A program to run, and how. Its settings are those of [`std::process::Command`].
///
/// For a system's own settings, such as a user or a process group, make `std`'s and convert it. The
/// child is started by a pool thread, which may exit long before the program does, so Linux's
/// `PR_SET_PDEATHSIG` must not be used.
#[derive(Debug)]
#[must_use = "a command runs nothing until `spawn`, `status` or `output`"]
pub struct Command {
    inner: std::process::Command,
    kill_on_drop: bool,
}

impl Command {
    /// Runs `program`, which is looked for in `PATH` unless it names a folder.
    pub fn new(program: impl AsRef<OsStr>) -> Command {
        std::process::Command::new(program).into()
    }

    /// Adds an argument, which no shell interprets.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Command {
        self.with(|inner| inner.arg(argument))
    }

    /// Adds several arguments.
    pub fn args(self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        self.with(|inner| inner.args(arguments))
    }

    /// Sets an environment variable.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Command {
        self.with(|inner| inner.env(name, value))
    }

    /// Sets several environment variables.
    pub fn envs(
        self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Command {
        self.with(|inner| inner.envs(variables))
    }

    /// Leaves an environment variable out.
    pub fn env_remove(self, name: impl AsRef<OsStr>) -> Command {
        self.with(|inner| inner.env_remove(name))
    }

    /// Leaves out every environment variable but those that are set after this.
    pub fn env_clear(self) -> Command {
        self.with(std::process::Command::env_clear)
    }

    /// Sets the folder that the child starts in.
    pub fn current_dir(self, folder: impl AsRef<Path>) -> Command {
        self.with(|inner| inner.current_dir(folder))
    }

    /// Sets the child's standard input, which is otherwise this process's.
    pub fn stdin(self, source: impl Into<Stdio>) -> Command {
        self.with(|inner| inner.stdin(source))
    }

    /// Sets the child's standard output, which is otherwise this process's.
    pub fn stdout(self, sink: impl Into<Stdio>) -> Command {
        self.with(|inner| inner.stdout(sink))
    }

    /// Sets the child's standard error, which is otherwise this process's.
    pub fn stderr(self, sink: impl Into<Stdio>) -> Command {
        self.with(|inner| inner.stderr(sink))
    }

    /// Has the child killed when its [`Child`] is dropped, or the operation or future that holds it.
    /// By default it runs on.
    pub fn kill_on_drop(self, kill_on_drop: bool) -> Command {
        Command { kill_on_drop, ..self }
    }

    /// Starts the child. A pool thread does it, since loading a program waits for the disk.
    ///
    /// A failure is the system's own error, as from `std`.
    ///
    /// **Dropping the operation does not stop the start**: it is as if the child had been dropped.
    pub fn spawn(self) -> Op<Child> {
        let Command { inner, kill_on_drop } = self;
        let request = Request::Spawn { command: Some(Box::new(inner)), kill_on_drop };
        Op::start(
            |engine| Ok(engine.command(request)),
            outcome!(Outcome::Spawned(spawned) => Child::new(*spawned)),
        )
    }

    /// Starts the child at this call, and waits for it. Streams that were piped are closed.
    pub fn status(self) -> impl Future<Output = io::Result<ExitStatus>> {
        let spawn = self.spawn();
        async {
            let mut child = spawn.await?;
            (child.stdout, child.stderr) = (None, None);
            child.wait().await
        }
    }

    /// Starts the child at this call, with its output and its error stream piped, and
    /// [collects both](Child::wait_with_output).
    pub fn output(self) -> impl Future<Output = io::Result<Output>> {
        let spawn = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        async { spawn.await?.wait_with_output().await }
    }

    fn with(
        mut self,
        change: impl FnOnce(&mut std::process::Command) -> &mut std::process::Command,
    ) -> Command {
        change(&mut self.inner);
        self
    }
}

impl From<std::process::Command> for Command {
    fn from(inner: std::process::Command) -> Command {
        Command { inner, kill_on_drop: false }
    }
}
