//! Running it: the access log, health and metrics, stopping, and sockets from systemd.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

fn stop_and_read_log(mut server: Server) -> String {
    server.signal(Signal::INT);
    assert!(server.exit_status().success());
    let mut log = String::new();
    server.process.stdout.take().unwrap().read_to_string(&mut log).unwrap();
    log
}

#[test]
fn each_request_is_one_escaped_line() {
    let site = Site::new(&[("a", "text")]);
    let server = site.serve_all(&["--access-log=-"]);
    for client in server.all_clients() {
        client.get_with("/a?%0A%1B", &[("User-Agent", "say \"hi\"\t\u{9b}2J")]);
    }
    server.http1().get("/\"q\"");
    assert_eq!(server.http1().get_with("/\x1b[2J", &[("User-Agent", "\x1b[2J")]).status, 400);
    let log = stop_and_read_log(server);
    let requests: Vec<_> = log.lines().map(|line| line.split_once("] ").unwrap().1).collect();
    assert!(log.starts_with("127.0.0.1 - - ["));
    assert_eq!(
        requests,
        [
            r#""GET /a?%0A%1B HTTP/1.1" 200 4 "-" "say \x22hi\x22\x09\xC2\x9B2J""#,
            r#""GET /a?%0A%1B HTTP/2.0" 200 4 "-" "say \x22hi\x22\x09\xC2\x9B2J""#,
            r#""GET /a?%0A%1B HTTP/3.0" 200 4 "-" "say \x22hi\x22\x09\xC2\x9B2J""#,
            r#""GET /\x22q\x22 HTTP/1.1" 404 14 "-" "-""#,
            r#""- - HTTP/1.1" 400 16 "-" "-""#,
        ]
    );
}

