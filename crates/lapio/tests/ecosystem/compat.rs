//! The adapters, at home and on other threads. hyper itself runs on them in `example-axum`.

use crate::support::*;
use futures_lite::future::{block_on, poll_once, zip};
use hyper::rt::{Executor as _, Timer as _};
use lapio::compat::{Executor, Io, Timer};
use lapio::net::{TcpListener, TcpStream};
use lapio::runtime::{Builder, metrics};
use lapio::task::yield_now;
use lapio::time::now;
use std::io::{ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

/// Two ends with small socket buffers.
async fn pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let theirs = listener.accept().await.unwrap().0;
    for end in [&ours, &theirs] {
        end.set_send_buffer_size(64 << 10).unwrap();
        end.set_nodelay(true).unwrap();
    }
    (ours, theirs)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..251).cycle().take(len).collect()
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Home,
    /// A thread with no loop.
    Away,
}

impl Place {
    async fn run<T: Send + 'static>(self, work: impl Future<Output = T> + Send + 'static) -> T {
        match self {
            Place::Home => work.await,
            Place::Away => lapio::spawn_blocking(|| block_on(work)).await.unwrap(),
        }
    }
}

fn each_place(test: impl AsyncFn(Place) + Sync) {
    for place in [Place::Home, Place::Away] {
        println!("{place:?}");
        each_loop(async || test(place).await);
    }
}

#[test]
fn tokio_copy_echoes_every_byte_and_passes_on_the_end() {
    each_place(async |place| {
        let ((ours, peer), data) = (pair().await, pattern(1 << 20));
        let (mut reader, mut writer) = tokio::io::split(Io::from(ours));
        drop((peer.send(data.clone()), peer.shutdown_write()));
        let echoing = place.run(async move {
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
            writer.shutdown().await.unwrap();
            writer
        });
        let (_still_open, echo) = zip(echoing, peer.recv_exact(data.len())).await;
        assert!(echo.unwrap() == data);
        assert!(peer.recv().await.unwrap().is_empty());
    });
}

#[test]
fn futures_close_ends_sending_and_reading_goes_on() {
    use futures_lite::io::{
        AsyncBufReadExt as Lines, AsyncReadExt as Read, AsyncWriteExt as Write,
    };
    each_place(async |place| {
        let (ours, peer) = pair().await;
        let mut io = Io::from(ours);
        let asking = place.run(async move {
            let pieces = ["", "ques", "tion"].map(|piece| IoSlice::new(piece.as_bytes()));
            assert_eq!(Write::write_vectored(&mut io, &pieces).await.unwrap(), 8);
            Write::close(&mut io).await.unwrap();
            let (mut line, mut rest) = (String::new(), String::new());
            Lines::read_line(&mut io, &mut line).await.unwrap();
            Read::read_to_string(&mut io, &mut rest).await.unwrap();
            (line, rest)
        });
        let answering = async {
            assert_eq!(peer.recv_exact(8).await.unwrap(), "question");
            assert!(peer.recv().await.unwrap().is_empty());
            drop((peer.send("one\ntwo"), peer.close()));
        };
        assert_eq!(zip(asking, answering).await.0, ("one\n".into(), "two".into()));
    });
}

#[test]
fn writes_wait_for_a_peer_that_does_not_read_and_flush_waits_for_the_kernel() {
    each_place(async |place| {
        let ((ours, peer), data) = (pair().await, pattern(16 << 20));
        let (mut io, written) = (Io::from(ours.clone()), Arc::new(AtomicUsize::new(0)));
        let (count, chunks) = (written.clone(), data.clone());
        let writing = lapio::spawn(place.run(async move {
            for chunk in chunks.chunks(100_000) {
                io.write_all(chunk).await.unwrap();
                count.fetch_add(chunk.len(), Ordering::Relaxed);
            }
            io.flush().await.unwrap();
        }));
        until(|| ours.queued_bytes() > 0).await;
        lapio::time::sleep(10 * MOMENT).await;
        assert!(ours.queued_bytes() <= 64 << 10);
        assert!(written.load(Ordering::Relaxed) < data.len() / 2);

        let arrived = peer.recv_exact(data.len());
        writing.await.unwrap();
        assert_eq!(ours.queued_bytes(), 0);
        assert!(arrived.await.unwrap() == data);
    });
}

