//! `--proxy`. What passes on the wire, byte by byte, is tested in lapio-http.

use std::io::{BufRead, Read};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use crate::support::*;

/// A backend that the test itself plays.
struct Backend(TcpListener);

impl Backend {
    fn new() -> Self {
        Backend(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// The next connection, and the head of its first request.
    fn accept(&self) -> (Raw<TcpStream>, String) {
        let (stream, _) = self.0.accept().unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut connection, mut head) = (Raw::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(connection.0.read_line(&mut head).unwrap() > 0, "{head}");
        }
        (connection, head)
    }
}

fn proxy(backend: &str, flags: &[&str]) -> Server {
    Server::start(lapio().args(["serve", "--proxy", &format!("/={backend}")]).args(flags))
}

#[test]
fn a_prefix_of_whole_segments_goes_to_the_backend_with_its_host_and_target() {
    let site = Site::new(&[("apiary", "bees")]);
    let server = site.serve_all(&["--proxy", &format!("/api={}", echoing_backend())]);
    for client in server.all_clients() {
        client.get("/apiary").assert(200, "bees");
        let claim = [("X-Forwarded-For", "192.0.2.1")];
        let asked = client.naming("a.test").request("DELETE", "/api/a%2Fb?c=%20", &claim).text();
        assert!(asked.starts_with("DELETE /api/a%2Fb?c=%20 HTTP/1.1\r\n"), "{asked}");
        let scheme = format!("x-forwarded-proto: {}", client.scheme());
        let lines = ["host: a.test", "x-forwarded-for: 127.0.0.1", &scheme];
        assert!(
            lines.iter().all(|line| asked.to_lowercase().lines().any(|it| it == *line)),
            "{asked}"
        );
        assert_eq!(client.get("/api/teapot").status, 418);
    }
}

#[test]
fn no_spelling_of_a_guarded_path_reaches_the_backend_without_its_password() {
    let site = Site::new(&[]);
    fs::write(site.beside("users"), USER).unwrap();
    let settings = format!("proxy = '{}'\n[path.'/admin']\nhtpasswd = 'users'", echoing_backend());
    let server = Server::start_all(&mut site.configure(&settings));
    for client in server.all_clients() {
        assert_eq!(client.get_with("/admin/a", &[LOGIN]).status, 200);
        for (target, status) in [
            ("/administration", 200),
            ("/admin/a", 401),
            ("/%61dmin/a", 401),
            ("/ADMIN/a", 404),
            ("/admin%2Fa", 404),
            ("/admin;x/a", 404),
            ("/%2561dmin/a", 404),
            ("//host/admin/a", 404),
            ("/x/../admin/a", 400),
            ("/x/..;/admin/a", 400),
        ] {
            assert_eq!(client.get(target).status, status, "{target}");
        }
    }
}

#[test]
fn backends_take_turns_and_the_metrics_show_the_one_that_is_rested() {
    let (good, other, dead) = (echoing_backend(), echoing_backend(), dead_backend());
    let server = proxy(&good, &["--proxy", &format!("/={other}"), "--proxy", &format!("/={dead}")]);
    (0..12).for_each(|_| assert_eq!(server.http1().get("/").status, 200));
    let metric = |name, url| server.metric(&format!("backend_{name}{{backend=\"{url}\"}}"));
    assert_eq!([&good, &other].map(|url| metric("requests_total", url)), [6, 6]);
    assert_eq!([&good, &dead].map(|url| metric("resting", url)), [0, 1]);
    assert!(metric("failures_total", &good) == 0 && metric("failures_total", &dead) >= 3);
}

#[test]
fn a_dead_backend_gives_502_and_a_slow_one_504_and_the_log_says_why() {
    let (site, silent) = (Site::new(&[]), Backend::new());
    for (url, timeout, status, cause) in [
        (dead_backend(), "60s", 502, "connection"),
        (silent.url(), "50ms", 504, "waiting for 50ms"),
    ] {
        let log = site.beside(&format!("{status}.log"));
        let flags = ["--proxy-timeout", timeout, "--access-log", &log, "--log-format", "json"];
        let server = proxy(&url, &flags);
        assert_eq!(server.http1().get("/").status, status);
        assert!(server.message(&format!("backend {url}")).contains(cause));
        eventually("the cause is logged", || fs::read_to_string(&log).unwrap().contains(cause));
    }
}

#[test]
fn an_upload_over_the_limit_is_refused_and_never_looks_whole() {
    let backend = Backend::new();
    let server = proxy(&backend.url(), &["--max-body", "4", "--buffer=false"]);
    let start = "PUT / HTTP/1.1\r\nHost: a\r\n";
    assert_eq!(
        server.connect().send(format!("{start}Content-Length: 5\r\n\r\n")).head().status,
        413
    );
    let mut client = server.connect();
    client.send(format!("{start}Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"));
    let (mut connection, _) = backend.accept();
    assert_eq!(client.send("2\r\nde\r\n0\r\n\r\n").head().status, 413);
    let mut rest = Vec::new();
    let _ = connection.0.read_to_end(&mut rest);
    assert!(b"3\r\nabc\r\n".starts_with(&rest), "{rest:?}");
}

#[test]
fn on_a_stream_both_bodies_flow_and_a_reply_that_is_cut_short_is_reset() {
    let backend = Backend::new();
    let site = Site::new(&[]);
    let settings = format!("proxy = '{}'\ncompress = true\nbuffer = false", backend.url());
    let server = Server::start_all(&mut site.configure(&settings));
    for client in server.multiplexing() {
        let mut exchange = client.connect().post("/", &[("accept-encoding", "gzip")]);
        let (mut connection, head) = backend.accept();
        assert!(head.contains("Transfer-Encoding: chunked"), "{head}");
        connection.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n");
        connection.send("Transfer-Encoding: chunked\r\n\r\n");
        assert_eq!(exchange.head().unwrap().status, 200);
        for event in ["a\n\n", "b\n\n", "c\n\n"] {
            let mut chunk = [0; 8];
            exchange.send(event);
            connection.0.read_exact(&mut chunk).unwrap();
            connection.send(chunk);
            assert_eq!(exchange.data().unwrap().unwrap(), event.as_bytes());
        }
        exchange.send("end").end(&[]);
        connection.0.read_exact(&mut [0]).unwrap();
        drop(connection);
        let failure = exchange.data().unwrap_err();
        let is_reset = failure.downcast_ref().is_some_and(h2::Error::is_reset);
        assert!(is_reset || reset_code(&failure).is_some(), "{failure}");
    }
}

#[test]
fn an_upload_over_the_limit_reaches_no_backend_if_it_is_gathered() {
    let backend = Backend::new();
    let server = proxy(&backend.url(), &["--max-body", "4"]);
    let start = "PUT / HTTP/1.1\r\nHost: a\r\n";
    assert_eq!(
        server.connect().send(format!("{start}Content-Length: 5\r\n\r\n")).head().status,
        413
    );
    let mut client = server.connect();
    client.send(format!("{start}Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"));
    assert_eq!(client.send("2\r\nde\r\n0\r\n\r\n").head().status, 413);
    server.connect().ask("/next");
    assert!(backend.accept().1.starts_with("GET /next"));
}

#[test]
fn a_websocket_passes_from_a_client_with_tls() {
    let site = Site::new(&[]);
    let certificate = site.certify("own", &["localhost"]);
    let files = ["--tls-cert", &site.beside("own.pem"), "--tls-key", &site.beside("own.key")];
    let server = proxy(&echoing_backend(), &files);
    let client = server.http1().trusting(&certificate);
    assert!(client.get("/").text().contains("X-Forwarded-Proto: https"));
    let mut socket = client.connect_tls();
    socket.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_eq!(socket.head().status, 101);
    let (sent, mut echoed) = (pattern(50_000), vec![0; 50_000]);
    socket.send(&sent).0.read_exact(&mut echoed).unwrap();
    assert!(echoed == sent);
}

#[test]
fn a_backend_with_tls_is_trusted_through_the_named_authority() {
    let app = Site::new(&[("a", "from behind")]);
    app.certify("app", &["127.0.0.1"]);
    app.certify("other", &["127.0.0.1"]);
    let backend =
        app.serve(&["--tls-cert", &app.beside("app.pem"), "--tls-key", &app.beside("app.key")]);
    let url = format!("https://{}", backend.addresses[0]);
    proxy(&url, &["--proxy-ca", &app.beside("app.pem")])
        .http1()
        .get("/a")
        .assert(200, "from behind");
    let wary = proxy(&url, &["--proxy-ca", &app.beside("other.pem")]);
    assert_eq!(wary.http1().get("/a").status, 502);
    wary.message("certificate");
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_the_size_of_an_upload_or_a_download() {
    use std::io;

    const LEN: u64 = 256 << 20;
    let backend = Backend::new();
    // The spool takes half of a body, and the rest streams.
    let server = proxy(&backend.url(), &["--spool-size=1G"]);
    let peak_kib = || {
        let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    let pour = |to: &mut Raw<TcpStream>| {
        let block = vec![7; 1 << 20];
        (0..LEN >> 20).for_each(|_| _ = to.send(&block));
    };
    let drain = |from: &mut Raw<TcpStream>| {
        assert_eq!(io::copy(&mut from.0.by_ref().take(LEN), &mut io::sink()).unwrap(), LEN);
    };
    let before = peak_kib();
    let app = thread::spawn(move || {
        let (mut connection, _) = backend.accept();
        drain(&mut connection);
        pour(connection.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {LEN}\r\n\r\n")));
    });
    let mut client = server.connect();
    pour(client.send(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {LEN}\r\n\r\n")));
    assert_eq!(client.head().status, 200);
    thread::sleep(std::time::Duration::from_millis(300));
    drain(&mut client);
    app.join().unwrap();
    // The ring's buffers, which are touched for the first time, take 8 MiB.
    assert!(peak_kib() < before + (24 << 10), "from {before} to {} KiB", peak_kib());
}
