//! Non-blocking calls on sockets: those that every platform makes alike, and the platform's own.

pub(crate) use super::platform::stream::*;

use crate::os::{Address, BindFlags, Group, Handle, HandleKind, SocketKind, SocketOption, Source};
use socket2::{Socket, Type};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::time::{Duration, Instant};

/// How long a bind waits for a port that is in use, on Linux. The kernel takes a dead process's
/// io_uring apart in the background, and until then its sockets keep their ports.
const PORT_PATIENCE: Duration = Duration::from_millis(500);
/// How often it tries meanwhile.
const PORT_RETRY: Duration = Duration::from_millis(5);

pub(crate) fn bind(address: &Address, kind: SocketKind, flags: BindFlags) -> io::Result<Handle> {
    Ok(Handle::new(bind_socket(address, kind, flags)?, HandleKind::Socket))
}

/// Makes a non-blocking socket at `address` that belongs to no Proactor.
pub fn bind_socket(address: &Address, kind: SocketKind, flags: BindFlags) -> io::Result<Socket> {
    let may_come_free = cfg!(target_os = "linux") && matches!(address, Address::Inet(_));
    let deadline = Instant::now() + PORT_PATIENCE;
    loop {
        let is_last = !may_come_free || Instant::now() >= deadline;
        match bind_once(address, kind, flags) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && !is_last => {
                std::thread::sleep(PORT_RETRY);
            }
            result => return result,
        }
    }
}

fn bind_once(address: &Address, kind: SocketKind, flags: BindFlags) -> io::Result<Socket> {
    let listens = kind == SocketKind::Listener;
    let os_address = address.to_os()?;
    let socket =
        super::new_socket(os_address.domain(), if listens { Type::STREAM } else { Type::DGRAM })?;
    if listens && matches!(address, Address::Inet(_)) {
        socket.set_reuse_address(REUSE_ADDRESS)?;
    }
    if !listens && matches!(address, Address::Unix(_)) {
        widen_for_datagrams(&socket)?;
    }
    apply_flags(&socket, flags, os_address.is_ipv6())?;
    if *address != Address::Unix(None) {
        socket.bind(&os_address)?;
    }
    if listens {
        listen(&socket, flags.backlog)?;
    }
    Ok(socket)
}

/// Binds a stream that is about to connect.
pub(crate) fn bind_source(socket: &Socket, source: &Source) -> io::Result<()> {
    apply_flags(socket, source.flags, source.address.is_ipv6())?;
    match source.address.port() {
        0 => choose_port_at_connect(socket),
        // Or each connection would keep the port from the next for a minute after its end.
        _ => socket.set_reuse_address(REUSE_ADDRESS)?,
    }
    socket.bind(&source.address.into())
}

fn apply_flags(socket: &Socket, flags: BindFlags, is_v6: bool) -> io::Result<()> {
    if flags.reuse_port {
        share_port(socket)?;
    }
    if let Some(only_v6) = flags.only_v6.filter(|_| is_v6) {
        socket.set_only_v6(only_v6)?;
    }
    let size = flags.recv_buffer;
    size.map_or(Ok(()), |size| at_most(size, |size| socket.set_recv_buffer_size(size)))
}

/// Linux grants as much of a buffer's size as it allows. Other systems refuse it all.
pub(crate) fn at_most(mut size: usize, set: impl Fn(usize) -> io::Result<()>) -> io::Result<()> {
    size = size.min(i32::MAX as usize);
    loop {
        match set(size) {
            Err(error) if super::is_exhaustion(&error) && size > 1 => size -= size.div_ceil(8),
            result => return result,
        }
    }
}

pub(crate) fn set_peer(socket: &Handle, address: &Address) -> io::Result<()> {
    as_socket(socket).connect(&address.to_os()?)
}

pub(crate) fn set_membership(socket: &Handle, group: Group, member: bool) -> io::Result<()> {
    let socket = as_socket(socket);
    match (group, member) {
        (Group::V4(group, interface), true) => socket.join_multicast_v4(&group, &interface),
        (Group::V4(group, interface), false) => socket.leave_multicast_v4(&group, &interface),
        (Group::V6(group, interface), true) => socket.join_multicast_v6(&group, interface),
        (Group::V6(group, interface), false) => socket.leave_multicast_v6(&group, interface),
    }
}

pub(crate) fn shutdown_read(socket: &Handle) -> io::Result<()> {
    as_socket(socket).shutdown(Shutdown::Read)
}

pub(crate) fn shutdown_write(socket: &Handle) -> io::Result<()> {
    as_socket(socket).shutdown(Shutdown::Write)
}

pub(crate) fn local_address(socket: &Handle) -> io::Result<Address> {
    Ok(Address::from_os(&as_socket(socket).local_addr()?))
}

pub(crate) fn peer_address(socket: &Handle) -> io::Result<Address> {
    Ok(Address::from_os(&as_socket(socket).peer_addr()?))
}

