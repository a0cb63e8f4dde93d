//! Waiting on many sources at once, through whichever system call the platform has.

#[cfg(target_os = "linux")]
mod epoll;
#[cfg(all(unix, not(target_os = "linux")))]
mod kqueue;
#[cfg(unix)]
mod poll;
#[cfg(unix)]
mod select;
mod shared;
#[cfg(windows)]
mod winsock;

use super::{Event, Interest, Source};
use std::str::FromStr;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, io};

/// Waits until any of many sources is ready. Get one from [`Mechanism::open`].
///
/// # The contract
///
/// This holds for every mechanism.
///
/// - **Level-triggered.** A source is reported by every wait for as long as it is ready, at most
///   once per wait. When very many are ready, they take turns over several waits.
/// - **Events may be spurious**, so sources must be non-blocking.
/// - **Only what is of interest is reported.** An error or a hang-up counts as both readable and
///   writable, so that the next read or write meets it. A source with [`Interest::NONE`] is never
///   reported and does not keep the thread busy, whatever happens to it.
/// - **A wait may end early**, with `Ok` and no events: a signal or the [`waker`](Self::waker)
///   does that. A timeout is rounded up to what the mechanism can express, never down.
/// - **Deregister a source before closing it**; duplicates of it may then live on. One that is
///   closed while registered may be reported spuriously for a while, and is then forgotten.
/// - **A regular file** is always ready or is refused with [`io::ErrorKind::Unsupported`].
/// - Descriptors of any number work, under `select` too. Those that the demultiplexer opens for
///   itself are not inherited by child processes.
/// - Registering, modifying and deregistering take constant time. A wait allocates nothing once
///   `events` has grown.
pub trait Demultiplexer {
    /// Starts watching `source`. Its events carry `token`, which may be any number.
    ///
    /// Fails with [`io::ErrorKind::AlreadyExists`] if it is registered.
    fn register(&mut self, source: Source<'_>, token: u64, interest: Interest) -> io::Result<()>;

    /// Replaces the token and the interest of `source`.
    ///
    /// Fails with [`io::ErrorKind::NotFound`] if it is not registered.
    fn modify(&mut self, source: Source<'_>, token: u64, interest: Interest) -> io::Result<()>;

    /// Stops watching `source`. No later wait reports it.
    ///
    /// Fails with [`io::ErrorKind::NotFound`] if it is not registered.
    fn deregister(&mut self, source: Source<'_>) -> io::Result<()>;

    /// Blocks until a source is ready or `timeout` has passed (`None` is no limit), and replaces
    /// the contents of `events` with what is ready.
    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()>;

    /// A waker that ends the current wait, or else the next one, from any thread. It may outlive
    /// the demultiplexer.
    fn waker(&self) -> Waker;

    /// A descriptor that is readable whenever a wait would not block, for another event loop to
    /// watch. Only `epoll` and `kqueue` have one.
    #[cfg(unix)]
    fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        None
    }
}

/// The system call behind a [`Demultiplexer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mechanism {
    /// Linux's `epoll`. A wait costs in proportion to the sources that are ready.
    Epoll,
    /// `kqueue`, on macOS and FreeBSD. A wait costs in proportion to the sources that are ready.
    Kqueue,
    /// `poll`. A wait costs in proportion to the sources that are watched.
    Poll,
    /// `select`. A wait costs in proportion to the highest descriptor, or on Windows to the
    /// sources that are watched.
    Select,
}

impl Mechanism {
    /// The mechanisms of this platform, best first.
    pub const ALL: &[Mechanism] = &[
        #[cfg(target_os = "linux")]
        Mechanism::Epoll,
        #[cfg(all(unix, not(target_os = "linux")))]
        Mechanism::Kqueue,
        #[cfg(unix)]
        Mechanism::Poll,
        Mechanism::Select,
    ];

    /// Makes a demultiplexer that watches nothing yet.
    pub fn open(self) -> io::Result<Box<dyn Demultiplexer>> {
        Ok(match self {
            #[cfg(target_os = "linux")]
            Mechanism::Epoll => Box::new(epoll::Epoll::new()?),
            #[cfg(all(unix, not(target_os = "linux")))]
            Mechanism::Kqueue => Box::new(kqueue::Kqueue::new()?),
            #[cfg(unix)]
            Mechanism::Poll => Box::new(poll::Poll::new()?),
            #[cfg(unix)]
            Mechanism::Select => Box::new(select::Select::new()?),
            #[cfg(windows)]
            Mechanism::Select => Box::new(winsock::Select::new()?),
            _ => return Err(not_offered(io::ErrorKind::Unsupported, self.name())),
        })
    }

    fn name(self) -> &'static str {
        match self {
            Mechanism::Epoll => "epoll",
            Mechanism::Kqueue => "kqueue",
            Mechanism::Poll => "poll",
            Mechanism::Select => "select",
        }
    }
}

/// The best mechanism of this platform.
impl Default for Mechanism {
    fn default() -> Self {
        Mechanism::ALL[0]
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads the name of one of [`Mechanism::ALL`], in any letter case.
impl FromStr for Mechanism {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        let found = Mechanism::ALL.iter().find(|m| m.name().eq_ignore_ascii_case(name.trim()));
        found.copied().ok_or_else(|| not_offered(io::ErrorKind::InvalidInput, name))
    }
}

fn not_offered(kind: io::ErrorKind, name: &str) -> io::Error {
    let names: Vec<_> = Mechanism::ALL.iter().map(|mechanism| mechanism.name()).collect();
    let names = names.join(", ");
    io::Error::new(kind, format!("this platform has no demultiplexer {name:?} (try {names})"))
}

fn already_registered() -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, "the source is already registered")
}

fn not_registered() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the source is not registered")
}
