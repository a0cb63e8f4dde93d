//! What a server does for each request: a task that is spawned and joined; a timeout that is set
//! and dropped; a task that asks an actor through channels, with 100 under way. And 1,000 tasks
//! that each tick every 10 ms, as heartbeats do.

use super::*;
use std::time::{Duration, Instant};
use std::{future::poll_fn, task::Poll};
use tokio::sync::{mpsc, oneshot};

const CALLS: usize = 50_000;
const AT_ONCE: usize = 100;
const HOUR: Duration = Duration::from_secs(3600);
const TICKERS: u32 = 1000;
const TICKS: usize = 8;
const PERIOD: Duration = Duration::from_millis(10);

pub fn works() -> Vec<Work> {
    vec![
        work(
            "spawn-join",
            "task",
            || alone(CALLS, || on_lapio([repeat(|| lapio::spawn(async {}))])),
            || alone(CALLS, || on_tokio([repeat(|| tokio::spawn(async {}))])),
        ),
        work(
            "timeout",
            "timeout",
            || alone(CALLS, || on_lapio([repeat(|| lapio::time::timeout(HOUR, pending_once()))])),
            || alone(CALLS, || on_tokio([repeat(|| tokio::time::timeout(HOUR, pending_once()))])),
        ),
        work(
            "actor",
            "request",
            || alone(CALLS, || on_lapio([actor(|to, n| drop(lapio::spawn(request(to, n))))])),
            || alone(CALLS, || on_tokio([actor(|to, n| drop(tokio::spawn(request(to, n))))])),
        ),
        work("intervals", "tick", lapio_intervals, tokio_intervals),
    ]
}

async fn repeat<E: Into<io::Error>, F>(call: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = std::result::Result<(), E>>,
{
    for _ in 0..CALLS {
        call().await.map_err(E::into)?;
    }
    Ok(())
}

/// So that the timeout around it is really set.
fn pending_once() -> impl Future<Output = ()> {
    let mut was_polled = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut was_polled, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

type Actor = mpsc::Sender<(usize, oneshot::Sender<usize>)>;

async fn request(actor: Actor, number: usize) {
    let (reply, answer) = oneshot::channel();
    actor.send((number, reply)).await.unwrap();
    assert_eq!(answer.await, Ok(2 * number));
}

/// Starts another request for each that it answers, and ends when all their tasks have.
async fn actor(spawn: fn(Actor, usize)) -> Result<()> {
    let (address, mut inbox) = mpsc::channel(AT_ONCE);
    let mut requests = std::iter::repeat_n(address, CALLS).enumerate();
    requests.by_ref().take(AT_ONCE).for_each(|(number, address)| spawn(address, number));
    while let Some((number, reply)) = inbox.recv().await {
        reply.send(2 * number).unwrap();
        requests.next().into_iter().for_each(|(number, address)| spawn(address, number));
    }
    Ok(())
}

/// The tasks' ticks are spread evenly over the period.
fn ticking<T>(side: impl FnOnce(Vec<Instant>) -> Result<T>) -> Result<Cost> {
    let first = Instant::now() + PERIOD;
    let starts = (0..TICKERS).map(|index| first + PERIOD / TICKERS * index).collect();
    alone(TICKERS as usize * TICKS, || side(starts))
}

fn lapio_intervals() -> Result<Cost> {
    let tick = async |start| {
        let mut interval = lapio::time::interval_at(start, PERIOD);
        for _ in 0..TICKS {
            assert!(interval.tick().await <= Instant::now(), "a tick is early");
        }
        Ok(())
    };
    ticking(|starts| on_lapio(starts.into_iter().map(tick)))
}

fn tokio_intervals() -> Result<Cost> {
    let tick = async |start: Instant| {
        let mut interval = tokio::time::interval_at(start.into(), PERIOD);
        for _ in 0..TICKS {
            assert!(interval.tick().await <= Instant::now().into(), "a tick is early");
        }
        Ok(())
    };
    ticking(|starts| on_tokio(starts.into_iter().map(tick)))
}
