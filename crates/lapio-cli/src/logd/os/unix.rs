//! Signals, files and limits on Unix.

use super::Request;
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::thread;

/// Logs hold secrets, and so may their names.
const FOLDER_MODE: u32 = 0o750;

/// Calls `obey`, on a thread of its own, at each signal.
pub fn watch_signals(obey: impl Fn(Request) + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let watch = move || {
        for signal in &mut signals {
            obey(match signal {
                SIGHUP => Request::Reload,
                SIGUSR1 => Request::Reopen,
                SIGUSR2 => Request::Upgrade,
                _ => Request::Stop,
            });
        }
    };
    thread::Builder::new().name("logd-signals".into()).spawn(watch).map(drop)
}

pub fn create_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)
}

/// Syncs the `count` folders above the file at `path`, or those of them that can be synced.
pub fn sync_folders(path: &Path, count: usize) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    for folder in path.ancestors().skip(1).take(count) {
        let synced = File::open(folder).and_then(|folder| Ok(rustix::fs::fsync(folder)?));
        let cannot =
            [Errno::NOENT, Errno::ACCESS, Errno::PERM, Errno::INVAL, Errno::NOTSUP, Errno::ROFS];
        match synced {
            Err(error) if !Errno::from_io_error(&error).is_some_and(|e| cannot.contains(&e)) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(())
}

/// How many descriptors the process has open, or 0 if the system does not tell.
pub fn open_descriptors() -> usize {
    fs::read_dir("/dev/fd").map_or(0, Iterator::count)
}

/// Has the kernel acknowledge nothing more, so that all it ever took can be read. Only Linux can:
/// the others would discard what they hold.
pub fn refuse_more(stream: &TcpStream) {
    if cfg!(target_os = "linux") {
        let _ = stream.shutdown(Shutdown::Both);
    }
}

/// How many datagrams the kernel has dropped on their way into `socket`. Only Linux tells.
pub fn udp_overflows(socket: &UdpSocket) -> Option<u64> {
    const INODE_COLUMN: usize = 9;
    let inode = rustix::fs::fstat(socket).ok()?.st_ino.to_string();
    let table = if socket.local_addr().ok()?.is_ipv4() { "udp" } else { "udp6" };
    let table = fs::read_to_string(Path::new("/proc/self/net").join(table)).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}
