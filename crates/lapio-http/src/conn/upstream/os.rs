//! What only some systems have: Unix sockets, and numbered descriptors.

pub const HAS_UNIX_SOCKETS: bool = cfg!(unix);

#[cfg(unix)]
pub use lapio::net::UnixStream;

/// Stands in for the type that is missing. None is ever made.
#[cfg(not(unix))]
pub type UnixStream = lapio::net::TcpStream;

#[cfg(unix)]
pub async fn connect_unix(path: &std::path::Path) -> std::io::Result<UnixStream> {
    UnixStream::connect(path).await
}

#[cfg(not(unix))]
pub async fn connect_unix(_: &std::path::Path) -> std::io::Result<UnixStream> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// A new descriptor gets the lowest free number, so at least this many are in use.
#[cfg(unix)]
pub fn lowest_free_descriptor() -> usize {
    match rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 0) {
        Ok(copy) => std::os::fd::AsRawFd::as_raw_fd(&copy) as usize,
        Err(rustix::io::Errno::MFILE) => usize::MAX,
        Err(_) => 0,
    }
}

#[cfg(not(unix))]
pub fn lowest_free_descriptor() -> usize {
    0
}
