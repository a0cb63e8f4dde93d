//! No HTTP/3 connection is lost to a reload, a new certificate or a new process, under load.

use std::panic;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::{Pid, Signal, kill_process};

use crate::changes::{Successor, reload};
use crate::support::*;

const LARGE: usize = 1_000_000;

fn site() -> Site {
    let site = Site::new(&[("a", "a")]);
    site.write("large", pattern(LARGE));
    site
}

/// Runs `changes` while clients ask for `/a`: some on one connection each, one from ever new addresses,
/// and `newcomer` on ever new connections. A download waits throughout. It fails if any request does.
/// The argument of `changes` waits until each client has had more answers.
fn under_load(client: &Client, newcomer: &Client, changes: impl FnOnce(&dyn Fn())) {
    const KINDS: usize = 6;
    let (is_over, answers) = (AtomicBool::new(false), [(); KINDS].map(|()| AtomicUsize::new(0)));
    let mut download = client.connect().ask("/large");
    let head = download.head().unwrap();
    let load = |kind: usize| {
        let connection = client.connect();
        while !is_over.load(SeqCst) {
            let reply = if kind == 0 { newcomer.get("/a") } else { connection.get("/a") };
            reply.assert(200, "a");
            if answers[kind].fetch_add(1, SeqCst) % 4 == 3 && kind == 1 {
                connection.quic().rebind("127.0.0.1:0");
            }
        }
        assert_eq!(*connection.quic().goaways.lock().unwrap(), [0; 0]);
    };
    std::thread::scope(|scope| {
        let clients = Vec::from_iter((0..KINDS).map(|kind| scope.spawn(move || load(kind))));
        let progress = || {
            let goals = answers.each_ref().map(|answers| answers.load(SeqCst) + 5);
            eventually("each client is answered", || {
                assert!(!clients.iter().any(|client| client.is_finished()), "a request failed");
                answers.iter().zip(goals).all(|(answers, goal)| answers.load(SeqCst) >= goal)
            });
        };
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            progress();
            changes(&progress);
        }));
        is_over.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
    });
    download.body(head).unwrap().assert(200, pattern(LARGE));
}

#[test]
fn reloads_lose_no_connection_and_reach_open_ones() {
    let site = site();
    let server = Server::start_all(site.configure("dir = 'root'").arg("--threads=3"));
    let kept = server.http3().connect();
    under_load(&server.http3(), &server.http3(), |progress| {
        for round in 1..=5 {
            let file =
                format!("dir = 'root'\nheader = 'Round: {round}'\nidle-timeout = '{round}h'");
            reload(&site, &server, &file, "Reloaded");
            assert_eq!(kept.get("/a").header("round"), round.to_string());
            progress();
        }
    });
}

#[test]
fn a_new_certificate_loses_no_connection_and_is_shown_to_the_next() {
    let site = site();
    let [old, new] = ["old", "new"].map(|name| site.certify(name, &["localhost"]));
    let file = |name| format!("dir = 'root'\ntls-cert = '{name}.pem'\ntls-key = '{name}.key'");
    let server = Server::start(site.configure(&file("old")).arg("--threads=3"));
    let client = || server.http3();
    let either = client().trusting_any(&[&old, &new]);
    under_load(&either, &either, |progress| {
        for (name, certificate) in [("new", &new), ("old", &old), ("new", &new)] {
            reload(&site, &server, &file(name), "Reloaded");
            (0..6).for_each(|_| client().trusting(certificate).get("/a").assert(200, "a"));
            progress();
        }
    });
}

#[test]
fn a_reload_that_turns_it_off_keeps_its_connections_and_then_frees_the_port() {
    let site = site();
    let server = Server::start_all(site.configure("dir = 'root'").arg("--threads=2"));
    let kept = server.http3().connect();
    kept.get("/a").assert(200, "a");
    reload(&site, &server, "dir = 'root'\nno-http3 = true", "Reloaded");
    kept.get("/large").assert(200, pattern(LARGE));
    assert_eq!(server.http1().trusting(server.certificate()).get("/a").header("alt-svc"), "");
    drop(kept);
    eventually("the port is free", || std::net::UdpSocket::bind(server.addresses[0]).is_ok());
    reload(&site, &server, "dir = 'root'", "Reloaded");
    (0..6).for_each(|_| server.http3().get("/a").assert(200, "a"));
}

