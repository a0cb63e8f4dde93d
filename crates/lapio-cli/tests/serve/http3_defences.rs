//! HTTP/3 clients that try to cost the server more than they pay.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use quinn_proto::DatagramEvent;

use crate::support::h3::*;
use crate::support::*;

const HANDSHAKES_WITHOUT_RETRY: u64 = 256;
const HANDSHAKES: u64 = 2048;

fn socket() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn receive(socket: &UdpSocket) -> Option<Vec<u8>> {
    let mut datagram = [0; 2000];
    socket.recv(&mut datagram).ok().map(|len| datagram[..len].into())
}

/// Begins handshakes that it never finishes.
struct Dawdler {
    endpoint: quinn_proto::Endpoint,
    config: quinn_proto::ClientConfig,
    server: SocketAddr,
}

impl Dawdler {
    fn new(client: &Client, server: &Server) -> Dawdler {
        let endpoint = quinn_proto::Endpoint::new(Default::default(), None, false, None);
        Dawdler { endpoint, config: quic_config(client.tls()), server: server.addresses[0] }
    }

    fn begin(&mut self) -> (quinn_proto::ConnectionHandle, quinn_proto::Connection) {
        self.endpoint
            .connect(Instant::now(), self.config.clone(), self.server, "localhost")
            .unwrap()
    }

    fn hello(&mut self) -> Vec<u8> {
        next_datagram(&mut self.begin().1)
    }

    /// Goes on until the server has accepted or refused it, answering a Retry on the way.
    fn prove_address(&mut self, socket: &UdpSocket) {
        let (handle, mut connection) = self.begin();
        socket.send_to(&next_datagram(&mut connection), self.server).unwrap();
        loop {
            let (answer, now) = (receive(socket).unwrap(), Instant::now());
            let event = self.endpoint.handle(
                now,
                self.server,
                None,
                None,
                answer[..].into(),
                &mut Vec::new(),
            );
            match event {
                // A port may be used again, and get what is meant for an earlier handshake.
                Some(DatagramEvent::ConnectionEvent(to, event)) if to == handle => {
                    connection.handle_event(event)
                }
                _ => continue,
            }
            let is_retry = answer[0] & 0xb0 == 0xb0;
            if !is_retry {
                return;
            }
            socket.send_to(&next_datagram(&mut connection), self.server).unwrap();
        }
    }
}

fn next_datagram(connection: &mut quinn_proto::Connection) -> Vec<u8> {
    let mut datagram = Vec::new();
    assert!(connection.poll_transmit(Instant::now(), 1, &mut datagram).is_some());
    datagram
}

#[test]
fn an_address_that_is_not_proved_gets_at_most_three_times_what_it_sent() {
    let site = Site::new(&[("a", "a")]);
    // A certificate that takes ten datagrams.
    let names = Vec::from_iter((0..200).map(|number| format!("{number:a<55}.test")));
    let names = Vec::from_iter(names.iter().map(String::as_str).chain(["localhost"]));
    let certificate = site.certify("tls", &names);
    let server = Server::start(
        &mut site.configure("dir = 'root'\ntls-cert = 'tls.pem'\ntls-key = 'tls.key'"),
    );
    let client = server.http3().trusting(&certificate);
    let [hello, other] = [(); 2].map(|()| Dawdler::new(&client, &server).hello());
    let unknown_version = [&other[..1], b"\x1a\x2a\x3a\x4a", &other[5..]].concat();
    let cases = [
        (&hello[..], 1..=3 * hello.len()),
        (&unknown_version, 1..=other.len()),
        (&other[..1199], 0..=0),
        (&unknown_version[..100], 0..=100),
        (&[0x41; 100], 0..=99),
        (&[0x41; 20], 0..=0),
        (&[], 0..=0),
    ];
    let sockets = cases.each_ref().map(|(datagram, _)| {
        let socket = socket();
        socket.send_to(datagram, server.addresses[0]).unwrap();
        socket
    });
    client.get("/a").assert(200, "a");
    // Past the time at which the server would send its first flight again.
    std::thread::sleep(Duration::from_millis(1300));
    for (socket, (datagram, allowed)) in sockets.iter().zip(cases) {
        socket.set_nonblocking(true).unwrap();
        let received = std::iter::from_fn(|| receive(socket)).flatten().count();
        assert!(allowed.contains(&received), "{received} bytes for {}", datagram.len());
    }
}

#[test]
fn a_flood_of_handshakes_is_answered_with_retry_and_leaves_everyone_served() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&["--handshake-timeout=1h", "--idle-timeout=1h"]);
    let (flooder, mut dawdler) = (socket(), Dawdler::new(&server.http3(), &server));
    eventually("newcomers are told to retry", || {
        (0..20).for_each(|_| _ = flooder.send_to(&dawdler.hello(), server.addresses[0]).unwrap());
        server.metric("http3_retries_total") >= 50
    });
    assert_eq!(server.metric("open_connections"), HANDSHAKES_WITHOUT_RETRY);
    server.all_clients().iter().for_each(|client| client.get("/a").assert(200, "a"));
    assert_eq!(server.metric("http3_connections_total"), HANDSHAKES_WITHOUT_RETRY + 1);
}

