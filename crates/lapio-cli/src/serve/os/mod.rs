//! What only Unix has: passing sockets to a new process, and a service manager to report to.

#[cfg(unix)]
pub mod notice;
#[cfg(unix)]
pub mod succession;

#[cfg(not(unix))]
pub mod notice {
    pub fn ready() {}

    pub fn reloading() {}

    pub fn stopping() {}

    pub fn succeeded_by(_: u32) {}
}

#[cfg(not(unix))]
pub mod succession {
    use std::io;
    use std::process::Child;

    use crate::serve::sockets::Sockets;

    /// There can be none.
    pub enum Predecessor {}

    impl Predecessor {
        pub fn find() -> io::Result<Option<(Predecessor, Sockets)>> {
            Ok(None)
        }

        pub fn relieve(self) -> io::Result<()> {
            match self {}
        }
    }

    pub fn start_successor(_: &Sockets) -> io::Result<Child> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn watch(_: Child) {}
}
