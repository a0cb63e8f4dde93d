//! Whole programs: a blocking `main`, a server's loops, signals, tokio, and `compat::fs`.

use crate::support::{HOUR, SECOND, on, outcomes, pause};
use lapio::fs;
use lapio::net::TcpStream;
use lapio::server::{Server, Shutdown};
use lapio::signal::{Signal, Signals};
use lapio::sim::{Host, Main, Process, Simulator};
use lapio::time::{now, sleep};
use std::io;
use std::sync::Arc;

fn start<T: Send + 'static>(host: Host, main: impl FnOnce() -> T + Send + 'static) -> Process<T> {
    // SAFETY: no program here blocks in a scoped thread-local.
    host.spawn_main(unsafe { Main::new(main) })
}

/// Greets each client with its loop's number, and saves a note once it has been stopped.
fn main_of_a_server() -> io::Result<()> {
    let (signals, shutdown) = (Signals::new(&[Signal::Terminate])?, Shutdown::new());
    let server = Server::new().listen("0.0.0.0:80")?.shutdown(shutdown.clone());
    signals.recv().on_complete(move |_| shutdown.trigger(SECOND));
    server.run(|index| {
        move |stream: TcpStream, _| async move {
            drop((stream.send(index.to_string()), stream.recv().await))
        }
    })?;
    fs::write("/note", "stopped").wait()
}

async fn connect() -> TcpStream {
    loop {
        match TcpStream::connect("server:80").await {
            Ok(stream) => return stream,
            Err(_) => sleep(SECOND).await,
        }
    }
}

#[test]
fn server_runs_on_two_loops_through_crashes_and_stops_at_a_signal() {
    Simulator::new().check(0..50, async || {
        let host = Host::new("server");
        for stop in [Host::crash, Host::kill, |host: Host| host.signal(Signal::Hangup)] {
            let program = start(host, main_of_a_server);
            pause(2_000).await;
            stop(host);
            assert!(program.await.is_none());
        }
        let program = start(host, main_of_a_server);
        let (one, other) = (connect().await, connect().await);
        assert_ne!(one.recv().await.unwrap(), other.recv().await.unwrap());
        host.signal(Signal::WindowChange);
        host.signal(Signal::Terminate);
        let signalled = now();
        program.await.unwrap().unwrap();
        assert!((SECOND..2 * SECOND).contains(&(now() - signalled)), "the grace was a second");
        assert_eq!(on(host, async || fs::read("/note").await).await, b"stopped");
    });
}

#[test]
fn crash_drops_what_main_holds_and_its_end_finishes_its_writes() {
    Simulator::new().check(0..20, async || {
        let (host, held) = (Host::new("host"), Arc::new(()));
        let in_main = held.clone();
        start(host, move || (lapio::run(sleep(HOUR)), in_main));
        sleep(SECOND).await;
        host.crash();
        assert_eq!(Arc::strong_count(&held), 1);
        start(host, || drop(fs::write("/file", "unawaited"))).await.unwrap();
        assert_eq!(on(host, async || fs::read("/file").await).await, b"unawaited");
    });
}

#[test]
fn panic_in_main_fails_the_run() {
    let scenario =
        async || start(Host::new("host"), || lapio::run(async { panic!("on purpose") })).await;
    let failure = Simulator::new().run::<Option<()>>(0, scenario).unwrap_err().to_string();
    assert!(failure.contains("on purpose"), "{failure}");
}

#[cfg(all(feature = "tokio", target_os = "linux"))]
mod hosting_tokio {
    use super::*;
    use lapio::compat::on_this_thread;
    use lapio::runtime::Builder;
    use std::time::Duration;

    fn simulator() -> Simulator {
        Simulator::new().runtime(Builder::new().host_tokio())
    }

    async fn ticks_and_choices() -> (Duration, String) {
        let start = now();
        let task = tokio::spawn(async {
            let (mut ticks, mut choices) = (tokio::time::interval(HOUR), String::new());
            for _ in 0..25 {
                ticks.tick().await;
                on_this_thread(async { fs::write("/file", "tick").await }).await.unwrap();
                choices.push(tokio::select! { () = async {} => 'a', () = async {} => 'b' });
            }
            choices
        });
        let choices = task.await.unwrap();
        (now() - start, choices)
    }

