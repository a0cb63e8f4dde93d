//! Addresses, partitions, crashes as a peer sees them, and datagrams.

use crate::support::{HOUR, SECOND, on, outcomes, stream_to_peer};
use lapio::net::{BindOptions, Keepalive, TcpListener, TcpStream, UdpSocket};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::{sleep, timeout};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

async fn hold(_stream: TcpStream) {
    std::future::pending().await
}

async fn echo(stream: TcpStream) {
    while let Ok(data) = stream.recv_exact(1).await {
        drop(stream.send(data));
    }
}

fn kind<T>(result: io::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[test]
fn hosts_have_names_addresses_and_loopbacks_of_their_own() {
    Simulator::new().check(0..10, async || {
        let (main, other) = (Host::current(), Host::new("other"));
        let public = TcpListener::bind("0.0.0.0:80").unwrap();
        let _private = TcpListener::bind("localhost:81").unwrap();
        assert_eq!(kind(TcpListener::bind("127.0.0.1:80")), Some(ErrorKind::AddrInUse));
        assert_eq!(kind(TcpListener::bind("other:82")), Some(ErrorKind::AddrNotAvailable));
        let reached = on(other, async || {
            for (address, error) in [
                ("main:81", ErrorKind::ConnectionRefused),
                ("localhost:80", ErrorKind::ConnectionRefused),
                ("nobody:80", ErrorKind::NotFound),
            ] {
                assert_eq!(kind(TcpStream::connect(address).await), Some(error), "{address}");
            }
            TcpStream::connect("main:80").await?.peer_addr()
        });
        assert_eq!(reached.await, (main.ip(), 80).into());
        assert_eq!(public.accept().await.unwrap().1.ip(), other.ip());
    });
}

#[test]
fn message_arrives_in_pieces_of_many_sizes() {
    let first_pieces = outcomes(Simulator::new(), async || {
        let (_, stream) = stream_to_peer(async |stream| drop(stream.send(vec![0; 1000]))).await;
        stream.recv().await.unwrap().len()
    });
    assert!(first_pieces.len() > 10 && first_pieces.contains(&1000), "{first_pieces:?}");
}

#[test]
fn crash_sends_no_fin_and_the_rebooted_host_resets() {
    Simulator::new().check(0..20, async || {
        let (peer, stream) = stream_to_peer(hold).await;
        sleep(SECOND).await;
        peer.crash();
        assert!(timeout(HOUR, stream.recv()).await.is_err());
        peer.spawn(async || ());
        stream.send("still there?").await.unwrap();
        assert_eq!(kind(stream.recv().await), Some(ErrorKind::ConnectionReset));
    });
}

#[test]
fn host_that_stays_down_times_out_sends_and_connects() {
    Simulator::new().check(0..20, async || {
        let (peer, stream) = stream_to_peer(hold).await;
        peer.crash();
        stream.send("hello").await.unwrap();
        assert_eq!(kind(stream.recv().await), Some(ErrorKind::TimedOut));
        assert_eq!(kind(TcpStream::connect("peer:80").await), Some(ErrorKind::TimedOut));
    });
}

#[test]
fn keepalive_notices_a_crash() {
    Simulator::new().check(0..20, async || {
        let (peer, stream) = stream_to_peer(hold).await;
        let keepalive = Keepalive { idle: SECOND, interval: SECOND, probes: 3 };
        stream.set_keepalive(Some(keepalive)).unwrap();
        peer.crash();
        let result = timeout(5 * SECOND, stream.recv()).await.unwrap();
        assert_eq!(kind(result), Some(ErrorKind::TimedOut));
    });
}

#[test]
fn partition_holds_bytes_until_it_heals() {
    Simulator::new().check(0..20, async || {
        let (peer, stream) = stream_to_peer(echo).await;
        peer.partition(Host::current());
        stream.send("hello").await.unwrap();
        assert!(timeout(60 * SECOND, stream.recv()).await.is_err());
        Host::current().heal(peer);
        assert_eq!(stream.recv_exact(5).await.unwrap(), b"hello");
    });
}

#[test]
fn resets_partitions_and_stalls_come_by_chance() {
    let round_trips = |faults| {
        outcomes(Simulator::new(), async || {
            let (_, stream) = stream_to_peer(echo).await;
            sim::set_faults(faults);
            drop(stream.send("x"));
            timeout(SECOND / 100, stream.recv()).await.map(kind).map_err(drop)
        })
    };
    assert_eq!(round_trips(Faults::NONE), [Ok(None)].into());
    let reset = Ok(Some(ErrorKind::ConnectionReset));
    assert_eq!(round_trips(Faults::NONE.resets(0.3)), [Ok(None), reset].into());
    assert_eq!(round_trips(Faults::NONE.partitions(0.3)), [Ok(None), Err(())].into());
    assert_eq!(round_trips(Faults::NONE.stalls(0.3)), [Ok(None), Err(())].into());
}

#[test]
fn datagrams_are_lost_doubled_and_overtaken_only_under_faults() {
    let scenario = async || {
        let (socket, to) = (UdpSocket::bind("0.0.0.0:53").unwrap(), Host::current().ip());
        Host::new("sender").spawn(async move || {
            let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
            drop(["a", "b"].map(|message| socket.send_to(message, (to, 53).into())));
        });
        let mut received = String::new();
        while let Ok(datagram) = timeout(SECOND, socket.recv_from()).await {
            received.push(datagram.unwrap().0[0].into());
        }
        received
    };
    assert_eq!(outcomes(Simulator::new(), scenario), ["ab".to_owned()].into());
    let faulty = outcomes(Simulator::new().faults(Faults::NONE.datagram_errors(0.5)), scenario);
    assert!(["ab", "a", "aba", "ba"].iter().all(|&fate| faulty.contains(fate)), "{faulty:?}");
}

#[test]
fn sockets_that_share_a_port_each_get_all_datagrams_of_some_senders() {
    Simulator::new().check(0..10, async || {
        let bind = || BindOptions::new().reuse_port(true).udp("127.0.0.1:53").unwrap();
        let sockets = [bind(), bind()];
        for number in 0..64 {
            let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
            for _ in 0..3 {
                sender.send_to(vec![number], sockets[0].local_addr().unwrap()).await.unwrap();
            }
        }
        for socket in sockets {
            let mut counts = [0; 64];
            while let Ok(datagram) = timeout(SECOND, socket.recv_from()).await {
                counts[usize::from(datagram.unwrap().0[0])] += 1;
            }
            assert_eq!(BTreeSet::from(counts), [0, 3].into());
        }
    });
}

#[test]
#[cfg(unix)]
fn unix_sockets_and_pipes_deliver_everything_and_then_end() {
    use lapio::net::{UnixDatagram, UnixListener, UnixStream};

    Simulator::new().faults(Faults::COMMON).check(0..20, async || {
        let data = crate::support::pattern(1, 300_000);
        let listener = UnixListener::bind("/socket").unwrap();
        let near = UnixStream::connect("/socket").await.unwrap();
        let (reader, writer) = lapio::pipe::new().unwrap();
        drop((near.send(data.clone()), writer.send(data.clone()), near, writer));
        let far = listener.accept().await.unwrap().0;
        assert!(far.recv_exact(data.len()).await.unwrap()[..] == data[..]);
        assert!(reader.recv_exact(data.len()).await.unwrap()[..] == data[..]);
        assert!(far.recv().await.unwrap().is_empty() && reader.recv().await.unwrap().is_empty());
        assert_eq!(kind(far.send("late").await), Some(ErrorKind::BrokenPipe));

        let (one, other) = UnixDatagram::pair().unwrap();
        one.send("whole").await.unwrap();
        assert_eq!(other.recv_from().await.unwrap().0, b"whole");
    });
}
