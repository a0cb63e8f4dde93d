//! What only some systems have: local sockets, resource limits and their signal.

/// A limit on a resource. `None` is no limit.
pub struct Limit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

#[cfg(unix)]
pub use unix::*;

#[cfg(unix)]
mod unix {
    use rustix::process::{Resource, Rlimit, getrlimit};

    use super::Limit;

    pub type LocalDatagram = std::os::unix::net::UnixDatagram;

    pub fn take_local_datagram(
        passed: &mut listenfd::ListenFd,
        index: usize,
    ) -> Option<LocalDatagram> {
        passed.take_unix_datagram(index).ok().flatten()
    }

    /// Makes a limit on the size of files an error, like a full disk, instead of death.
    pub fn survive_file_size_limit() {
        let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    }

    fn limit(resource: Resource) -> Limit {
        let Rlimit { current, maximum } = getrlimit(resource);
        Limit { soft: current, hard: maximum }
    }

    pub fn descriptor_limit() -> Limit {
        limit(Resource::Nofile)
    }

    pub fn locked_memory_limit() -> Limit {
        limit(Resource::Memlock)
    }

    /// Lifts the soft limit, often 1,024, as far as the system allows.
    pub fn raise_descriptor_limit() {
        let _ = rlimit::increase_nofile_limit(u64::MAX);
    }
}

#[cfg(not(unix))]
pub use elsewhere::*;

#[cfg(not(unix))]
mod elsewhere {
    use super::Limit;

    /// There can be none.
    pub enum LocalDatagram {}

    pub fn take_local_datagram(_: &mut listenfd::ListenFd, _: usize) -> Option<LocalDatagram> {
        None
    }

    pub fn survive_file_size_limit() {}

    pub fn descriptor_limit() -> Limit {
        Limit { soft: None, hard: None }
    }

    pub fn locked_memory_limit() -> Limit {
        Limit { soft: None, hard: None }
    }

    pub fn raise_descriptor_limit() {}
}
