//! Bytes leave a stream's inbox only when a receive returns them, and so with a listener's connections.

use std::io::{self, ErrorKind};

use lapio::BufMut;
use lapio::net::{TcpListener, TcpStream};
use lapio::time::{sleep, timeout};

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(end_is_called_early_only_within_a_message),
        Case::task(receive_dropped_at_any_stage_consumes_nothing),
        Case::task(dropped_recv_exact_consumes_nothing),
        Case::task(recv_exact_at_an_early_end_leaves_the_bytes),
        Case::task(failed_recv_until_leaves_the_bytes),
        Case::task(huge_recv_exact_reserves_nothing),
        Case::task(later_receives_inherit_a_dropped_ones_bytes),
        Case::task(receives_dropped_in_any_order_keep_the_bytes_in_order),
        Case::task(dropping_a_receive_after_a_later_one_returned_fails_the_stream),
        Case::task(aborted_task_leaves_its_bytes),
        Case::task(stream_that_nobody_reads_holds_the_sender_back),
        Case::task(accept_dropped_at_any_stage_leaves_its_connection),
        Case::task(dropping_an_accept_after_a_later_one_returned_loses_nothing),
    ]
}

async fn receive_dropped_at_any_stage_consumes_nothing() -> io::Result<()> {
    let (near, far) = pair().await?;
    type Start = fn(&TcpStream) -> Box<dyn std::any::Any>;
    let kinds: [Start; 4] = [
        |stream| Box::new(stream.recv()),
        |stream| Box::new(stream.recv_exact(3)),
        |stream| Box::new(stream.recv_until(" ", 100)),
        |stream| Box::new(stream.recv_into(BufMut::with_capacity(64))),
    ];
    for start in kinds {
        for stage in 0..4 {
            let mut receive = Some(start(&far));
            let mut drop_at = |now| drop(receive.take_if(|_| stage == now));
            drop_at(0); // not yet with the kernel
            sleep(MILLISECOND).await;
            drop_at(1); // waiting
            drop(near.send("some bytes"));
            drop_at(2); // racing with the bytes
            sleep(MILLISECOND).await;
            drop_at(3); // finished, but not returned
            assert_bytes(&far.recv_exact(10).await?, b"some bytes");
        }
    }
    Ok(())
}

async fn dropped_recv_exact_consumes_nothing() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    let receive = far.recv_exact(LARGE + 1);
    // This can end only if the receive gathers nearly all of it.
    near.send(pattern(1, LARGE)).await?;
    assert!(timeout(MOMENT, receive).await.is_err());
    drop(near);
    assert_bytes(&recv_to_end(&far).await?, &pattern(1, LARGE));
    Ok(())
}

async fn recv_exact_at_an_early_end_leaves_the_bytes() -> io::Result<()> {
    let (near, far) = pair().await?;
    drop((near.send("short"), near.close()));
    for _ in 0..2 {
        assert_eq!(error_kind(far.recv_exact(6).await), ErrorKind::UnexpectedEof);
    }
    assert_bytes(&far.recv_exact(5).await?, b"short");
    for _ in 0..2 {
        assert_bytes(&far.recv().await?, b"");
    }
    Ok(())
}

async fn failed_recv_until_leaves_the_bytes() -> io::Result<()> {
    let (near, far) = pair().await?;
    drop((near.send("too long\nno end"), near.close()));
    assert_eq!(error_kind(far.recv_until("\n", 8).await), ErrorKind::InvalidData);
    assert_bytes(&far.recv_until("\n", 9).await?, b"too long\n");
    assert_eq!(error_kind(far.recv_until("\n", 100).await), ErrorKind::UnexpectedEof);
    assert_bytes(&recv_to_end(&far).await?, b"no end");
    Ok(())
}

/// The length often comes from the peer.
async fn huge_recv_exact_reserves_nothing() -> io::Result<()> {
    let (near, far) = pair().await?;
    let receives = [far.recv_exact(usize::MAX), far.recv_exact(usize::MAX)];
    drop((near.send("little"), near.close()));
    for receive in receives {
        assert_eq!(error_kind(receive.await), ErrorKind::UnexpectedEof);
    }
    assert_bytes(&recv_to_end(&far).await?, b"little");
    Ok(())
}

