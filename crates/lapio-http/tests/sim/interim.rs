//! What comes before a response, or in its place: early hints, and WebSockets over HTTP/2.

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use lapio::net::TcpStream;
use lapio::time;

use crate::app::ADDRESS;
use crate::http2::{Client, check, connect, finish, get, start};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn early_hints_go_out_while_the_handler_works() {
    check(async |_| {
        let client = connect().await;
        for seconds in [0, 9] {
            let began = time::now();
            let line = format!("GET /hinted?{seconds}");
            let (mut response, _) = start(&client, &line, &[]).await.unwrap();
            for link in ["</first>", "</last>"] {
                let hints = poll_fn(|cx| response.poll_informational(cx)).await.unwrap().unwrap();
                assert_eq!((hints.status().as_u16(), hints.headers().len()), (103, 1));
                assert_eq!(hints.headers()["link"], link);
                assert!(link == "</last>" || time::now() - began < SECOND);
            }
            assert_eq!(finish(response).await.unwrap(), (200, b"page".into()));
        }
    });
}

#[test]
fn over_http1_only_a_browser_gets_early_hints() {
    check(async |_| {
        let stream = TcpStream::connect(ADDRESS).await.unwrap();
        let hint = |link| format!("HTTP/1.1 103 Early Hints\r\nLink: </{link}>\r\n\r\n");
        for (header, links) in [("Sec-Fetch-Mode: navigate", &["first", "last"][..]), ("A: b", &[])]
        {
            let began = time::now();
            drop(stream.send(format!("GET /hinted?9 HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n")));
            for &link in links {
                assert_eq!(stream.recv_until("\r\n\r\n", 999).await.unwrap(), hint(link));
                assert_eq!(time::now() - began < SECOND, link == "first");
            }
            assert!(stream.recv_until("page", 999).await.unwrap().starts_with(b"HTTP/1.1 200"));
        }
    });
}

async fn open(client: &Client, protocol: &str, path: &str) -> (u16, SendStream<Bytes>, RecvStream) {
    get(client, "/bytes?0").await.unwrap();
    assert_eq!(client.is_extended_connect_protocol_enabled(), cfg!(unix));
    let request = http::Request::connect(format!("http://a{path}"));
    let request = request.extension(h2::ext::Protocol::from(protocol)).body(()).unwrap();
    let (response, sending) = client.clone().send_request(request, false).unwrap();
    let (head, receiving) = response.await.unwrap().into_parts();
    assert!(!head.headers.contains_key("upgrade"));
    (head.status.as_u16(), sending, receiving)
}

#[test]
fn what_is_not_agreed_to_never_looks_like_an_open_websocket() {
    check(async |_| {
        let client = connect().await;
        for (protocol, path, status) in [
            ("websocket", "/bytes?1", 400),
            ("websocket", "/none", 404),
            ("other", "/upgrade", 501),
        ] {
            assert_eq!(open(&client, protocol, path).await.0, status);
        }
    });
}

#[cfg(unix)]
#[test]
fn a_websocket_outlasts_the_limits_of_a_body_and_leaves_no_task() {
    check(async |_| {
        let client = connect().await;
        get(&client, "/bytes?0").await.unwrap();
        for is_reset in [false, true] {
            time::sleep(20 * SECOND).await;
            let tasks = lapio::runtime::metrics().tasks;
            let (status, mut sending, mut receiving) = open(&client, "websocket", "/upgrade").await;
            assert_eq!(status, 200);
            time::sleep(600 * SECOND).await;
            sending.send_data("abcd\n".repeat(50_000).into(), !is_reset).unwrap();
            let mut all = Vec::new();
            while all.len() < 250_000 {
                let data = receiving.data().await.unwrap().unwrap();
                receiving.flow_control().release_capacity(data.len()).unwrap();
                all.extend(data);
            }
            assert!(all == "ABCD\n".repeat(50_000).as_bytes());
            if is_reset {
                sending.send_reset(h2::Reason::CANCEL);
            } else {
                while let Some(data) = receiving.data().await {
                    assert_eq!(data.unwrap(), "");
                }
            }
            time::sleep(5 * SECOND).await;
            assert!(lapio::runtime::metrics().tasks <= tasks);
        }
    });
}

#[cfg(unix)]
#[test]
fn an_idle_websocket_does_not_hold_up_a_stop() {
    check(async |app| {
        let client = connect().await;
        let _open = open(&client, "websocket", "/upgrade").await;
        let began = time::now();
        app.http.stop(60 * SECOND);
        app.served.await.unwrap().unwrap();
        assert!(time::now() - began < 10 * SECOND);
    });
}
