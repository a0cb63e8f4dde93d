//! Ctrl-C, files and limits on Windows, which has no local syslog socket and no `SIGHUP`.

use super::{NamedSocket, Request};
use crate::os::LocalDatagram;
use lapio::signal::{Signal, Signals};
use std::net::{TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{fs, io, thread};

/// Calls `obey`, on a thread of its own, at Ctrl-C and when the console closes.
pub fn watch_signals(obey: impl Fn(Request) + Send + 'static) -> io::Result<()> {
    let (report, started) = mpsc::channel();
    let watch = move || match Signals::new(&[Signal::Interrupt, Signal::Terminate]) {
        Ok(signals) => {
            drop(report);
            while signals.recv().wait().is_ok() {
                obey(Request::Stop);
            }
        }
        Err(error) => drop(report.send(error)),
    };
    thread::Builder::new().name("logd-signals".into()).spawn(watch)?;
    started.recv().map_or(Ok(()), Err)
}

/// They take their permissions from the folder above.
pub fn create_folders(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// A folder cannot be opened as a file here, so only files are synced.
pub fn sync_folders(_: &Path, _count: usize) -> io::Result<()> {
    Ok(())
}

/// There is no limit to count them against.
pub fn open_descriptors() -> usize {
    0
}

/// Windows would discard what it holds.
pub fn refuse_more(_: &TcpStream) {}

/// Windows does not count them for each socket.
pub fn udp_overflows(_: &UdpSocket) -> Option<u64> {
    None
}

pub fn local_sockets(paths: &[PathBuf], _: Vec<LocalDatagram>) -> io::Result<Vec<NamedSocket>> {
    let Some(path) = paths.first() else { return Ok(Vec::new()) };
    let why = "Windows has no Unix datagram sockets (use --udp 127.0.0.1:514)";
    let message = format!("cannot listen on unix {}: {why}", path.display());
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
