//! The signals that a program can wait for.

/// A request from outside the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGINT`: Ctrl-C.
    Interrupt,
    /// `SIGTERM`: a service manager or `kill` asks the process to stop.
    Terminate,
    /// `SIGHUP`: the terminal has closed or, by custom, a server should reload.
    Hangup,
    /// `SIGQUIT`: Ctrl-\\.
    Quit,
    /// `SIGUSR1`.
    User1,
    /// `SIGUSR2`.
    User2,
    /// `SIGCHLD`: a child process has exited or stopped.
    Child,
    /// `SIGWINCH`: the terminal's size has changed.
    WindowChange,
}

/// The signal that a byte of a stream of watched signals stands for.
pub fn signal_from_byte(byte: u8) -> Signal {
    use Signal::*;
    let all = [Interrupt, Terminate, Hangup, Quit, User1, User2, Child, WindowChange];
    all.into_iter().find(|&signal| signal as u8 == byte).expect("only signals are written")
}
