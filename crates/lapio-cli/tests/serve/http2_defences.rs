//! HTTP/2 clients that try to cost the server more than they pay, frame by frame.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const WHOLE: u8 = END_STREAM | END_HEADERS;

const PROTOCOL_ERROR: u8 = 1;
const REFUSED_STREAM: u8 = 7;
const ENHANCE_YOUR_CALM: u8 = 11;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn block(fields: &[(&str, &str)]) -> Vec<u8> {
    let string = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    fields
        .iter()
        .flat_map(|(name, value)| [vec![0], string(name), string(value)].concat())
        .collect()
}

fn request(method: &str, path: &str) -> Vec<u8> {
    block(&[(":method", method), (":scheme", "http"), (":authority", "a"), (":path", path)])
}

fn ids() -> impl Iterator<Item = u32> {
    (1..).step_by(2)
}

struct Peer(TcpStream);

impl Peer {
    fn new(server: &Server, window: u32) -> Peer {
        let mut peer = Peer(connect(server.addresses[0]));
        peer.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        peer.send(&frame(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat()));
        peer
    }

    fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// The stream and the payload of the next frame of this kind.
    fn next(&mut self, kind: u8) -> (u32, Vec<u8>) {
        loop {
            let mut head = [0; 9];
            self.0.read_exact(&mut head).unwrap();
            let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
            self.0.read_exact(&mut payload).unwrap();
            if head[3] == kind {
                return (u32::from_be_bytes(head[5..].try_into().unwrap()), payload);
            }
        }
    }

    /// Sends `flood`, and gives the reason with which the server then ends the connection.
    fn told_to_calm_down(mut self, flood: Vec<u8>) -> String {
        let mut writer = self.0.try_clone().unwrap();
        let writing = std::thread::spawn(move || writer.write_all(&flood));
        let (_, goaway) = self.next(GOAWAY);
        let _ = writing.join().unwrap();
        assert_eq!(goaway[7], ENHANCE_YOUR_CALM);
        String::from_utf8(goaway[8..].into()).unwrap()
    }
}

#[test]
fn resets_end_the_connection_whether_sent_or_provoked() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&[]);
    let endings: [fn(u32) -> Vec<u8>; 4] = [
        |id| frame(RST_STREAM, 0, id, &[0, 0, 0, 8]),
        |id| frame(WINDOW_UPDATE, 0, id, &[0; 4]),
        |id| frame(WINDOW_UPDATE, 0, id, &[0x7f, 0xff, 0xff, 0xff]).repeat(2),
        |id| frame(DATA, 0, id, b"after the end"),
    ];
    for ending in endings {
        let one = |id| [frame(HEADERS, WHOLE, id, &request("GET", "/a")), ending(id)].concat();
        let reason =
            Peer::new(&server, 0).told_to_calm_down(ids().take(1001).flat_map(one).collect());
        assert_eq!(reason, "too many streams were reset");
    }
    server.http2().get("/a").assert(200, "a");
}

#[test]
fn floods_of_frames_that_carry_nothing_end_the_connection() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&[]);
    for one in [
        frame(PING, 0, 0, &[0; 8]),
        frame(SETTINGS, 0, 0, &[]),
        frame(PRIORITY, 0, 9, &[0; 5]),
        frame(0x10, 0, 0, b"\0\0\0\x01u=1"),
        frame(DATA, 0, 1, &[]),
        frame(WINDOW_UPDATE, 0, 0, &[0, 0, 0, 1]),
        frame(0xee, 0, 0, &[]),
    ] {
        let mut peer = Peer::new(&server, 0);
        peer.send(&frame(HEADERS, END_HEADERS, 1, &request("POST", "/a")));
        let reason = peer.told_to_calm_down(one.repeat(20_000));
        assert_eq!(reason, "too many frames carry no request and no data", "{one:?}");
    }
}

#[test]
fn a_download_drawn_out_by_tiny_window_updates_is_ended() {
    let site = huge_site();
    let server = site.serve(&[]);
    let mut peer = Peer::new(&server, 1);
    peer.send(&frame(HEADERS, WHOLE, 1, &request("GET", "/huge")));
    let one_byte = frame(WINDOW_UPDATE, 0, 1, &[0, 0, 0, 1]);
    for _ in 0..10 {
        assert_eq!(peer.next(DATA).1.len(), 1);
        peer.send(&one_byte);
    }
    assert!(peer.told_to_calm_down(one_byte.repeat(20_000)).starts_with("too many frames"));
}

