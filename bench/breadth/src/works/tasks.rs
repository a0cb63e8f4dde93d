//! Tasks on one loop: two that pass a number to and fro, 64 that yield, and 100,000 whose timers
//! fire at scattered times within 0.4 s; or one that puts off 100,000 idle timeouts, in scattered
//! order.
//!
//! lapio has no channel: its manual says to keep `tokio::sync`, or to use `async-channel`.

use super::*;
use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration, time::Instant};
use tokio::sync::mpsc::{Receiver, Sender, channel};

const PASSES: usize = 100_000;
const YIELDS: usize = 128_000;
const TIMERS: usize = 100_000;

pub fn works() -> Vec<Work> {
    let lapio_yield = || alone(YIELDS, || on_lapio(yielders(lapio::task::yield_now)));
    let tokio_yield = || alone(YIELDS, || on_tokio(yielders(tokio::task::yield_now)));
    let lapio_timers = || alone(TIMERS, || on_lapio(sleepers(lapio::time::sleep_until)));
    let tokio_timers = || alone(TIMERS, || on_tokio(sleepers(tokio_sleep)));
    let lapio_reset =
        || lapio::run(put_off(lapio::time::sleep_until, |sleep, due| sleep.get_mut().reset(due)));
    let tokio_reset = || TOKIO.block_on(put_off(tokio_sleep, |sleep, due| sleep.reset(due.into())));
    vec![
        work(
            "channel",
            "message",
            || alone(PASSES, || on_lapio(passers())),
            || alone(PASSES, || on_tokio(passers())),
        ),
        work("yield", "yield", lapio_yield, tokio_yield),
        work("timers", "timer", lapio_timers, tokio_timers),
        work("timers-reset", "reset", lapio_reset, tokio_reset),
    ]
}

fn passers() -> [impl Future<Output = Result<impl Send>>; 2] {
    let pass = async |to: Sender<usize>, mut from: Receiver<usize>, first| {
        for number in (first..PASSES).step_by(2) {
            assert_eq!(from.recv().await, Some(number));
            _ = to.send(number + 1).await;
        }
        Ok(from)
    };
    let (there, back) = (channel(16), channel(16));
    back.0.try_send(0).unwrap();
    [pass(there.0, back.1, 0), pass(back.0, there.1, 1)]
}

fn yielders<F: Future>(yield_now: impl Fn() -> F + Copy) -> [impl Future<Output = Result<()>>; 64] {
    [(); 64].map(|()| async move {
        for _ in 0..YIELDS / 64 {
            yield_now().await;
        }
        Ok(())
    })
}

fn tokio_sleep(due: Instant) -> tokio::time::Sleep {
    tokio::time::sleep_until(due.into())
}

fn sleepers<S: Future>(
    sleep: impl Fn(Instant) -> S + Copy,
) -> impl Iterator<Item = impl Future<Output = Result<()>>> {
    let first = Instant::now() + Duration::from_millis(100);
    (0..TIMERS).map(move |index| async move {
        let due = first + Duration::from_micros(4) * (index * 61_803 % TIMERS) as u32;
        sleep(due).await;
        assert!(Instant::now() >= due, "a timer is early");
        Ok(())
    })
}

async fn put_off<S: Future>(
    sleep: fn(Instant) -> S,
    reset: fn(Pin<&mut S>, Instant),
) -> Result<Cost> {
    let mut due = Instant::now() + Duration::from_secs(60);
    let mut sleeps: Vec<_> = (0..TIMERS).map(|_| Box::pin(sleep(due))).collect();
    let turn = poll_fn(|cx| {
        let mut pass = |stride: usize| {
            for index in (0..TIMERS).map(|index| index * stride % TIMERS) {
                due += Duration::from_micros(4);
                reset(sleeps[index].as_mut(), due);
                assert!(sleeps[index].as_mut().poll(cx).is_pending(), "a timer is early");
            }
            Ok(())
        };
        Poll::Ready(pass(1).and_then(|()| alone(TIMERS, || pass(61_803))))
    });
    turn.await
}
