//! The reverse proxy. Each test plays both the client and the backend, byte by byte.

mod login;
mod splice;
mod spool;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use http::Version;
use lapio::net::{TcpListener, TcpStream};
use lapio::server::Server;
use lapio::time::{sleep, timeout};
use lapio::tls::{self, Identity, TlsStream};

use super::HttpServer;
use crate::config::Config;
use crate::conn::upstream::{Backends, Settings, Upstream};
use crate::handler::Handler;
use crate::handlers::proxy::Proxy;
use crate::message::Request;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

fn run(test: impl Future<Output = ()>) {
    lapio::run(async { timeout(Duration::from_secs(120), test).await.expect("it is stuck") });
}

fn simulate(test: impl AsyncFn() + Sync) {
    lapio::sim::Simulator::new().check(0..3, async || {
        timeout(Duration::from_secs(600), test()).await.expect("it is stuck");
    });
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

fn settings(urls: &[&str]) -> Settings {
    let backends = urls.iter().map(|url| url.parse().unwrap()).collect();
    Settings { backends, connect_timeout: Duration::from_secs(60), ..Settings::default() }
}

/// Starts a proxy, and connects to it.
async fn proxy(settings: Settings) -> TcpStream {
    let inner = Upstream::new(Arc::new(Backends::open(settings).await.unwrap()));
    let http = HttpServer::open(Config::default()).await.unwrap();
    let server = Server::new().listen("127.0.0.1:0").unwrap();
    let address = server.local_addrs()[0];
    lapio::spawn(async move { http.serve(server, Proxy { body_bytes: 1 << 40, inner }).await });
    TcpStream::connect(address).await.unwrap()
}

async fn head(stream: &TcpStream) -> String {
    String::from_utf8(stream.recv_until("\r\n\r\n", 4096).await.unwrap().to_vec()).unwrap()
}

/// The next connection, and the head of its first request.
async fn accept(listener: &TcpListener) -> (TcpStream, String) {
    let (stream, _) = listener.accept().await.unwrap();
    let head = head(&stream).await;
    (stream, head)
}

/// A proxy that has been sent `request`: the client, the backend's listener and its connection.
async fn forward(request: &'static str) -> (TcpStream, TcpListener, TcpStream) {
    forward_with(true, request).await
}

async fn forward_unbuffered(request: &'static str) -> (TcpStream, TcpListener, TcpStream) {
    forward_with(false, request).await
}

async fn forward_with(buffer: bool, request: &'static str) -> (TcpStream, TcpListener, TcpStream) {
    let (listener, url) = listen();
    let client = proxy(Settings { buffer, ..settings(&[&url]) }).await;
    client.send(request).await.unwrap();
    let (backend, _) = accept(&listener).await;
    (client, listener, backend)
}

/// Reads a whole response that has a length.
async fn status(client: &TcpStream) -> u16 {
    let head = head(client).await;
    let len = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")).expect(&head);
    client.recv_exact(len.parse().unwrap()).await.unwrap();
    head[9..12].parse().unwrap()
}

async fn expect(stream: &TcpStream, bytes: &str) {
    assert_eq!(str::from_utf8(&stream.recv_exact(bytes.len()).await.unwrap()), Ok(bytes));
}

/// What is left of a stream, and whether it ends cleanly.
async fn rest(stream: &TcpStream) -> (String, bool) {
    let mut all = String::new();
    loop {
        match stream.recv().await {
            Ok(bytes) if !bytes.is_empty() => all += &String::from_utf8_lossy(&bytes),
            end => return (all, end.is_ok()),
        }
    }
}

#[test]
fn the_host_and_the_target_pass_unchanged_and_the_headers_of_a_hop_do_not() {
    run(async {
        let (listener, url) = listen();
        let client = proxy(settings(&[&url])).await;
        let start = "POST /a%2fb//c?d=%20 HTTP/1.1\r\nHost: Site:81\r\nCookie: x\r\n";
        let hop = "Connection: keep-alive, x-hop\r\nX-Hop: 1\r\nX-Forwarded-For: 10.0.0.1\r\n";
        client.send(format!("{start}{hop}Content-Length: 2\r\n\r\nhi")).await.unwrap();
        let (backend, asked) = accept(&listener).await;
        let origin = "X-Forwarded-For: 127.0.0.1\r\nX-Real-IP: 127.0.0.1\r\nX-Forwarded-Proto: http\r\nX-Forwarded-Host: Site:81";
        assert_eq!(asked, format!("{start}{origin}\r\nContent-Length: 2\r\n\r\n"));
        expect(&backend, "hi").await;
        drop(backend.send("HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\nHTTP/1.1 201 Made\r\n\
            Set-Cookie: a\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: max=9\r\nSet-Cookie: b\r\n\
            Content-Length: 2\r\n\r\nok"));
        let answer = head(&client).await;
        assert!(answer.starts_with("HTTP/1.1 201"), "{answer}");
        assert!(
            answer.ends_with("GMT\r\nContent-Length: 2\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\n")
        );
        expect(&client, "ok").await;
    });
}

#[test]
fn one_connection_carries_responses_of_every_framing() {
    run(async {
        let (client, _listener, backend) = forward("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        drop(backend.send("HTTP/1.1 200 OK\r\nContent-Length: 70\r\n\r\n"));
        assert!(head(&client).await.contains("Content-Length: 70\r\n"));
        for (answer, seen) in [
            ("HTTP/1.1 304 Not Modified\r\nContent-Length: 70\r\n\r\n", "GMT\r\n\r\n"),
            (&format!("{CHUNKED}1\r\no\r\n1;a\r\nk\r\n0\r\n\r\n"), "\r\n\r\nok"),
            (&format!("{CHUNKED}2\r\nok\r\n0\r\nA: b\r\n\r\n"), "ok\r\n0\r\nA: b\r\n\r\n"),
            (OK, "\r\n\r\nok"),
        ] {
            drop(client.send(GET));
            head(&backend).await;
            drop(backend.send(answer.to_owned()));
            client.recv_until(seen, 200).await.unwrap();
        }
    });
}

#[test]
fn events_are_not_held_back_and_end_when_the_client_leaves() {
    run(async {
        let (client, _listener, backend) = forward(GET).await;
        drop(backend.send(CHUNKED));
        head(&client).await;
        for _ in 0..3 {
            drop(backend.send("3\r\na\n\n\r\n"));
            expect(&client, "3\r\na\n\n\r\n").await;
        }
        client.abort();
        assert_eq!(rest(&backend).await.0, "");
    });
}

#[test]
fn a_response_that_is_cut_short_never_looks_whole() {
    for (request, start, is_reset) in [
        (GET, "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok".into(), false),
        (GET, format!("{CHUNKED}2\r\nok\r\n"), false),
        (GET, "HTTP/1.0 200 OK\r\n\r\nok".into(), true),
        ("GET / HTTP/1.0\r\n\r\n", format!("{CHUNKED}2\r\nok\r\n"), false),
    ] {
        run(async {
            let (client, _listener, backend) = forward(request).await;
            drop(backend.send(start));
            client.recv_until("ok", 200).await.unwrap();
            if is_reset {
                backend.abort()
            } else {
                drop(backend)
            }
            let (rest, is_clean) = rest(&client).await;
            assert!(!is_clean && !rest.contains('0'), "{rest:?}");
        });
    }
}

#[test]
fn an_upload_streams_and_one_that_breaks_never_looks_whole() {
    run(async {
        let request = "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n";
        let (client, _listener, backend) = forward_unbuffered(request).await;
        assert_eq!(head(&client).await, "HTTP/1.1 100 Continue\r\n\r\n");
        drop(client.send("002;x=y\r\nhi\r\n"));
        expect(&backend, "2\r\nhi\r\n").await;
        drop(client.send("0\r\nGET /secret HTTP/1.1\r\n\r\n"));
        assert_eq!(status(&client).await, 400);
        assert_eq!(rest(&backend).await.0, "");
    });
}

#[test]
fn both_bodies_flow_at_once_and_the_connection_is_kept_afterwards() {
    run(async {
        const LEN: usize = 24 << 20;
        let request = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 25165824\r\n\r\n";
        let (client, _listener, backend) = forward_unbuffered(request).await;
        let content: lapio::Buf = (0..LEN).map(|at| (at % 251) as u8).collect::<Vec<_>>().into();
        drop(backend.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", LEN + 1)));
        drop(backend.send(content.clone()));
        // The client reads nothing until the backend has all of its upload.
        drop(client.send(content.clone()));
        assert!(backend.recv_exact(LEN).await.unwrap() == content);
        head(&client).await;
        assert!(client.recv_exact(LEN).await.unwrap() == content);
        drop(backend.send("!"));
        expect(&client, "!").await;
        drop(client.send(GET));
        assert!(head(&backend).await.starts_with("GET / "));
    });
}

#[test]
fn a_backend_that_does_not_read_holds_the_client_back_and_times_out() {
    run(async {
        let (_listener, url) = listen();
        let timeout = Duration::from_millis(200);
        let client = proxy(Settings { timeout, buffer: false, ..settings(&[&url]) }).await;
        drop(client.send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 5000000000\r\n\r\n"));
        let (sender, block) = (client.clone(), lapio::Buf::from(vec![0; 1 << 20]));
        lapio::spawn(async move { while sender.send(block.clone()).await.is_ok() {} });
        assert_eq!(status(&client).await, 504);
    });
}

#[test]
fn a_reply_that_comes_before_the_upload_ends_is_delivered() {
    for stays in [true, false] {
        run(async {
            let request = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\nstart";
            let (client, _listener, backend) = forward_unbuffered(request).await;
            drop(client.send(vec![0; 4_000_000]));
            expect(&backend, "start\0").await;
            drop(backend.send("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno"));
            let _open = stays.then_some(backend);
            assert_eq!(status(&client).await, 413);
        });
    }
}

#[test]
fn a_backend_that_accepts_early_still_gets_the_whole_upload() {
    run(async {
        let request = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nab";
        let (client, _listener, backend) = forward_unbuffered(request).await;
        drop(backend.send(OK));
        assert_eq!(status(&client).await, 200);
        drop(client.send("cd"));
        assert_eq!(rest(&backend).await, ("abcd".into(), true));
    });
}

#[test]
fn a_websocket_passes_with_the_bytes_on_either_side_of_its_handshake() {
    run(async {
        let (listener, url) = listen();
        let client = proxy(settings(&[&url])).await;
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
        drop(client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}\r\nearly")));
        let (backend, asked) = accept(&listener).await;
        assert!(asked.contains(upgrade), "{asked}");
        drop(
            backend
                .send(format!("HTTP/1.1 101 Go\r\n{upgrade}Sec-WebSocket-Accept: k\r\n\r\nhello")),
        );
        let answer = head(&client).await;
        assert!(answer.ends_with(
            "Upgrade: websocket\r\nSec-WebSocket-Accept: k\r\nConnection: Upgrade\r\n\r\n"
        ));
        expect(&client, "hello").await;
        drop(client.shutdown_write());
        assert_eq!(rest(&backend).await, ("early".into(), true));
        drop(backend.send("bye"));
        drop(backend);
        assert_eq!(rest(&client).await, ("bye".into(), true));
    });
}

#[test]
fn a_request_is_sent_again_only_if_that_can_do_no_harm() {
    for (method, heard, expected) in
        [("PUT", "", 200), ("POST", "", 502), ("PUT", "HTTP/1.1 2", 502)]
    {
        run(async {
            let (client, listener, backend) = forward(GET).await;
            drop(backend.send(OK));
            status(&client).await;
            drop(
                client
                    .send(format!("{method} / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi")),
            );
            head(&backend).await;
            drop(backend.send(heard));
            drop(backend);
            lapio::spawn(async move {
                let (again, _) = accept(&listener).await;
                expect(&again, "hi").await;
                drop(again.send(OK));
            });
            assert_eq!(status(&client).await, expected, "{method} after {heard:?}");
        });
    }
}

#[test]
fn a_connection_that_may_be_out_of_step_is_not_used_again() {
    for (request, answer) in [
        (GET, format!("{OK}{OK}")),
        (GET, OK.replace("OK", "OK\r\nConnection: close")),
        ("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\nGET", OK.into()),
    ] {
        run(async {
            let (client, listener, backend) = forward(request).await;
            drop(backend.send(answer));
            assert_eq!(status(&client).await, 200);
            drop(client.send("POST /next HTTP/1.1\r\nHost: a\r\n\r\n"));
            assert!(accept(&listener).await.1.starts_with("POST /next"));
        });
    }
}

#[test]
fn a_kept_connection_that_the_backend_ends_is_closed_and_costs_no_request() {
    run(async {
        let (client, listener, backend) = forward(GET).await;
        drop(backend.send(OK));
        status(&client).await;
        drop(backend.shutdown_write());
        assert_eq!(rest(&backend).await.0, "");
        drop(client.send("POST / HTTP/1.1\r\nHost: a\r\n\r\n"));
        drop(accept(&listener).await.0.send(OK));
        assert_eq!(status(&client).await, 200);
    });
}

#[test]
fn a_request_that_cannot_be_repeated_takes_no_connection_that_may_be_about_to_close() {
    simulate(async || {
        let (client, listener, backend) = forward(GET).await;
        drop(backend.send(OK));
        status(&client).await;
        sleep(Duration::from_secs(1)).await;
        drop(client.send("POST / HTTP/1.1\r\nHost: a\r\n\r\n"));
        assert!(accept(&listener).await.1.starts_with("POST / "));
    });
}

#[test]
fn a_download_that_the_backend_leaves_to_the_proxy_is_not_an_empty_success() {
    for header in ["X-Accel-Redirect", "x-sendfile", "X-LIGHTTPD-send-file"] {
        simulate(async || {
            let (client, _listener, backend) = forward(GET).await;
            drop(backend.send(format!("HTTP/1.0 200 OK\r\n{header}: /private/a\r\n\r\n")));
            let answer = head(&client).await;
            assert!(answer.starts_with("HTTP/1.1 502") && !answer.contains("private"), "{answer}");
        });
    }
}

#[test]
fn early_hints_a_date_and_the_upgrade_of_a_426_pass() {
    simulate(async || {
        let request = "GET / HTTP/1.1\r\nHost: a\r\nSec-Fetch-Mode: navigate\r\n\r\n";
        let (client, _listener, backend) = forward(request).await;
        let hints = "HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n";
        drop(backend.send(hints));
        expect(&client, hints).await;
        let answer = "HTTP/1.1 426 Upgrade Required\r\nContent-Length: 0\r\n\
            Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nUpgrade: websocket\r\n\r\n";
        drop(backend.send(answer));
        expect(&client, answer).await;
    });
}

#[test]
fn an_uploads_trailers_pass_but_cannot_claim_an_origin() {
    simulate(async || {
        let request = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n\
            2\r\nhi\r\n0\r\nX-Real-IP: 10.0.0.1\r\nSum: 1\r\nHost: b\r\n\r\n";
        let (_client, _listener, backend) = forward(request).await;
        expect(&backend, "2\r\nhi\r\n0\r\nSum: 1\r\n\r\n").await;
    });
}

#[test]
fn a_backend_that_talks_nonsense_gives_502_and_a_silent_one_504() {
    run(async {
        for answer in
            ["hello\r\n", "HTTP/1.1 101 Go\r\nUpgrade: h2c\r\n\r\n", &format!("{CHUNKED}x\r\n")]
        {
            let (client, _listener, backend) = forward(GET).await;
            drop(backend.send(answer.to_owned()));
            assert_eq!(status(&client).await, 502, "{answer}");
        }
        let (_listener, url) = listen();
        let timeout = Duration::from_millis(50);
        let client = proxy(Settings { timeout, ..settings(&[&url]) }).await;
        drop(client.send(GET));
        assert_eq!(status(&client).await, 504);
    });
}

#[test]
fn a_backend_with_tls_must_have_a_certificate_that_is_trusted_and_its_own() {
    let make = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let (right, stranger, misnamed) = (make("127.0.0.1"), make("127.0.0.1"), make("other"));
    let folder = tempfile::tempdir().unwrap();
    let ca = folder.path().join("ca.pem");
    std::fs::write(&ca, right.cert.pem() + &misnamed.cert.pem()).unwrap();
    for (shown, expected) in [(right, 200), (stranger, 502), (misnamed, 502)] {
        run(async {
            let identity = Identity::from_pem(shown.cert.pem(), shown.signing_key.serialize_pem());
            let config = Arc::new(tls::server_config([identity.unwrap()], None).unwrap());
            let (listener, url) = listen();
            let settings = settings(&[&url.replace("http", "https")]);
            let client = proxy(Settings { ca: Some(ca.clone()), ..settings }).await;
            drop(client.send(GET));
            if let Ok(backend) = TlsStream::accept(listener.accept().await.unwrap().0, config).await
            {
                let backend = TcpStream::from(backend);
                head(&backend).await;
                drop(backend.send(OK));
            }
            assert_eq!(status(&client).await, expected);
        });
    }
}

#[cfg(unix)]
#[test]
fn a_unix_socket_gives_502_until_its_backend_has_started() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.sock");
        let client = proxy(settings(&[&format!("unix:{}", path.display())])).await;
        drop(client.send(GET));
        assert_eq!(status(&client).await, 502);
        let listener = lapio::net::UnixListener::bind(&path).unwrap();
        drop(client.send(GET));
        let (backend, _) = listener.accept().await.unwrap();
        backend.recv_until("\r\n\r\n", 4096).await.unwrap();
        drop(backend.send(OK));
        assert_eq!(status(&client).await, 200);
    });
}