#[test]
fn reset_fails_reads_and_writes() {
    each_place(async |place| {
        let (ours, peer) = pair().await;
        let mut io = Io::from(ours);
        peer.abort();
        let checks = async move {
            for _ in 0..2 {
                assert_eq!(io.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
            }
            assert!(io.write_u8(1).await.and(io.flush().await).is_err());
            assert!(io.shutdown().await.is_err());
        };
        place.run(checks).await;
    });
}

#[test]
fn order_holds_as_it_changes_threads_with_a_read_and_a_write_under_way() {
    each_loop(async || {
        let (ours, peer) = pair().await;
        let mut io = Io::from(ours);
        for (step, place) in (0..60).zip([Place::Home, Place::Away, Place::Away].iter().cycle()) {
            let work = async move {
                if step > 0 {
                    assert_eq!(io.read_u8().await.unwrap(), step - 1);
                }
                assert!(poll_once(io.fill_buf()).await.is_none());
                io.write_u8(step).await.unwrap();
                io
            };
            io = place.run(work).await;
            drop(peer.send(vec![step]));
        }
        assert!(peer.recv_exact(60).await.unwrap() == pattern(60));
    });
}

#[test]
fn dropping_it_anywhere_sends_what_was_written_and_closes() {
    for dropped in [Place::Home, Place::Away] {
        each_place(async |used| {
            let (ours, peer) = pair().await;
            let mut io = Io::from(ours);
            let using = async move {
                assert!(poll_once(io.fill_buf()).await.is_none());
                io.write_all(b"last words").await.unwrap();
                io
            };
            // The loop does not turn meanwhile, so whatever was posted is still in the post.
            let io = match used {
                Place::Home => using.await,
                Place::Away => thread::spawn(|| block_on(using)).join().unwrap(),
            };
            dropped.run(async { drop(io) }).await;
            assert_eq!(peer.recv_exact(10).await.unwrap(), "last words");
            assert!(peer.recv().await.unwrap().is_empty());
        });
    }
}

#[test]
fn many_are_written_to_and_dropped_elsewhere_while_the_loop_turns() {
    each_loop(async || {
        let (mut adapters, mut peers) = (Vec::new(), Vec::new());
        for _ in 0..20 {
            let (ours, peer) = pair().await;
            adapters.push(Io::from(ours));
            peers.push(peer);
        }
        let using = async {
            for mut io in adapters {
                assert!(poll_once(io.fill_buf()).await.is_none());
                io.write_all(b"bye").await.unwrap();
            }
        };
        Place::Away.run(using).await;
        for peer in peers {
            assert_eq!(peer.recv_exact(3).await.unwrap(), "bye");
            assert!(peer.recv().await.unwrap().is_empty());
        }
    });
}

#[test]
fn dropping_it_leaves_unread_bytes_in_the_stream() {
    each_place(async |place| {
        let (ours, peer) = pair().await;
        let mut io = Io::from(ours.clone());
        drop(peer.send("abc"));
        place.run(async move { assert_eq!(io.read_u8().await.unwrap(), b'a') }).await;
        assert_eq!(ours.recv_exact(2).await.unwrap(), "bc");

        // These arrive for a read that is never polled again.
        let mut io = Io::from(ours.clone());
        let io = place.run(async { poll_once(io.fill_buf()).await.is_none().then_some(io) }).await;
        drop(peer.send("def"));
        lapio::time::sleep(5 * MOMENT).await;
        place.run(async { drop(io.unwrap()) }).await;
        assert_eq!(ours.recv_exact(3).await.unwrap(), "def");
    });
}

#[test]
fn write_from_another_thread_is_sent_though_the_loop_is_ending() {
    each_thread(Builder::new(), || {
        let peer = run(async {
            let (ours, peer) = pair().await;
            let mut io = Io::from(ours);
            thread::spawn(move || block_on(io.write_all(b"late"))).join().unwrap().unwrap();
            peer
        });
        assert_eq!(run(peer.recv_exact(4)).unwrap(), "late");
    });
}

#[test]
fn it_works_on_another_loop_and_fails_once_its_home_has_ended() {
    each_loop(async || {
        let home = OtherLoop::start();
        let ends = home.call(|| async { <[_; 2]>::from(pair().await).map(Io::from) });
        let [mut left, mut right] = ends.await;
        left.write_u8(7).await.unwrap();
        assert_eq!(right.read_u8().await.unwrap(), 7);

        assert!(poll_once(right.fill_buf()).await.is_none());
        drop(home);
        for end in [&mut right, &mut left] {
            assert_eq!(end.read_u8().await.unwrap_err().kind(), ErrorKind::NotConnected);
        }
    });
}

#[test]
fn writer_that_never_has_to_wait_is_made_to_yield() {
    each_loop(async || {
        let (ours, _peer) = pair().await;
        let (mut io, other) = (Io::from(ours), lapio::spawn(async {}));
        for _ in 0..200 {
            io.write_u8(0).await.unwrap();
        }
        assert!(other.is_finished());
    });
}

#[test]
fn sleep_is_never_early_wherever_it_is_made_and_awaited() {
    for made in [Place::Home, Place::Away] {
        each_place(async |awaited| {
            let (timer, start) = (Timer::current(), now());
            let making = async move {
                let mut sleep = timer.sleep(10 * MOMENT);
                poll_once(&mut sleep).await;
                (sleep,)
            };
            awaited.run(made.run(making).await.0).await;
            assert!(now() - start >= 10 * MOMENT);
        });
    }
}

#[test]
fn sleep_is_not_early_when_its_loop_has_stopped() {
    let (timer, start) = (thread::spawn(Timer::current).join().unwrap(), std::time::Instant::now());
    futures_lite::future::block_on(timer.sleep(10 * MOMENT));
    assert!(start.elapsed() >= 10 * MOMENT);
}

#[test]
fn sleep_dropped_anywhere_frees_its_timer() {
    for dropped in [Place::Home, Place::Away] {
        each_place(async |polled| {
            yield_now().await;
            let (before, mut sleep) = (metrics().timers, Timer::current().sleep(10 * PATIENCE));
            let sleep = polled.run(async { (poll_once(&mut sleep).await, sleep) }).await;
            until(|| metrics().timers == before + 1).await;
            dropped.run(async { drop(sleep) }).await;
            until(|| metrics().timers == before).await;
        });
    }
}

#[test]
fn executor_runs_tasks_at_home_whoever_asks() {
    each_place(async |place| {
        let (executor, (sender, ran_on)) = (Executor::current(), tokio::sync::oneshot::channel());
        let task = async { sender.send(thread::current().id()) };
        place.run(async move { executor.execute(task) }).await;
        assert_eq!(ran_on.await.unwrap(), thread::current().id());
    });
}

#[test]
fn file_is_copied_through_a_pipe() {
    each_place(async |place| {
        let folder = tempfile::tempdir().unwrap();
        let [from, to] = ["from", "to"].map(|name| folder.path().join(name));
        std::fs::write(&from, pattern(500_000)).unwrap();
        let (reader, writer) = lapio::pipe::new().unwrap();
        let mut source = Io::from(lapio::fs::File::open(from).await.unwrap());
        let mut copy = Io::from(lapio::fs::File::create(&to).await.unwrap());
        let (mut reader, mut writer) = (Io::from(reader), Io::from(writer));
        let copying = place.run(async move {
            let filling = async {
                tokio::io::copy(&mut source, &mut writer).await.unwrap();
                writer.shutdown().await.unwrap();
            };
            zip(filling, tokio::io::copy(&mut reader, &mut copy)).await.1.unwrap()
        });
        assert_eq!(copying.await, 500_000);
        assert!(std::fs::read(to).unwrap() == pattern(500_000));
    });
}

#[test]
fn file_is_written_where_reading_stopped_unless_it_appends() {
    each_place(async |place| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one two three").unwrap();
        let open = |append| {
            lapio::fs::OpenOptions::new().read(true).write(true).append(append).open(&file)
        };
        let [mut io, mut log] =
            [open(false).await.unwrap(), open(true).await.unwrap()].map(Io::from);
        let editing = place.run(async move {
            let mut rest = String::new();
            log.write_all(b"!").await.and(log.shutdown().await).unwrap();
            io.read_exact(&mut [0; 4]).await.unwrap();
            io.write_all(b"TWO").await.unwrap();
            io.read_to_string(&mut rest).await.unwrap();
            rest
        });
        assert_eq!(editing.await, " three!");
        assert_eq!(std::fs::read(&file).unwrap(), b"one TWO three!");
    });
}
