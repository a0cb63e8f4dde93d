//! Forwarding to another logd, and to servers that misbehave. `rsyslog` has a real one, and the
//! simulator has crashes.

use crate::relp::Client;
use crate::support::*;
use serde_json::json;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use tempfile::TempDir;

/// A relay to `url`, with a RELP listener.
pub fn relay(dir: TempDir, url: &str, args: &[&str]) -> (Server, SocketAddr) {
    let mut command = logd(&["--relp", "0", "--forward", url, "--queue", "queue"]);
    let server = Server::spawn(dir, command.args(args));
    let relp = server.address_of("relp");
    (server, relp)
}

/// A server that lets a relay connect, and never answers.
pub fn silent() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("relp://{}", listener.local_addr().unwrap());
    (listener, url)
}

fn collector() -> (Server, String) {
    let server = Server::start(&["--relp", "0"]);
    let url = format!("relp://{}", server.address_of("relp"));
    (server, url)
}

fn queue_files(dir: &TempDir) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(dir.path().join("queue")).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| !path.ends_with("cursor.v1")).collect();
    paths.sort();
    paths
}

/// A relay that has acknowledged these, forwarded none, and been killed.
fn killed_with(texts: &[&str]) -> TempDir {
    let (_listener, url) = silent();
    let (server, relp) = relay(TempDir::new().unwrap(), &url, &[]);
    let mut client = Client::connect(relp);
    for (number, text) in (2..).zip(texts) {
        client.send("syslog", &format!("<14>{text}"));
        client.expect_ack(number);
    }
    server.dir
}

#[cfg(unix)]
#[test]
fn start_waits_for_the_socket_and_the_queue_that_a_killed_relay_still_holds() {
    let (dir, (_listener, url)) = (killed_with(&[]), silent());
    let path = dir.path().join("sock");
    fs::remove_file(&path).unwrap();
    let socket = std::os::unix::net::UnixDatagram::bind(path).unwrap();
    let cursor = fs::File::open(dir.path().join("queue/cursor.v1")).unwrap();
    cursor.lock().unwrap();
    let pause = || std::thread::sleep(std::time::Duration::from_millis(100));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            pause();
            drop(socket);
            pause();
            cursor.unlock().unwrap();
        });
        let (_server, relp) = relay(dir, &url, &[]);
        let mut client = Client::connect(relp);
        client.send("syslog", "<14>one");
        client.expect_ack(2);
    });
}

#[test]
fn host_time_fields_and_order_are_kept_by_relp_and_by_tcp() {
    for is_relp in [true, false] {
        let (mut collector, url) = collector();
        let url = if is_relp { url } else { format!("tcp://{}", collector.tcp) };
        let (mut relay, _) = relay(TempDir::new().unwrap(), &url, &["--output", "out"]);
        let sent = [
            "<165>1 2026-03-01T08:15:00.003+02:00 web1 shop 7 ID [a@1 k=\"v\"] two\nlines",
            "<14>Oct 11 22:14:15 db1 postgres[9]: café",
        ];
        let mut stream = relay.connect();
        sent.iter().for_each(|text| write!(stream, "{} {text}", text.len()).unwrap());
        (0..1000).for_each(|number| stream.write_all(numbered(0, number).as_bytes()).unwrap());
        drop(stream);
        collector.record(1002);
        let (here, there) = (relay.stop(), collector.stop());
        for (mut here, there) in here.into_iter().zip(&there).take(2) {
            here.as_object_mut().unwrap().retain(|key, _| key != "received" && key != "peer");
            assert_has(there, here);
        }
        assert_eq!(count_in_order(there.into_iter().skip(2), 1), [1000]);
        assert!(queue_files(&relay.dir).is_empty(), "all was taken, so nothing is sent again");
    }
}

#[test]
fn queue_outlasts_a_kill_and_a_damaged_entry_costs_only_itself() {
    let dir = killed_with(&["one", "two", "three", "four"]);
    let path = queue_files(&dir).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(3).position(|word| word == b"two").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, &bytes[..bytes.len() - 2]).unwrap();

    let (mut collector, url) = collector();
    let (mut relay, _) = relay(dir, &url, &[]);
    relay.send_udp("<14>five");
    collector.record(3);
    relay.terminate();
    assert_eq!(relay.remarks().filter(|line| line.contains("torn or corrupt")).count(), 2);
    assert_eq!(messages(&collector.stop()), ["one", "three", "five"]);
}

#[test]
fn queue_of_version_1_is_sent_from_its_cursor_and_a_later_version_is_refused() {
    let dir = TempDir::new().unwrap();
    let put =
        |name: &str, bytes: &[u8]| fs::write(dir.path().join("queue").join(name), bytes).unwrap();
    let entry = |body: &[u8]| {
        let (len, crc) = (body.len() as u32, crc32fast::hash(body));
        [b"\xffLQ1", &len.to_le_bytes()[..], &crc.to_le_bytes(), body].concat()
    };
    fs::create_dir(dir.path().join("queue")).unwrap();
    put("0000000000000006.v1", &entry(b"<14>sent long ago"));
    put("0000000000000007.v1", &[entry(b"<14>sent"), entry(b"<14>waiting")].concat());
    put("cursor.v1", &entry([7u64, 20].map(u64::to_le_bytes).as_flattened()));
    let (mut collector, url) = collector();
    let (mut server, _) = relay(dir, &url, &[]);
    collector.record(1);
    let mut again = logd(&["--tcp", "0", "--forward", &url, "--queue", "queue"]);
    assert!(refusal(again.current_dir(&server.dir)).contains("another logd is using it"));
    server.terminate();
    assert_eq!(messages(&collector.stop()), ["waiting"]);
    fs::write(server.dir.path().join("queue/0000000000000009.v2"), "").unwrap();
    assert!(refusal(&mut again).contains("from a later release"));
}

