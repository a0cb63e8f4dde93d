//! Sends that are held to go out together still keep their order, and lose nothing.

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use lapio::task::yield_now;

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(small_sends_go_out_when_the_task_waits_and_before_another_runs).real_os(),
        Case::task(long_or_empty_send_and_the_close_start_at_the_call).real_os(),
        Case::task(awaiting_coalesced_sends_is_still_the_back_pressure),
        Case::task(failure_of_a_coalesced_send_shows_in_later_ones_and_the_close),
        Case::plain(nothing_is_held_outside_a_task_or_after_its_end).real_os(),
        Case::task(each_joined_send_gets_its_own_result),
        Case::task(batch_to_many_streams_survives_full_and_broken_ones),
    ]
}

async fn small_sends_go_out_when_the_task_waits_and_before_another_runs() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    stream.set_coalescing(true);
    let (medium, watched) = (pattern(1, 5000), peer.try_clone()?);
    let expected = [b"one two ", &medium[..], b" three"].concat();
    let other = lapio::spawn(async move { expect(&mut peer, &expected) });
    stream.send("one ").await?;
    stream.send(String::from("two ")).await?;
    stream.send_vectored([medium, b" three".to_vec()]).await?;
    expect_silence(&watched);
    other.await.unwrap()
}

async fn long_or_empty_send_and_the_close_start_at_the_call() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    stream.set_coalescing(true);
    drop((stream.send("flushed"), stream.send("")));
    expect(&mut peer, b"flushed")?;
    drop((stream.send("before"), stream.send(pattern(1, 70_000))));
    expect(&mut peer, b"before")?;
    expect(&mut peer, &pattern(1, 70_000))?;
    drop((stream.send("last"), stream));
    assert_bytes(&read_to_end(peer)?, b"last");
    Ok(())
}

async fn awaiting_coalesced_sends_is_still_the_back_pressure() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    near.set_coalescing(true);
    near.set_max_queued_bytes(1);
    let content = lapio::Buf::from(pattern(1, LARGE));
    let pieces = content.clone();
    let mut sender = lapio::spawn(async move {
        for start in (0..LARGE).step_by(256) {
            near.send(pieces.slice(start..start + 256)).await?;
            assert!(near.queued_bytes() <= 64 << 10);
        }
        io::Result::Ok(())
    });
    assert!(stays_pending(&mut sender).await);
    assert_bytes(&recv_to_end(&far).await?, &content);
    sender.await.unwrap()
}

async fn failure_of_a_coalesced_send_shows_in_later_ones_and_the_close() -> io::Result<()> {
    let (near, far) = pair().await?;
    near.set_coalescing(true);
    far.abort();
    while near.send("anyone there?").await.is_ok() {
        lapio::time::sleep(MILLISECOND).await;
    }
    assert!(near.send("again").await.is_err());
    assert!(near.close().await.is_err());
    Ok(())
}

fn nothing_is_held_outside_a_task_or_after_its_end() -> io::Result<()> {
    let (stream, mut peer) = lapio::run(std_pair())?;
    stream.set_coalescing(true);
    stream.send("outside").wait()?;
    expect(&mut peer, b"outside")?;
    lapio::run(async { stream.send("returned").await })?;
    expect(&mut peer, b"returned")?;
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        lapio::run(async {
            drop(stream.send("panicked"));
            resume_unwind(Box::new(()))
        })
    }));
    assert!(panicked.is_err());
    expect(&mut peer, b"panicked")
}

async fn each_joined_send_gets_its_own_result() -> io::Result<()> {
    for is_reset in [false, true] {
        let (near, far) = narrow_pair().await?;
        drop(near.send(pattern(1, LARGE)));
        let mut kept = ["a", "b", "c", "d"].map(|text| near.send(text)).into_iter();
        let tasks = [kept.nth(1), kept.next()].map(|send| lapio::spawn(send.unwrap()));
        drop(kept);
        yield_now().await;
        match is_reset {
            true => near.abort(),
            false => assert_bytes(&far.recv_exact(LARGE + 4).await?[LARGE..], b"abcd"),
        }
        for task in tasks {
            let kind = task.await.unwrap().err().map(|error| error.kind());
            assert_eq!(kind, is_reset.then_some(ErrorKind::ConnectionAborted));
        }
    }
    Ok(())
}

async fn batch_to_many_streams_survives_full_and_broken_ones() -> io::Result<()> {
    let mut pairs = Vec::new();
    for _ in 0..150 {
        pairs.push(pair().await?);
    }
    let is_broken = |index: usize| index % 50 == 7;
    let len = |index: usize| [100, 1, 3000, 0, 70_000][index % 5];
    for (index, (near, far)) in pairs.iter().enumerate() {
        near.set_send_buffer_size(if index % 2 == 0 { 1 } else { 1 << 20 })?;
        if is_broken(index) {
            far.abort();
            // The reset has arrived, and no send has met it yet.
            assert!(near.recv().await.is_err());
        }
    }
    let send = |(index, (near, _)): (usize, &(lapio::net::TcpStream, _))| {
        let first = near.send(pattern(index as u64, len(index)));
        if index % 3 == 0 { near.send("tail") } else { first }
    };
    let sends: Vec<_> = lapio::batch(|| pairs.iter().enumerate().map(send).collect());
    for (index, (send, (near, far))) in sends.into_iter().zip(pairs).enumerate() {
        if is_broken(index) {
            assert!(send.await.is_err());
            continue;
        }
        drop(near);
        let tail = if index % 3 == 0 { &b"tail"[..] } else { b"" };
        assert_bytes(
            &recv_to_end(&far).await?,
            &[&pattern(index as u64, len(index)), tail].concat(),
        );
        send.await?;
    }
    Ok(())
}
