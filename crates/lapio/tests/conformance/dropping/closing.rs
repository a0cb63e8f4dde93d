//! Closing or dropping a stream flushes, sends FIN and lingers; `abort` does none of that.

use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::Instant;

use lapio::net::TcpStream;
use lapio::time::{self, sleep};

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(unused_connection_ends_cleanly_even_if_it_was_greeted),
        Case::task(close_is_done_once_all_is_sent),
        Case::task(drop_flushes_and_sends_fin),
        Case::task(stream_stays_open_until_its_last_handle_is_dropped),
        Case::task(unread_input_does_not_cut_the_output_short),
        Case::task(input_is_discarded_while_flushing),
        Case::task(input_that_arrives_after_the_close_does_not_cut_the_output_short),
        Case::plain(lingering_ends_when_all_is_acknowledged).real_os(),
        Case::plain(lingering_ends_when_the_peer_closes).real_os(),
        Case::plain(lingering_ends_after_the_linger_time).real_os(),
        Case::plain(lingering_ends_though_the_peer_keeps_talking).real_os(),
        Case::task(close_fails_if_the_peer_never_reads),
        Case::task(abort_ends_everything_at_once),
        Case::task(dropped_connect_closes_what_it_made).real_os(),
    ]
}

async fn close_is_done_once_all_is_sent() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    drop(near.send(pattern(1, LARGE)));
    let mut close = near.close();
    assert!(stays_pending(&mut close).await);
    assert_bytes(&recv_to_end(&far).await?, &pattern(1, LARGE));
    close.await
}

async fn drop_flushes_and_sends_fin() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    drop(near.send(pattern(1, LARGE)));
    drop(near);
    sleep(MOMENT).await;
    assert_bytes(&recv_to_end(&far).await?, &pattern(1, LARGE));
    Ok(())
}

async fn stream_stays_open_until_its_last_handle_is_dropped() -> io::Result<()> {
    let (near, far) = pair().await?;
    let clone = near.clone();
    drop(near);
    let mut end = far.recv();
    assert!(stays_pending(&mut end).await);
    drop(clone);
    assert_bytes(&end.await?, b"");
    Ok(())
}

/// A bare `close(2)` with input unread sends a reset, and throws away what the socket has yet to deliver.
async fn unread_input_does_not_cut_the_output_short() -> io::Result<()> {
    for explicit in [true, false] {
        let (near, far) = narrow_pair().await?;
        far.send("never read").await?;
        drop(near.send(pattern(1, LARGE)));
        if explicit {
            drop(near.close());
        } else {
            drop(near);
        }
        assert_bytes(&recv_to_end(&far).await?, &pattern(1, LARGE));
    }
    Ok(())
}

/// A peer that writes all of its request before it reads would otherwise deadlock with the flush.
async fn input_is_discarded_while_flushing() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    near.set_linger(NEVER);
    drop(near.send(pattern(1, LARGE)));
    drop(near);
    far.send(pattern(2, LARGE)).await?;
    assert_bytes(&recv_to_end(&far).await?, &pattern(1, LARGE));
    Ok(())
}

/// More than the peer's socket holds, and little enough for the sender's socket to hold the rest.
const UNACKNOWLEDGED: usize = 300_000;

async fn input_that_arrives_after_the_close_does_not_cut_the_output_short() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    near.set_send_buffer_size(UNACKNOWLEDGED)?;
    drop(near.send(pattern(1, UNACKNOWLEDGED)));
    drop(near);
    for _ in 0..3 {
        sleep(MOMENT).await;
        far.send("more").await?;
    }
    assert_bytes(&recv_to_end(&far).await?, &pattern(1, UNACKNOWLEDGED));
    Ok(())
}

fn lingering_ends_when_all_is_acknowledged() -> io::Result<()> {
    let (stream, mut peer) = lapio::run(std_pair())?;
    stream.set_linger(NEVER);
    peer.write_all(b"never read")?;
    drop(stream.send(pattern(1, LARGE)));
    drop(stream);
    let reader = thread::spawn(move || (read_to_end(&peer), peer));
    lapio::drain();
    let (received, _still_open) = reader.join().unwrap();
    assert_bytes(&received?, &pattern(1, LARGE));
    Ok(())
}

fn lingering_ends_when_the_peer_closes() -> io::Result<()> {
    for len in [UNACKNOWLEDGED, LARGE] {
        let (stream, peer) = lapio::run(std_pair())?;
        stream.set_linger(NEVER);
        drop(stream.send(pattern(1, len)));
        drop(stream);
        let closer = thread::spawn(move || {
            thread::sleep(MOMENT);
            drop(peer);
        });
        lapio::drain();
        closer.join().unwrap();
        assert_eq!(lapio::runtime::metrics().requests_in_flight, 0);
    }
    Ok(())
}

fn lingering_ends_after_the_linger_time() -> io::Result<()> {
    let (stream, peer) = lapio::run(std_pair())?;
    stream.set_linger(3 * MOMENT);
    let start = Instant::now();
    drop(stream.send(pattern(1, LARGE)));
    drop(stream);
    lapio::drain();
    assert!(start.elapsed() >= 3 * MOMENT);
    assert!(read_to_end(&peer).is_err(), "half a message ended cleanly");
    Ok(())
}

fn lingering_ends_though_the_peer_keeps_talking() -> io::Result<()> {
    let (stream, mut peer) = lapio::run(std_pair())?;
    stream.set_linger(3 * MOMENT);
    drop(stream.send(pattern(1, UNACKNOWLEDGED)));
    drop(stream);
    let talker = thread::spawn(move || while peer.write_all(&[0; 4096]).is_ok() {});
    lapio::drain();
    talker.join().unwrap();
    Ok(())
}

async fn close_fails_if_the_peer_never_reads() -> io::Result<()> {
    let (near, _far) = narrow_pair().await?;
    near.set_linger(3 * MOMENT);
    let start = time::now();
    let (send, close) = (near.send(pattern(1, LARGE)), near.close());
    assert_eq!(error_kind(close.await), ErrorKind::TimedOut);
    assert!(time::now() - start >= 3 * MOMENT);
    assert!(send.await.is_err());
    Ok(())
}

async fn abort_ends_everything_at_once() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    near.set_linger(NEVER);
    let (send, recv) = (lapio::spawn(near.send(pattern(1, LARGE))), lapio::spawn(near.recv()));
    sleep(MOMENT).await;
    near.abort();
    assert!(send.await.unwrap().is_err() && recv.await.unwrap().is_err());
    assert!(near.send("later").await.is_err() && near.recv().await.is_err());
    // `near` is still held: the reset must not wait for the last handle.
    assert_eq!(error_kind(recv_to_end(&far).await), ErrorKind::ConnectionReset);
    Ok(())
}

async fn dropped_connect_closes_what_it_made() -> io::Result<()> {
    let listener = std::net::TcpListener::bind(LOOPBACK)?;
    for turn_first in [false, true] {
        let connect = TcpStream::connect(listener.local_addr()?);
        let peer = TcpStream::from_std(listener.accept()?.0)?;
        if turn_first {
            sleep(MILLISECOND).await;
        }
        drop(connect);
        assert!(peer.recv().await.map_or(true, |bytes| bytes.is_empty()));
    }
    Ok(())
}

async fn unused_connection_ends_cleanly_even_if_it_was_greeted() -> io::Result<()> {
    for greeting in ["", "220 ready"] {
        let (client, server) = pair().await?;
        server.send(greeting).await?;
        lapio::time::sleep(MOMENT).await;
        client.close().await?;
        assert_bytes(&server.recv().await?, b"");
    }
    Ok(())
}
