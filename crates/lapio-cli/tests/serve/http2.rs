//! What is particular to HTTP/2: how its connections begin and end.

use std::io::Read;

use crate::support::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Reads frames to the end of the connection, and returns the error code of its last GOAWAY.
fn goaway_code(mut connection: Raw<std::net::TcpStream>) -> Option<u8> {
    let (mut bytes, mut code) = (Vec::new(), None);
    connection.0.read_to_end(&mut bytes).unwrap();
    let mut rest = &bytes[..];
    while let Some((head, after)) = rest.split_first_chunk::<9>() {
        let payload;
        (payload, rest) = after.split_at(usize::from(u16::from_be_bytes([head[1], head[2]])));
        code = if head[3] == 7 { Some(payload[7]) } else { code };
    }
    code
}

#[test]
fn a_client_is_told_the_limit_on_streams() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&[]);
    block_on(async {
        let sender = server.http2().connect_http2().await;
        assert_eq!(start_http2(&sender, "GET", "/a", &[]).await.unwrap().status(), 200);
        assert_eq!(sender.current_max_send_streams(), 100);
    });
}

#[test]
fn a_flood_of_resets_ends_the_connection() {
    let site = huge_site();
    let server = site.serve(&[]);
    let error = block_on(async {
        let sender = server.http2().connect_http2().await;
        // Dropping a response resets its stream, here before it is answered.
        let flood = |sender: h2::client::SendRequest<_>| async move {
            while let Ok(mut sender) = sender.clone().ready().await {
                let request = http::Request::get("http://localhost/huge").body(()).unwrap();
                let _unanswered = sender.send_request(request, true);
                tokio::task::yield_now().await;
            }
        };
        tokio::task::JoinSet::from_iter(vec![sender.clone(); 20].into_iter().map(flood))
            .join_all()
            .await;
        sender.ready().await.unwrap_err()
    });
    assert_eq!(error.reason(), Some(h2::Reason::ENHANCE_YOUR_CALM), "{error:?}");
    server.http2().get("/a").assert(200, "a");
}

#[test]
fn a_connection_that_asks_nothing_is_closed_politely() {
    let site = Site::new(&[]);
    let server = site.serve(&["--idle-timeout=100ms"]);
    let mut idle = server.connect();
    PREFACE.iter().for_each(|&byte| _ = idle.send([byte]));
    assert_eq!(goaway_code(idle), Some(0));

    let server = site.serve(&["--handshake-timeout=100ms"]);
    let mut unfinished = server.connect();
    unfinished.send(&PREFACE[..20]);
    assert_eq!(goaway_code(unfinished), None);
}

#[cfg(unix)]
#[test]
#[ignore = "needs h2load"]
fn h2load_gets_every_response() {
    let site = Site::new(&[("a", "a")]);
    site.write("large", pattern(200_000));
    let server = site.serve(&["--threads=2"]);
    let urls = ["a", "large"].map(|name| format!("http://{}/{name}", server.addresses[0]));
    let report = run("h2load", &["-n1000", "-c4", "-m50", &urls[0], &urls[1]]);
    assert!(report.contains("1000 succeeded, 0 failed"), "{report}");
}
