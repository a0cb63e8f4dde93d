//! Changes with no gap: a new configuration, a new process, and what systemd is told of them.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{panic, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

pub fn reload(site: &Site, server: &Server, file: &str, expected: &str) -> String {
    site.configure(file);
    server.signal(Signal::HUP);
    server.message(expected)
}

/// Runs `changes` while clients of each kind ask for `/a`, and fails if one request does. Its
/// argument waits until each of them has had more answers.
fn under_load(server: &Server, changes: impl FnOnce(&dyn Fn())) {
    let (is_over, answers) = (AtomicBool::new(false), [(); 3].map(|()| AtomicUsize::new(0)));
    let (address, [http1, http2]) = (server.addresses[0], server.clients());
    let count = |kind: usize, reply: &Reply| {
        reply.assert(200, "a");
        answers[kind].fetch_add(1, SeqCst);
        !is_over.load(SeqCst)
    };
    let connecting = || while count(0, &http1.get("/a")) {};
    let keeping = || {
        let mut connection = Raw::new(connect(address));
        while let reply = connection.ask("/a").reply()
            && count(1, &reply)
        {
            if reply.header("connection") == "close" {
                connection = Raw::new(connect(address));
            }
        }
    };
    let multiplexing = async {
        let mut sender = http2.connect_http2().await;
        loop {
            match start_http2(&sender, "GET", "/a", &[]).await {
                Ok(response) => {
                    if !count(2, &finish_http2(response).await.unwrap()) {
                        return;
                    }
                }
                // It was told to go elsewhere before this request was sent.
                Err(error) if error.reason() == Some(h2::Reason::NO_ERROR) => {
                    sender = http2.connect_http2().await;
                }
                Err(error) => panic!("{error}"),
            }
        }
    };
    thread::scope(|scope| {
        let clients =
            [scope.spawn(connecting), scope.spawn(keeping), scope.spawn(|| block_on(multiplexing))];
        let progress = || {
            for (answers, client) in answers.iter().zip(&clients) {
                let goal = answers.load(SeqCst) + 20;
                eventually("a client is answered", || {
                    assert!(!client.is_finished(), "a request failed");
                    answers.load(SeqCst) >= goal
                });
            }
        };
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            progress();
            changes(&progress);
        }));
        is_over.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
    });
}

/// A process that has taken over. It is not the test's child, so it is ended by its id.
pub struct Successor(pub Pid);

