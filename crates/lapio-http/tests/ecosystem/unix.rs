//! A server on a Unix socket, as behind another server on the same machine.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use lapio::fs::File;
use lapio::server::Server;
use lapio_http::{Body, HttpConfig, HttpServer, Request, Response};

#[test]
fn every_loop_sends_whole_files_over_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
    let content = crate::noise(3 << 20);
    std::fs::write(&file, &content).unwrap();
    let server = Server::new().loops(2).unix_listener(UnixListener::bind(&socket).unwrap());
    let http = lapio::run(HttpServer::open(HttpConfig::default())).unwrap();
    let serving = http.clone();
    let handler = async move |request: &mut Request| {
        let body = Body::file(File::open(&file).await.unwrap(), 0..3 << 20);
        Response::ok("a/b", body).with_header("Peer", request.peer().to_string())
    };
    let running = std::thread::spawn(move || serving.run(server, || handler.clone()));
    for mut client in [(); 2].map(|()| UnixStream::connect(&socket).unwrap()) {
        client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = Vec::new();
        client.read_to_end(&mut reply).unwrap();
        let head = str::from_utf8(reply.strip_suffix(&content[..]).unwrap()).unwrap();
        assert!(head.contains("Peer: 0.0.0.0:0\r\n"), "{head}");
    }
    http.stop(Duration::ZERO);
    running.join().unwrap().unwrap();
}
