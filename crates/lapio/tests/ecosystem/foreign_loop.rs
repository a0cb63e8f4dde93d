//! A loop, and a Reactor, that some other event loop drives.

use crate::support::*;
use lapio::net::{TcpListener, TcpStream};
use lapio::proactor::Proactor;
use lapio::reactor::{Interest, Mechanism, Reactor};
use lapio::runtime::Builder;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

/// The other loop's wait, which says whether the descriptor is readable.
fn wait_on(descriptor: &OwnedFd, timeout: Option<Duration>) -> bool {
    let (mut poll, mut events) = (Mechanism::Poll.open().unwrap(), Vec::new());
    poll.register(descriptor.into(), 0, Interest::READ).unwrap();
    poll.wait(&mut events, timeout.or(Some(PATIENCE))).unwrap();
    assert!(timeout.is_some() || !events.is_empty(), "the test is stuck");
    !events.is_empty()
}

#[test]
fn three_calls_drive_sockets_files_timers_and_mail_and_then_rest() {
    each_thread(Builder::new(), || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // It is under way before the descriptor is asked for.
        let accept = listener.accept();
        let task = lapio::spawn(async move {
            let client = TcpStream::connect(listener.local_addr()?).await?;
            drop(client.send(vec![1; 4 << 20]));
            assert_eq!(accept.await?.0.recv_exact(4 << 20).await?.len(), 4 << 20);
            lapio::time::sleep(MOMENT).await;
            OtherLoop::start().call(|| lapio::time::sleep(MOMENT)).await;
            lapio::fs::canonicalize(".").await?;
            io::Result::Ok(client)
        });
        let proactor = Proactor::new().unwrap();
        let descriptor = proactor.descriptor().unwrap();
        while !task.is_finished() {
            wait_on(&descriptor, proactor.timeout());
            proactor.handle_events(Some(Duration::ZERO));
        }
        let is_busy = || {
            proactor.handle_events(Some(Duration::ZERO));
            proactor.timeout() == Some(Duration::ZERO) || wait_on(&descriptor, Some(MOMENT))
        };
        assert!(!(0..20).all(|_| is_busy()), "it never lets the other loop sleep");
        run(task).unwrap().unwrap();
    });
}

#[test]
fn reactor_has_the_same_calls() {
    let mut reactor = Reactor::new().unwrap();
    let (descriptor, (sender, called)) =
        (reactor.descriptor().unwrap(), std::sync::mpsc::channel());
    assert!(reactor.timeout().is_none() && !wait_on(&descriptor, Some(MOMENT)));
    let schedule =
        move |it: &mut Reactor| _ = it.schedule(MOMENT, move |_| sender.send(()).unwrap());
    let remote = reactor.remote();
    std::thread::spawn(move || remote.post(schedule).unwrap());
    while called.try_recv().is_err() {
        wait_on(&descriptor, reactor.timeout());
        reactor.handle_events(Some(Duration::ZERO)).unwrap();
    }
    let refusal = Reactor::with_mechanism(Mechanism::Poll).unwrap().descriptor().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
}
