//! Unix sockets, where the system has them.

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
