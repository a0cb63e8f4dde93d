//! Listening, framing and stopping.

use crate::support::*;
#[cfg(unix)]
use rustix::process::Signal;
use serde_json::json;
use std::io::Write;
use std::time::Duration;
use std::{fs, thread};

#[cfg(unix)]
#[test]
fn each_kind_of_socket_is_served_on_every_backend() {
    for backend in backends() {
        let mut server = Server::start(&["--backend", backend]);
        let mut stream = server.connect();
        stream.write_all(b"<14>by tcp\n").unwrap();
        let peer = stream.local_addr().unwrap().to_string();
        assert_has(&server.record(1), json!({"message": "by tcp", "peer": peer}));
        server.send_udp("<14>by\nudp\n");
        assert_eq!(server.record(2)["message"], "by\nudp");
        server.send_unix("<14>by unix\0");
        assert_has(&server.record(3), json!({"message": "by unix", "peer": null}));
        assert_eq!(server.stop().len(), 3);
        assert!(!server.socket_path().exists());
    }
}

#[test]
fn frames_give_the_same_records_joined_or_a_byte_at_a_time() {
    let stream = b"8 <14>a\nbc<14>d\r\n<14>e\n<14>f\0<14>g\nh\0<14>last";
    let mut server = Server::start(&[]);
    server.send_tcp(stream);
    server.record(6);
    let mut slow = server.connect();
    for byte in stream {
        slow.write_all(&[*byte]).unwrap();
        thread::sleep(Duration::from_millis(1));
    }
    drop(slow);
    let records = server.stop();
    assert_eq!(messages(&records), ["a\nbc", "d", "e", "f", "g\nh", "last"].repeat(2));
    assert!(records.iter().all(|record| record.get("truncated").is_none()));
}

#[cfg(unix)]
#[test]
fn frame_over_the_limit_is_cut_and_marked_and_the_next_is_whole() {
    let mut server = Server::start(&["--max-frame", "1K"]);
    let long = format!("<14>{}", "x".repeat(200_000));
    server.send_tcp(format!("{long}\n<14>next\n{} {long}8 <14>next", long.len()));
    server.record(4);
    server.send_udp(&long[..2000]);
    server.send_unix(&long[..2000]);
    let (records, cut) = (server.stop(), &long[4..1024]);
    assert_eq!(messages(&records), [cut, "next", cut, "next", cut, cut]);
    for record in records {
        assert_eq!(record["truncated"] == true, record["message"] == cut);
    }
}

#[cfg(unix)]
#[test]
fn date_without_a_zone_is_in_the_servers() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::spawn(dir, logd(&["-o", "out"]).env("TZ", "EST5"));
    server.send_udp("<14>Dec 31 23:59:59 box app: hi");
    let record = server.record(1);
    assert!(record["timestamp"].as_str().unwrap().ends_with("-12-31T23:59:59-05:00"), "{record}");
}

#[test]
fn many_senders_are_each_written_once_and_in_order() {
    let mut server = Server::start(&[]);
    let mut streams: Vec<_> = (0..100).map(|_| server.connect()).collect();
    for number in 0..20 {
        for (sender, stream) in streams.iter_mut().enumerate() {
            stream.write_all(numbered(sender, number).as_bytes()).unwrap();
        }
    }
    assert_eq!(count_in_order(server.stop(), 100), [20; 100]);
}

#[cfg(unix)]
#[test]
fn stop_keeps_what_was_not_yet_read_or_even_accepted() {
    let mut server = Server::start(&["--max-connections", "1"]);
    let mut first = server.connect();
    first.write_all(b"<14>first\n<14>unfinis").unwrap();
    server.record(1);
    server.signal(Signal::STOP);
    (0..100).for_each(|_| server.send_tcp("<14>backlog\n"));
    server.send_udp("<14>udp");
    server.send_unix("<14>unix");
    server.signal(Signal::TERM);
    server.signal(Signal::CONT);
    assert!(server.exit_status().success());

    let records = records(&server.path());
    assert_has(records.last().unwrap(), json!({"message": "unfinis", "truncated": true}));
    let mut messages = messages(&records);
    messages.sort();
    assert_eq!(messages, [&["backlog"; 100][..], &["first", "udp", "unfinis", "unix"]].concat());
}

#[test]
fn sender_that_never_pauses_is_cut_off_by_a_stop_that_says_so_and_fails() {
    let mut server = Server::start(&[]);
    let mut stream = server.connect();
    let sender = thread::spawn(move || {
        while stream.write_all(b"<14>more\n").is_ok() {
            thread::sleep(Duration::from_millis(1));
        }
    });
    server.record(1);
    server.ask_to_stop();
    server.says("it was still sending");
    server.says("records may be lost");
    assert_eq!(server.exit_status().code(), Some(1));
    sender.join().unwrap();
}