    #[test]
    fn its_timers_are_virtual_and_its_choices_replay() {
        let in_main = async || {
            let main =
                || Builder::new().host_tokio().init().map(|()| lapio::run(ticks_and_choices()));
            start(Host::new("host"), main).await.unwrap().unwrap()
        };
        let all = outcomes(Simulator::new(), in_main);
        assert!(all.len() > 90 && all == outcomes(Simulator::new(), in_main));
        let in_scenario = simulator().run(0, ticks_and_choices).unwrap();
        for (took, _) in all.iter().chain([&in_scenario]) {
            assert!((24 * HOUR..24 * HOUR + SECOND).contains(took), "{took:?}");
        }
    }

    #[test]
    fn its_tasks_are_woken_from_other_hosts_and_dropped_at_a_crash() {
        simulator().check(0..10, async || {
            let (host, (sender, receiver)) = (Host::new("host"), tokio::sync::oneshot::channel());
            let (replies, mut replied) = tokio::sync::mpsc::unbounded_channel();
            let task =
                async move { (replies.send(receiver.await), std::future::pending::<()>().await) };
            host.spawn(async || drop(tokio::spawn(task))).await;
            sleep(SECOND).await;
            sender.send(7).unwrap();
            assert_eq!(replied.recv().await, Some(Ok(7)));
            host.crash();
            assert_eq!(replied.recv().await, None);
        });
    }

    #[test]
    fn what_cannot_be_simulated_fails_at_once() {
        let failure = |scenario: fn()| {
            let scenario = async || (scenario(), sleep(HOUR).await);
            simulator().run(0, scenario).unwrap_err().to_string()
        };
        for (said, expected) in [
            (failure(|| drop(tokio::spawn(async { panic!("on purpose") }))), "on purpose"),
            (failure(|| drop(tokio::task::spawn_blocking(|| ()))), "blocking calls"),
            (
                failure(|| drop(tokio::spawn(tokio::net::TcpListener::bind("127.0.0.1:0")))),
                "sockets",
            ),
        ] {
            assert!(said.contains(expected) && said.contains("µs: "), "{said}");
        }
    }
}

#[cfg(feature = "tokio")]
#[test]
fn compat_fs_gives_on_the_simulated_disk_what_it_gives_on_the_real_one() {
    use lapio::compat::fs::{self, File};
    use std::io::SeekFrom;
    use std::path::Path;
    use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

    async fn calls(root: &Path) -> io::Result<String> {
        let (path, moved) = (root.join("a/b/file"), root.join("a/moved"));
        fs::create_dir_all(root.join("a/b")).await?;
        let (mut file, mut tail) = (File::create_new(&path).await?, String::new());
        file.write_all(b"0123456789").await?;
        let unflushed = fs::read_to_string(&path).await?;
        file.seek(SeekFrom::End(-3)).await?;
        file.try_clone().await?.read_to_string(&mut tail).await?;
        file.write_all(b"ab").await.and(file.write_at(1, "-").await)?;
        file.set_len(11).await.and(file.sync_all().await)?;
        File::options().append(true).open(&path).await?.write_all(b"end").await?;
        fs::rename(&path, &moved).await?;
        let (mut entries, mut listed) = (fs::read_dir(root.join("a")).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            listed.push((entry.file_name(), entry.file_type().await?.is_dir()));
        }
        listed.sort();
        let whole = (fs::read(&moved).await?, fs::metadata(&moved).await?.len());
        let rest = (
            fs::try_exists(&path).await?,
            file.read_at(2, 3).await?,
            file.stream_position().await?,
        );
        Ok(format!("{unflushed} {tail} {listed:?} {whole:?} {rest:?}"))
    }

    let folder = tempfile::tempdir().unwrap();
    let simulated = outcomes(Simulator::new(), async || calls(folder.path()).await.unwrap());
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    assert_eq!(
        Vec::from_iter(simulated),
        [futures_lite::future::block_on(calls(folder.path())).unwrap()]
    );
}
