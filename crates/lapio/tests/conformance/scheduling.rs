//! Faults of timers, wake-ups and the spreading of work.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use lapio::net::{TcpListener, TcpStream};
use lapio::runtime::Handle;
use lapio::server::{Server, Shutdown};
use lapio::time::{self, sleep, sleep_until, timeout};

use crate::harness::Case;
use crate::queues::assert_idle;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(no_timer_fires_early),
        Case::task(sleep_counts_from_the_call_however_long_the_turn_has_been).real_os(),
        Case::task(reset_moves_a_timer_either_way),
        Case::task(timers_fire_in_order_of_deadline_however_they_were_moved).real_os(),
        Case::task(blocking_call_never_waits_for_one_that_is_running).real_os(),
        Case::task(sleep_wakes_whoever_polled_it_last),
        Case::task(endless_timeout_is_allowed),
        Case::task(idle_loop_does_not_wake),
        Case::task(wake_from_another_thread_is_never_lost).real_os(),
        Case::plain(waker_may_outlive_its_loop).real_os(),
        Case::task(another_thread_can_spawn_on_a_sleeping_loop).real_os(),
        Case::plain(long_lived_connections_are_spread_over_the_loops).real_os(),
    ]
}

async fn no_timer_fires_early() -> io::Result<()> {
    let mut random = Random(1);
    let timers: Vec<_> = (0..5000)
        .map(|_| Duration::from_micros(random.below(50_000)))
        .map(|delay| {
            lapio::spawn(async move {
                let start = time::now();
                sleep(delay).await;
                assert!(time::now() - start >= delay);
                let deadline = time::now() + delay / 10;
                sleep_until(deadline).await;
                assert!(time::now() >= deadline);
            })
        })
        .collect();
    for timer in timers {
        timer.await.unwrap();
    }
    Ok(())
}

async fn sleep_counts_from_the_call_however_long_the_turn_has_been() -> io::Result<()> {
    for micros in [1, 100, 999, 1001, 5000] {
        thread::sleep(MOMENT);
        let (start, delay) = (Instant::now(), Duration::from_micros(micros));
        sleep(delay).await;
        assert!(start.elapsed() >= delay);
    }
    Ok(())
}

async fn reset_moves_a_timer_either_way() -> io::Result<()> {
    for first in [MILLISECOND, NEVER] {
        let mut timer = sleep(first);
        let _ = poll_once(&mut timer).await;
        let deadline = time::now() + MOMENT;
        timer.reset(deadline);
        timer.await;
        assert!(time::now() >= deadline);
    }
    Ok(())
}

async fn timers_fire_in_order_of_deadline_however_they_were_moved() -> io::Result<()> {
    let (mut random, start, (notes, fired)) = (Random(2), time::now(), mpsc::channel());
    let mut deadline = || start + Duration::from_micros(random.below(50_000));
    let timers = Vec::from_iter((0..500).map(|_| [deadline(), deadline()]));
    struct Note(Instant, mpsc::Sender<Instant>);
    impl Wake for Note {
        fn wake(self: Arc<Self>) {
            assert!(Instant::now() >= self.0);
            self.1.send(self.0).unwrap();
        }
    }
    let set = |[first, second]: [Instant; 2]| {
        let (mut timer, waker) = (sleep_until(first), Arc::new(Note(second, notes.clone())).into());
        assert!(std::pin::Pin::new(&mut timer).poll(&mut Context::from_waker(&waker)).is_pending());
        timer.reset(second);
        timer
    };
    let timers = Vec::from_iter(timers.into_iter().map(set));
    sleep(Duration::from_millis(50)).await;
    let fired = Vec::from_iter(fired.try_iter());
    assert!(fired.len() == timers.len() && fired.is_sorted());
    Ok(())
}

/// The pool calls few threads at a time, and a thread that has just finished spins for a moment.
async fn blocking_call_never_waits_for_one_that_is_running() -> io::Result<()> {
    for count in (1..=64).chain([2, 3].repeat(200)) {
        let meeting = Arc::new(std::sync::Barrier::new(count));
        let meet = |meeting: Arc<std::sync::Barrier>| lapio::spawn_blocking(move || meeting.wait());
        let mut leaders = 0;
        for call in Vec::from_iter(std::iter::repeat_n(meeting, count).map(meet)) {
            leaders += usize::from(call.await?.is_leader());
        }
        assert_eq!(leaders, 1);
    }
    Ok(())
}

