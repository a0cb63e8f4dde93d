//! What a handler that wraps another can do, and what it is told.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use lapio::net::TcpStream;
use lapio::server::Server;
use lapio_http::{Body, Handler, HttpConfig, HttpServer, Request, StatusCode};

/// The whole reply to one request, from a server on this thread.
fn reply(handler: impl Handler, request: &'static str) -> String {
    lapio::run(async {
        let http = HttpServer::open(HttpConfig::default()).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(server.local_addrs()[0]).await.unwrap();
        lapio::spawn(async move { http.serve(server, handler).await });
        drop(stream.send(request));
        let mut all = Vec::new();
        while let more @ [_, ..] = &stream.recv().await.unwrap()[..] {
            all.extend(more);
        }
        String::from_utf8(all).unwrap()
    })
}

#[test]
fn the_next_handler_gets_a_new_target_and_extensions_but_the_next_request_does_not() {
    let inner = async |request: &mut Request| {
        format!("[{} {:?}]", request.target(), request.extensions().get::<u8>())
    };
    let outer = async move |request: &mut Request| {
        if let Some(rest) = request.target().strip_prefix("/v1").map(String::from) {
            for unfit in ["", "a", "/a b", "/a\r\nB: c"] {
                assert!(request.set_target(unfit).is_err(), "{unfit}");
            }
            request.set_target(rest).unwrap();
            request.extensions_mut().insert(1_u8);
        }
        inner.handle(request).await
    };
    let both = reply(outer, "GET /v1/a?b HTTP/1.1\r\nHost: a\r\n\r\nGET /c HTTP/1.0\r\n\r\n");
    assert!(both.contains("[/a?b Some(1)]") && both.ends_with("[/c None]"), "{both}");
}

#[test]
fn the_status_of_a_bodys_error_is_found_through_other_errors() {
    let handler = async |request: &mut Request| {
        request.set_body_limit(1);
        let wrapped =
            axum::Error::new(io::Error::other(request.body().read_all().await.unwrap_err()));
        assert_eq!(Body::status_of(&io::Error::other("the disk")), None);
        Body::status_of(&wrapped).unwrap_or(StatusCode::OK)
    };
    let reply = reply(handler, "POST / HTTP/1.0\r\nContent-Length: 2\r\n\r\nab");
    assert!(reply.starts_with("HTTP/1.1 413"), "{reply}");
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn what_a_handler_traces_is_in_its_requests_span_which_leaves_out_the_query() {
    let lines = Lines::default();
    let writer = lines.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    // For the whole process, since one for a thread races with the other tests' spans.
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let handler = async |_: &mut Request| {
        lapio::task::yield_now().await;
        tracing::info!("at work");
        ""
    };
    reply(handler, "GET /traced?secret HTTP/1.0\r\n\r\n");
    let lines = String::from_utf8(lines.0.lock().unwrap().clone()).unwrap();
    let line = lines.lines().find(|line| line.ends_with("at work")).unwrap();
    assert!(line.contains(r#"request{method=GET path="/traced" peer=127.0.0.1:"#), "{line}");
    assert!(!line.contains("secret"), "{line}");
}
