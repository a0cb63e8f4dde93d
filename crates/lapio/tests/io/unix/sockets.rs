//! The promises, for Unix-domain sockets.

use crate::harness::Case;
use crate::support::*;
use lapio::net::{UnixDatagram, UnixListener, UnixStream};
use std::io::{self, ErrorKind, Read};

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(listener_serves_its_path_and_keeps_a_dropped_accept),
        Case::task(bad_paths_get_clear_errors),
        Case::plain(send_starts_at_the_call),
        Case::task(sends_files_and_the_shutdown_keep_call_order),
        Case::task(close_with_unread_input_is_a_clean_end),
        Case::plain(run_does_not_wait_for_the_peer_to_read),
        Case::task(stream_moves_to_another_loop_with_its_bytes),
        #[cfg(target_os = "linux")]
        Case::task(connect_waits_for_room_in_the_backlog),
        Case::task(datagram_names_its_sender),
        Case::task(connected_datagrams_wait_for_room_in_order),
        Case::task(addressed_datagrams_wait_for_room_without_spinning),
        Case::task(waiting_datagrams_fail_when_the_receiver_goes),
    ]
}

async fn listener_serves_its_path_and_keeps_a_dropped_accept() -> io::Result<()> {
    let folder = Folder::new();
    let listener = UnixListener::bind(folder.path("socket"))?;
    assert_eq!(listener.local_addr()?, Some(folder.path("socket")));
    let dropped = listener.accept();
    let client = UnixStream::connect(folder.path("socket")).await?;
    lapio::time::sleep(MOMENT).await;
    drop(dropped);
    let (server, peer) = listener.accept().await?;
    assert_eq!((peer, client.peer_addr()?), (None, server.local_addr()?));
    client.send("hello\n").await?;
    assert_eq!(server.recv_until("\n", 10).await?, b"hello\n");

    let listener = UnixListener::from_std(listener.into_std().await?.0)?;
    let mut accept = listener.accept();
    assert!(stays_pending(&mut accept).await);
    listener.close();
    assert_eq!(error_kind(accept.await), ErrorKind::NotConnected);
    Ok(())
}

async fn bad_paths_get_clear_errors() -> io::Result<()> {
    let folder = Folder::new();
    let path = folder.path("socket");
    assert_eq!(error_kind(UnixStream::connect(&path).await), ErrorKind::NotFound);
    drop(UnixListener::bind(&path)?);
    assert_eq!(error_kind(UnixStream::connect(&path).await), ErrorKind::ConnectionRefused);
    let stale = UnixListener::bind(&path).unwrap_err();
    assert_eq!(stale.kind(), ErrorKind::AddrInUse);
    assert!(stale.to_string().contains("remove it"), "{stale}");
    let long = folder.path(&"x".repeat(200));
    assert_eq!(error_kind(UnixDatagram::bind(&long)), ErrorKind::InvalidInput);
    assert_eq!(error_kind(UnixListener::bind("")), ErrorKind::InvalidInput);
    Ok(())
}

fn send_starts_at_the_call() -> io::Result<()> {
    let (stream, mut peer) = std::os::unix::net::UnixStream::pair()?;
    let stream = UnixStream::from_std(stream)?;
    let send = stream.send("now");
    peer.read_exact(&mut [0; 3])?;
    send.wait()
}

async fn sends_files_and_the_shutdown_keep_call_order() -> io::Result<()> {
    let (folder, (near, far)) = (Folder::new(), UnixStream::pair()?);
    let file = folder.file("data", &pattern(2, LARGE)).await?;
    drop(near.send(pattern(1, LARGE)));
    drop(near.send_file(&file, 0, LARGE as u64));
    drop(near.send_vectored(["e", "nd"]));
    drop(near.shutdown_write());
    let expected = [pattern(1, LARGE), pattern(2, LARGE), b"end".to_vec()].concat();
    assert_bytes(&far.recv_exact(expected.len()).await?, &expected);
    assert!(far.recv().await?.is_empty());
    far.send("the other way").await?;
    assert_eq!(near.recv_exact(13).await?, b"the other way");
    Ok(())
}

