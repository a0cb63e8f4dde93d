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

    pub fn has_manager() -> bool {
        false
    }
}

#[cfg(not(unix))]
pub mod succession {
    use std::io;
    use std::net::UdpSocket;
    use std::process::Child;

    use lapio_http::FileServer;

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

    pub fn start_successor(_: &Sockets, _: &FileServer) -> io::Result<Child> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn adopt_http3(
        _: &FileServer,
        _: Vec<UdpSocket>,
        _: Option<&mut Predecessor>,
    ) -> io::Result<()> {
        Ok(())
    }

    pub fn watch(_: Child, _: impl FnOnce(String, Child)) {}
}
