//! Slow, rotated, torn and closed outputs.

use crate::support::*;
#[cfg(unix)]
use rustix::process::Signal;
use std::io::Write;
use std::{fs, thread};

#[test]
fn slow_output_slows_a_tcp_sender_and_drops_nothing() {
    let (mut server, output) = Server::start_piped(&[]);
    let mut stream = server.connect();
    let (sent, rest) = send_until_blocked(&stream);
    let reader = thread::spawn(|| count_in_order(parse(output), 1));
    stream.write_all(&rest).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(std::io::Read::read(&mut stream, &mut [0]).unwrap(), 0);
    server.terminate();
    assert_eq!(reader.join().unwrap(), [sent]);
}

#[test]
fn flood_does_not_starve_a_quiet_sender() {
    for backend in backends() {
        let (server, output) = Server::start_piped(&["--backend", backend]);
        let mut flood = server.connect();
        let (_, rest) = send_until_blocked(&flood);
        server.send_tcp("<14>quiet\n");
        // It is not joined: Wine may leave a killed server's socket open, and this write waiting.
        thread::spawn(move || {
            let _ = flood.write_all(&rest);
            while flood.write_all(numbered(0, 0).as_bytes()).is_ok() {}
        });
        let mut lines = std::io::BufRead::lines(output).take(25_000);
        assert!(lines.any(|line| line.unwrap().contains("quiet")));
    }
}

#[cfg(unix)]
#[test]
fn hangup_reopens_the_file() {
    let mut server = Server::start(&[]);
    let rotated = server.dir.path().join("out.1");
    let mut stream = server.connect();
    stream.write_all(b"<14>old\n").unwrap();
    server.record(1);
    fs::rename(server.path(), &rotated).unwrap();
    server.signal(Signal::HUP);
    eventually(|| server.path().exists().then_some(()));
    stream.write_all(b"<14>new\n").unwrap();
    assert_eq!(messages(&server.stop()), ["new"]);
    assert_eq!(messages(&records(&rotated)), ["old"]);
}

#[cfg(unix)]
#[test]
fn rotation_under_load_loses_and_splits_nothing() {
    let mut server = Server::start(&[]);
    let mut stream = server.connect();
    let rotated: Vec<_> = (0..5).map(|n| server.dir.path().join(format!("out.{n}"))).collect();
    for number in 0..1000 {
        stream.write_all(numbered(0, number).as_bytes()).unwrap();
        if number % 200 == 100 {
            eventually(|| fs::rename(server.path(), &rotated[number / 200]).ok());
            server.signal(Signal::HUP);
        }
    }
    eventually(|| server.path().exists().then_some(()));
    let newest = server.stop();
    let all = rotated.iter().flat_map(|path| records(path)).chain(newest);
    assert_eq!(count_in_order(all, 1), [1000]);
}

#[cfg(unix)]
#[test]
fn failed_reopen_keeps_the_old_file() {
    let mut server = Server::start(&[]);
    let rotated = server.dir.path().join("out.1");
    fs::rename(server.path(), &rotated).unwrap();
    fs::create_dir(server.path()).unwrap();
    server.signal(Signal::HUP);
    server.says("still writing to the file that was open");
    server.send_udp("<14>kept");
    server.terminate();
    assert_eq!(messages(&records(&rotated)), ["kept"]);
}

#[cfg(unix)]
#[test]
fn restart_after_a_kill_never_joins_a_record_to_a_torn_line() {
    for redirected in [false, true] {
        let server = Server::start(&[]);
        let mut file = fs::File::options().append(true).open(server.path()).unwrap();
        let Server { process, dir, .. } = server;
        drop(process);
        file.write_all(br#"{"received":"20"#).unwrap();

        let mut server = match redirected {
            true => Server::spawn(dir, logd(&[]).stdout(file)),
            false => Server::start_in(dir, &[]),
        };
        server.send_unix("<14>whole");
        server.terminate();
        assert_eq!(server.record(2)["message"], "whole");
        assert!(fs::read_to_string(server.path()).unwrap().starts_with("{\"received\":\"20\n{"));
    }
}

#[test]
fn closed_standard_output_ends_the_server_with_an_error() {
    let (mut server, output) = Server::start_piped(&[]);
    drop(output);
    // Repeated, because another test's child may hold the pipe open for a moment as it starts.
    let status = eventually(|| {
        server.send_udp("<14>nobody reads this");
        server.process.0.try_wait().unwrap()
    });
    server.says("cannot write to standard output");
    assert_eq!(status.code(), Some(1));
}

#[cfg(unix)]
#[test]
fn second_signal_gives_up_on_a_stuck_output_and_says_so() {
    let (mut server, _output) = Server::start_piped(&[]);
    server.send_tcp("a\n".repeat(1000));
    server.signal(Signal::TERM);
    server.signal(Signal::INT);
    server.says("up to 1000 records are lost");
    assert_eq!(server.exit_status().code(), Some(1));
}
