//! Full disks, dropped datagrams and idleness, which only Linux lets a test arrange or see.

use crate::support::*;
use rustix::process::Signal;
use std::io::Write;
use std::net::UdpSocket;
use std::time::Duration;
use std::{fs, thread};

#[test]
fn full_disk_is_reported_and_retried_and_loses_nothing() {
    let mut server = Server::start(&[]);
    server.set_disk_size(Some(10_000));
    let mut stream = server.connect();
    let (sent, rest) = send_until_blocked(&stream);
    server.says("cannot write to out: File too large");
    server.set_disk_size(None);
    server.says("writing to out again");
    stream.write_all(&rest).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(std::io::Read::read(&mut stream, &mut [0]).unwrap(), 0);
    assert_eq!(count_in_order(server.stop(), 1), [sent]);
}

#[test]
fn stop_waits_for_a_full_disk_and_rotation_frees_it() {
    let mut server = Server::start(&[]);
    server.set_disk_size(Some(10_000));
    server.send_tcp((0..4).map(|number| numbered(0, number)).collect::<String>());
    server.says("cannot write to out");
    server.signal(Signal::TERM);
    let rotated = server.dir.path().join("out.1");
    fs::rename(server.path(), &rotated).unwrap();
    server.signal(Signal::HUP);
    assert!(server.exit_status().success());
    let all = [records(&rotated), records(&server.path())];
    assert_eq!(count_in_order(all.concat(), 1), [4]);
}

#[test]
fn every_udp_datagram_is_written_or_reported_as_dropped() {
    let (mut server, output) = Server::start_piped(&[]);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (datagram, mut sent) = ([b'x'; 60_000], 0);
    let mut send = |count| {
        for _ in 0..count {
            socket.send_to(&datagram, server.udp).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
        sent += count;
    };
    // Those that overflow the socket, and then those that the stalled output has no room for.
    server.signal(Signal::STOP);
    send(300);
    server.signal(Signal::CONT);
    let counts = |line: &str| -> Vec<usize> { line.split(' ').flat_map(str::parse).collect() };
    let mut report = counts(&server.says("has dropped"));
    while report[1] == 0 {
        send(300);
        report = counts(&server.says("has dropped"));
    }

    let reader = thread::spawn(|| std::io::BufRead::lines(output).count());
    server.terminate();
    let report = server.remarks().last().map_or(report, |line| counts(&line));
    let [total, shed, overflowed] = report[..] else { panic!("{report:?}") };
    assert!(overflowed > 0);
    assert_eq!((total, reader.join().unwrap() + total), (shed + overflowed, sent));
}

#[test]
fn idle_server_does_not_wake() {
    let server = Server::start(&["--sync-interval", "0"]);
    let mut stream = server.connect();
    stream.write_all(b"<14>tcp\n").unwrap();
    server.send_udp("<14>udp");
    server.record(2);
    let switches = || -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", server.process.0.id())).unwrap();
        let status = tasks.map(|task| fs::read_to_string(task.unwrap().path().join("status")));
        let status: String = status.map(Result::unwrap).collect();
        status.lines().filter(|line| line.contains("ctxt_switches")).map(Into::into).collect()
    };
    eventually(|| {
        let before = switches();
        thread::sleep(Duration::from_millis(1200));
        (switches() == before && !before.is_empty()).then_some(())
    });
}