async fn close_with_unread_input_is_a_clean_end() -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    far.send(pattern(1, 4000)).await?;
    near.send("tail").await?;
    near.close().await?;
    lapio::time::sleep(MOMENT).await;
    assert_eq!(far.recv_exact(4).await?, b"tail");
    assert!(far.recv().await?.is_empty());
    Ok(())
}

fn run_does_not_wait_for_the_peer_to_read() -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    near.set_linger(NEVER);
    lapio::run(async move { near.send("tail").await })?;
    assert_eq!(far.recv().wait()?, b"tail");
    assert!(far.recv().wait()?.is_empty());
    Ok(())
}

async fn stream_moves_to_another_loop_with_its_bytes() -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    near.send("one two").await?;
    far.recv_exact(4).await?;
    let detached = far.detach().await?;
    let other = std::thread::spawn(move || detached.attach().into_std().wait());
    assert_eq!(other.join().unwrap()?.1, b"two");
    Ok(())
}

async fn datagram_names_its_sender() -> io::Result<()> {
    let folder = Folder::new();
    let server = UnixDatagram::bind(folder.path("server"))?;
    let named = UnixDatagram::bind(folder.path("named"))?;
    named.connect(folder.path("server"))?;
    assert_eq!(named.peer_addr()?, server.local_addr()?);
    named.send("").await?;
    UnixDatagram::unbound()?.send_to("anonymous", folder.path("server")).await?;
    assert_eq!(server.recv_from().await?, ("".into(), Some(folder.path("named"))));
    assert_eq!(server.recv_from().await?, ("anonymous".into(), None));
    Ok(())
}

/// More than a receiver has room for.
const MANY: u64 = 600;

async fn connected_datagrams_wait_for_room_in_order() -> io::Result<()> {
    let (near, far) = UnixDatagram::pair()?;
    (0..MANY).for_each(|seed| drop(near.send(pattern(seed, 1000))));
    let mut close = near.close();
    assert!(stays_pending(&mut close).await);
    for seed in 0..MANY {
        assert_bytes(&far.recv().await?, &pattern(seed, 1000));
    }
    close.await
}

async fn addressed_datagrams_wait_for_room_without_spinning() -> io::Result<()> {
    let folder = Folder::new();
    let (near, far) = (UnixDatagram::unbound()?, UnixDatagram::bind(folder.path("far"))?);
    (0..MANY).for_each(|seed| drop(near.send_to(pattern(seed, 1000), folder.path("far"))));
    assert!(near.queued_bytes() > 0);
    let before = lapio::runtime::turn();
    lapio::time::sleep(MOMENT).await;
    assert!(lapio::runtime::turn() - before < 50);
    drop(near);
    for seed in 0..MANY {
        assert_bytes(&far.recv().await?, &pattern(seed, 1000));
    }
    Ok(())
}

async fn waiting_datagrams_fail_when_the_receiver_goes() -> io::Result<()> {
    let (near, far) = UnixDatagram::pair()?;
    let last = (0..MANY).map(|seed| near.send(pattern(seed, 1000))).reduce(|_, next| next).unwrap();
    drop(far);
    assert!(last.await.is_err());
    assert_eq!(near.queued_bytes(), 0);
    Ok(())
}

#[cfg(target_os = "linux")]
async fn connect_waits_for_room_in_the_backlog() -> io::Result<()> {
    let folder = Folder::new();
    let listener = std::os::unix::net::UnixListener::bind(folder.path("socket"))?;
    socket2::SockRef::from(&listener).listen(0)?;
    let connect = || UnixStream::connect(folder.path("socket"));
    let _first = connect().await?;
    let (mut second, mut dropped) = (connect(), connect());
    assert!(stays_pending(&mut second).await && stays_pending(&mut dropped).await);
    drop(dropped);
    listener.accept()?;
    second.await?.send("second").await?;
    let mut too_late = connect();
    assert!(stays_pending(&mut too_late).await);
    drop(listener);
    assert_eq!(error_kind(too_late.await), ErrorKind::ConnectionRefused);
    Ok(())
}
