//! Socket options, IPv6 and name lookups.

use crate::harness::Case;
use crate::support::*;
use lapio::net::{BindOptions, Keepalive, TcpStream, UdpSocket, lookup_host};
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(keepalive_is_rounded_up_and_read_back),
        Case::task(keepalive_out_of_range_is_named),
        Case::task(options_are_read_back),
        Case::task(multicast_group_is_joined_and_left),
        #[cfg(unix)]
        Case::task(port_is_shared_only_by_those_who_ask),
        Case::plain(both_address_families_share_a_port_in_either_order),
        Case::task(lookup_gives_addresses_for_names_and_numbers),
    ]
}

async fn keepalive_is_rounded_up_and_read_back() -> io::Result<()> {
    let (stream, _peer) = pair().await?;
    assert_eq!(stream.keepalive()?, None);
    let asked = Keepalive { idle: Duration::from_millis(1500), probes: 3, ..Keepalive::default() };
    stream.set_keepalive(Some(asked))?;
    assert_eq!(stream.keepalive()?, Some(Keepalive { idle: Duration::from_secs(2), ..asked }));
    stream.set_keepalive(None)?;
    assert_eq!(stream.keepalive()?, None);
    Ok(())
}

async fn keepalive_out_of_range_is_named() -> io::Result<()> {
    let (stream, _peer) = pair().await?;
    for interval in [Duration::ZERO, Duration::MAX] {
        let error = stream.set_keepalive(Some(Keepalive { interval, ..Keepalive::default() }));
        assert!(error.unwrap_err().to_string().contains("`interval` must be 1 to"));
    }
    assert_eq!(stream.keepalive()?, None);
    Ok(())
}

async fn options_are_read_back() -> io::Result<()> {
    let (stream, _peer) = pair().await?;
    stream.set_ttl(7)?;
    stream.set_recv_buffer_size(20_000)?;
    stream.set_send_buffer_size(50_000)?;
    assert_eq!(stream.ttl()?, 7);
    assert!((20_000..=40_000).contains(&stream.recv_buffer_size()?));
    assert!((50_000..=100_000).contains(&stream.send_buffer_size()?));

    let socket = UdpSocket::bind(LOOPBACK)?;
    assert_eq!((socket.broadcast()?, socket.multicast_loop()?), (false, true));
    socket.set_broadcast(true)?;
    socket.set_multicast_loop(false)?;
    socket.set_ttl(8)?;
    socket.set_multicast_ttl(9)?;
    assert_eq!((socket.broadcast()?, socket.multicast_loop()?), (true, false));
    assert_eq!((socket.ttl()?, socket.multicast_ttl()?), (8, 9));
    Ok(())
}

async fn multicast_group_is_joined_and_left() -> io::Result<()> {
    let (socket, group) = (UdpSocket::bind(LOOPBACK)?, Ipv4Addr::new(239, 255, 0, 1));
    socket.join_multicast_v4(group, Ipv4Addr::LOCALHOST)?;
    socket.leave_multicast_v4(group, Ipv4Addr::LOCALHOST)?;
    assert!(socket.leave_multicast_v4(group, Ipv4Addr::LOCALHOST).is_err());
    Ok(())
}

#[cfg(unix)]
async fn port_is_shared_only_by_those_who_ask() -> io::Result<()> {
    let mut sharing = BindOptions::new();
    let (listener, socket) = (sharing.reuse_port(true).listen(LOOPBACK)?, sharing.udp(LOOPBACK)?);
    sharing.listen(listener.local_addr()?)?;
    sharing.udp(socket.local_addr()?)?;
    assert_eq!(
        error_kind(lapio::net::TcpListener::bind(listener.local_addr()?)),
        ErrorKind::AddrInUse
    );
    assert_eq!(error_kind(UdpSocket::bind(socket.local_addr()?)), ErrorKind::AddrInUse);
    Ok(())
}

async fn lookup_gives_addresses_for_names_and_numbers() -> io::Result<()> {
    let listener = BindOptions::new().only_v6(true).backlog(4).listen(LOOPBACK)?;
    let address = listener.local_addr()?;
    assert_eq!(lookup_host(address.to_string()).await?, [address]);
    assert!(lookup_host(("localhost", address.port())).await?.contains(&address));
    assert_eq!(error_kind(lookup_host("localhost").await), ErrorKind::InvalidInput);
    TcpStream::connect(address).await.map(drop)
}

fn both_address_families_share_a_port_in_either_order() -> io::Result<()> {
    use lapio::server::Server;
    use std::net::{Ipv6Addr, SocketAddr};
    let answers = |address: SocketAddr| std::net::TcpStream::connect(address).is_ok();
    // The system picks a port that is free in both families, and keeps it from other processes.
    let reserved = socket2::Socket::new(socket2::Domain::IPV6, socket2::Type::STREAM, None)?;
    let takes_v4_by_default = !reserved.only_v6()?;
    reserved.set_only_v6(false)?;
    reserved.set_reuse_address(cfg!(target_os = "linux"))?;
    reserved.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)).into())?;
    let wide = reserved.local_addr()?.as_socket().unwrap();
    let _reserved = cfg!(target_os = "linux").then_some(reserved);
    let v4 = SocketAddr::from((Ipv4Addr::LOCALHOST, wide.port()));

    for both in [[v4, wide], [wide, v4]] {
        let server = Server::new().listen(both[0])?.listen(both[1])?;
        assert!(server.local_addrs() == both && answers(v4));
        drop(server);
        let mut options = BindOptions::new();
        options.beside(&both);
        let _listeners = [options.listen_std(both[0])?, options.listen_std(both[1])?];
        assert!(answers(v4));
    }
    let _alone = Server::new().listen(wide)?;
    assert_eq!(answers(v4), takes_v4_by_default);
    Ok(())
}
