//! Running it: health and metrics, sockets from systemd, a full standard error, and the recipes in the docs.

use crate::relp::Client;
use crate::support::*;
use rustix::process::Signal;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixDatagram;
use tempfile::TempDir;

/// The status and the body of a page.
pub fn get(admin: SocketAddr, path: &str) -> (u16, String) {
    let mut stream = crate::relp::connect(admin);
    write!(stream, "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

#[test]
fn metrics_count_by_listener() {
    let server = Server::start(&["--admin-listen=0", "--severity=info", "--max-frame=480"]);
    let admin = server.address_of("admin");
    let mut stream = server.connect();
    write!(stream, "<14>a\n<15>filtered\n<14>{}\n", "x".repeat(500)).unwrap();
    server.connect().write_all(b"\x16\x03\x01\x00\x01\x01").unwrap();
    server.send_udp("<14>b");
    let names = ["received_total", "written_total", "filtered_total", "dropped_total", "cut_total"];
    let names = [&names[..], &["open_connections", "failed_connections_total"]].concat();
    for (listener, values) in [
        (format!("tcp {}", server.tcp), [3, 2, 1, 0, 1, 1, 1]),
        (format!("udp {}", server.udp), [1, 1, 0, 0, 0, 0, 0]),
        ("unix sock".into(), [0; 7]),
    ] {
        for (name, value) in names.iter().zip(values) {
            let line = format!("\nlapio_logd_{name}{{listener=\"{listener}\"}} {value}\n");
            eventually(|| get(admin, "/metrics").1.contains(&line).then_some(()));
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn health_fails_while_the_disk_is_full_and_during_a_stop() {
    let server = Server::start(&["--admin-listen=0"]);
    let admin = server.address_of("admin");
    let health_becomes = |status, text: &str| {
        eventually(|| (get(admin, "/health") == (status, text.into())).then_some(()));
    };
    for size in [Some(10), None, Some(10)] {
        server.set_disk_size(size);
        server.send_udp("<14>hi");
        match size {
            Some(_) => health_becomes(503, "writing to the output fails\n"),
            None => health_becomes(200, "ok\n"),
        }
    }
    server.signal(Signal::TERM);
    health_becomes(503, "stopping\n");
}

#[test]
fn health_fails_when_the_output_stalls_and_drops_are_counted() {
    let (server, _output) = Server::start_piped(&["--admin-listen=0"]);
    let admin = server.address_of("admin");
    let none_dropped = format!("dropped_total{{listener=\"udp {}\"}} 0\n", server.udp);
    assert!(get(admin, "/metrics").1.contains(&none_dropped));
    eventually(|| {
        (0..10).for_each(|_| server.send_udp([b'x'; 8000]));
        (!get(admin, "/metrics").1.contains(&none_dropped)).then_some(())
    });
    eventually(|| {
        server.send_udp([b'x'; 8000]);
        let (status, why) = get(admin, "/health");
        (status == 503 && (why.contains("being dropped") || why.contains("stalled"))).then_some(())
    });
    eventually(|| {
        (get(admin, "/health") == (503, "the output has stalled\n".into())).then_some(())
    });
}

#[test]
fn datagrams_sent_during_a_restart_wait_in_systemds_socket() {
    let mut dir = TempDir::new().unwrap();
    let (udp, path) = (UdpSocket::bind("127.0.0.1:0").unwrap(), dir.path().join("sock"));
    let unix = UnixDatagram::bind(&path).unwrap();
    for round in 0..2 {
        udp.send_to(format!("<14>udp {round}").as_bytes(), udp.local_addr().unwrap()).unwrap();
        unix.send_to(format!("<14>unix {round}").as_bytes(), &path).unwrap();
        let by_unix = logd_activated(&unix, &["-o", "out", "--unix", "sock"]);
        for mut command in [logd_activated(&udp, &["-o", "out"]), by_unix] {
            let mut server = Server::spawn_as_is(dir, &mut command);
            server.says("listening on");
            server.terminate();
            assert!(!server.remarks().any(|line| line.contains("listening on")));
            dir = server.dir;
        }
    }
    assert_eq!(messages(&records(&dir.path().join("out"))), ["udp 0", "unix 0", "udp 1", "unix 1"]);
}

#[test]
fn flag_with_the_port_of_systemds_listener_says_what_is_spoken_there() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    TcpStream::connect(address).unwrap().write_all(b"<14>early\n").unwrap();
    let mut server = Server::spawn_as_is(
        TempDir::new().unwrap(),
        &mut logd_activated(&listener, &["-o", "out"]),
    );
    assert_eq!(server.address_of("tcp"), address);
    server.terminate();

    let mut command =
        logd_activated(&listener, &["-o", "out", "--relp", &address.port().to_string()]);
    let mut server = Server::spawn_as_is(server.dir, &mut command);
    let mut client = Client::connect(server.address_of("relp"));
    client.send("syslog", "<14>by relp");
    client.expect_ack(2);
    assert_eq!(messages(&server.stop()), ["early", "by relp"]);
}

#[test]
#[ignore = "needs IPv6, and listens on every interface"]
fn both_families_share_a_port_and_ipv6_alone_takes_both() {
    for hosts in [&["", "[::]"][..], &["[::]", ""], &["[::]"]] {
        // Another test may take the port first.
        let (mut server, port) = eventually(|| {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut command = logd(&["-o", "out"]);
            command.args(hosts.iter().map(|host| format!("-l={host}:{port}")));
            let server = Server::spawn_as_is(TempDir::new().unwrap(), &mut command);
            let has_started = server.remarks().next().unwrap().starts_with("listening");
            has_started.then_some((server, port))
        });
        for ip in ["127.0.0.1", "::1"] {
            TcpStream::connect((ip, port)).unwrap().write_all(b"<14>tcp\n").unwrap();
            UdpSocket::bind((ip, 0)).unwrap().send_to(b"<14>udp", (ip, port)).unwrap();
        }
        assert_eq!(server.stop().len(), 4);
    }
}

#[test]
fn full_standard_error_stops_neither_records_nor_signals() {
    let (dir, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let (_unread, stderr) = crate::full_pipe::new();
    let mut command =
        logd_activated(&listener, &["-o", "out", "--relp", &address.port().to_string()]);
    let mut process = Process(command.current_dir(&dir).stderr(stderr).spawn().unwrap());
    let mut faulty = Client::connect(address);
    faulty.send("launch", "");
    faulty.rest();
    let mut client = Client::connect(address);
    client.send("syslog", "<14>served");
    client.expect_ack(2);
    let pid = rustix::process::Pid::from_child(&process.0);
    rustix::process::kill_process(pid, Signal::TERM).unwrap();
    assert!(eventually(|| process.0.try_wait().unwrap()).success());
}

#[test]
#[ignore = "needs jq"]
fn recipes_in_the_docs_find_their_records() {
    let docs = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/logd-format.md");
    let docs = std::fs::read_to_string(docs).unwrap();
    let recipes: Vec<_> = docs.lines().filter(|line| line.starts_with("jq ")).collect();
    let line = |time: &str, host: &str, severity: &str, text: &str| {
        let received = format!("2026-03-01T{time}Z");
        let record = serde_json::json!({"received": received, "host": host, "severity": severity, "message": text});
        format!("{record}\n")
    };
    let file = [
        line("07:59:59.999999", "web1", "info", "a"),
        line("08:00:00.000000", "web10", "err", "b"),
        "{\"received\":\"2026-03-01T08:1\n\n".into(),
        line("08:59:59.999999", "web1", "warning", "c"),
        line("09:00:00.000000", "db1", "emerg", "d"),
    ];
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("all.jsonl"), file.concat()).unwrap();
    let found = recipes.iter().map(|recipe| {
        let output = isolated("sh").args(["-c", recipe]).current_dir(&dir).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{recipe}");
        messages(&parse(&output.stdout[..]).collect::<Vec<_>>()).concat()
    });
    assert_eq!(found.collect::<Vec<_>>(), ["bc", "ac", "bd"]);
}

#[cfg(target_os = "linux")]
#[test]
fn health_fails_while_datagrams_are_dropped_though_the_output_is_well() {
    let server = Server::start(&["--admin-listen=0"]);
    let admin = server.address_of("admin");
    server.signal(Signal::STOP);
    (0..2000).for_each(|_| server.send_udp([b'x'; 8000]));
    server.signal(Signal::CONT);
    eventually(|| {
        (get(admin, "/health") == (503, "datagrams are being dropped\n".into())).then_some(())
    });
    eventually(|| (get(admin, "/health").0 == 200).then_some(()));
}

#[test]
fn metrics_say_when_the_certificate_expires() {
    let (server, _, _) = crate::tls::Authority::new("test").start(&["--admin-listen=0"]);
    let page = get(server.address_of("admin"), "/metrics").1;
    let line = page
        .lines()
        .find(|line| line.starts_with("lapio_logd_certificate_expiry_timestamp_seconds{file="));
    let expiry: i64 = line.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!(expiry > jiff::Timestamp::now().as_second());
}
