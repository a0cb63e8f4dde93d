//! Choosing a backend at run time, by trying what the kernel really allows.

use super::backend::Backend;
use std::str::FromStr;
use std::{env, fmt, io};

/// What a loop does its I/O with. Every backend keeps the same promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// Linux's io_uring.
    IoUring,
    /// epoll for sockets, and threads for files.
    Epoll,
    /// kqueue for sockets, and threads for files, on macOS and FreeBSD.
    Kqueue,
    /// Windows' I/O completion ports.
    Iocp,
    /// poll for sockets, and threads for files.
    Poll,
    /// select for sockets, and threads for files.
    Select,
    /// The simulator, which needs the `sim` feature. It is not in [`ALL`](Self::ALL), and is used
    /// only when it is asked for.
    Sim,
}

impl BackendKind {
    /// The backends of this platform, best first.
    pub const ALL: &'static [BackendKind] = super::platform::BACKENDS;

    /// The name that `LAPIO_BACKEND` knows it by.
    pub fn name(self) -> &'static str {
        match self {
            Self::IoUring => "io_uring",
            Self::Epoll => "epoll",
            Self::Kqueue => "kqueue",
            Self::Iocp => "iocp",
            Self::Poll => "poll",
            Self::Select => "select",
            Self::Sim => "sim",
        }
    }

    /// Starts and stops the backend, to learn whether it works here. The error says why not.
    pub fn probe(self) -> io::Result<()> {
        self.open(&Config::default()).map(drop)
    }

    fn open(self, config: &Config) -> io::Result<Box<dyn Backend>> {
        crate::os::prepare();
        super::platform::open(self, config).unwrap_or_else(|| {
            let message = format!("this platform does not have it (choose from {})", choices());
            Err(io::Error::new(io::ErrorKind::Unsupported, message))
        })
    }
}

fn choices() -> String {
    BackendKind::ALL.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for BackendKind {
    type Err = io::Error;

    /// Letter case, `-` and `_` do not matter: `IO-uring` and `iouring` name io_uring.
    fn from_str(text: &str) -> io::Result<Self> {
        let plain = |name: &str| name.trim().replace(['-', '_'], "").to_ascii_lowercase();
        Self::ALL
            .iter()
            .copied()
            .chain([Self::Sim])
            .find(|kind| plain(kind.name()) == plain(text))
            .ok_or_else(|| {
                let message = format!("unknown backend {text:?} (choose from {})", choices());
                io::Error::new(io::ErrorKind::InvalidInput, message)
            })
    }
}

/// How to set up a Proactor.
#[derive(Clone, Debug)]
pub struct Config {
    /// The backend to insist on. With `None`, `LAPIO_BACKEND` decides, or else what works.
    pub backend: Option<BackendKind>,
    /// The size of io_uring's submission queue.
    pub ring_entries: u32,
}

impl Default for Config {
    fn default() -> Config {
        Config { backend: None, ring_entries: 256 }
    }
}

impl Config {
    /// Adds the reason for each backend that is passed over to `failures`.
    pub(super) fn open(
        &self,
        failures: &mut Vec<io::Error>,
    ) -> io::Result<(BackendKind, Box<dyn Backend>)> {
        let named = if self.backend.is_some() { self.backend } else { named_by_environment()? };
        for &kind in named.as_ref().map_or(BackendKind::ALL, std::slice::from_ref) {
            match kind.open(self) {
                Ok(backend) => return Ok((kind, backend)),
                Err(error) => {
                    let message = format!("cannot start the {kind} backend: {error}");
                    failures.push(crate::os::explained(message, error));
                }
            }
        }
        Err(failures.pop().expect("every platform has a backend"))
    }
}

fn named_by_environment() -> io::Result<Option<BackendKind>> {
    let name = env::var_os("LAPIO_BACKEND").filter(|name| !name.is_empty());
    name.map(|name| name.to_string_lossy().parse())
        .transpose()
        .map_err(|error: io::Error| io::Error::new(error.kind(), format!("LAPIO_BACKEND: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_as_people_type_them() {
        for &kind in BackendKind::ALL {
            let typed = format!(" {} ", kind.name().to_uppercase().replace('_', "-"));
            assert_eq!(typed.parse::<BackendKind>().unwrap(), kind);
        }
    }

    #[test]
    fn unknown_name_lists_the_choices() {
        let message = "fast".parse::<BackendKind>().unwrap_err().to_string();
        assert!(BackendKind::ALL.iter().all(|kind| message.contains(kind.name())), "{message}");
    }
}
