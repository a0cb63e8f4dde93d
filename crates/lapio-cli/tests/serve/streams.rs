//! Many requests on one connection, in HTTP/2 and HTTP/3: flow control, and the limits on a head.

use crate::support::*;

#[test]
fn stalled_streams_hold_up_no_other() {
    let site = Site::new(&[("a", "a")]);
    let bytes = pattern(300_000);
    site.write("large", &bytes);
    for budget in ["32M", "0"] {
        let server = site.serve_all(&["--read-ahead", budget]);
        for connection in server.multiplexing().map(|client| client.connect()) {
            let stalled = [(); 20].map(|()| {
                let mut exchange = connection.ask("/large");
                (exchange.head().unwrap(), exchange)
            });
            connection.get("/a").assert(200, "a");
            for (head, mut exchange) in stalled {
                exchange.body(head).unwrap().assert(200, &bytes);
            }
        }
    }
}

#[test]
fn a_cancelled_or_stalled_download_gives_back_its_memory() {
    let site = huge_site();
    for (timeout, cancel) in [("1h", true), ("100ms", false)] {
        let server = site.serve_all(&["--send-timeout", timeout]);
        let responses = || server.metric(r#"responses_total{class="2xx"}"#);
        for connection in server.multiplexing().map(|client| client.connect()) {
            let (before, mut download) = (responses(), connection.ask("/huge"));
            let _ = download.head();
            let _kept = Some(download).filter(|_| !cancel);
            eventually("it is given up", || responses() > before);
            assert_eq!(server.metric("read_ahead_bytes"), 0);
            connection.get("/a").assert(200, "a");
        }
    }
}

#[test]
fn a_request_with_a_body_is_refused_and_the_connection_goes_on() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    for connection in server.multiplexing().map(|client| client.connect()) {
        for len in [10, 1_000_000] {
            let head = connection.post("/a", &[]).send(vec![0; len]).end(&[]).head();
            assert_eq!(head.unwrap().status, 405);
        }
        connection.get("/a").assert(200, "a");
    }
}

#[test]
fn a_malformed_request_resets_its_stream_only() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    for connection in server.multiplexing().map(|client| client.connect()) {
        let get_with = |header| connection.open("GET", "/a", &[header], true).unwrap().reply();
        for header in [("host", "elsewhere"), ("x", " padded"), ("x", "padded\t")] {
            let failure = get_with(header).unwrap_err();
            match failure.downcast_ref::<h2::Error>() {
                Some(error) => assert_eq!(error.reason(), Some(h2::Reason::PROTOCOL_ERROR)),
                None => assert_eq!(reset_code(&failure), Some(h3::MESSAGE_ERROR), "{header:?}"),
            }
        }
        get_with(("host", "LOCALHOST")).unwrap().assert(200, "a");
    }
}

#[test]
fn oversized_heads_are_refused() {
    let site = Site::new(&[("a", "a")]);
    let filler = "x".repeat(12_000);
    for client in &site.serve_all(&[]).multiplexing() {
        let large = [("a", &*filler), ("b", &filler), ("c", &filler)];
        assert_eq!(client.get_with("/a", &large).status, 431);
        assert_eq!(client.get_with("/a", &[("x", "y"); 101]).status, 431);
        assert_eq!(client.get(&format!("/{filler}{filler}")).status, 414);
    }
}

#[test]
fn a_client_that_closes_every_body_unread_keeps_its_connection() {
    let site = huge_site();
    let server = site.serve_all(&[]);
    for connection in server.multiplexing().map(|client| client.connect()) {
        for _ in 0..22 {
            for mut exchange in [(); 50].map(|()| connection.ask("/huge")) {
                assert_eq!(exchange.head().unwrap().status, 200);
            }
        }
    }
}