#[test]
fn message_that_is_refused_or_not_answered_is_sent_again() {
    let (listener, url) = silent();
    let (_relay, _) = relay(killed_with(&["one", "two", "three"]), &url, &[]);
    for (expected, answers) in [
        ("one", "2 rsp 6 200 OK\n3 rsp 8 500 busy\n4 rsp 6 200 OK\n"),
        ("two", "3 rsp 6 200 OK\n0 serverclose 0\n"),
        ("two", "2 rsp 6 200 OK\n0 serverclose 0\n"),
        ("three", ""),
    ] {
        let mut stream = listener.accept().unwrap().0;
        let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line == "commands=syslog"));
        stream.write_all(b"1 rsp 6 200 OK\n").unwrap();
        let first = lines.next().unwrap();
        assert!(first.starts_with("2 syslog ") && first.ends_with(expected), "{first}");
        assert!(expected == "three" || lines.any(|line| line.ends_with("three")));
        stream.write_all(answers.as_bytes()).unwrap();
    }
}

#[cfg(unix)]
#[test]
fn full_queue_holds_streams_back_and_a_reload_that_mends_it_loses_nothing() {
    use crate::operation::get;
    let ((_listener, dead), (mut collector, url), dir) =
        (silent(), collector(), TempDir::new().unwrap());
    let config = |url: &str| format!("forward = {url:?}\nqueue = 'queue'\nqueue-size = '1M'");
    fs::write(dir.path().join("logd.toml"), config(&dead)).unwrap();
    let mut relay = Server::spawn(dir, &mut logd(&["-c", "logd.toml", "--admin-listen=0"]));
    let (admin, mut stream) = (relay.address_of("admin"), relay.connect());
    let (sent, rest) = send_until_blocked(&stream);
    relay.says("is full (--queue-size)");
    assert_eq!(get(admin, "/health"), (503, "a queue is full\n".into()));
    let size: u64 =
        queue_files(&relay.dir).iter().map(|path| fs::metadata(path).unwrap().len()).sum();
    assert!(size < (1 << 20) + (300 << 10), "{size}");

    fs::write(relay.dir.path().join("logd.toml"), config(&url)).unwrap();
    relay.signal(rustix::process::Signal::HUP);
    stream.write_all(&rest).unwrap();
    drop(stream);
    let forwarded = format!("forwarded_total{{output=\"queue\"}} {sent}\n");
    eventually(|| get(admin, "/metrics").1.contains(&forwarded).then_some(()));
    assert_eq!(get(admin, "/health").0, 200);
    relay.terminate();
    assert_eq!(count_in_order(collector.stop(), 1), [sent]);
}

#[cfg(unix)]
#[test]
fn reload_to_a_queue_size_below_that_of_the_last_file_goes_on_forwarding() {
    let ((mut collector, url), dir) = (collector(), TempDir::new().unwrap());
    let config = |size| format!("forward = {url:?}\nqueue = 'queue'\nqueue-size = '{size}'");
    fs::write(dir.path().join("logd.toml"), config("1G")).unwrap();
    let relay = Server::spawn(dir, &mut logd(&["-c", "logd.toml"]));
    let long = format!("<14>{}\n", "x".repeat(60_000));
    relay.send_tcp(long.repeat(20));
    collector.record(20);

    fs::write(relay.dir.path().join("logd.toml"), config("1M")).unwrap();
    relay.signal(rustix::process::Signal::HUP);
    relay.says("reloaded");
    relay.send_tcp("<14>after\n");
    assert_eq!(collector.record(21)["message"], "after");
    assert_eq!(collector.stop().len(), 21);
}

#[test]
fn dead_server_holds_up_neither_another_output_nor_a_stop() {
    let (_listener, url) = silent();
    let (mut server, _) = relay(TempDir::new().unwrap(), &url, &["-o", "out"]);
    server.send_tcp((0..3000).map(|number| numbered(0, number)).collect::<String>());
    server.record(3000);
    server.terminate();
    let (mut collector, url) = collector();
    let _relay = relay(server.dir, &url, &[]);
    collector.record(3000);
    assert_eq!(count_in_order(collector.stop(), 1), [3000]);
}

#[test]
fn relay_shows_its_certificate_and_checks_the_servers() {
    let authority = crate::tls::Authority::new("test");
    let (collector, tls, relp) = authority.start(&["--tls-client-ca", "ca.pem"]);
    let file = |name| collector.dir.path().join(name).to_str().unwrap().to_owned();
    let (ca, cert, key) = (file("ca.pem"), file("client.pem"), file("client.key"));
    let args = ["--forward-ca", &ca, "--forward-cert", &cert, "--forward-key", &key];
    let urls = [
        format!("tls://localhost:{}", tls.port()),
        format!("relp-tls://localhost:{}", relp.port()),
    ];
    for (count, url) in (1..).zip(urls) {
        let (mut server, _) = relay(TempDir::new().unwrap(), &url, &args);
        server.send_udp(format!("<14>{url}"));
        assert_has(
            &collector.record(count),
            json!({"peer_name": "web1.example.net", "message": url}),
        );
        server.terminate();
    }
    let (stranger, _, _) = crate::tls::Authority::new("other").start(&[]);
    let other = stranger.dir.path().join("ca.pem");
    let url = format!("tls://localhost:{}", tls.port());
    relay(TempDir::new().unwrap(), &url, &["--forward-ca", other.to_str().unwrap()])
        .0
        .says("cannot forward to tls://");
}
