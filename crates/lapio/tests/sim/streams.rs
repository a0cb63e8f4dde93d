//! lapio's promises for streams, under every fault.

use crate::support::{HOUR, pattern, pause, stream_to_peer};
use lapio::fs::File;
use lapio::net::{TcpListener, TcpStream};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::{sleep, timeout};
use lapio::{Buf, BufMut};
use std::io;
use std::time::Duration;

/// Sends `data` in every way that there is, awaiting some of the sends and dropping the others.
async fn send_carelessly(stream: &TcpStream, file: &File, data: &Buf) {
    let mut sent = 0;
    while sent < data.len() {
        let len = (sim::random(1..9000) as usize).min(data.len() - sent);
        let mut piece = data.slice(sent..sent + len);
        stream.set_coalescing(sim::random(0..3) > 0);
        let send = match sim::random(0..4) {
            0 => stream.send_file(file, sent as u64, len as u64),
            1 => stream.send_vectored([piece.split_to(len / 2), piece]),
            2 => lapio::batch(|| (stream.send(piece.split_to(len / 2)), stream.send(piece)).1),
            _ => stream.send(piece),
        };
        sent += len;
        if sim::random(0..2) == 0 {
            drop(timeout(Duration::from_micros(sim::random(0..500)), send).await);
        }
    }
}

/// Receives to the end in every way that there is, giving up on many of the receives.
async fn receive_impatiently(stream: &TcpStream, received: &mut Vec<u8>) -> io::Result<()> {
    let mut patience = Duration::from_micros(50);
    while patience < HOUR {
        let (way, len) = (sim::random(0..4), sim::random(1..5000) as usize);
        let receive = async {
            match way {
                0 => stream.recv_exact(len).await,
                1 => stream.recv_until("\x01", 1 << 20).await,
                2 => stream.recv_into(BufMut::with_capacity(len)).await.map(BufMut::freeze),
                _ => stream.recv().await,
            }
        };
        match timeout(patience, receive).await {
            Ok(Ok(data)) if data.is_empty() => return Ok(()),
            Ok(Ok(data)) => {
                received.extend_from_slice(&data);
                patience = Duration::from_micros(50);
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof && way < 2 => {}
            Ok(Err(error)) => return Err(error),
            Err(_) => patience *= 4,
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Sends bytes each way between two hosts, one of which may crash. Says if both got them all.
pub async fn transfer() -> bool {
    let (listener, peer) = (TcpListener::bind("0.0.0.0:80").unwrap(), Host::new("peer"));
    let data = Buf::from(pattern(1, sim::random(0..40_000) as usize));
    let exchange = async |stream: TcpStream, data: Buf| {
        let file = File::create("/data").await;
        let written = async |file: &File| file.write_at(0, data.clone()).await;
        let file = match file {
            Ok(file) if written(&file).await.is_ok() => file,
            _ => {
                stream.abort();
                return false;
            }
        };
        drop(stream.set_send_buffer_size(sim::random(1000..30_000) as usize));
        drop(stream.set_recv_buffer_size(sim::random(1000..30_000) as usize));
        let (out, expected) = (stream.clone(), data.clone());
        let sender = lapio::spawn(async move {
            send_carelessly(&out, &file, &data).await;
            drop(out.shutdown_write());
        });
        let mut received = Vec::new();
        let end = receive_impatiently(&stream, &mut received).await;
        assert!(expected.starts_with(&received), "wrong bytes");
        assert!(end.is_err() || received.len() == expected.len(), "a cut stream ended cleanly");
        sender.await.unwrap();
        end.is_ok()
    };
    let theirs = data.clone();
    let far = peer.spawn(async move || {
        let stream = TcpStream::connect("main:80").await.ok()?;
        Some(exchange(stream, theirs).await)
    });
    let Ok(Ok((stream, _))) = timeout(HOUR, listener.accept()).await else { return false };
    if sim::random(0..8) == 0 {
        lapio::spawn(async move {
            pause(5000).await;
            if sim::random(0..2) == 0 {
                peer.crash()
            } else {
                peer.kill()
            }
            peer.spawn(async || ());
        });
    }
    let is_whole = exchange(stream, data).await & (far.await == Some(Some(true)));
    sleep(HOUR).await;
    is_whole
}

#[test]
fn stream_gives_the_right_bytes_and_ends_cleanly_only_after_all_of_them() {
    let harsher = Faults::COMMON.one_way_partitions(0.01).slow_links(0.02).pauses(0.002);
    Simulator::new().faults(Faults::COMMON).check(0..300, async || {
        if sim::random(0..2) == 0 {
            sim::set_faults(harsher.clock_jumps(0.01).clock_drifts(0.01));
        }
        transfer().await;
        let left = lapio::runtime::metrics();
        assert_eq!((left.requests_in_flight, left.timers), (0, 0));
    });
}

#[test]
fn transfers_under_faults_both_succeed_and_fail() {
    let ends = crate::support::outcomes(Simulator::new().faults(Faults::COMMON), transfer);
    assert_eq!(ends, [false, true].into());
}

#[test]
fn each_host_has_its_own_standard_output() {
    let received = Simulator::new().run(1, async || {
        lapio::stdio::stdout().unwrap().send("").await.unwrap();
        let (_, stream) = crate::support::stream_to_peer(async |stream| {
            drop(lapio::stdio::stdout().unwrap().send("\n"));
            lapio::stdio::stderr().unwrap().send("").await.unwrap();
            stream.send("for the peer").await.unwrap();
        })
        .await;
        stream.recv_until("peer", 100).await.unwrap().to_vec()
    });
    assert_eq!(received.unwrap(), b"for the peer");
}

#[test]
fn dropped_stream_delivers_all_that_was_sent_to_a_slow_peer_that_keeps_talking() {
    let slow = Faults::NONE.stalls(0.05).slow_links(0.05).clock_drifts(0.02).clock_jumps(0.02);
    Simulator::new().faults(slow).check(0..300, async || {
        let len = sim::random(0..6000) as usize;
        let (_, stream) = stream_to_peer(async move |stream| {
            drop(stream.set_send_buffer_size(sim::random(500..4000) as usize));
            pause(1000).await;
            drop(stream.send(pattern(2, len)));
        })
        .await;
        stream.set_recv_buffer_size(sim::random(500..4000) as usize).unwrap();
        let mut received = Vec::new();
        while received.len() < len {
            drop(stream.send("never read"));
            pause(2000).await;
            let data = stream.recv().await.unwrap();
            assert!(!data.is_empty(), "it ended after {} bytes of {len}", received.len());
            received.extend_from_slice(&data);
        }
        assert!(received == pattern(2, len), "wrong bytes");
    });
}
