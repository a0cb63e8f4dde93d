//! The Unix datagram socket, as `syslog(3)` and `logger` use it.

use super::NamedSocket;
use crate::logd::failed;
use crate::logd::input::DatagramSocket;
use lapio::reactor::Source;
use socket2::SockRef;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

/// Every local user may log. The directory's permissions can narrow that.
const MODE: u32 = 0o666;
const BUFFER_BYTES: usize = 1 << 20;

/// Adopts the `inherited` sockets, and binds those of `paths` that are not among them.
pub fn local_sockets(
    paths: &[PathBuf],
    inherited: Vec<UnixDatagram>,
) -> io::Result<Vec<NamedSocket>> {
    let (mut sockets, mut adopted) = (Vec::<NamedSocket>::new(), Vec::new());
    for socket in inherited {
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        let path = address.as_pathname().unwrap_or("(unnamed)".as_ref());
        sockets.push((Box::new(LocalSocket { socket, file: None }), path.display().to_string()));
        adopted.extend(fs::canonicalize(path));
    }
    for path in
        paths.iter().filter(|path| !fs::canonicalize(path).is_ok_and(|p| adopted.contains(&p)))
    {
        let socket = LocalSocket::bind(path)
            .map_err(|error| failed(format_args!("listen on unix {}", path.display()), error))?;
        sockets.push((Box::new(socket), path.display().to_string()));
    }
    Ok(sockets)
}

struct LocalSocket {
    socket: UnixDatagram,
    /// The path and the inode of its file, if that is logd's to remove.
    file: Option<(PathBuf, u64)>,
}

impl LocalSocket {
    fn bind(path: &Path) -> io::Result<LocalSocket> {
        remove_if_abandoned(path)?;
        let socket = UnixDatagram::bind(path)?;
        socket.set_nonblocking(true)?;
        // macOS gives 4 KiB unless asked. What is refused stays as it was.
        let _ = SockRef::from(&socket).set_recv_buffer_size(BUFFER_BYTES);
        fs::set_permissions(path, Permissions::from_mode(MODE))?;
        Ok(LocalSocket { socket, file: Some((path.into(), fs::metadata(path)?.ino())) })
    }
}

/// Clears away the socket of a server that was killed, and nothing else.
fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    let reason = if !metadata.file_type().is_socket() {
        "it exists and is not a socket (remove it, or give --unix another path)"
    } else {
        match UnixDatagram::unbound()?.connect(path) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                return fs::remove_file(path);
            }
            _ => "another program listens there (stop it, or give --unix another path)",
        }
    };
    Err(io::Error::new(ErrorKind::AddrInUse, reason))
}

impl DatagramSocket for LocalSocket {
    fn source(&self) -> Source<'_> {
        Source::from(&self.socket)
    }

    fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Option<SocketAddr>)> {
        Ok((self.socket.recv(buffer)?, None))
    }

    fn senders_wait(&self) -> bool {
        true
    }
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        // A successor may have put its own socket there.
        if let Some((path, inode)) = &self.file
            && fs::symlink_metadata(path).is_ok_and(|metadata| metadata.ino() == *inode)
        {
            let _ = fs::remove_file(path);
        }
    }
}