async fn later_receives_inherit_a_dropped_ones_bytes() -> io::Result<()> {
    let (near, far) = pair().await?;
    let (greedy, behind) = (far.recv_exact(100), far.recv_exact(2));
    let waiting = lapio::spawn(behind);
    near.send("abcdefgh").await?;
    sleep(MOMENT).await;
    drop(greedy);
    assert_bytes(&waiting.await.unwrap()?, b"ab");

    let (first, second, third) = (far.recv_exact(1), far.recv_exact(2), far.recv_exact(3));
    sleep(MILLISECOND).await;
    drop(first);
    assert_bytes(&second.await?, b"cd");
    assert_bytes(&third.await?, b"efg");
    Ok(())
}

async fn receives_dropped_in_any_order_keep_the_bytes_in_order() -> io::Result<()> {
    let (near, far) = pair().await?;
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut receives = [(); 3].map(|()| Some(far.recv_exact(2)));
        near.send("aabbcc").await?;
        sleep(MILLISECOND).await;
        order.into_iter().for_each(|index| receives[index] = None);
        assert_bytes(&far.recv_exact(6).await?, b"aabbcc");
    }
    Ok(())
}

async fn dropping_a_receive_after_a_later_one_returned_fails_the_stream() -> io::Result<()> {
    let (near, far) = pair().await?;
    let (first, second) = (far.recv_exact(2), far.recv_exact(2));
    near.send("aabbcc").await?;
    assert_bytes(&second.await?, b"bb");
    drop(first);
    for _ in 0..2 {
        assert!(far.recv().await.is_err(), "a gap in the stream went unreported");
    }
    Ok(())
}

async fn aborted_task_leaves_its_bytes() -> io::Result<()> {
    let (near, far) = pair().await?;
    let task = lapio::spawn(far.recv_exact(100));
    near.send("partial").await?;
    sleep(MOMENT).await;
    task.abort();
    assert!(task.await.is_err_and(|error| error.is_cancelled()));
    assert_bytes(&far.recv_exact(7).await?, b"partial");
    Ok(())
}

async fn stream_that_nobody_reads_holds_the_sender_back() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    assert!(stays_pending(&mut far.recv()).await);
    let mut send = near.send(pattern(1, LARGE));
    for _ in 0..5 {
        assert!(stays_pending(&mut send).await, "the inbox has no limit");
        drop(far.recv());
    }
    assert_bytes(&far.recv_exact(LARGE).await?, &pattern(1, LARGE));
    send.await
}

async fn accept_dropped_at_any_stage_leaves_its_connection() -> io::Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    for stage in 0..4 {
        let mut accept = Some(listener.accept());
        let mut drop_at = |now| drop(accept.take_if(|_| stage == now));
        drop_at(0);
        sleep(MILLISECOND).await;
        drop_at(1);
        let connect = TcpStream::connect(listener.local_addr()?);
        drop_at(2);
        let client = connect.await?;
        sleep(MILLISECOND).await;
        drop_at(3);
        client.send("kept").await?;
        assert_bytes(&listener.accept().await?.0.recv_exact(4).await?, b"kept");
    }
    Ok(())
}

async fn dropping_an_accept_after_a_later_one_returned_loses_nothing() -> io::Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    let (first, second) = (listener.accept(), listener.accept());
    let early = TcpStream::connect(listener.local_addr()?).await?;
    let late = TcpStream::connect(listener.local_addr()?).await?;
    assert_eq!(second.await?.1, late.local_addr()?);
    drop(first);
    assert_eq!(listener.accept().await?.1, early.local_addr()?);
    Ok(())
}

async fn end_is_called_early_only_within_a_message() -> io::Result<()> {
    let (near, far) = pair().await?;
    drop((near.send("rest"), near));
    for (left, says) in [(&b"rest"[..], "ended early, with 4 bytes"), (b"", "has ended")] {
        for error in
            [far.recv_until("\n", 100).await, far.recv_exact(5).await].map(Result::unwrap_err)
        {
            assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
            assert!(error.to_string().contains(says), "{error}");
        }
        assert_bytes(&far.recv().await?, left);
    }
    Ok(())
}
