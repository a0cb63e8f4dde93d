//! `Handle`, and other crates' channels and locks between loops.

use crate::support::*;
use lapio::runtime::Handle;
use lapio::task::yield_now;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::{future, thread};

const MESSAGES: u32 = 2000;

#[test]
fn handle_runs_a_future_that_is_not_send_on_its_own_loop() {
    each_loop(async || {
        let other = OtherLoop::start();
        let there = other.call(|| async {
            let id = Rc::new(thread::current().id());
            yield_now().await;
            *id
        });
        assert_ne!(there.await, thread::current().id());
    });
}

#[test]
fn remote_panic_reaches_the_caller_and_spares_the_loop() {
    each_loop(async || {
        let other = OtherLoop::start();
        let make = || -> future::Ready<()> { panic!("while making it") };
        let error = other.handle.spawn(make).unwrap().await.unwrap_err();
        assert_eq!(error.to_string(), "the task panicked: while making it");
        assert_eq!(other.call(|| async { 1 }).await, 1);
    });
}

#[test]
fn loop_that_has_ended_cancels_its_remote_tasks_and_refuses_more() {
    each_loop(async || {
        let other = OtherLoop::start();
        let handle = other.handle.clone();
        let task = handle.spawn(future::pending::<()>).unwrap();
        drop(other);
        assert!(task.await.unwrap_err().is_cancelled());
        assert_eq!(handle.spawn(|| async {}).unwrap_err().kind(), ErrorKind::NotConnected);
    });
}

#[test]
fn spawns_that_a_loop_does_not_take_up_are_limited() {
    each_loop(async || {
        let handle = Handle::current();
        let refusal = (0..=1 << 16).find_map(|_| handle.spawn(|| async {}).err());
        assert_eq!(refusal.unwrap().kind(), ErrorKind::QuotaExceeded);
        yield_now().await;
        handle.spawn(|| async {}).unwrap();
    });
}

#[test]
fn async_channel_and_tokio_mpsc_carry_a_round_trip_between_loops() {
    each_loop(async || {
        let other = OtherLoop::start();
        let (ask, asked) = async_channel::bounded(1);
        let (answer, mut answers) = tokio::sync::mpsc::channel(1);
        let doubling = other.call(|| async move {
            while let Ok(number) = asked.recv().await {
                answer.send(number * 2).await.unwrap();
            }
        });
        lapio::spawn(async move {
            for number in 0..MESSAGES {
                ask.send(number).await.unwrap();
            }
        });
        for number in 0..MESSAGES {
            assert_eq!(answers.recv().await, Some(number * 2));
        }
        assert_eq!(answers.recv().await, None);
        doubling.await;
    });
}

#[test]
fn tokio_mutex_is_held_across_awaits_by_two_loops() {
    each_loop(async || {
        let (other, count) = (OtherLoop::start(), Arc::new(tokio::sync::Mutex::new(0)));
        let add = async |count: Arc<tokio::sync::Mutex<u32>>| {
            for _ in 0..MESSAGES {
                let mut count = count.lock().await;
                let before = *count;
                yield_now().await;
                *count = before + 1;
            }
        };
        let theirs = count.clone();
        let adding = other.call(move || add(theirs));
        add(count.clone()).await;
        adding.await;
        assert_eq!(*count.lock().await, 2 * MESSAGES);
    });
}