#[test]
fn a_header_block_cannot_go_on_for_ever_or_expand_without_bound() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&[]);
    for (payload, count) in [(&[][..], 64), (&[0; 16_384][..], 4)] {
        let start = frame(HEADERS, END_STREAM, 1, &request("GET", "/a"));
        let flood = [start, frame(CONTINUATION, 0, 1, payload).repeat(count)].concat();
        assert_eq!(Peer::new(&server, 0).told_to_calm_down(flood), "a header block is too long");
    }
    // A field of 4,000 bytes goes into the table, and then each byte stands for all of it.
    let stored = [&b"\x40\x01x\x7f\xa1\x1e"[..], &[b'v'; 4000]].concat();
    let expanding = |id, times| {
        frame(
            HEADERS,
            WHOLE,
            id,
            &[request("GET", "/a"), stored.clone(), vec![0xbe; times]].concat(),
        )
    };
    let mut peer = Peer::new(&server, 100);
    peer.send(&expanding(1, 20));
    assert!(peer.next(HEADERS).1.starts_with(b"\x08\x03431"));
    assert_eq!(peer.told_to_calm_down(expanding(3, 10_000)), "a header block expands too much");
}

#[test]
fn streams_past_the_limit_are_refused() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&[]);
    let mut peer = Peer::new(&server, 0);
    ids().take(101).for_each(|id| peer.send(&frame(HEADERS, WHOLE, id, &request("GET", "/a"))));
    assert_eq!(peer.next(RST_STREAM), (201, vec![0, 0, 0, REFUSED_STREAM]));
}

#[test]
fn a_client_that_opens_its_windows_and_never_reads_holds_little_and_is_closed() {
    let site = huge_site();
    let server = site.serve(&["--send-timeout=1s"]);
    let mut peer = Peer::new(&server, 1 << 30);
    peer.send(&frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes()));
    ids().take(100).for_each(|id| peer.send(&frame(HEADERS, WHOLE, id, &request("GET", "/huge"))));
    eventually("all are given up", || {
        assert!(server.metric("read_ahead_bytes") <= 4 << 20);
        server.metric(r#"responses_total{class="2xx"}"#) == 100
    });
    eventually("it is closed", || server.metric("open_connections") == 0);
    assert_eq!(server.metric("read_ahead_bytes"), 0);
}

#[test]
fn a_request_that_would_mean_something_else_in_http1_is_reset() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve(&[]);
    let (mut peer, mut ids) = (Peer::new(&server, 0), ids());
    let with = |name, value| [request("POST", "/a"), block(&[(name, value)])].concat();
    let pseudo = |scheme, authority| {
        block(&[(":method", "GET"), (":scheme", scheme), (":authority", authority), (":path", "/")])
    };
    for (head, body) in [
        (request("GET", "/a HTTP/1.1\r\nHost: b\r\n\r\nGET /b"), None),
        (request("GET", "/a b"), None),
        (request("GET", "http://b/a"), None),
        (request("GET", ""), None),
        (request("GET /b", "/a"), None),
        (pseudo("http://b/?", "a"), None),
        (pseudo("http", "b@a"), None),
        (pseudo("http", "a/b"), None),
        (with(":path", "/b"), None),
        (with(":status", "200"), None),
        (with("host", "b"), None),
        (with("x", "a\r\nb: c"), None),
        (with("x: a\r\nb", "c"), None),
        (with("X", "a"), None),
        (with("transfer-encoding", "chunked"), Some("0\r\n\r\n")),
        (with("connection", "x"), None),
        (with("upgrade", "h2c"), None),
        (with("te", "gzip"), None),
        (with("content-length", "+1"), Some("a")),
        (with("content-length", "1"), None),
        (with("content-length", "0"), Some("GET /b HTTP/1.1\r\n\r\n")),
        (with("content-length", "2"), Some("a")),
        ([with("content-length", "1"), block(&[("content-length", "1")])].concat(), Some("a")),
    ] {
        let id = ids.next().unwrap();
        peer.send(&frame(HEADERS, if body.is_some() { END_HEADERS } else { WHOLE }, id, &head));
        body.iter().for_each(|body| peer.send(&frame(DATA, END_STREAM, id, body.as_bytes())));
        let expected = (id, vec![0, 0, 0, PROTOCOL_ERROR]);
        assert_eq!(peer.next(RST_STREAM), expected, "{}", head.escape_ascii());
    }
}

#[cfg(unix)]
#[test]
fn a_busy_client_can_read_both_goaways_of_a_stop() {
    let site = Site::new(&[("a", "a")]);
    let mut server = site.serve(&[]);
    let mut peer = Peer::new(&server, 100);
    peer.send(&frame(HEADERS, WHOLE, 1, &request("GET", "/a")));
    peer.next(DATA);
    server.signal(rustix::process::Signal::TERM);
    assert_eq!(peer.next(GOAWAY).1, [0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0]);
    let (_, ping) = peer.next(PING);
    // This request crossed the notice, so it is answered.
    peer.send(
        &[frame(HEADERS, WHOLE, 3, &request("GET", "/a")), frame(PING, 1, 0, &ping)].concat(),
    );
    // The client goes on writing for a while before it reads again.
    for id in ids().skip(2).take(20) {
        peer.send(&frame(HEADERS, WHOLE, id, &request("GET", "/a")));
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(peer.next(GOAWAY).1, [0, 0, 0, 3, 0, 0, 0, 0]);
    drop(peer);
    assert!(server.exit_status().success());
}
