//! Unix-domain sockets. An address is a path, or `None` for a socket that has none.

mod datagram;
mod listener;
mod stream;

pub use datagram::UnixDatagram;
pub use listener::UnixListener;
pub use stream::UnixStream;

use super::endpoint;
use crate::engine::Target;
use lapio_driver::proactor::{Address, Handle, SocketKind};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

fn address(path: &Path) -> Address {
    Address::Unix(Some(path.into()))
}

fn path(address: Address) -> Option<PathBuf> {
    match address {
        Address::Unix(path) => path.map(|path| path.to_path_buf()),
        Address::Inet(_) => None,
    }
}

fn bind(path: &Path, kind: SocketKind) -> io::Result<Handle> {
    // Linux would pick a name that no path leads to.
    if path.as_os_str().is_empty() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "cannot bind to an empty path"));
    }
    endpoint::bind(Target::Address(address(path)), kind).map_err(|error| {
        let hint = match error.kind() {
            ErrorKind::AddrInUse => " (if nothing is using the file, remove it)",
            _ => "",
        };
        lapio_driver::os::explained(
            format!("cannot bind to {}: {error}{hint}", path.display()),
            error,
        )
    })
}
