//! Signals, names and limits on Unix.

use lapio::net::UdpSocket;
use lapio::os::Descriptor;
use lapio::signal::Signal::{self, *};
use std::fs;
use std::path::Path;

pub const SIGNALS: &[Signal] = &[Hangup, Interrupt, Quit, Terminate, User1, User2];

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// How many descriptors the process has open, or 0 if the system does not tell.
pub fn open_descriptors() -> usize {
    fs::read_dir("/dev/fd").map_or(0, Iterator::count)
}

/// How many datagrams the kernel has dropped on their way into `socket`. Only Linux tells.
pub fn udp_overflows(socket: &UdpSocket) -> Option<u64> {
    const INODE_COLUMN: usize = 9;
    let inode = socket.with_fd(|fd| rustix::fs::fstat(fd)).ok()?.ok()?.st_ino.to_string();
    let table = if socket.local_addr().ok()?.is_ipv4() { "udp" } else { "udp6" };
    let table = fs::read_to_string(Path::new("/proc/self/net").join(table)).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}
