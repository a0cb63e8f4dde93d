//! Racing addresses, and binding before a connect.

use crate::harness::Case;
use crate::support::*;
use lapio::net::{BindOptions, TcpListener, TcpStream};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(first_address_that_answers_wins_and_the_rest_are_not_tried),
        Case::task(connect_comes_from_the_address_that_was_asked_for),
        Case::task(source_that_cannot_be_used_is_an_error),
        #[cfg(target_os = "linux")]
        Case::task(silent::addresses_are_overtaken_and_their_sockets_closed),
        #[cfg(target_os = "linux")]
        Case::task(silent::dropped_race_closes_all_its_sockets),
    ]
}

fn unused_address() -> io::Result<SocketAddr> {
    std::net::TcpListener::bind(LOOPBACK)?.local_addr()
}

async fn first_address_that_answers_wins_and_the_rest_are_not_tried() -> io::Result<()> {
    let (first, second) = (TcpListener::bind(LOOPBACK)?, TcpListener::bind(LOOPBACK)?);
    let addresses = [unused_address()?, first.local_addr()?, second.local_addr()?];
    assert_eq!(TcpStream::connect(&addresses[..]).await?.peer_addr()?, addresses[1]);
    assert!(stays_pending(&mut second.accept()).await);
    assert_eq!(error_kind(TcpStream::connect(&addresses[..1]).await), ErrorKind::ConnectionRefused);
    assert_eq!(error_kind(TcpStream::connect(&addresses[..0]).await), ErrorKind::InvalidInput);
    Ok(())
}

async fn connect_comes_from_the_address_that_was_asked_for() -> io::Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    let mut sources = vec![unused_address()?];
    if cfg!(target_os = "linux") {
        sources.push(([127, 0, 0, 7], 0).into());
    }
    for source in sources {
        let by_name = ("localhost", listener.local_addr()?.port());
        let client = BindOptions::new().connect_from(source, by_name).await?;
        let seen = listener.accept().await?.1;
        assert_eq!((seen, seen.ip()), (client.local_addr()?, source.ip()));
        assert!(source.port() == 0 || seen == source);
    }
    Ok(())
}

async fn source_that_cannot_be_used_is_an_error() -> io::Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    let to = listener.local_addr()?;
    assert_eq!(error_kind(BindOptions::new().connect_from(to, to).await), ErrorKind::AddrInUse);
    let error = BindOptions::new().connect_from("[::1]:0".parse().unwrap(), to).await.unwrap_err();
    assert_eq!(error.to_string(), "there is no IPv6 address to connect to from [::1]:0");
    Ok(())
}

/// Linux ignores a client whose listener has a full backlog. Other systems refuse it.
#[cfg(target_os = "linux")]
mod silent {
    use super::*;

    fn silent_address() -> io::Result<(SocketAddr, impl Sized)> {
        let listener = BindOptions::new().backlog(0).listen_std(LOOPBACK.parse().unwrap())?;
        let address = listener.local_addr()?;
        Ok((address, (listener, std::net::TcpStream::connect(address)?)))
    }

    /// How many sockets have sent their SYN to `address`, and had no answer.
    fn connecting_to(address: SocketAddr) -> usize {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        table.matches(&format!("0100007F:{:04X} 02 ", address.port())).count()
    }

    pub async fn addresses_are_overtaken_and_their_sockets_closed() -> io::Result<()> {
        let ((silent, _kept), live) = (silent_address()?, TcpListener::bind(LOOPBACK)?);
        let addresses = [silent, unused_address()?, silent, live.local_addr()?];
        assert_eq!(TcpStream::connect(&addresses[..]).await?.peer_addr()?, live.local_addr()?);
        until("the others are closed", || connecting_to(silent) == 0).await;
        Ok(())
    }

    pub async fn dropped_race_closes_all_its_sockets() -> io::Result<()> {
        let (silent, _kept) = silent_address()?;
        let connect = TcpStream::connect(&[silent; 20][..]);
        until("two are under way", || connecting_to(silent) >= 2).await;
        drop(connect);
        until("they are closed", || connecting_to(silent) == 0).await;
        Ok(())
    }
}
