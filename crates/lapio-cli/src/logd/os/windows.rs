//! Ctrl-C, names and limits on Windows, which has no local syslog socket and no `SIGHUP`.

use super::NamedSocket;
use crate::os::LocalDatagram;
use lapio::net::UdpSocket;
use lapio::signal::Signal;
use std::io;
use std::path::PathBuf;

pub const SIGNALS: &[Signal] = &[Signal::Interrupt, Signal::Terminate];

pub fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_else(|_| "localhost".into())
}

/// There is no limit to count them against.
pub fn open_descriptors() -> usize {
    0
}

/// There can be none.
pub enum LocalSocket {}

impl LocalSocket {
    pub fn recv(&self) -> lapio::Op<lapio::Buf> {
        match *self {}
    }
}

/// Windows does not count them for each socket.
pub fn udp_overflows(_: &UdpSocket) -> Option<u64> {
    None
}

pub async fn local_sockets(
    paths: &[PathBuf],
    _: Vec<LocalDatagram>,
) -> io::Result<Vec<NamedSocket>> {
    let Some(path) = paths.first() else { return Ok(Vec::new()) };
    let why = "Windows has no Unix datagram sockets (use --udp 127.0.0.1:514)";
    let message = format!("cannot listen on unix {}: {why}", path.display());
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
