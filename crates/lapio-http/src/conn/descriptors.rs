//! How near the process is to running out of descriptors, which files and backends use too.

use lapio::net::TcpStream;

#[derive(Clone, Copy, PartialEq)]
pub enum Supply {
    Ample,
    /// Idle connections should go.
    Low,
    /// The rest is kept for files, health checks and the log.
    Reserved,
}

impl Supply {
    /// A new descriptor gets the lowest free number, so a newcomer's says that so many are in use. That
    /// counts all their uses, and takes no system call.
    pub fn seen_by(newcomer: &TcpStream, limit: u64) -> Supply {
        match limit.saturating_sub(os::number(newcomer)) {
            left if left <= limit / 16 => Supply::Reserved,
            left if left <= limit / 8 => Supply::Low,
            _ => Supply::Ample,
        }
    }
}

mod os {
    #[cfg(unix)]
    pub fn number(stream: &lapio::net::TcpStream) -> u64 {
        use lapio::os::Descriptor;
        use std::os::fd::AsRawFd;
        stream.with_fd(|descriptor| descriptor.as_raw_fd() as u64).unwrap_or(0)
    }

    #[cfg(not(unix))]
    pub fn number(_: &lapio::net::TcpStream) -> u64 {
        0
    }
}
