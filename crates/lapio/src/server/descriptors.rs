//! How near the process is to running out of descriptors, which files and outgoing connections use too.

use lapio_driver::proactor::Handle;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    Ample,
    /// Connections that can be spared should go.
    Low,
    /// The rest is kept for the process's other work.
    Reserved,
}

impl Supply {
    /// A new descriptor gets the lowest free number, so a newcomer's says that so many are in use.
    /// That counts all their uses, and takes no system call.
    pub fn seen_by(newcomer: &Handle, limit: Option<usize>) -> Supply {
        match limit.and_then(|limit| Some((limit.saturating_sub(os::number(newcomer)?), limit))) {
            Some((left, limit)) if left <= limit / 16 => Supply::Reserved,
            Some((left, limit)) if left <= limit / 8 => Supply::Low,
            _ => Supply::Ample,
        }
    }
}

mod os {
    #[cfg(unix)]
    pub fn number(socket: &super::Handle) -> Option<usize> {
        use crate::runtime::{Backend, backend};
        use std::os::fd::AsRawFd;
        (backend() != Backend::Sim).then(|| lapio_driver::os::borrow(socket).as_raw_fd() as usize)
    }

    #[cfg(not(unix))]
    pub fn number(_: &super::Handle) -> Option<usize> {
        None
    }
}
