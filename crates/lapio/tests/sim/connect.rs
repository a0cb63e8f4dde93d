//! Racing addresses, and binding before a connect.

use crate::support::SECOND;
use lapio::net::{BindOptions, TcpListener, TcpStream};
use lapio::sim::{Host, Simulator};
use lapio::time::{now, sleep};
use std::io::ErrorKind;
use std::net::SocketAddr;

fn silent_address() -> SocketAddr {
    let host = Host::new("silent");
    host.partition(Host::current());
    (host.ip(), 80).into()
}

#[test]
fn each_silent_address_costs_one_head_start_however_many_there_are() {
    Simulator::new().check(0..20, async || {
        let (silent, live) = (silent_address(), TcpListener::bind("127.0.0.1:80").unwrap());
        for count in [1, 20] {
            let mut addresses = vec![silent; count as usize];
            addresses.push(live.local_addr().unwrap());
            let start = now();
            let stream = TcpStream::connect(&addresses[..]).await.unwrap();
            assert_eq!(stream.peer_addr().ok(), live.local_addr().ok());
            let head_starts = SECOND / 4 * count;
            assert!((head_starts..head_starts + SECOND).contains(&(now() - start)));
        }
    });
}

#[test]
fn slow_address_still_wins_after_the_later_ones_have_failed() {
    Simulator::new().check(0..20, async || {
        let (main, far) = (Host::current(), Host::new("far"));
        let _serving = far.spawn(async || {
            let _listener = TcpListener::bind("0.0.0.0:80");
            std::future::pending::<()>().await
        });
        sleep(SECOND).await;
        main.set_link(far, SECOND, 1 << 20);
        let addresses: [SocketAddr; 2] = [(far.ip(), 80).into(), (main.ip(), 80).into()];
        let stream = TcpStream::connect(&addresses[..]).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), addresses[0]);
    });
}

#[test]
fn connect_that_is_dropped_in_a_batch_reaches_nobody() {
    Simulator::new().check(0..20, async || {
        let listener = TcpListener::bind("127.0.0.1:80").unwrap();
        lapio::batch(|| drop(TcpStream::connect(&[listener.local_addr().unwrap(); 3][..])));
        assert!(lapio::time::timeout(SECOND * 5, listener.accept()).await.is_err());
    });
}

#[test]
fn source_is_seen_by_the_peer_and_must_be_this_hosts_and_free() {
    Simulator::new().check(0..20, async || {
        let (here, listener) = (Host::current().ip(), TcpListener::bind("0.0.0.0:80").unwrap());
        let from = |source: SocketAddr| BindOptions::new().connect_from(source, (here, 80));
        let _client = from((here, 700).into()).await.unwrap();
        assert_eq!(listener.accept().await.unwrap().1, (here, 700).into());
        for (source, error) in [
            ((here, 700), ErrorKind::AddrNotAvailable),
            ((here, 80), ErrorKind::AddrInUse),
            ((Host::new("other").ip(), 0), ErrorKind::AddrNotAvailable),
        ] {
            assert_eq!(from(source.into()).await.unwrap_err().kind(), error);
        }
    });
}