#[test]
fn handshakes_from_proved_addresses_are_limited_too_and_the_oldest_gives_way() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&["--handshake-timeout=1h", "--idle-timeout=1h"]);
    let mut dawdler = Dawdler::new(&server.http3(), &server);
    for _ in 0..HANDSHAKES + 20 {
        dawdler.prove_address(&socket());
    }
    eventually("no more are open", || server.metric("open_connections") == HANDSHAKES);
    eventually("a newcomer gets in", || server.http3().connect_quic().is_ok());
    server.http1().get("/a").assert(200, "a");
}

#[test]
fn a_handshake_that_stalls_is_ended() {
    let site = Site::new(&[]);
    let server = site.serve_all(&["--handshake-timeout=100ms", "--idle-timeout=1h"]);
    let (silent, hello) = (socket(), Dawdler::new(&server.http3(), &server).hello());
    silent.send_to(&hello, server.addresses[0]).unwrap();
    eventually("it is closed", || {
        server.metric("connections_total") == 1 && server.metric("open_connections") == 0
    });
}

#[test]
fn at_the_limit_an_idle_connection_gives_way_and_tcp_has_places_of_its_own() {
    let site = huge_site();
    let server = site.serve_all(&["--max-connections=2"]);
    let download = || {
        let mut download = server.http3().connect().ask("/huge");
        download.head().map(|_| download).unwrap()
    };
    let idle = server.http3().connect();
    idle.get("/a").assert(200, "a");
    let (first, mut second) = (download(), None);
    // The connection is idle only once its client has acknowledged the response.
    eventually("the idle one gives way", || {
        second = server.http3().connect_quic().ok();
        second.is_some()
    });
    assert_eq!(idle.quic().closed().0, NO_ERROR);
    let request = request("GET", "a", "/huge", &[]);
    let mut second = Exchange::from(second.unwrap().open(&request, true).unwrap());
    second.head().unwrap();
    assert!(server.http3().connect_quic().is_err());
    server.http1().get("/a").assert(200, "a");
    drop(first);
    eventually("a place is free", || server.http3().connect_quic().is_ok());
}

#[test]
fn resets_end_the_connection_whether_sent_or_provoked() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    let malformed = request("GET", "a", "/a", &[("connection", "close")]);
    for (bytes, is_reset) in [(&malformed[..], false), (&malformed[..5], true), (&[], false)] {
        let quic = server.http3().connect_quic().unwrap();
        let streams = (0..20_000).map_while(|_| quic.open(bytes, !is_reset).ok());
        streams.filter(|_| is_reset).for_each(|mut stream| drop(stream.sending.reset(0_u8.into())));
        assert_eq!(quic.closed(), (EXCESSIVE_LOAD, "too many streams were reset".into()));
    }
    server.http3().get("/a").assert(200, "a");
}

#[test]
fn floods_on_unidirectional_streams_end_the_connection() {
    let site = Site::new(&[]);
    let server = site.serve_all(&[]);
    let excess = (EXCESSIVE_LOAD, "too many frames carry no request and no data".to_owned());
    for flood in [
        frame(RESERVED, b"").repeat(20_000),
        frame(0xf0700, b"\0u=1").repeat(20_000),
        frame(GOAWAY, b"\0").repeat(20_000),
        varints(&[RESERVED, 1 << 40]),
    ] {
        let quic = server.http3().connect_quic().unwrap();
        let _ = wait(quic.control.lock().unwrap().write_all(&flood));
        assert_eq!(quic.closed(), excess);
    }
    let quic = server.http3().connect_quic().unwrap();
    let mut decoder = wait(quic.connection.open_uni()).unwrap();
    let _ = wait(decoder.write_all(&[&[3][..], &[0x40; 20_000]].concat()));
    assert_eq!(quic.closed(), excess);
}

#[test]
fn streams_of_unknown_types_are_stopped_and_give_back_their_places() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    let connection = server.http3().connect();
    for _ in 0..30 {
        let mut stream = wait(connection.quic().connection.open_uni()).unwrap();
        wait(stream.write_all(&varints(&[RESERVED, 1, 2, 3]))).unwrap();
        assert_eq!(wait(stream.stopped()).unwrap().map(u64::from), Some(STREAM_CREATION_ERROR));
    }
    connection.get("/a").assert(200, "a");
}

#[test]
fn a_breach_of_the_protocol_ends_the_connection_with_its_code() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[]);
    let connect = || server.http3().connect_quic().unwrap();
    for (bytes, code) in [
        (frame(DATA, b"a"), FRAME_UNEXPECTED),
        (frame(SETTINGS, b""), FRAME_UNEXPECTED),
        (varints(&[HEADERS, 9]), FRAME_ERROR),
        (frame(HEADERS, b"\0\0\x80"), DECOMPRESSION_FAILED),
    ] {
        let quic = connect();
        let _stream = quic.open(&bytes, true);
        assert_eq!(quic.closed().0, code, "{bytes:x?}");
    }
    let quic = connect();
    quic.control.lock().unwrap().finish().unwrap();
    assert_eq!(quic.closed().0, CLOSED_CRITICAL_STREAM);
}