#[test]
fn sender_that_looks_for_a_close_before_it_writes_loses_nothing_to_a_stop() {
    let mut server = Server::start(&[]);
    let mut stream = server.connect();
    stream.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    let sender = thread::spawn(move || {
        let mut sent = 0;
        while stream.peek(&mut [0]).is_err() {
            stream.write_all(b"<14>more\n").unwrap();
            sent += 1;
        }
        sent
    });
    server.record(1);
    assert_eq!(server.stop().len(), sender.join().unwrap());
}

#[test]
fn first_lines_are_one_message_only_if_a_nul_ends_them() {
    let server = Server::start(&[]);
    let [mut python, mut other] = [server.connect(), server.connect()];
    python.write_all(b"<11>failed\nTraceback:\n  File\0").unwrap();
    assert_eq!(server.record(1)["message"], "failed\nTraceback:\n  File");
    other.write_all(b"<11>one\ntwo\n").unwrap();
    assert_eq!(messages(&[server.record(2), server.record(3)]), ["one", "two"]);
}

#[cfg(unix)]
#[test]
fn sender_past_a_limit_that_lasts_is_announced_read_and_told_to_go() {
    let mut server = Server::start(&["--max-connections", "1", "--admin-listen=0"]);
    let health = {
        let admin = server.address_of("admin");
        move || crate::operation::get(admin, "/health").0
    };
    let (first, mut second) = (server.connect(), server.connect());
    second.write_all(b"<14>second\n").unwrap();
    server.says("further senders wait");
    assert!(
        server.says("past --max-connections").contains(&second.local_addr().unwrap().to_string())
    );
    assert_eq!(std::io::Read::read(&mut second, &mut [0]).unwrap(), 0);
    assert_eq!((&server.record(1)["message"], health()), (&json!("second"), 503));
    drop((first, second));
    eventually(|| (health() == 200).then_some(()));
    server.terminate();
}

#[cfg(unix)]
#[test]
fn signal_that_upgrades_the_web_server_does_no_harm() {
    let mut server = Server::start(&[]);
    server.signal(Signal::USR2);
    server.says("SIGUSR2 does nothing");
    server.send_udp("<14>alive");
    server.signal(Signal::QUIT);
    assert!(server.exit_status().success());
    assert_eq!(server.record(1)["message"], "alive");
}

#[test]
fn sender_past_the_connection_limit_waits_its_turn() {
    let mut server = Server::start(&["--max-connections", "1"]);
    let mut first = server.connect();
    server.send_tcp("<14>second\n");
    for count in 1..=3 {
        first.write_all(b"<14>first\n").unwrap();
        server.record(count);
    }
    drop(first);
    server.record(4);
    assert_eq!(messages(&server.stop()), ["first", "first", "first", "second"]);
}

#[test]
fn every_flag_has_a_variable() {
    let help = String::from_utf8(logd(&["--help"]).output().unwrap().stdout).unwrap();
    let flags = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
    let names: Vec<_> =
        flags.filter_map(|line| line.split_once("--")?.1.split_once(" <")).collect();
    assert!(names.len() >= 9, "{help}");
    for (name, _) in names {
        let variable = format!("LAPIO_{}", name.to_uppercase().replace('-', "_"));
        // Where `lapio serve`, or anything else, may have a use for the shorter name.
        let own = variable.replacen('_', "_LOGD_", 1);
        assert!(
            help.split([' ', '=', ']']).any(|word| word == variable || word == own),
            "{variable}"
        );
    }
    let settings = [("LAPIO_OUTPUT", "out"), ("LAPIO_FRAMING", "nul")];
    let server = Server::spawn(tempfile::tempdir().unwrap(), logd(&[]).envs(settings));
    server.send_tcp("<14>a\nb\0");
    assert_eq!(server.record(1)["message"], "a\nb");
}

#[cfg(unix)]
#[test]
fn failure_to_start_names_the_cause_and_harms_nothing() {
    let mut server = Server::start(&[]);
    fs::write(server.dir.path().join("notes"), "precious").unwrap();
    let (tcp, udp) = (server.tcp.to_string(), server.udp.to_string());
    for (args, words) in [
        (&["--tcp", &tcp][..], "give --tcp another port"),
        (&["--udp", &udp], "give --udp another port"),
        (&["--unix", "sock"], "another program listens there"),
        (&["--unix", "notes"], "is not a socket"),
        (&["--tcp", "0", "--output", "missing/out"], "cannot open missing/out"),
        (&["--tcp", "127.0.0.1"], "try 127.0.0.1:5514"),
        (&["--tcp", "0", "--backend", "uring2"], "poll, select"),
        (&["--tcp", "0", "--sync-interval", "soon"], "such as 200ms"),
    ] {
        let output = logd(args).current_dir(&server.dir).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(words), "{args:?}: {stderr}");
    }
    assert_eq!(fs::read(server.dir.path().join("notes")).unwrap(), b"precious");
    server.send_unix("<14>still mine");
    assert_eq!(messages(&server.stop()), ["still mine"]);
}
