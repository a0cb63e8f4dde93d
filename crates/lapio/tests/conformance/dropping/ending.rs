//! `run` ends by dropping its tasks, finishing writes and lingering streams, then cancelling the rest. So does `drain`.

use std::future::pending;
use std::io;
use std::thread;

use lapio::Buf;
use lapio::fs::File;
use lapio::net::TcpListener;
use lapio::runtime::metrics;
use lapio::time::sleep;

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(run_drops_its_tasks),
        Case::plain(run_drops_a_task_that_a_destructor_spawned),
        Case::plain(run_finishes_writes).real_os(),
        Case::plain(drain_finishes_writes).real_os(),
        Case::plain(run_finishes_the_streams_that_its_tasks_held).real_os(),
        Case::plain(run_finishes_sends_on_a_stream_that_outlives_it).real_os(),
        Case::plain(run_that_panics_leaves_the_thread_usable),
        Case::plain(run_cancels_receives_and_accepts),
        Case::plain(bytes_survive_the_cancelling_of_their_receive),
    ]
}

fn run_drops_its_tasks() -> io::Result<()> {
    let log = Log::new();
    let spawn = |name| {
        let log = log.clone();
        let guard = OnDrop(move || log.push(name));
        lapio::spawn(async move {
            let _guard = guard;
            sleep(NEVER).await;
        })
    };
    let [kept, _] = lapio::run(async {
        let kept = spawn("asleep");
        sleep(MILLISECOND).await;
        [kept, spawn("never polled")]
    });
    let mut dropped = log.events();
    dropped.sort();
    assert_eq!(dropped, ["asleep", "never polled"]);
    assert_eq!(metrics().tasks, 0);
    assert!(lapio::run(kept).is_err_and(|error| error.is_cancelled()));
    Ok(())
}

fn run_drops_a_task_that_a_destructor_spawned() -> io::Result<()> {
    let dropped = Flag::default();
    let flag = dropped.clone();
    let mut inner = Some(OnDrop(move || flag.set()));
    let outer = OnDrop(move || {
        let inner = inner.take();
        lapio::spawn(async move { (pending::<()>().await, inner) });
    });
    lapio::run(async { drop(lapio::spawn(async move { (pending::<()>().await, outer) })) });
    assert!(dropped.is_set());
    Ok(())
}

fn start_writes(file: File) {
    let content = Buf::from(pattern(1, LARGE));
    for at in (0..LARGE).step_by(LARGE / 512) {
        drop(file.write_at(at as u64, content.slice(at..at + LARGE / 512)));
    }
}

fn run_finishes_writes() -> io::Result<()> {
    let folder = Folder::new();
    lapio::run(async { File::create(folder.path("data")).await.map(start_writes) })?;
    assert_bytes(&std::fs::read(folder.path("data"))?, &pattern(1, LARGE));
    Ok(())
}

fn drain_finishes_writes() -> io::Result<()> {
    let folder = Folder::new();
    start_writes(File::create(folder.path("data")).wait()?);
    lapio::drain();
    assert_bytes(&std::fs::read(folder.path("data"))?, &pattern(1, LARGE));
    Ok(())
}

fn run_finishes_the_streams_that_its_tasks_held() -> io::Result<()> {
    let (stream, peer) = lapio::run(std_pair())?;
    let reader = thread::spawn(move || read_to_end(peer));
    lapio::run(async {
        drop(stream.send(pattern(1, LARGE)));
        let recv = stream.recv();
        let farewell = OnDrop(move || drop(stream.send("farewell")));
        lapio::spawn(async move { (recv.await, farewell) });
    });
    assert_bytes(&reader.join().unwrap()?, &[&pattern(1, LARGE)[..], b"farewell"].concat());
    Ok(())
}

fn run_finishes_sends_on_a_stream_that_outlives_it() -> io::Result<()> {
    let (stream, peer) = lapio::run(std_pair())?;
    let reader = thread::spawn(move || read_to_end(io::Read::take(peer, LARGE as u64)));
    lapio::run(async { drop(stream.send(pattern(1, LARGE))) });
    assert_bytes(&reader.join().unwrap()?, &pattern(1, LARGE));
    Ok(())
}

fn run_that_panics_leaves_the_thread_usable() -> io::Result<()> {
    let (near, far) = lapio::run(pair())?;
    let message = crate::harness::panic_message(|| {
        lapio::run(async move {
            lapio::spawn(near.recv());
            drop(near.send("last words"));
            panic!("from the main future");
        })
    });
    assert_eq!(message, "from the main future");
    assert_eq!(metrics().tasks, 0);
    assert_bytes(&far.recv_exact(10).wait()?, b"last words");
    lapio::run(exercise_the_loop())
}

fn run_cancels_receives_and_accepts() -> io::Result<()> {
    let (listener, (_near, far)) = (TcpListener::bind(LOOPBACK)?, lapio::run(pair())?);
    lapio::run(async move {
        far.recv().on_complete(|_| panic!("nothing was sent"));
        lapio::spawn(listener.accept());
        sleep(MILLISECOND).await;
    });
    assert_eq!(metrics().requests_in_flight, 0);
    Ok(())
}

fn bytes_survive_the_cancelling_of_their_receive() -> io::Result<()> {
    let (near, far) = lapio::run(pair())?;
    for round in 0..50_u8 {
        lapio::run(async {
            lapio::spawn(far.recv_exact(2));
            lapio::task::yield_now().await;
            drop(near.send(vec![round]));
        });
        assert_bytes(&far.recv().wait()?, &[round]);
    }
    Ok(())
}
