//! What a `Handle` holds on Windows, where sockets and files are different kinds of object.

use crate::os::StandardStream;
use socket2::Socket;
use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, AsRawSocket, AsSocket, BorrowedSocket, IntoRawHandle};
use std::sync::OnceLock;
use windows_sys::Win32::Foundation::{CloseHandle, HANDLE};

#[derive(Debug)]
pub(crate) struct Descriptor {
    pub(super) object: Object,
    /// The serial number of the completion port that it has joined, which is for life, or `None`
    /// for a port that is not lapio's.
    pub port: OnceLock<Option<u64>>,
}

#[derive(Debug)]
pub(super) enum Object {
    Socket(Socket),
    /// A file or a pipe, opened for overlapped I/O.
    File {
        file: File,
        /// An overlapped call on it returns without waiting.
        overlaps: bool,
    },
    /// Served through `std`, which knows how to talk to a console.
    Standard(StandardStream),
}

impl Descriptor {
    /// For the calls that take a socket, a pipe or a file alike.
    pub fn raw(&self) -> HANDLE {
        match &self.object {
            Object::Socket(socket) => socket.as_raw_socket() as HANDLE,
            _ => self.file().as_raw_handle(),
        }
    }

    /// Whether a completion port can serve it.
    pub fn overlaps(&self) -> bool {
        matches!(self.object, Object::Socket(_) | Object::File { overlaps: true, .. })
    }

    /// Its own reads and writes must not be used: they abort on a handle that is overlapped.
    pub(super) fn file(&self) -> &File {
        let Object::File { file, .. } = &self.object else { unreachable!("{self:?} is no file") };
        file
    }
}

impl AsRawHandle for Descriptor {
    fn as_raw_handle(&self) -> HANDLE {
        self.raw()
    }
}

impl AsSocket for Descriptor {
    fn as_socket(&self) -> BorrowedSocket<'_> {
        match &self.object {
            Object::Socket(socket) => socket.as_socket(),
            // SAFETY: zero never names an object, so every call on it fails with `WSAENOTSOCK`.
            _ => unsafe { BorrowedSocket::borrow_raw(0) },
        }
    }
}

impl From<Object> for Descriptor {
    fn from(object: Object) -> Descriptor {
        Descriptor { object, port: OnceLock::new() }
    }
}

impl From<Socket> for Descriptor {
    fn from(socket: Socket) -> Descriptor {
        Object::Socket(socket).into()
    }
}

/// Unlike dropping, this reports a failure.
pub(crate) fn close(descriptor: Descriptor) -> io::Result<()> {
    let Object::File { file, .. } = descriptor.object else { return Ok(()) };
    // SAFETY: the handle is ours, and is not used again whatever the result.
    super::check(unsafe { CloseHandle(file.into_raw_handle()) })
}
