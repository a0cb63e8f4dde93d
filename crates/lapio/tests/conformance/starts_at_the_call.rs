//! Promise 1: an operation starts at the call.
//!
//! Most cases make a call and then block on something outside lapio, which can end only if no turn of the loop is needed.

use std::io::{self, ErrorKind, Write};
use std::panic::resume_unwind;
use std::thread;

use lapio::fs::File;
use lapio::net::{TcpListener, TcpStream};

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(send_needs_no_turn).real_os(),
        Case::plain(send_outside_run_needs_no_turn).real_os(),
        Case::task(large_send_starts_at_once_and_ends_on_the_loop).real_os(),
        Case::task(send_file_needs_no_turn).real_os(),
        Case::task(connect_needs_no_turn).real_os(),
        Case::task(create_needs_no_turn).real_os(),
        Case::task(writes_need_no_turn).real_os(),
        Case::task(connect_follows_its_name_lookup).real_os(),
        Case::task(refused_connect_is_an_error).real_os(),
        Case::task(what_arrives_before_the_next_turn_is_kept).real_os(),
        Case::task(reads_in_flight_overlap_a_send),
        Case::task(batch_holds_sends_until_it_ends).real_os(),
        Case::task(batch_holds_file_operations_until_it_ends).real_os(),
        Case::task(inner_batch_waits_for_the_outer).real_os(),
        Case::task(batch_keeps_each_streams_order),
        Case::task(batch_that_panics_still_sends),
    ]
}

async fn send_needs_no_turn() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    let first = stream.send("first");
    expect(&mut peer, b"first")?;
    let second = stream.send_vectored(["sec", "ond"]);
    expect(&mut peer, b"second")?;
    first.await.and(second.await)
}

fn send_outside_run_needs_no_turn() -> io::Result<()> {
    let (stream, mut peer) = lapio::run(std_pair())?;
    let send = stream.send("hello");
    expect(&mut peer, b"hello")?;
    send.wait()
}

async fn large_send_starts_at_once_and_ends_on_the_loop() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    let message = pattern(1, LARGE);
    let send = stream.send(message.clone());
    expect(&mut peer, &message[..1000])?;
    let reader = thread::spawn(move || expect(&mut peer, &message[1000..]));
    send.await?;
    reader.join().unwrap()
}

async fn send_file_needs_no_turn() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    let folder = Folder::new();
    let file = folder.file("data", b"from a file").await?;
    let send = stream.send_file(&file, 0, 11);
    expect(&mut peer, b"from a file")?;
    send.await
}

async fn connect_needs_no_turn() -> io::Result<()> {
    let listener = std::net::TcpListener::bind(LOOPBACK)?;
    let address = listener.local_addr()?;
    for connect in [TcpStream::connect(address), TcpStream::connect(address.to_string().as_str())] {
        let (_peer, from) = listener.accept()?;
        assert_eq!(connect.await?.local_addr()?, from);
    }
    Ok(())
}

async fn create_needs_no_turn() -> io::Result<()> {
    let folder = Folder::new();
    let create = File::create(folder.path("new"));
    compute_until("the file exists", || folder.path("new").exists());
    create.await.map(drop)
}

async fn writes_need_no_turn() -> io::Result<()> {
    let folder = Folder::new();
    let file = folder.file("data", b"").await?;
    let writes = [file.write_at(0, "one "), file.write_at(4, "two "), file.write_at(8, "three")];
    compute_until("the file is written", || {
        std::fs::read(folder.path("data")).unwrap() == b"one two three"
    });
    for write in writes {
        write.await?;
    }
    Ok(())
}

async fn connect_follows_its_name_lookup() -> io::Result<()> {
    connect_by_name().await
}

async fn refused_connect_is_an_error() -> io::Result<()> {
    let deaf = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
    deaf.bind(&LOOPBACK.parse::<std::net::SocketAddr>().unwrap().into())?;
    let connect = TcpStream::connect(deaf.local_addr()?.as_socket().unwrap());
    assert_eq!(error_kind(connect.await), ErrorKind::ConnectionRefused);
    Ok(())
}

async fn what_arrives_before_the_next_turn_is_kept() -> io::Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    let accept = listener.accept();
    let mut peer = std::net::TcpStream::connect(listener.local_addr()?)?;
    peer.write_all(b"early ")?;
    let (stream, from) = accept.await?;
    assert_eq!(from, peer.local_addr()?);
    let recv = stream.recv_exact(14);
    peer.write_all(b"and late")?;
    assert_bytes(&recv.await?, b"early and late");
    Ok(())
}

async fn reads_in_flight_overlap_a_send() -> io::Result<()> {
    const CHUNK: usize = 100_000;
    let (folder, content) = (Folder::new(), pattern(2, LARGE));
    let file = folder.file("data", &content).await?;
    let (near, far) = narrow_pair().await?;
    let received = lapio::spawn(async move { recv_to_end(&far).await });

    let mut reads = (0..).step_by(CHUNK).map(|offset| file.read_at(offset, CHUNK));
    let mut ahead: std::collections::VecDeque<_> = reads.by_ref().take(4).collect();
    loop {
        let chunk = ahead.pop_front().unwrap().await?;
        if chunk.is_empty() {
            break;
        }
        ahead.extend(reads.next());
        near.send(chunk).await?;
    }
    near.close().await?;
    assert_bytes(&received.await.unwrap()?, &content);
    Ok(())
}

async fn batch_holds_sends_until_it_ends() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    let (head, body) = lapio::batch(|| {
        let sends = (stream.send("head "), stream.send("body"));
        expect_silence(&peer);
        sends
    });
    expect(&mut peer, b"head body")?;
    head.await.and(body.await)
}

async fn batch_holds_file_operations_until_it_ends() -> io::Result<()> {
    let folder = Folder::new();
    let file = folder.file("data", b"").await?;
    let content = || std::fs::read(folder.path("data")).unwrap();
    let write = lapio::batch(|| {
        let write = file.write_at(0, "held");
        thread::sleep(MOMENT);
        assert_bytes(&content(), b"");
        write
    });
    compute_until("the file is written", || content() == b"held");
    write.await
}

async fn inner_batch_waits_for_the_outer() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    lapio::batch(|| {
        drop(lapio::batch(|| stream.send("inner")));
        expect_silence(&peer);
    });
    expect(&mut peer, b"inner")
}

async fn batch_keeps_each_streams_order() -> io::Result<()> {
    let (one, two) = (pair().await?, pair().await?);
    lapio::batch(|| {
        for (to_one, to_two) in [("a", "1"), ("b", "2"), ("c", "3")] {
            drop((one.0.send(to_one), two.0.send(to_two)));
        }
        drop((one.0.shutdown_write(), two.0.close()));
    });
    assert_bytes(&recv_to_end(&one.1).await?, b"abc");
    assert_bytes(&recv_to_end(&two.1).await?, b"123");
    Ok(())
}

async fn batch_that_panics_still_sends() -> io::Result<()> {
    let (near, far) = pair().await?;
    let sender = near.clone();
    let task = lapio::spawn(async move {
        lapio::batch(|| {
            drop(sender.send("before "));
            resume_unwind(Box::new(()))
        })
    });
    assert!(task.await.is_err());
    assert_bytes(&far.recv_exact(7).await?, b"before ");
    near.send("after").await?;
    assert_bytes(&far.recv_exact(5).await?, b"after");
    Ok(())
}
