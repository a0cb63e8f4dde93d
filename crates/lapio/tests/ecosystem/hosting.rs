//! A loop and tokio on one thread, either way round.

use crate::support::*;
use lapio::compat::{attach_to_tokio, on_this_thread};
use lapio::net::{TcpListener, TcpStream};
use lapio::runtime::{Builder, metrics};
use lapio::server::{Server, Shutdown};
use lapio::time::{now, sleep};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, thread};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn current_thread() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs `test` on a loop that hosts tokio, and on a tokio that a loop is attached to.
fn each_way(test: impl AsyncFn() -> io::Result<()> + Sync) {
    each_thread(Builder::new().host_tokio(), || run(test()).unwrap());
    each_thread(Builder::new(), || {
        current_thread().block_on(async {
            attach_to_tokio().and(attach_to_tokio()).unwrap();
            tokio::time::timeout(PATIENCE, test()).await.expect("the test is stuck").unwrap();
        });
        run(sleep(MOMENT));
    });
}

#[test]
fn sockets_of_both_talk_on_one_thread() {
    each_way(async || {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, here) = (listener.local_addr()?, thread::current().id());
        let data: Vec<u8> = (0..3_000_000u32).map(|at| (at % 251) as u8).collect();
        let sent = data.clone();
        let client = tokio::spawn(async move {
            assert_eq!(thread::current().id(), here);
            let (mut reader, mut writer) =
                tokio::net::TcpStream::connect(address).await?.into_split();
            tokio::spawn(async move { writer.write_all(&sent).await });
            let mut echoed = Vec::new();
            reader.read_to_end(&mut echoed).await.map(|_| echoed)
        });
        let (stream, _) = listener.accept().await?;
        while let piece = stream.recv().await?
            && !piece.is_empty()
        {
            stream.send(piece).await?;
        }
        drop(stream);
        assert!(client.await?? == data);
        Ok(())
    });
}

#[test]
fn task_of_tokios_uses_a_loop_that_has_fallen_asleep() {
    each_way(async || {
        let task = tokio::spawn(on_this_thread(async {
            let idle = || tokio::time::sleep(MOMENT);
            let (folder, start) = (tempfile::tempdir()?, now());
            idle().await;
            sleep(5 * MOMENT).await;
            assert!(now() - start >= 6 * MOMENT);
            idle().await;
            lapio::fs::write(folder.path().join("file"), "text").await?;
            idle().await;
            assert_eq!(lapio::spawn(lapio::fs::read(folder.path().join("file"))).await??, b"text");
            idle().await;
            lapio::spawn_blocking(|| thread::sleep(MOMENT)).await?;
            let task = lapio::spawn(std::future::pending::<()>());
            idle().await;
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
            io::Result::Ok(())
        }));
        task.await?
    });
}

#[test]
fn send_that_a_task_of_tokios_has_dropped_goes_out_whole() {
    each_way(async || {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(on_this_thread(async move {
            drop(TcpStream::connect(address).await.unwrap().send(vec![7; 8 << 20]));
        }));
        let mut received = Vec::new();
        listener.accept().await?.0.read_to_end(&mut received).await?;
        assert!(received == vec![7; 8 << 20]);
        Ok(())
    });
}

#[test]
fn wake_up_from_another_thread_is_never_lost() {
    each_way(async || {
        let other = OtherLoop::start();
        let many = async move {
            for number in 0..200 {
                assert_eq!(other.call(move || async move { number }).await, number);
            }
        };
        Ok(lapio::spawn(many).await?)
    });
}

#[test]
fn neither_side_starves_the_other() {
    each_way(async || {
        let stop = Arc::new(AtomicBool::new(false));
        let file = lapio::fs::File::open("Cargo.toml").await?;
        // Neither kind of work ever has to wait.
        let busy = async |stop: Arc<AtomicBool>, file: Option<lapio::fs::File>| {
            let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
            while !stop.load(Relaxed) {
                match &file {
                    Some(file) => drop(file.read_at(0, 1).await),
                    None => drop((sender.send(()), receiver.recv().await)),
                }
            }
        };
        let tasks = [None, Some(file)].map(|file| {
            let on_lapio = lapio::spawn(busy(stop.clone(), file.clone()));
            (on_lapio, tokio::spawn(on_this_thread(busy(stop.clone(), file))))
        });
        lapio::spawn(sleep(MOMENT)).await?;
        tokio::spawn(tokio::time::sleep(MOMENT)).await?;
        stop.store(true, Relaxed);
        for (on_lapio, on_tokio) in tasks {
            on_lapio.await?;
            on_tokio.await?;
        }
        Ok(())
    });
}

#[test]
fn idle_loop_does_not_turn() {
    each_way(async || {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let _accept = listener.accept();
        sleep(MOMENT).await;
        let before = metrics().turns;
        for _ in 0..2 {
            tokio::spawn(async {
                for _ in 0..25 {
                    tokio::time::sleep(MOMENT).await;
                }
            })
            .await?;
        }
        let turns = metrics().turns - before;
        assert!(turns < 12, "{turns} turns");
        Ok(())
    });
}

#[test]
fn tasks_of_tokios_outlive_run_and_end_with_the_thread() {
    struct Farewell(TcpStream);
    impl Drop for Farewell {
        fn drop(&mut self) {
            drop(self.0.send("farewell"));
        }
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    each_thread(Builder::new().host_tokio(), || {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).wait().unwrap();
        let has_run = Rc::new(Cell::new(false));
        let (flag, farewell) = (has_run.clone(), Farewell(stream));
        run(async {
            tokio::spawn(on_this_thread(async move {
                let _farewell = farewell;
                flag.set(receiver.await.is_ok());
                std::future::pending::<()>().await;
            }));
        });
        sender.send(()).unwrap();
        run(until(|| has_run.get()));
    });
    for _ in backends() {
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "farewell");
    }
}

#[test]
fn each_loop_of_a_server_has_its_own_tokio() {
    for backend in backends() {
        let (shutdown, settings) = (Shutdown::new(), Builder::new().backend(backend).host_tokio());
        let server = Server::new().runtime(settings).loops(2).shutdown(shutdown.clone());
        let server = server.listen("127.0.0.1:0").unwrap();
        let address = server.local_addrs()[0];
        let greet = async |stream: TcpStream, _| {
            let name = tokio::spawn(async { thread::current().name().unwrap().to_owned() });
            drop((stream.send(name.await.unwrap()), stream.recv().await));
        };
        let running = thread::spawn(move || server.run(|_| greet));
        let clients = [(); 2].map(|()| std::net::TcpStream::connect(address).unwrap());
        let mut names = clients.each_ref().map(|mut client| {
            let mut name = [0; 12];
            io::Read::read_exact(&mut client, &mut name).map(|()| name).unwrap()
        });
        names.sort();
        assert_eq!(names, [*b"lapio-loop-0", *b"lapio-loop-1"]);
        shutdown.trigger(MOMENT);
        running.join().unwrap().unwrap();
    }
}

#[test]
fn mistakes_name_the_way_out() {
    let moved = on_this_thread(async {});
    let poll = || panic_message(|| futures_lite::future::block_on(moved));
    assert!(thread::spawn(poll).join().unwrap().contains("host_tokio"));

    let with_threads =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    for error in [attach_to_tokio(), with_threads.block_on(async { attach_to_tokio() })] {
        assert!(error.unwrap_err().to_string().contains("current_thread"));
    }
    each_way(async || {
        let wait = async { panic_message(|| lapio::fs::metadata(".").wait()) };
        assert!(tokio::spawn(wait).await?.contains("`.await`"));
        Ok(())
    });
}