#[test]
fn a_request_that_is_too_large_endless_or_of_the_wrong_length_costs_only_its_stream() {
    let site = Site::new(&[("a", "a")]);
    let server = site.serve_all(&[&format!("--proxy=/api={}", echoing_backend())]);
    let connection = server.http3().connect();
    let send = |bytes: &[u8]| Exchange::from(connection.quic().open(bytes, true).unwrap()).reply();
    let endless = [varints(&[HEADERS, 1 << 40]), vec![0; 1_000_000]].concat();
    assert_eq!(send(&endless).unwrap().status, 431);
    let expanding = [&b"\0\0"[..], &[0xfa; 30_000]].concat();
    assert_eq!(send(&frame(HEADERS, &expanding)).unwrap().status, 431);
    let post = |fields| request("POST", "a", "/api", fields);
    for (frames, code) in [
        ([frame(RESERVED, b"").repeat(1000), post(&[])], EXCESSIVE_LOAD),
        ([post(&[]), frame(DATA, b"").repeat(1000)], EXCESSIVE_LOAD),
        ([post(&[("content-length", "1")]), frame(DATA, b"GET / HTTP/1.1")], MESSAGE_ERROR),
        ([post(&[("content-length", "2")]), frame(DATA, b"a")], MESSAGE_ERROR),
        ([post(&[("transfer-encoding", "chunked")]), frame(DATA, b"0\r\n\r\n")], MESSAGE_ERROR),
    ] {
        assert_eq!(reset_code(&send(&frames.concat()).unwrap_err()), Some(code));
    }
    connection.get("/a").assert(200, "a");
}

/// The code with which the server first stops one of these streams.
fn first_stop(streams: &[QuicStream]) -> u64 {
    let stopped = streams.iter().map(|stream| Box::pin(stream.sending.stopped()));
    wait(futures_util::future::select_all(stopped)).0.unwrap().unwrap().into()
}

#[test]
fn unfinished_heads_and_trailers_are_limited_in_size_and_in_time() {
    let site = Site::new(&[("a", "a")]);
    let unfinished = [varints(&[HEADERS, 32_000]), vec![0; 30_000]].concat();
    let server = site.serve_all(&["--head-timeout=1h"]);
    let quic = server.http3().connect_quic().unwrap();
    // 34 of them fit in 1 MiB.
    let streams = [(); 40].map(|()| quic.open(&unfinished, false).unwrap());
    assert_eq!(first_stop(&streams), REQUEST_REJECTED);

    let server = site.serve_all(&[&format!("--proxy=/={}", echoing_backend())]);
    let quic = server.http3().connect_quic().unwrap();
    let upload = [request("POST", "a", "/", &[]), unfinished.clone()].concat();
    assert_eq!(first_stop(&[(); 40].map(|()| quic.open(&upload, false).unwrap())), EXCESSIVE_LOAD);

    let server = site.serve_all(&["--head-timeout=200ms"]);
    let connection = server.http3().connect();
    let _busy = connection.post("/a", &[]);
    let mut slow = Exchange::from(connection.quic().open(&unfinished, false).unwrap());
    match slow.head() {
        Ok(head) => assert_eq!(head.status, 408),
        Err(_) => assert_eq!(connection.quic().closed().0, NO_ERROR),
    }
}

#[test]
fn no_more_streams_are_open_at_once_than_the_limit() {
    let site = huge_site();
    let server = site.serve_all(&["--send-timeout=1h"]);
    let connection = server.http3().connect();
    let mut open = Vec::from_iter((0..100).map(|_| connection.ask("/huge")));
    open.iter_mut().for_each(|exchange| assert_eq!(exchange.head().unwrap().status, 200));
    let opening = connection.quic().connection.open_bi();
    assert!(futures_util::FutureExt::now_or_never(opening).is_none());
    assert!(server.metric("read_ahead_bytes") <= 4 << 20);
    drop(open);
    connection.get("/a").assert(200, "a");
}

#[test]
fn a_reader_that_stalls_is_reset_and_one_that_vanishes_is_closed() {
    let site = huge_site();
    let server = site.serve_all(&["--send-timeout=500ms", "--idle-timeout=1h"]);
    let given_up = || server.metric(r#"responses_total{class="2xx"}"#);
    let connection = server.http3().connect();
    let mut stalled = connection.ask("/huge");
    eventually("it is given up", || given_up() == 1);
    assert_eq!(reset_code(&stalled.reply().unwrap_err()), Some(REQUEST_CANCELLED));

    let mut vanishing = connection.ask("/huge");
    vanishing.head().unwrap();
    connection.quic().cut_off();
    eventually("it is closed", || server.metric("open_connections") == 0);
    assert_eq!((given_up(), server.metric("read_ahead_bytes")), (2, 0));
}
