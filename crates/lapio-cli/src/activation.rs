//! Socket activation: the sockets that systemd opened, and passed to this process.

use crate::os::{self, LocalDatagram};
use listenfd::ListenFd;
use socket2::SockRef;
use std::io;
use std::net::{TcpListener, UdpSocket};

#[derive(Default)]
pub struct Inherited {
    pub tcp: Vec<TcpListener>,
    pub udp: Vec<UdpSocket>,
    pub unix: Vec<LocalDatagram>,
}

impl Inherited {
    /// Call it while there is only one thread: it clears the variables that announce the sockets.
    pub fn take() -> io::Result<Inherited> {
        let (mut passed, mut all) = (ListenFd::from_env(), Inherited::default());
        for index in 0..passed.len() {
            if let Ok(Some(listener)) = passed.take_tcp_listener(index) {
                if SockRef::from(&listener).peer_addr().is_ok() {
                    return Err(unusable("it is one connection, not a listener", "set Accept=no"));
                }
                all.tcp.push(listener);
            } else if let Ok(Some(socket)) = passed.take_udp_socket(index) {
                all.udp.push(socket);
            } else if let Some(socket) = os::take_local_datagram(&mut passed, index) {
                all.unix.push(socket);
            } else {
                let why = "it is not a TCP, UDP or Unix datagram socket";
                return Err(unusable(why, "use ListenStream= with a port, and Accept=no"));
            }
        }
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.tcp.is_empty() && self.udp.is_empty() && self.unix.is_empty()
    }

    /// For a program that takes only what comes over a network.
    pub fn only_inet(self) -> io::Result<(Vec<TcpListener>, Vec<UdpSocket>)> {
        if self.unix.is_empty() {
            return Ok((self.tcp, self.udp));
        }
        Err(unusable("it is a Unix datagram socket", "use ListenStream= with a port"))
    }
}

fn unusable(why: &str, way_out: &str) -> io::Error {
    io::Error::other(format!(
        "cannot use a socket from systemd: {why} ({way_out} in the .socket unit)"
    ))
}
