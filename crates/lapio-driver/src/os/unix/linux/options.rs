//! Socket options that no library offers.

use socket2::Socket;
use std::os::fd::AsRawFd;
use std::{io, ptr};

pub(super) fn set(socket: &Socket, level: i32, option: i32, value: libc::c_int) -> io::Result<()> {
    let (bytes, len) = (ptr::from_ref(&value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the socket is open, and the call only reads the `len` bytes of `value`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, bytes, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn set_low_water(socket: &Socket, bytes: usize) -> io::Result<()> {
    set(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, bytes.try_into().unwrap_or(libc::c_int::MAX))
}
