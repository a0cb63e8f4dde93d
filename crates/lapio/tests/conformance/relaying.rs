//! `relay` passes on bytes, ends and failures, and dropping it loses nothing.

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_lite::future::zip;
use lapio::net::{Splice, TcpStream, relay, splice};
use lapio::task::JoinHandle;
use lapio::time::{now, sleep, timeout};

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(each_direction_ends_on_its_own),
        Case::task(relay_that_is_dropped_again_and_again_loses_nothing),
        Case::task(splice_moves_no_more_than_it_is_told_and_keeps_the_order),
        Case::task(relays_of_one_loop_never_mix_their_bytes),
        Case::task(reset_within_a_flood_reaches_the_other_peer_as_a_reset),
        Case::task(silence_and_a_stalled_reader_are_idle_but_a_trickle_is_not),
        #[cfg(unix)]
        Case::task(tcp_is_relayed_to_a_unix_stream),
        #[cfg(target_os = "linux")]
        Case::task(urgent_data_does_not_stall_a_flood).real_os(),
    ]
}

type Relaying = JoinHandle<io::Result<(u64, u64)>>;

/// The two peers of a relay.
async fn relayed(idle: Duration) -> io::Result<(TcpStream, TcpStream, Relaying)> {
    let ((client, front), (back, server)) = (pair().await?, narrow_pair().await?);
    Ok((client, server, lapio::spawn(async move { relay(&front, &back, idle).await })))
}

async fn each_direction_ends_on_its_own() -> io::Result<()> {
    let (client, server, relaying) = relayed(NEVER).await?;
    for (len, from, to) in [(3 * LARGE, &client, &server), (LARGE, &server, &client)] {
        drop((from.send(pattern(1, len)), from.shutdown_write()));
        assert_bytes(&recv_to_end(to).await?, &pattern(1, len));
    }
    assert_eq!(relaying.await.unwrap()?, (3 * LARGE as u64, LARGE as u64));
    Ok(())
}

async fn relay_that_is_dropped_again_and_again_loses_nothing() -> io::Result<()> {
    let ((client, front), (back, server)) = (pair().await?, narrow_pair().await?);
    assert_eq!(error_kind(relay(&front, &front.clone(), NEVER).await), ErrorKind::InvalidInput);
    // What has been received and put back goes first.
    front.unread("head");
    drop((client.send(pattern(1, 4 * LARGE)), client.shutdown_write()));
    // The server stays open, so that the relay never ends by itself.
    let reader = server.clone();
    let received = lapio::spawn(async move { recv_to_end(&reader).await });
    let mut random = Random(1);
    for _ in 0..10_000 {
        let patience = Duration::from_micros(random.below(300));
        assert!(timeout(patience, relay(&front, &back, NEVER)).await.is_err());
        match front.recv_at_most(100).await? {
            bytes if bytes.is_empty() => break,
            bytes => back.send(bytes).await?,
        }
    }
    drop(back.send(recv_to_end(&front).await?));
    drop(back);
    assert_bytes(&received.await.unwrap()?, &[b"head", &pattern(1, 4 * LARGE)[..]].concat());
    Ok(())
}

async fn splice_moves_no_more_than_it_is_told_and_keeps_the_order() -> io::Result<()> {
    let ((client, front), (back, server)) = (pair().await?, narrow_pair().await?);
    let content = pattern(1, 2 * LARGE);
    drop((client.send(content.clone()), client.send("next")));
    let received = lapio::spawn(async move { recv_to_end(&server).await });
    let (mut left, mut random) = (content.len(), Random(1));
    while left > 0 {
        match splice(&front, &back, left.min(1 + random.below(300_000) as usize)) {
            Splice::Moved { count, .. } => left -= count,
            Splice::AwaitsInput(wait) | Splice::AwaitsRoom(wait) if random.below(4) > 0 => {
                wait.await?
            }
            // Its wait is dropped, and a send that is not awaited comes before the next.
            _ => {
                let bytes = front.recv_at_most(left.min(1000)).await?;
                left -= bytes.len();
                drop(back.send(bytes));
            }
        }
    }
    drop(back);
    assert_bytes(&front.recv_exact(4).await?, b"next");
    assert_bytes(&received.await.unwrap()?, &content);
    Ok(())
}