#[test]
fn connections_outlive_several_upgrades_even_to_fewer_or_more_loops() {
    let site = site();
    let mut command = site.configure("dir = 'root'\nthreads = 3");
    let mut server = Server::start_all(command.env_remove("LAPIO_THREADS"));
    let (mut successors, mut kept) = (Vec::<Successor>::new(), Vec::new());
    under_load(&server.http3(), &server.http3(), |progress| {
        for threads in [3, 1, 4] {
            site.configure(&format!(
                "dir = 'root'\nthreads = {threads}\nheader = 'Threads: {threads}'"
            ));
            let serving = successors.last().map_or(Pid::from_child(&server.process), |it| it.0);
            kill_process(serving, Signal::USR2).unwrap();
            successors.push(Successor::of(&server));
            eventually("the new process has a connection", || {
                kept.push(server.http3().connect());
                kept.last().unwrap().get("/a").header("threads") == threads.to_string()
            });
            progress();
            kept.iter().for_each(|connection| connection.get("/a").assert(200, "a"));
        }
    });
    drop(kept);
    assert!(server.exit_status().success());
    assert_eq!(server.http3().get("/a").header("threads"), "4");
}

#[test]
fn a_transfer_outlives_the_process_between_its_own_and_the_newest_which_has_no_http3() {
    let site = site();
    let mut server = Server::start_all(site.configure("dir = 'root'").arg("--threads=2"));
    let connection = server.http3().connect();
    let mut download = connection.ask("/large");
    let head = download.head().unwrap();
    server.signal(Signal::USR2);
    let middle = Successor::of(&server);
    site.configure("dir = 'root'\nno-http3 = true");
    kill_process(middle.0, Signal::USR2).unwrap();
    let _newest = Successor::of(&server);
    drop(middle);
    download.body(head).unwrap().assert(200, pattern(LARGE));
    drop((download, connection));
    server.exit_status();
    eventually("the port is free", || std::net::UdpSocket::bind(server.addresses[0]).is_ok());
}

#[test]
fn a_transfer_outlives_the_removal_of_its_address() {
    let (site, next) = (site(), port_pair().0.local_addr().unwrap());
    let mut command = site.configure("dir = 'root'\nlisten = '127.0.0.1:0'");
    let server = Server::start_all(command.env_remove("LAPIO_LISTEN").arg("--threads=2"));
    let mut download = server.http3().connect().ask("/large");
    let head = download.head().unwrap();
    reload(&site, &server, &format!("dir = 'root'\nlisten = '{next}'"), "Reloaded");
    server.http3().at(next).get("/a").assert(200, "a");
    assert!(server.http3().connect_quic().is_err());
    download.body(head).unwrap().assert(200, pattern(LARGE));
}

#[test]
fn connections_outlive_an_upgrade_that_fails() {
    let site = site();
    let server = Server::start_all(site.configure("dir = 'root'").arg("--threads=3"));
    site.configure("half a file");
    under_load(&server.http3(), &server.http3(), |progress| {
        server.signal(Signal::USR2);
        server.message("goes on serving");
        progress();
    });
}

/// Asks until the server says to stop, and checks that every request that it let in was answered.
fn ask_until_told_to_leave(connection: &Connection) {
    while connection.quic().goaways.lock().unwrap().is_empty() {
        match connection.ask("/a").reply() {
            Ok(reply) => reply.assert(200, "a"),
            Err(failure) => {
                assert_eq!(reset_code(&failure), Some(h3::REQUEST_REJECTED), "{failure}")
            }
        }
    }
}

#[test]
fn a_stop_or_an_upgrade_tells_a_busy_client_to_leave_and_lets_its_transfer_finish() {
    for signal in [Signal::TERM, Signal::USR2] {
        let site = site();
        let mut server =
            site.serve_all(&["--threads=3", "--shutdown-timeout=1h", "--upgrade-timeout=12s"]);
        let connection = server.http3().connect();
        let mut download = connection.ask("/large");
        let head = download.head().unwrap();
        server.signal(signal);
        let _successor = (signal == Signal::USR2).then(|| Successor::of(&server));
        ask_until_told_to_leave(&connection);
        download.body(head).unwrap().assert(200, pattern(LARGE));
        assert_eq!(connection.quic().closed().0, h3::NO_ERROR);
        assert!(server.exit_status().success());
    }
}

#[test]
fn a_transfer_that_outlasts_the_deadline_is_seen_to_fail() {
    let site = site();
    let mut server = site.serve_all(&["--shutdown-timeout=100ms"]);
    let mut download = server.http3().connect().ask("/large");
    let head = download.head().unwrap();
    server.signal(Signal::TERM);
    assert!(server.exit_status().success());
    assert!(download.body(head).is_err());
}
