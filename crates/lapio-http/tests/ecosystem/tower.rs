//! One axum router, with lapio's files as its fallback, served by lapio and by tokio.

use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};
use lapio::server::Server;
use lapio_http::tower::{from_service, into_service};
use lapio_http::{Config, FileServer, HttpConfig, HttpServer, Request, Response};

use crate::{ask, fetch, noise};

fn router(root: &tempfile::TempDir) -> Router {
    std::fs::write(root.path().join("small.css"), "p {}").unwrap();
    std::fs::write(root.path().join("large"), noise(3 << 20)).unwrap();
    let files = lapio::run(FileServer::open(Config::new(root.path()))).unwrap();
    let panicking = async |_: &mut Request| -> Response { panic!("on purpose") };
    Router::new()
        .route("/ping", get(async || ([("x-from", "axum")], "pong")))
        .route("/echo", post(async |body: Body| body))
        .route_service("/panic", into_service(move || panicking).unwrap())
        .fallback_service(into_service(move || files.handler()).unwrap())
}

fn check(address: SocketAddr) {
    let (head, body) = fetch(address, "GET /ping", "", b"");
    assert!(head.contains("x-from: axum") && body == b"pong", "{head}");
    let (head, body) = fetch(address, "HEAD /ping", "", b"");
    assert!(head.contains("content-length: 4") && body.is_empty(), "{head}");
    assert!(fetch(address, "POST /echo", "", &noise(3 << 20)).1 == noise(3 << 20));
    assert!(fetch(address, "GET /panic", "", b"").0.contains(" 500 "));

    let (head, body) = fetch(address, "GET /small.css", "", b"");
    assert!(head.contains("text/css") && head.contains("etag: ") && body == b"p {}", "{head}");
    assert!(fetch(address, "HEAD /large", "", b"").0.contains("content-length: 3145728"));
    assert!(fetch(address, "GET /large", "", b"").1 == noise(3 << 20));
    let (head, body) = fetch(address, "GET /large", "Range: bytes=5-9\r\n", b"");
    assert!(head.contains(" 206 ") && body == noise(10)[5..], "{head}");
    assert!(fetch(address, "GET /missing", "", b"").0.contains(" 404 "));
}

/// Runs `client` against `router`, served by lapio.
fn on_lapio(router: Router, client: impl FnOnce(SocketAddr)) {
    let http = lapio::run(HttpServer::open(HttpConfig::default())).unwrap();
    let server = Server::new().loops(2).listen("127.0.0.1:0").unwrap();
    let (address, serving) = (server.local_addrs()[0], http.clone());
    let running = thread::spawn(move || serving.run(server, || from_service(router.clone())));
    client(address);
    http.stop(Duration::ZERO);
    running.join().unwrap().unwrap();
}

#[test]
fn an_axum_router_is_a_handler() {
    let root = tempfile::tempdir().unwrap();
    on_lapio(router(&root), check);
}

#[test]
fn the_files_are_a_fallback_for_axum_on_tokio() {
    let root = tempfile::tempdir().unwrap();
    let (router, listener) = (router(&root), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
        tokio::task::spawn_blocking(move || check(address)).await.unwrap();
    });
}

#[test]
fn a_client_that_leaves_cancels_a_body_through_both_adapters() {
    let (report, dropped) = mpsc::channel();
    let events = async move |_: &mut Request| {
        let ((mut sender, body), report) = (lapio_http::Body::channel(), report.clone());
        lapio::spawn(async move {
            sender.send("first").await.unwrap();
            sender.closed().await;
            report.send(()).unwrap();
        });
        Response::ok("text/event-stream", body)
    };
    on_lapio(Router::new().fallback_service(into_service(move || events).unwrap()), |address| {
        let mut stream = ask(address, "GET /", "", b"");
        // Closing with the rest of the head unread resets the connection.
        stream.read_exact(&mut [0]).unwrap();
        drop(stream);
        dropped.recv_timeout(Duration::from_secs(60)).unwrap();
    });
}