async fn relays_of_one_loop_never_mix_their_bytes() -> io::Result<()> {
    let flow = async |seed: u64| {
        let (client, server, _relaying) = relayed(NEVER).await?;
        drop((client.send(pattern(seed, LARGE)), client.shutdown_write()));
        let first = server.recv_exact(LARGE / 2).await?;
        if seed.is_multiple_of(2) {
            server.abort();
        } else {
            assert_bytes(
                &[&first, &recv_to_end(&server).await?[..]].concat(),
                &pattern(seed, LARGE),
            );
        }
        client.abort();
        io::Result::Ok(())
    };
    for task in (0..6).map(|seed| lapio::spawn(flow(seed))).collect::<Vec<_>>() {
        task.await.unwrap()?;
    }
    Ok(())
}

async fn reset_within_a_flood_reaches_the_other_peer_as_a_reset() -> io::Result<()> {
    for is_by_sender in [true, false] {
        let (client, server, relaying) = relayed(NEVER).await?;
        drop(client.send(pattern(1, 24 * LARGE)));
        server.recv_exact(LARGE).await?;
        let (leaving, staying) = if is_by_sender { (client, server) } else { (server, client) };
        leaving.abort();
        assert!(recv_to_end(&staying).await.is_err());
        assert!(relaying.await.unwrap().is_err());
    }
    Ok(())
}

async fn silence_and_a_stalled_reader_are_idle_but_a_trickle_is_not() -> io::Result<()> {
    const IDLE: Duration = Duration::from_millis(400);
    for flood in [0, 8 * LARGE] {
        let (client, server, relaying) = relayed(IDLE).await?;
        let trickle_ends = now() + IDLE * 3 / 2;
        let mut last_moved = now();
        while now() < trickle_ends {
            sleep(MOMENT).await;
            last_moved = now();
            server.send("x").await?;
            assert_bytes(&client.recv().await?, b"x");
        }
        drop(client.send(vec![0; flood]));
        assert_eq!(error_kind(relaying.await.unwrap()), ErrorKind::TimedOut);
        assert!(now() - last_moved >= IDLE);
        let (one, other) = zip(recv_to_end(&client), recv_to_end(&server)).await;
        assert!(one.is_err() && other.is_err());
    }
    Ok(())
}

#[cfg(unix)]
async fn tcp_is_relayed_to_a_unix_stream() -> io::Result<()> {
    let ((client, front), (back, server)) = (pair().await?, lapio::net::UnixStream::pair()?);
    let relaying = lapio::spawn(async move { relay(&front, &back, NEVER).await });
    drop((client.send(pattern(1, LARGE)), client.shutdown_write()));
    drop((server.send(pattern(2, LARGE)), server.shutdown_write()));
    let (up, down) = zip(server.recv_exact(LARGE), recv_to_end(&client)).await;
    assert_bytes(&up?, &pattern(1, LARGE));
    assert_bytes(&down?, &pattern(2, LARGE));
    assert_bytes(&server.recv().await?, b"");
    relaying.await.unwrap().map(drop)
}

/// `splice` stops at the urgent mark, which only a receive gets past.
#[cfg(target_os = "linux")]
async fn urgent_data_does_not_stall_a_flood() -> io::Result<()> {
    let ((front, mut client), (back, server)) = (std_pair().await?, pair().await?);
    let _relaying = lapio::spawn(async move { relay(&front, &back, NEVER).await });
    let sender = std::thread::spawn(move || {
        io::Write::write_all(&mut client, &pattern(1, LARGE))?;
        socket2::SockRef::from(&client).send_out_of_band(b"!")?;
        io::Write::write_all(&mut client, &pattern(2, LARGE))
    });
    assert_bytes(&recv_to_end(&server).await?, &[pattern(1, LARGE), pattern(2, LARGE)].concat());
    sender.join().unwrap()
}
