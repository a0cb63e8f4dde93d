//! The Unix datagram socket, as `syslog(3)` and `logger` use it.

use super::NamedSocket;
use crate::logd::{failed, outwait_predecessor};
use socket2::SockRef;
use std::fs::{self, Permissions};
use std::io;
use std::io::ErrorKind::{AddrInUse, ConnectionRefused, NotFound};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

/// Every local user may log. The directory's permissions can narrow that.
const MODE: u32 = 0o666;
const BUFFER_BYTES: usize = 1 << 20;

/// Adopts the `inherited` sockets, and binds those of `paths` that are not among them.
pub async fn local_sockets(
    paths: &[PathBuf],
    inherited: Vec<UnixDatagram>,
) -> io::Result<Vec<NamedSocket>> {
    let (mut sockets, mut adopted) = (Vec::<NamedSocket>::new(), Vec::new());
    for socket in inherited {
        let address = socket.local_addr()?;
        let path = address.as_pathname().unwrap_or("(unnamed)".as_ref());
        let socket = lapio::net::UnixDatagram::from_std(socket)?;
        sockets.push((LocalSocket { socket, file: None }, path.display().to_string()));
        adopted.extend(fs::canonicalize(path));
    }
    for path in
        paths.iter().filter(|path| !fs::canonicalize(path).is_ok_and(|p| adopted.contains(&p)))
    {
        let socket = LocalSocket::bind(path)
            .await
            .map_err(|error| failed(format_args!("listen on unix {}", path.display()), error))?;
        sockets.push((socket, path.display().to_string()));
    }
    Ok(sockets)
}

pub struct LocalSocket {
    socket: lapio::net::UnixDatagram,
    /// The path and the inode of its file, if that is logd's to remove.
    file: Option<(PathBuf, u64)>,
}

impl LocalSocket {
    async fn bind(path: &Path) -> io::Result<LocalSocket> {
        remove_if_abandoned(path).await?;
        let socket = UnixDatagram::bind(path)?;
        // macOS gives 4 KiB unless asked. What is refused stays as it was.
        let _ = SockRef::from(&socket).set_recv_buffer_size(BUFFER_BYTES);
        fs::set_permissions(path, Permissions::from_mode(MODE))?;
        let socket = lapio::net::UnixDatagram::from_std(socket)?;
        Ok(LocalSocket { socket, file: Some((path.into(), fs::metadata(path)?.ino())) })
    }

    pub fn recv(&self) -> lapio::Op<lapio::Buf> {
        self.socket.recv()
    }
}

/// Clears away the socket of a server that was killed, and nothing else.
async fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    let is_abandoned = async || {
        let connected = UnixDatagram::unbound()?.connect(path);
        Ok(connected.is_err_and(|it| matches!(it.kind(), ConnectionRefused | NotFound)))
    };
    let reason = if !metadata.file_type().is_socket() {
        "it exists and is not a socket (remove it, or give --unix another path)"
    } else if outwait_predecessor(is_abandoned).await? {
        // One that was stopping has removed it.
        return fs::remove_file(path)
            .or_else(|it| if it.kind() == NotFound { Ok(()) } else { Err(it) });
    } else {
        "another program listens there (stop it, or give --unix another path)"
    };
    Err(io::Error::new(AddrInUse, reason))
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
