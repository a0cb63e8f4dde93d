//! `Descriptor`.

use crate::fs::File;
use crate::net::{TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream};
use crate::pipe::{Reader, Writer};
use crate::runtime::{Backend, current};
use lapio_driver::proactor::Handle;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;

/// Lends the descriptor of a socket, a pipe or a file, for an option or a call that lapio lacks.
///
/// It stands in for `AsFd`, which these types cannot have: any clone may close the descriptor.
///
/// ```
/// use lapio::os::Descriptor;
///
/// let socket = lapio::net::UdpSocket::bind("127.0.0.1:0")?;
/// socket.with_fd(|fd| socket2::SockRef::from(&fd).set_tos_v4(0x10))??;
/// # std::io::Result::Ok(())
/// ```
pub trait Descriptor: sealed::Sealed {
    /// Calls `action` with the descriptor, which stays open meanwhile. It fails if this has been
    /// closed, and in the simulator.
    ///
    /// `action` must not make a socket or a pipe blocking. What it reads or writes passes by
    /// lapio's queues, and so is out of order with them.
    fn with_fd<R>(&self, action: impl FnOnce(BorrowedFd<'_>) -> R) -> io::Result<R> {
        if current::try_engine(|engine| Ok(engine.proactor.kind()))? == Backend::Sim {
            return Err(io::Error::new(ErrorKind::Unsupported, "the simulator has no descriptors"));
        }
        let handle = self.handle()?;
        Ok(action(lapio_driver::os::borrow(&handle)))
    }
}

mod sealed {
    pub trait Sealed {
        fn handle(&self) -> std::io::Result<super::Handle>;
    }
}

macro_rules! endpoints {
    ($($type:ty),*) => {$(
        impl Descriptor for $type {}

        impl sealed::Sealed for $type {
            fn handle(&self) -> io::Result<Handle> {
                self.0.with(|engine, key| engine.endpoint_handle(key))
            }
        }
    )*};
}
endpoints!(
    TcpStream,
    TcpListener,
    UdpSocket,
    UnixStream,
    UnixListener,
    UnixDatagram,
    Reader,
    Writer
);

impl Descriptor for File {}

impl sealed::Sealed for File {
    fn handle(&self) -> io::Result<Handle> {
        current::engine(|engine| self.range(engine, 0, 0))
    }
}
