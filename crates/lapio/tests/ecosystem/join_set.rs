//! `JoinSet`, and what `select!` needs of a future.

use crate::support::*;
use futures_core::FusedFuture;
use futures_lite::future::poll_once;
use lapio::task::{JoinSet, yield_now};
use lapio::time::{now, sleep};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

#[test]
fn outputs_come_in_the_order_that_tasks_finish() {
    each_loop(async || {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..4).map(|_| async_channel::bounded(1)).unzip();
        let mut set: JoinSet<usize> =
            receivers.into_iter().map(async |receiver| receiver.recv().await.unwrap()).collect();
        assert!(poll_once(set.join_next()).await.is_none() && set.try_join_next().is_none());
        for index in [2, 0, 3] {
            senders[index].send(index).await.unwrap();
            yield_now().await;
        }
        assert_eq!((set.join_next().await.unwrap().unwrap(), set.len()), (2, 3));
        senders[1].send(1).await.unwrap();
        assert_eq!(set.join_all().await, [0, 3, 1]);
    });
}

#[test]
fn panics_blocking_work_and_finished_tasks_are_joined_too() {
    each_loop(async || {
        let (mut set, finished) = (JoinSet::new(), lapio::spawn(async { 1 }));
        yield_now().await;
        set.insert(finished);
        assert_eq!(set.try_join_next().unwrap().unwrap(), 1);
        set.spawn(async { panic!("asked to") });
        assert!(set.join_next().await.unwrap().unwrap_err().is_panic());
        set.spawn_blocking(|| 2);
        assert_eq!(set.join_next().await.unwrap().unwrap(), 2);
        assert!(set.join_next().await.is_none());
    });
}

#[test]
fn dropping_or_shutting_down_aborts_the_tasks_unless_they_are_detached() {
    each_loop(async || {
        let held = Rc::new(());
        let holding = || {
            JoinSet::from_iter([held.clone(), held.clone()].map(async |held| {
                let _held = held;
                pending::<()>().await;
            }))
        };
        let mut set = holding();
        set.shutdown().await;
        assert_eq!((Rc::strong_count(&held), set.len()), (1, 0));

        drop(holding());
        yield_now().await;
        assert_eq!(Rc::strong_count(&held), 1);

        let mut set = holding();
        set.spawn(async {});
        set.detach_all();
        yield_now().await;
        assert!(set.join_next().await.is_none());
        drop(set);
        yield_now().await;
        assert_eq!(Rc::strong_count(&held), 3);
    });
}

#[test]
fn op_and_sleep_are_terminated_only_once_they_have_returned() {
    each_loop(async || {
        let (_reader, writer) = lapio::pipe::new().unwrap();
        let (mut send, mut nap) = (writer.send("done at the call"), sleep(Duration::ZERO));
        let _ = poll_once(&mut nap).await;
        sleep(Duration::from_millis(1)).await;
        assert!(!send.is_terminated() && !nap.is_terminated());
        (&mut send).await.unwrap();
        (&mut nap).await;
        assert!(send.is_terminated() && nap.is_terminated());
        nap.reset(now());
        assert!(!nap.is_terminated());
    });
}
