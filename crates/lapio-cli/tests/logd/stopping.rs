//! Stopping and rotating when something has run out.

use crate::support::*;
use rustix::process::Signal;
use std::io::{BufRead, Write};
use std::time::Duration;
use std::{fs, thread};

fn with_few_descriptors() -> Server {
    let mut command = logd_under(r#"ulimit -n 64; exec "$@""#, &["--output", "out"]);
    Server::spawn(tempfile::tempdir().unwrap(), &mut command)
}

#[test]
fn at_the_descriptor_limit_rotation_works_and_a_stop_writes_the_whole_backlog() {
    let mut server = with_few_descriptors();
    server.says("there are descriptors for only");
    let mut streams: Vec<_> = (0..120).map(|_| server.connect()).collect();
    for (sender, stream) in streams.iter_mut().enumerate() {
        stream.write_all(numbered(sender, 0).as_bytes()).unwrap();
    }
    server.record(10);
    let rotated = server.dir.path().join("out.1");
    fs::rename(server.path(), &rotated).unwrap();
    server.signal(Signal::USR1);
    eventually(|| server.path().exists().then_some(()));
    let newest = server.stop();
    assert_eq!(count_in_order(records(&rotated).into_iter().chain(newest), 120), [1; 120]);
}

#[test]
fn output_that_stalls_past_the_time_of_serving_costs_nothing_in_flight() {
    let (mut server, output) = Server::start_piped(&[]);
    let stream = server.connect();
    let (sent, rest) = send_until_blocked(&stream);
    // The last of it is now in the sender's own buffer.
    drop(stream);
    server.signal(Signal::TERM);
    thread::sleep(Duration::from_secs(6));
    let whole =
        parse(output).filter(|record| record["message"].as_str().is_some_and(|m| m.len() == 4000));
    assert_eq!(count_in_order(whole, 1), [sent - usize::from(rest.len() > 1)]);
    assert!(server.exit_status().success());
}

#[test]
fn sender_that_pauses_after_a_burst_as_for_a_retransmission_is_waited_for() {
    let mut server = Server::start(&[]);
    let mut stream = server.connect();
    // Held, so that the server finds the whole burst at once.
    server.signal(Signal::STOP);
    stream.write_all("<14>burst\n".repeat(3000).as_bytes()).unwrap();
    server.signal(Signal::TERM);
    server.signal(Signal::CONT);
    eventually(|| std::net::TcpStream::connect(stream.peer_addr().unwrap()).err());
    thread::sleep(Duration::from_millis(300));
    stream.write_all(b"<14>late\n").unwrap();
    drop(stream);
    assert!(server.exit_status().success());
    assert_eq!(messages(&records(&server.path())[2999..]), ["burst", "late"]);
}

#[test]
fn giving_up_counts_what_was_not_yet_read_or_accepted() {
    let (mut server, output) = Server::start_piped(&["--max-connections", "1"]);
    let stream = server.connect();
    send_until_blocked(&stream);
    (0..20).for_each(|_| server.send_tcp("a\n".repeat(1000)));
    server.signal(Signal::TERM);
    server.signal(Signal::INT);
    let report = server.says("records are lost");
    assert_eq!(server.exit_status().code(), Some(1));
    let lost: usize = report.split(' ').rev().nth(3).unwrap().parse().unwrap();
    // The 8 MiB at which senders wait are some 1,900 of these records.
    assert!(lost + output.lines().count() >= 20 * 1000 + 1900, "{report}");
}

#[test]
fn signal_between_listening_and_serving_is_a_stop_that_loses_nothing() {
    // Opening a named pipe waits for its reader, which holds the server at that moment.
    let dir = tempfile::tempdir().unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, dir.path().join("out"), 0o600.into()).unwrap();
    let mut server = Server::spawn_as_is(dir, &mut logd(&["--unix", "sock", "--output", "out"]));
    eventually(|| server.socket_path().exists().then_some(()));
    server.send_unix("<14>early");
    server.signal(Signal::STOP);
    server.signal(Signal::TERM);
    let path = server.path();
    let reader = thread::spawn(move || records(&path));
    server.signal(Signal::CONT);
    assert!(server.exit_status().success());
    assert_eq!(messages(&reader.join().unwrap()), ["early"]);
}

#[test]
fn output_that_never_opens_does_not_prevent_a_stop() {
    let dir = tempfile::tempdir().unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, dir.path().join("out"), 0o600.into()).unwrap();
    let mut server = Server::spawn_as_is(dir, &mut logd(&["--unix", "sock", "--output", "out"]));
    eventually(|| server.socket_path().exists().then_some(()));
    server.signal(Signal::TERM);
    server.says("before the output could be opened");
    assert_eq!(server.exit_status().code(), Some(1));
}

#[test]
fn second_signal_loses_nothing_of_a_sender_that_has_closed_or_says_so() {
    let (mut server, output) = Server::start_piped(&[]);
    let stream = server.connect();
    let (sent, rest) = send_until_blocked(&stream);
    drop(stream);
    server.signal(Signal::TERM);
    server.signal(Signal::INT);
    let whole =
        parse(output).filter(|record| record["message"].as_str().is_some_and(|m| m.len() == 4000));
    let is_complete = count_in_order(whole, 1) == [sent - usize::from(rest.len() > 1)];
    let has_said = server.remarks().any(|line| line.contains("lost"));
    assert_eq!(server.exit_status().success(), !has_said);
    assert!(is_complete || has_said);
}

#[test]
fn second_signal_that_cuts_a_sender_off_fails_the_exit() {
    let mut server = Server::start(&[]);
    let mut stream = server.connect();
    let sender = thread::spawn(move || {
        while stream.write_all(numbered(0, 0).repeat(10).as_bytes()).is_ok() {
            thread::sleep(Duration::from_millis(5));
        }
    });
    server.record(100);
    server.signal(Signal::TERM);
    server.signal(Signal::INT);
    server.says("records may be lost");
    assert_eq!(server.exit_status().code(), Some(1));
    sender.join().unwrap();
}