pub(crate) fn set_option(socket: &Handle, option: SocketOption, value: usize) -> io::Result<()> {
    let (socket, on, size) = (as_socket(socket), value != 0, value.min(i32::MAX as usize));
    let (count, seconds) = (size as u32, Duration::from_secs(size as u64));
    match option {
        SocketOption::NoDelay => socket.set_tcp_nodelay(on),
        #[cfg(target_os = "linux")]
        SocketOption::UnsentLimit => socket.set_tcp_notsent_lowat(count),
        #[cfg(target_os = "linux")]
        SocketOption::LowWater => super::platform::set_low_water(&socket, size),
        #[cfg(target_os = "linux")]
        SocketOption::Reno => socket.set_tcp_congestion(b"reno"),
        #[cfg(not(target_os = "linux"))]
        SocketOption::UnsentLimit | SocketOption::LowWater | SocketOption::Reno => {
            Err(ErrorKind::Unsupported.into())
        }
        SocketOption::SendBuffer => at_most(size, |size| socket.set_send_buffer_size(size)),
        SocketOption::RecvBuffer => at_most(size, |size| socket.set_recv_buffer_size(size)),
        SocketOption::ResetOnClose => socket.set_linger(on.then_some(Duration::ZERO)),
        SocketOption::KeepAlive => socket.set_keepalive(on),
        SocketOption::KeepAliveIdle => Ok(set_tcp_keepidle(&*socket, seconds)?),
        SocketOption::KeepAliveInterval => Ok(set_tcp_keepintvl(&*socket, seconds)?),
        SocketOption::KeepAliveProbes => Ok(set_tcp_keepcnt(&*socket, count)?),
        SocketOption::Ttl if is_v6(&socket)? => socket.set_unicast_hops_v6(count),
        SocketOption::Ttl => socket.set_ttl_v4(count),
        SocketOption::Broadcast => socket.set_broadcast(on),
        SocketOption::Envelopes => super::datagram::report_envelopes(&socket),
        SocketOption::Coalescing => {
            super::datagram::set_coalescing(&socket, on);
            Ok(())
        }
        SocketOption::MulticastLoop if is_v6(&socket)? => socket.set_multicast_loop_v6(on),
        SocketOption::MulticastLoop => socket.set_multicast_loop_v4(on),
        SocketOption::MulticastTtl if is_v6(&socket)? => socket.set_multicast_hops_v6(count),
        SocketOption::MulticastTtl => socket.set_multicast_ttl_v4(count),
    }
}

pub(crate) fn get_option(socket: &Handle, option: SocketOption) -> io::Result<usize> {
    let socket = as_socket(socket);
    let (count, seconds) = (|count: u32| count as usize, |span: Duration| span.as_secs() as usize);
    match option {
        SocketOption::NoDelay => socket.tcp_nodelay().map(usize::from),
        SocketOption::SendBuffer => socket.send_buffer_size(),
        SocketOption::UnsentLimit
        | SocketOption::LowWater
        | SocketOption::Reno
        | SocketOption::Envelopes
        | SocketOption::Coalescing => Err(ErrorKind::Unsupported.into()),
        SocketOption::RecvBuffer => socket.recv_buffer_size(),
        SocketOption::ResetOnClose => Ok((socket.linger()? == Some(Duration::ZERO)).into()),
        SocketOption::KeepAlive => socket.keepalive().map(usize::from),
        SocketOption::KeepAliveIdle => Ok(seconds(tcp_keepidle(&*socket)?)),
        SocketOption::KeepAliveInterval => Ok(seconds(tcp_keepintvl(&*socket)?)),
        SocketOption::KeepAliveProbes => Ok(count(tcp_keepcnt(&*socket)?)),
        SocketOption::Ttl if is_v6(&socket)? => socket.unicast_hops_v6().map(count),
        SocketOption::Ttl => socket.ttl_v4().map(count),
        SocketOption::Broadcast => socket.broadcast().map(usize::from),
        SocketOption::MulticastLoop if is_v6(&socket)? => {
            socket.multicast_loop_v6().map(usize::from)
        }
        SocketOption::MulticastLoop => socket.multicast_loop_v4().map(usize::from),
        SocketOption::MulticastTtl if is_v6(&socket)? => socket.multicast_hops_v6().map(count),
        SocketOption::MulticastTtl => socket.multicast_ttl_v4().map(count),
    }
}

fn is_v6(socket: &Socket) -> io::Result<bool> {
    Ok(socket.local_addr()?.is_ipv6())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn buffer_size_that_is_refused_is_lowered_to_near_the_limit() {
        const LIMIT: usize = 1_864_135;
        let granted = Cell::new(0);
        let set = |size| match size <= LIMIT {
            true => {
                granted.set(size);
                Ok(())
            }
            false => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
        };
        at_most(4 << 20, set).unwrap();
        assert!(granted.get() > LIMIT / 8 * 7, "{granted:?}");
    }
}