impl Successor {
    pub fn of(server: &Server) -> Successor {
        let line = server.message("has taken over");
        Successor(Pid::from_raw(line.split(' ').nth(1).unwrap().parse().unwrap()).unwrap())
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

/// Starts the server through a link, which [`install`] replaces.
fn start_replaceable(site: &Site) -> Server {
    site.link("../lapio", LAPIO);
    let mut command = with_defaults(Command::new(site.beside("lapio")));
    Server::start(command.args(["serve", "--threads=2", "--send-timeout=1h"]).arg(site.path("")))
}

fn install(site: &Site, script: &str) {
    site.write("../next", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(site.beside("next"), fs::Permissions::from_mode(0o755)).unwrap();
    fs::rename(site.beside("next"), site.beside("lapio")).unwrap();
}

#[test]
pub fn reloads_under_load_fail_no_request_and_reach_open_connections() {
    let site = huge_site();
    let server =
        Server::start(site.configure("dir = 'root'").args(["--threads=2", "--send-timeout=1h"]));
    let (mut kept, mut download) = (server.connect(), server.connect());
    kept.ask("/a").reply();
    let head = download.ask("/huge").head();
    under_load(&server, |progress| {
        for round in 1..=10 {
            let file =
                format!("dir = 'root'\nheader = 'Round: {round}'\nidle-timeout = '{round}h'");
            reload(&site, &server, &(file + "\npath.'/huge'.deny = true"), "Reloaded");
            assert_eq!(kept.ask("/a").reply().header("round"), round.to_string());
            progress();
        }
    });
    download.body(head).unwrap().assert(200, pattern(HUGE));
    assert_eq!(download.ask("/huge").reply().status, 403);
    assert_eq!(server.metric(r#"reloads_total{result="applied"}"#), 10);
}

#[test]
fn a_reload_opens_and_closes_listeners() {
    let site = Site::new(&[("a", "a")]);
    let file = |listen| format!("dir = 'root'\nlisten = {listen}");
    let server = Server::start(site.configure(&file("'127.0.0.1:0'")).env_remove("LAPIO_LISTEN"));
    let mut kept = server.connect();
    kept.ask("/a").reply();
    let mut added = None;
    under_load(&server, |progress| {
        let line = reload(&site, &server, &file("['localhost:0', '127.0.0.1:0']"), "http://");
        added = line.split('/').nth(2).unwrap().parse::<SocketAddr>().ok();
        progress();
    });
    kept.ask("/a").reply().assert(200, "a");
    reload(&site, &server, &file("'localhost:0'"), "Reloaded");
    eventually("the first port is closed", || TcpStream::connect(server.addresses[0]).is_err());
    Client::new(added.unwrap(), Protocol::Http1).get("/a").assert(200, "a");
    kept.ask("/a").reply().assert(200, "a");
}

#[test]
fn a_bad_configuration_changes_nothing_and_shows_in_the_metrics() {
    let site = Site::new(&[("a", "a"), ("../other/a", "other")]);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = site.configure("dir = 'root'\nlisten = 0");
    let server = Server::start(command.env_remove("LAPIO_LISTEN").env_remove("LAPIO_ACCESS_LOG"));
    let mistakes = [
        ("listen = 0\nlsit = true".into(), "lapio.toml:3: unknown key"),
        (format!("listen = '{}'", taken.local_addr().unwrap()), "the address is in use"),
        ("listen = 'localhost:0'\nhtpasswd = 'missing'".into(), "cannot use the passwords"),
        ("listen = 'localhost:0'\naccess-log = 'missing/log'".into(), "cannot open the access log"),
    ];
    for (lines, expected) in &mistakes {
        let message = reload(&site, &server, &format!("dir = 'other'\n{lines}"), "stays in use");
        assert!(message.contains(expected), "{message}");
        server.http1().get("/a").assert(200, "a");
    }
    assert_eq!(server.metric(r#"reloads_total{result="refused"}"#), 4);
    assert_eq!(server.metric("last_reload_failed"), 1);
    reload(&site, &server, "dir = 'other'\nlisten = 0\nmax-connections = 9", "stays as it was");
    server.message("Reloaded");
    server.http1().get("/a").assert(200, "other");
    assert_eq!(server.metric("last_reload_failed"), 0);
}

#[test]
fn a_stop_does_not_wait_for_a_reload() {
    let site = Site::new(&[]);
    let mut server = Server::start(&mut site.configure("dir = 'root'"));
    fs::remove_file(site.beside("lapio.toml")).unwrap();
    run("mkfifo", &[&site.beside("lapio.toml")]);
    server.signal(Signal::HUP);
    // This returns once the reload has opened the pipe, from which it then never gets a byte.
    let _silent = fs::File::options().write(true).open(site.beside("lapio.toml")).unwrap();
    server.signal(Signal::TERM);
    assert!(server.exit_status().success());
}

#[test]
fn a_mistake_elsewhere_keeps_no_locked_user_in() {
    let site = Site::new(&[("a", "a"), ("../users", USER)]);
    let server = Server::start(&mut site.configure("dir = 'root'\nhtpasswd = 'users'"));
    server.http1().get_with("/a", &[LOGIN]).assert(200, "a");
    site.write("../users", USER.replace(':', ":!"));
    reload(&site, &server, "half a file", "the configuration loaded before stays in use");
    assert_eq!(server.http1().get_with("/a", &[LOGIN]).status, 401);
}

#[test]
fn a_reload_turns_https_on_moves_the_log_and_keeps_what_a_client_has_used() {
    let site = Site::new(&[("a", "a")]);
    let certificate = site.certify("tls", &["localhost"]);
    let before = "dir = 'root'\nrate-limit = '2/d'\n";
    let server = Server::start(site.configure(before).env_remove("LAPIO_ACCESS_LOG"));
    server.http1().get("/a").assert(200, "a");
    let after = format!("tls-cert = 'tls.pem'\ntls-key = 'tls.key'\naccess-log = 'log'\n{before}");
    reload(&site, &server, &after, "Reloaded");
    let client = server.http2().trusting(&certificate);
    assert_eq!([(); 2].map(|()| client.get("/a").status), [200, 429]);
    let logged = || fs::read_to_string(site.beside("log")).unwrap().lines().count();
    eventually("both are in the new log", || logged() == 2);
}

#[test]
fn what_was_read_ahead_before_a_reload_still_counts_after_it() {
    let site = huge_site();
    let server = Server::start(&mut site.configure("dir = 'root'\nread-ahead = '1M'\n"));
    let stall = async || {
        let sender = server.http2().connect_http2().await;
        start_http2(&sender, "GET", "/huge", &[]).await.unwrap()
    };
    block_on(async {
        let mut stalled = Vec::new();
        for _ in 0..30 {
            stalled.push(stall().await);
        }
        reload(&site, &server, "dir = 'root'\nread-ahead = '2M'\n", "Reloaded");
        stalled.push(stall().await);
        assert!(server.metric("read_ahead_bytes") >= 800 << 10);
        for _ in 0..30 {
            stalled.push(stall().await);
        }
        assert!((1800 << 10..=2 << 20).contains(&server.metric("read_ahead_bytes")));
    });
}

#[test]
fn a_new_binary_takes_over_under_load_while_the_old_finishes_a_download() {
    let site = huge_site();
    let mut server = start_replaceable(&site);
    let mut download = server.connect();
    let head = download.ask("/huge").head();
    install(&site, &format!(r#"LAPIO_HEADER='Release: 2' exec '{LAPIO}' "$@""#));
    let mut successors: Vec<Successor> = Vec::new();
    under_load(&server, |progress| {
        for _ in 0..3 {
            let serving = successors.last().map_or(Pid::from_child(&server.process), |it| it.0);
            kill_process(serving, Signal::USR2).unwrap();
            successors.push(Successor::of(&server));
            assert_eq!(server.admin.get("/health").status, 200);
            progress();
        }
    });
    assert!(server.process.try_wait().unwrap().is_none());
    download.body(head).unwrap().assert(200, pattern(HUGE));
    drop(download);
    assert!(server.exit_status().success());
    assert_eq!(server.http2().get("/a").header("release"), "2");
}

#[test]
fn the_old_process_goes_on_if_the_new_one_fails() {
    let site = Site::new(&[("a", "a")]);
    let server = start_replaceable(&site);
    install(&site, "exit 3");
    under_load(&server, |progress| {
        server.signal(Signal::USR2);
        assert!(server.message("goes on serving").contains("the new process ended"));
        progress();
    });
    assert_eq!(server.metric("last_reload_failed"), 1);
}

#[test]
fn the_old_process_reports_the_death_of_the_new_and_under_systemd_starts_another() {
    for (is_managed, deaths) in [(false, 1), (true, 1), (true, 4)] {
        let site = huge_site();
        let manager = UnixDatagram::bind(site.beside("notify")).unwrap();
        manager.set_read_timeout(Some(PATIENCE)).unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let script =
            r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve "$1" --send-timeout=1h 3<&0 </dev/null"#;
        let mut command = with_defaults(Command::new("sh"));
        command.args(["-c", script, LAPIO]).arg(site.path("")).env_remove("LAPIO_LISTEN");
        command.env("NOTIFY_SOCKET", if is_managed { site.beside("notify") } else { "".into() });
        let mut server = Server::start(command.stdin(std::os::fd::OwnedFd::from(listener)));
        let mut download = server.connect();
        let head = download.ask("/huge").head();
        server.signal(Signal::USR2);
        let mut last = None;
        for _ in 0..deaths {
            last = Some(Successor::of(&server).0);
            assert!(server.message("which took over, has ended").contains("signal 9"));
        }
        if deaths > 3 {
            assert_eq!(server.exit_status().code(), Some(1));
            continue;
        }
        let replacement = is_managed.then(|| Successor::of(&server));
        if let Some(Successor(id)) = &replacement {
            let (expected, mut notice) = (format!("MAINPID={}", id.as_raw_nonzero()), [0; 100]);
            while manager.recv(&mut notice).map(|len| &notice[..len]).unwrap()
                != expected.as_bytes()
            {}
            server.http1().get("/a").assert(200, "a");
        }
        let is_gone = || rustix::process::test_kill_process(last.unwrap()).is_err();
        eventually("the dead one is no zombie", is_gone);
        download.body(head).unwrap().assert(200, pattern(HUGE));
    }
}

#[test]
fn systemd_is_told_of_each_change() {
    let site = Site::new(&[("a", "a")]);
    let manager = UnixDatagram::bind(site.beside("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let notice = || {
        let mut text = [0; 100];
        let len = manager.recv(&mut text).unwrap();
        String::from_utf8(text[..len].into()).unwrap()
    };
    let mut command = site.configure("dir = 'root'");
    let server = Server::start(command.env("NOTIFY_SOCKET", site.beside("notify")));
    assert_eq!(notice(), "READY=1");
    server.signal(Signal::HUP);
    assert!(notice().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(notice(), "READY=1");
    server.signal(Signal::USR2);
    let successor = Successor::of(&server);
    assert_eq!(notice(), format!("MAINPID={}", successor.0.as_raw_nonzero()));
    kill_process(successor.0, Signal::TERM).unwrap();
    assert_eq!(notice(), "STOPPING=1");
}
