//! The promises, for UDP.

use crate::harness::Case;
use crate::support::*;
use lapio::net::UdpSocket;
use lapio::time::timeout;
use std::io::{self, ErrorKind};
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(send_starts_at_the_call),
        Case::task(datagrams_keep_their_bounds_and_their_sender),
        Case::task(receives_are_served_in_call_order),
        Case::task(datagram_that_is_new_to_the_inbox_comes_with_a_new_turn),
        Case::task(receives_that_time_out_lose_no_datagram),
        Case::task(overtaken_receive_leaves_its_datagram),
        Case::task(batched_sends_go_out_in_order_even_after_a_drop),
        Case::task(failed_send_fails_no_other),
        Case::task(datagram_over_the_queue_limit_is_refused_alone),
        Case::task(refusal_by_the_peer_does_not_stick),
        Case::task(close_fails_receives_and_frees_the_port),
        Case::task(std_socket_goes_in_and_out_with_its_datagrams),
        Case::plain(run_does_not_wait_for_a_receive),
    ]
}

fn connected() -> io::Result<(UdpSocket, UdpSocket)> {
    let (near, far) = (UdpSocket::bind(LOOPBACK)?, UdpSocket::bind(LOOPBACK)?);
    near.connect(far.local_addr()?)?;
    assert_eq!(near.peer_addr()?, far.local_addr()?);
    Ok((near, far))
}

fn send_starts_at_the_call() -> io::Result<()> {
    let (socket, peer) = (UdpSocket::bind(LOOPBACK)?, std::net::UdpSocket::bind(LOOPBACK)?);
    let send = socket.send_to("now", peer.local_addr()?);
    assert_eq!(peer.recv(&mut [0; 10])?, 3);
    send.wait()
}

async fn datagrams_keep_their_bounds_and_their_sender() -> io::Result<()> {
    let (near, far) = connected()?;
    far.set_recv_buffer_size(256 << 10)?;
    near.set_send_buffer_size(128 << 10)?;
    for len in [1, 0, 1500, 65_507, 0, 2] {
        near.send(pattern(1, len)).await?;
        let (datagram, sender) = far.recv_from().await?;
        assert_bytes(&datagram, &pattern(1, len));
        assert_eq!(sender, near.local_addr()?);
    }
    Ok(())
}

async fn datagram_that_is_new_to_the_inbox_comes_with_a_new_turn() -> io::Result<()> {
    let (near, far) = connected()?;
    for _ in 0..4 {
        let checked = lapio::runtime::turn();
        near.send("request").await?;
        far.recv_many().await?;
        assert!(lapio::runtime::turn() > checked);
    }
    Ok(())
}

async fn receives_are_served_in_call_order() -> io::Result<()> {
    let (near, far) = connected()?;
    let receives: Vec<_> = (0..20).map(|_| far.recv()).collect();
    (0..20).for_each(|number| drop(near.send(vec![number])));
    for (number, receive) in receives.into_iter().enumerate().rev() {
        assert_eq!(receive.await?, [number as u8]);
    }
    Ok(())
}

async fn receives_that_time_out_lose_no_datagram() -> io::Result<()> {
    let (near, far) = connected()?;
    for number in 0..200 {
        assert!(timeout(Duration::ZERO, far.recv()).await.is_err());
        let dropped = far.recv();
        near.send(vec![number]).await?;
        if number % 2 == 0 {
            lapio::task::yield_now().await;
        }
        drop(dropped);
        assert_eq!(far.recv().await?, [number]);
    }
    Ok(())
}

async fn overtaken_receive_leaves_its_datagram() -> io::Result<()> {
    let (near, far) = connected()?;
    let (first, second) = (far.recv(), far.recv());
    drop((near.send("one"), near.send("two")));
    assert_eq!(second.await?, b"two");
    drop(first);
    assert_eq!(far.recv().await?, b"one");
    Ok(())
}

async fn batched_sends_go_out_in_order_even_after_a_drop() -> io::Result<()> {
    let (near, far) = connected()?;
    lapio::batch(|| {
        (0..20).for_each(|number| drop(near.send(vec![number])));
        assert_eq!(near.queued_bytes(), 20);
        drop(near);
    });
    for number in 0..20 {
        assert_eq!(far.recv().await?, [number]);
    }
    Ok(())
}

async fn failed_send_fails_no_other() -> io::Result<()> {
    let (near, far) = connected()?;
    assert!(near.send(vec![0; 70_000]).await.is_err());
    let (too_long, next) = lapio::batch(|| (near.send(vec![0; 70_000]), near.send("next")));
    assert!(too_long.await.is_err());
    next.await?;
    assert_eq!(near.queued_bytes(), 0);
    assert_eq!(far.recv().await?, b"next");
    Ok(())
}

async fn datagram_over_the_queue_limit_is_refused_alone() -> io::Result<()> {
    let (near, far) = connected()?;
    near.set_max_queued_bytes(5);
    let [_, refused, _] = lapio::batch(|| ["one", "three", "2"].map(|text| near.send(text)));
    assert_eq!(error_kind(refused.await), ErrorKind::QuotaExceeded);
    assert_eq!(far.recv().await?, b"one");
    assert_eq!(far.recv().await?, b"2");
    Ok(())
}

async fn refusal_by_the_peer_does_not_stick() -> io::Result<()> {
    let (near, far) = connected()?;
    // It keeps its port, but now hears only itself.
    far.connect(far.local_addr()?)?;
    let receive = near.recv();
    near.send("anyone?").await?;
    let refusal = error_kind(receive.await);
    assert!(matches!(refusal, ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset));
    far.connect(near.local_addr()?)?;
    far.send("now").await?;
    assert_eq!(near.recv().await?, b"now");
    Ok(())
}

async fn close_fails_receives_and_frees_the_port() -> io::Result<()> {
    let socket = UdpSocket::bind(LOOPBACK)?;
    let (address, clone, mut receive) = (socket.local_addr()?, socket.clone(), socket.recv());
    assert!(stays_pending(&mut receive).await);
    socket.close().await?;
    UdpSocket::bind(address)?;
    assert_eq!(error_kind(receive.await), ErrorKind::NotConnected);
    assert_eq!(error_kind(clone.send_to("late", address).await), ErrorKind::NotConnected);
    Ok(())
}

async fn std_socket_goes_in_and_out_with_its_datagrams() -> io::Result<()> {
    let socket = UdpSocket::from_std(std::net::UdpSocket::bind(LOOPBACK)?)?;
    let (peer, address) = (UdpSocket::bind(LOOPBACK)?, socket.local_addr()?);
    let (mut first, second) = (socket.recv(), socket.recv());
    assert!(stays_pending(&mut first).await);
    drop((peer.send_to("one", address), peer.send_to("two", address)));
    second.await?;
    drop(first);
    let (socket, unreceived) = socket.into_std().await?;
    assert_eq!(unreceived, [("one".into(), peer.local_addr()?)]);
    peer.send_to("three", address).await?;
    assert_eq!(socket.recv(&mut [0; 10])?, 5);
    Ok(())
}

fn run_does_not_wait_for_a_receive() -> io::Result<()> {
    let (socket, called) = (UdpSocket::bind(LOOPBACK)?, Flag::default());
    let flag = called.clone();
    lapio::run(async { socket.recv().on_complete(move |_| flag.set()) });
    assert!(!called.is_set());
    Ok(())
}