async fn sleep_wakes_whoever_polled_it_last() -> io::Result<()> {
    let mut timer = sleep(MOMENT);
    let _ = poll_once(&mut timer).await;
    lapio::spawn(timer).await?;

    // Combinators poll with a waker of their own, within a task.
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let flag = Arc::new(Flag(AtomicBool::new(false)));
    let mut timer = pin!(sleep(MOMENT));
    let _ = timer.as_mut().poll(&mut Context::from_waker(&flag.clone().into()));
    sleep_until(timer.deadline()).await;
    assert!(flag.0.load(Ordering::Relaxed));
    Ok(())
}

async fn endless_timeout_is_allowed() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    near.set_send_timeout(Some(Duration::MAX));
    near.set_linger(Duration::MAX);
    drop((near.send(pattern(1, LARGE)), near));
    assert_eq!(timeout(Duration::MAX, recv_to_end(&far)).await??.len(), LARGE);
    Ok(())
}

async fn idle_loop_does_not_wake() -> io::Result<()> {
    exercise_the_loop().await?;
    let listener = TcpListener::bind(LOOPBACK)?;
    let (waiting, unread, ended, reset) =
        (pair().await?, narrow_pair().await?, pair().await?, pair().await?);
    let _pending = (listener.accept(), waiting.0.recv());
    // Sockets that are ready for something that nobody wants.
    drop((unread.1.recv(), unread.0.send(pattern(1, LARGE))));
    drop(ended.0.shutdown_write());
    ended.1.recv().await?;
    drop(reset.1.recv());
    reset.0.abort();
    assert_idle().await;
    unread.0.abort();
    Ok(())
}

async fn wake_from_another_thread_is_never_lost() -> io::Result<()> {
    let (requests, incoming) = mpsc::channel::<(Arc<AtomicBool>, Waker)>();
    let waker_thread = thread::spawn(move || {
        for (done, waker) in incoming {
            done.store(true, Ordering::Release);
            waker.wake();
        }
    });
    let rounds = async move || {
        for _ in 0..1000 {
            let (done, mut asked) = (Arc::new(AtomicBool::new(false)), false);
            poll_fn(|context| {
                if !std::mem::replace(&mut asked, true) {
                    requests.send((done.clone(), context.waker().clone())).unwrap();
                    return Poll::Pending;
                }
                if done.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    };
    rounds().await;
    lapio::spawn(async move { rounds().await }).await.unwrap();
    waker_thread.join().unwrap();
    Ok(())
}

fn waker_may_outlive_its_loop() -> io::Result<()> {
    let own_waker = || poll_fn(|context| Poll::Ready(context.waker().clone()));
    let wakers = thread::spawn(move || {
        lapio::run(async { [own_waker().await, lapio::spawn(own_waker()).await.unwrap()] })
    });
    let wakers = wakers.join().unwrap();
    // These may get the numbers of the ended loop's descriptors, which a late wake must not write
    // to.
    let pairs = [lapio::run(pair())?, lapio::run(pair())?];
    wakers.into_iter().for_each(Waker::wake);
    for (near, far) in pairs {
        drop((near.shutdown_write(), far.shutdown_write()));
        assert_eq!((near.recv().wait()?.len(), far.recv().wait()?.len()), (0, 0));
    }
    Ok(())
}

async fn another_thread_can_spawn_on_a_sleeping_loop() -> io::Result<()> {
    let (handle, listener) = (Handle::current(), TcpListener::bind(LOOPBACK)?);
    let (address, home) = (listener.local_addr()?, thread::current().id());
    let spawner = thread::spawn(move || {
        thread::sleep(MOMENT);
        let _ = handle.spawn(move || async move {
            assert_eq!(thread::current().id(), home);
            TcpStream::connect(address).await.unwrap();
        });
    });
    listener.accept().await?;
    spawner.join().unwrap();
    Ok(())
}

fn long_lived_connections_are_spread_over_the_loops() -> io::Result<()> {
    const LOOPS: usize = 3;
    let (listener, shutdown) = (std::net::TcpListener::bind(LOOPBACK)?, Shutdown::new());
    let (address, token) = (listener.local_addr()?, shutdown.clone());
    let server = thread::spawn(move || {
        Server::new().listener(listener).loops(LOOPS).shutdown(token).run(|index| {
            move |stream: TcpStream, _| async move {
                while stream.recv().await.is_ok_and(|bytes| !bytes.is_empty()) {
                    drop(stream.send(vec![index as u8]));
                }
            }
        })
    });

    let (mut clients, mut counts) = (Vec::new(), [0; LOOPS]);
    for _ in 0..2 * LOOPS {
        let (mut client, mut index) = (std::net::TcpStream::connect(address)?, [0]);
        client.write_all(b"?")?;
        client.read_exact(&mut index)?;
        counts[usize::from(index[0])] += 1;
        clients.push(client);
    }
    assert_eq!(counts, [2; LOOPS]);
    drop(clients);
    shutdown.trigger(NEVER);
    server.join().unwrap()
}