/// The other tests turn the log off, and have one loop.
#[test]
fn by_default_every_loop_logs_each_request_whole_to_standard_output() {
    let site = Site::new(&[("a", "text")]);
    let mut command = lapio();
    command.env_remove("LAPIO_ACCESS_LOG").env_remove("LAPIO_THREADS");
    let mut server = Server::start(command.arg("serve").arg(site.path("")));
    let output = server.process.stdout.take().unwrap();
    let log = std::thread::spawn(|| std::io::read_to_string(output).unwrap());
    let mut connections: Vec<_> = (0..8).map(|_| server.connect()).collect();
    // Lines longer than a pipe takes in one piece, and many times what it holds.
    let targets: Vec<_> = (0..400).map(|at| format!("/a?{at:03}{}", "x".repeat(20 * at))).collect();
    for round in targets.chunks(connections.len()) {
        connections.iter_mut().zip(round).for_each(|(it, target)| _ = it.ask(target));
        connections.iter_mut().for_each(|it| it.reply().assert(200, "text"));
    }
    server.signal(Signal::TERM);
    assert!(server.exit_status().success());
    let log = log.join().unwrap();
    let mut logged: Vec<_> = log.lines().map(|line| line.split_once("] ").unwrap().1).collect();
    logged.sort();
    let line = |target| format!(r#""GET {target} HTTP/1.1" 200 4 "-" "-""#);
    assert!(logged == targets.iter().map(line).collect::<Vec<_>>(), "{} lines", logged.len());
}

#[test]
fn a_json_log_is_reopened_for_rotation() {
    let site = Site::new(&[("a", "text")]);
    let (log, rotated) = (site.beside("log"), site.beside("log.1"));
    let server = site.serve(&["--access-log", &log, "--log-format=json"]);
    server.http1().get("/a");
    eventually("the line is written", || fs::metadata(&log).unwrap().len() > 0);
    fs::rename(&log, &rotated).unwrap();
    server.signal(Signal::USR1);
    server.message("Reloaded");
    server.http2().get("/b");
    assert_eq!(stop_and_read_log(server), "");
    for (file, target, status) in [(rotated, "/a", 200), (log, "/b", 404)] {
        let line: serde_json::Value = fs::read_to_string(file).unwrap().parse().unwrap();
        assert_eq!((&line["target"], &line["status"]), (&target.into(), &status.into()));
    }
}

#[test]
fn a_log_that_nobody_reads_stops_neither_requests_nor_the_exit() {
    let site = Site::new(&[("a", "a")]);
    let mut server = site.serve(&["--access-log=-"]);
    let (mut connection, target) = (server.connect(), format!("/a?{}", "x".repeat(16_000)));
    for _ in 0..1000 {
        connection.ask(&target).reply().assert(200, "a");
    }
    assert!(server.metric("log_dropped_lines_total") > 0);
    server.signal(Signal::TERM);
    assert!(server.exit_status().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_tears_no_line_and_each_dropped_one_is_counted() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let site = Site::new(&[("a", "a")]);
    let log = site.beside("log");
    let server = site.serve(&["--access-log", &log, "--log-format=json"]);
    // To the server, a limit on the size of files is a disk that fills up.
    let set_disk_size = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
        prlimit(Some(Pid::from_child(&server.process)), Resource::Fsize, limit).unwrap();
    };
    let written = || fs::read_to_string(&log).unwrap().matches('\n').count() as u64;
    set_disk_size(Some(1000));
    let mut connection = server.connect();
    (0..50).for_each(|_| connection.ask("/a").reply().assert(200, "a"));
    server.message("cannot write the access log");
    eventually("all are counted", || written() + server.metric("log_dropped_lines_total") == 50);
    let before = written();
    set_disk_size(None);
    connection.ask("/b").reply();
    server.message(&format!("dropped {} lines of the access log", 50 - before));
    let text = fs::read_to_string(&log).unwrap();
    let lines = text.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    let targets: String = lines.map(|line| line["target"].as_str().unwrap().to_owned()).collect();
    assert!(before > 0 && targets == "/a".repeat(before as usize) + "/b", "{text}");
}

#[test]
fn a_full_standard_error_stops_neither_requests_nor_signals() {
    let site = Site::new(&[("a", "a")]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, log) = (listener.local_addr().unwrap(), site.beside("log"));
    let (_unread, stderr) = crate::full_pipe::new();
    let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve "$1" 3<&0 </dev/null"#;
    let mut command = with_defaults(Command::new("sh"));
    command.args(["-c", script, LAPIO]).arg(site.path(""));
    command.env_remove("LAPIO_LISTEN").env("LAPIO_ACCESS_LOG", &log);
    let mut process = command.stdin(OwnedFd::from(listener)).stderr(stderr).spawn().unwrap();
    let pid = rustix::process::Pid::from_child(&process);
    Raw::new(connect(address)).ask("/a").reply().assert(200, "a");
    fs::remove_file(&log).unwrap();
    rustix::process::kill_process(pid, Signal::HUP).unwrap();
    eventually("the log is reopened", || fs::exists(&log).unwrap());
    rustix::process::kill_process(pid, Signal::TERM).unwrap();
    eventually("the server exits", || process.try_wait().unwrap().is_some());
    assert!(process.wait().unwrap().success());
}

#[test]
fn metrics_add_up_over_loops_and_addresses() {
    let site = Site::new(&[("a", "text")]);
    let server = site.serve(&["--threads=2", "--listen=127.0.0.1:0", "--listen=0"]);
    assert_eq!(server.addresses.len(), 2);
    let _open: Vec<_> = (server.addresses.iter())
        .map(|&address| {
            let mut connection = Raw::new(connect(address));
            connection.ask("/a").reply().assert(200, "text");
            connection
        })
        .collect();
    assert_eq!(server.metric("open_connections"), 2);
    assert_eq!(server.metric(r#"responses_total{class="2xx"}"#), 2);
    assert_eq!(server.metric("sent_bytes_total"), 8);
    server.admin.get("/health").assert(200, "ok\n");
    assert_eq!(server.admin.get("/a").status, 404);
    assert_eq!(server.http1().get("/metrics").status, 404);
}

#[test]
fn sigterm_lets_transfers_finish() {
    let site = huge_site();
    let mut server = site.serve(&["--shutdown-timeout=1h"]);
    let (mut idle, mut busy) = (server.connect(), server.connect());
    idle.ask("/a").reply();
    let head = busy.ask("/huge").head();
    block_on(async {
        let sender = server.http2().connect_http2().await;
        let response = start_http2(&sender, "GET", "/huge", &[]).await.unwrap();
        server.signal(Signal::TERM);
        idle.assert_closed();
        assert_eq!(server.admin.get("/health").status, 503);
        eventually("the port is closed", || TcpStream::connect(server.addresses[0]).is_err());
        finish_http2(response).await.unwrap().assert(200, pattern(HUGE));
    });
    busy.body(head).unwrap().assert(200, pattern(HUGE));
    assert!(server.exit_status().success());
}

#[test]
fn the_deadline_or_a_second_ctrl_c_cuts_transfers_short() {
    let site = huge_site();
    for (deadline, code) in [("100ms", 0), ("1h", 130)] {
        let mut server = site.serve(&["--shutdown-timeout", deadline, "--send-timeout=1h"]);
        let mut stalled = server.connect();
        let head = stalled.ask("/huge").head();
        server.signal(Signal::INT);
        if code != 0 {
            server.message("Ctrl-C stops at once");
            server.signal(Signal::INT);
        }
        assert_eq!(server.exit_status().code(), Some(code));
        assert!(stalled.body(head).is_err());
    }
}

#[test]
fn a_connection_from_systemd_is_refused_with_the_way_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for program in ["serve", "logd"] {
        let connection = connect(listener.local_addr().unwrap());
        let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$1" 3<&0 </dev/null"#;
        let mut command = with_defaults(Command::new("sh"));
        command.args(["-c", script, LAPIO, program]);
        let message = refusal(command.stdin(OwnedFd::from(connection)));
        assert!(message.contains("one connection") && message.contains("Accept=no"), "{message}");
    }
}

#[test]
fn a_socket_from_systemd_is_served() {
    let site = Site::new(&[("a", "a")]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut early = Raw::new(connect(address));
    early.ask("/a");
    // As systemd does it: the socket is descriptor 3, and two variables say so.
    let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve "$1" 3<&0 </dev/null"#;
    let mut command = with_defaults(Command::new("sh"));
    command.args(["-c", script, LAPIO]).arg(site.path(""));
    let server = Server::start(command.env_remove("LAPIO_LISTEN").stdin(OwnedFd::from(listener)));
    assert_eq!(server.addresses, [address]);
    early.reply().assert(200, "a");
}
