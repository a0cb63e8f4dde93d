//! `defer`: operations wait for the turn's other tasks, and still keep their order and lose nothing.

use std::io;
use std::panic::{catch_unwind, resume_unwind};
use std::thread;

use lapio::task::yield_now;

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(deferred_send_waits_for_the_ready_tasks_and_no_longer).real_os(),
        Case::task(last_ready_task_holds_nothing_and_releases_the_rest),
        Case::task(later_sends_and_the_close_stay_behind_a_deferred_send),
        Case::task(sync_waits_for_a_deferred_write),
        Case::task(dropped_deferred_read_is_cancelled),
        Case::task(no_more_than_32_are_held),
        Case::task(task_that_computes_releases_what_was_deferred_before_it).real_os(),
        Case::task(defer_inside_a_batch_ends_with_the_batch),
        Case::plain(defer_outside_a_task_holds_nothing).real_os(),
        Case::plain(deferred_send_is_made_before_run_returns_or_panics).real_os(),
    ]
}

async fn deferred_send_waits_for_the_ready_tasks_and_no_longer() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    let watched = peer.try_clone()?;
    let other = lapio::spawn(async move { expect_silence(&watched) });
    drop(lapio::defer(|| stream.send("held")));
    yield_now().await;
    expect(&mut peer, b"held")?;
    other.await.map_err(io::Error::other)
}

async fn last_ready_task_holds_nothing_and_releases_the_rest() -> io::Result<()> {
    let ((first, _first_peer), (second, _second_peer)) = (pair().await?, pair().await?);
    drop(lapio::defer(|| first.send("alone")));
    assert_eq!(first.queued_bytes(), 0);

    let earlier = first.clone();
    let last = lapio::spawn(async move {
        assert_eq!(earlier.queued_bytes(), 4);
        drop(lapio::defer(|| second.send("last")));
        assert_eq!((earlier.queued_bytes(), second.queued_bytes()), (0, 0));
    });
    drop(lapio::defer(|| first.send("held")));
    last.await.map_err(io::Error::other)
}

async fn later_sends_and_the_close_stay_behind_a_deferred_send() -> io::Result<()> {
    let (near, far) = pair().await?;
    let first = defer_on_a_busy_loop(|| near.send("first "));
    drop(near.send("second "));
    lapio::batch(|| drop(near.send("third")));
    drop(near);
    assert_bytes(&recv_to_end(&far).await?, b"first second third");
    first.await
}

async fn sync_waits_for_a_deferred_write() -> io::Result<()> {
    let folder = Folder::new();
    let file = folder.file("data", b"").await?;
    drop(defer_on_a_busy_loop(|| file.write_at(0, "held")));
    file.sync_data().await?;
    assert_bytes(&folder.read("data").await?, b"held");
    Ok(())
}

async fn dropped_deferred_read_is_cancelled() -> io::Result<()> {
    let folder = Folder::new();
    let file = folder.file("data", b"content").await?;
    let (dropped, kept) = defer_on_a_busy_loop(|| (file.read_at(0, 3), file.read_at(3, 4)));
    drop(dropped);
    assert_bytes(&kept.await?, b"tent");
    file.close().await
}

async fn no_more_than_32_are_held() -> io::Result<()> {
    let mut pairs = Vec::new();
    for _ in 0..40 {
        pairs.push(pair().await?);
    }
    for (near, _) in &pairs {
        drop(defer_on_a_busy_loop(|| near.send("x")));
        let held: usize = pairs.iter().map(|(near, _)| near.queued_bytes()).sum();
        assert!(held < 32, "{held} are held");
    }
    for (_, far) in &pairs {
        assert_bytes(&far.recv().await?, b"x");
    }
    Ok(())
}

async fn task_that_computes_releases_what_was_deferred_before_it() -> io::Result<()> {
    let ((first, mut peer), (second, _far)) = (std_pair().await?, pair().await?);
    drop(defer_on_a_busy_loop(|| first.send("early")));
    thread::sleep(MILLISECOND);
    drop(defer_on_a_busy_loop(|| second.send("late")));
    expect(&mut peer, b"early")
}

async fn defer_inside_a_batch_ends_with_the_batch() -> io::Result<()> {
    let (near, far) = pair().await?;
    lapio::batch(|| {
        drop(defer_on_a_busy_loop(|| near.send("inner")));
        assert_eq!(near.queued_bytes(), 5);
    });
    assert_eq!(near.queued_bytes(), 0);
    assert_bytes(&far.recv_exact(5).await?, b"inner");
    Ok(())
}

fn defer_outside_a_task_holds_nothing() -> io::Result<()> {
    let (stream, mut peer) = lapio::run(std_pair())?;
    drop(lapio::defer(|| stream.send("at once")));
    expect(&mut peer, b"at once")
}

fn deferred_send_is_made_before_run_returns_or_panics() -> io::Result<()> {
    let (stream, mut peer) = lapio::run(std_pair())?;
    lapio::run(async { drop(defer_on_a_busy_loop(|| stream.send("returned"))) });
    expect(&mut peer, b"returned")?;
    let panicked = catch_unwind(std::panic::AssertUnwindSafe(|| {
        lapio::run(async {
            drop(defer_on_a_busy_loop(|| stream.send("panicked")));
            resume_unwind(Box::new(()))
        })
    }));
    assert!(panicked.is_err());
    expect(&mut peer, b"panicked")
}
