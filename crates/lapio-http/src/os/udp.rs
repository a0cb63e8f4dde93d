//! The options that QUIC wants of a UDP socket.

use std::io;
use std::net::UdpSocket;

/// Whether the system spreads datagrams over the sockets that share a port.
pub const CAN_SHARE_PORT: bool = cfg!(target_os = "linux");

/// Lets more sockets of this user be bound where `socket` is.
#[cfg(target_os = "linux")]
pub fn share_port(socket: &UdpSocket) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_reuseport(socket, true)?)
}

/// Has a datagram that is too large for its path dropped, whatever ICMP has said of that path.
#[cfg(target_os = "linux")]
pub fn forbid_fragments(socket: &UdpSocket) -> io::Result<()> {
    use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
    if socket.local_addr()?.is_ipv6() {
        sockopt::set_ipv6_mtu_discover(socket, Ipv6PathMtuDiscovery::PROBE)?;
    }
    // An IPv6 socket may take IPv4 too.
    Ok(sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::PROBE)?)
}

#[cfg(not(target_os = "linux"))]
pub fn share_port(_: &UdpSocket) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn forbid_fragments(_: &UdpSocket) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
