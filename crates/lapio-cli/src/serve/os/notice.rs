//! Tells systemd how the service is doing, if it has asked to be told.

use std::ffi::{OsStr, OsString};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{env, io};

use rustix::time::{ClockId, clock_gettime};

pub fn ready() {
    send("READY=1");
}

/// The time tells systemd that this is the reload that it asked for, and not an earlier one.
pub fn reloading() {
    let now = clock_gettime(ClockId::Monotonic);
    send(&format!(
        "RELOADING=1\nMONOTONIC_USEC={}",
        now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
    ));
}

pub fn stopping() {
    send("STOPPING=1");
}

/// Only the main process is listened to, so it is the old one that names the new.
pub fn succeeded_by(process: u32) {
    send(&format!("MAINPID={process}"));
}

pub fn has_manager() -> bool {
    manager().is_some()
}

fn manager() -> Option<OsString> {
    env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty())
}

fn send(notice: &str) {
    let Some(name) = manager() else { return };
    let sent = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to_addr(notice.as_bytes(), &address(&name)?)
    });
    if let Err(error) = sent {
        tracing::warn!("cannot report to the service manager at {}: {error}", name.display());
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
