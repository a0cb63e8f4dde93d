//! The reverse proxy between clients and backends that both know what every byte must be.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lapio::net::{TcpListener, TcpStream};
use lapio::server::Server;
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::{now, sleep, timeout};
use lapio_http::{Config, FileServer};

use crate::client::Tally;
use crate::{pause, tally_over};

/// Longer than any outage, and the retransmissions that follow it.
const PATIENCE: Duration = Duration::from_secs(600);

/// The requests that the backends have begun to read, and those that they have read in full.
#[derive(Default)]
struct Seen {
    begun: HashSet<u64>,
    whole: HashSet<u64>,
}

#[derive(Clone)]
struct App {
    seen: Arc<Mutex<Seen>>,
    /// Whether it closes connections that it had said it would keep.
    is_fickle: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Length,
    Chunked,
    UntilClose,
}

/// The body of request `id`, or of its response.
fn content(id: u64, is_response: bool) -> Vec<u8> {
    let len = [0, 1, 300, 5000, 70_000][(id / if is_response { 5 } else { 1 } % 5) as usize];
    (0..len).map(|at: u64| ((at + id) % 251) as u8 ^ u8::from(is_response)).collect()
}

async fn send(stream: &TcpStream, start: String, mut body: &[u8], by: Framing) -> io::Result<()> {
    drop(stream.send(match by {
        Framing::Length => format!("{start}Content-Length: {}\r\n\r\n", body.len()),
        Framing::Chunked => format!("{start}Transfer-Encoding: chunked\r\n\r\n"),
        Framing::UntilClose => format!("{start}\r\n"),
    }));
    while !body.is_empty() {
        let piece = body.split_off(..body.len().min(sim::random(1..40_000) as usize)).unwrap();
        let size = format!("{:x}\r\n", piece.len());
        let chunk = [size.as_bytes(), piece, b"\r\n"];
        stream.send(if by == Framing::Chunked { chunk.concat() } else { piece.to_vec() }).await?;
        pause(2).await;
    }
    stream.send(if by == Framing::Chunked { "0\r\n\r\n" } else { "" }).await
}

async fn receive_head(stream: &TcpStream) -> io::Result<String> {
    let head = stream.recv_until("\r\n\r\n", 4096).await;
    assert!(head.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::InvalidData));
    Ok(String::from_utf8(head?.to_vec()).expect("a head is text"))
}

/// Gives a body only if it looks whole.
async fn receive_body(stream: &TcpStream, head: &str) -> io::Result<Vec<u8>> {
    if let Some(len) = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")) {
        return Ok(stream.recv_exact(len.parse().unwrap()).await?.to_vec());
    }
    let mut body = Vec::new();
    while head.contains("Transfer-Encoding: chunked") {
        let line = stream.recv_until("\r\n", 100).await?;
        let len = usize::from_str_radix(str::from_utf8(&line).unwrap().trim(), 16).unwrap();
        body.extend(stream.recv_exact(len + 2).await?.strip_suffix(b"\r\n").unwrap());
        if len == 0 {
            break;
        }
    }
    Ok(body)
}

impl App {
    fn start(&self, host: Host) {
        let app = self.clone();
        host.spawn(async move || {
            let listener = TcpListener::bind("0.0.0.0:80").unwrap();
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    let app = app.clone();
                    lapio::spawn(
                        async move { app.answer(&stream).await.map_err(|_| stream.abort()) },
                    );
                }
            }
        });
    }

    async fn answer(&self, stream: &TcpStream) -> io::Result<()> {
        loop {
            let head = receive_head(stream).await?;
            let (method, rest) = head.split_once(" /").expect(&head);
            let id = rest.split_once(' ').unwrap().0.parse().expect(&head);
            let is_new = self.seen.lock().unwrap().begun.insert(id);
            assert!(is_new || method != "POST", "POST {id} was sent twice");
            let expected = if method == "GET" { Vec::new() } else { content(id, false) };
            assert!(receive_body(stream, &head).await? == expected, "upload {id} is wrong");
            self.seen.lock().unwrap().whole.insert(id);
            pause(5).await;
            let by = [Framing::Length, Framing::Chunked, Framing::UntilClose];
            let by = by[sim::random(0..5) as usize / 2];
            send(stream, format!("HTTP/1.1 200 OK\r\nId: {id}\r\n"), &content(id, true), by)
                .await?;
            if by == Framing::UntilClose || (self.is_fickle && sim::random(0..3) == 0) {
                pause(10).await;
                return Ok(());
            }
        }
    }

    /// One request, as a client. Gives its status.
    async fn ask(&self, stream: &TcpStream, method: &str) -> io::Result<u16> {
        let id = sim::random(0..1 << 60);
        let start = format!("{method} /{id} HTTP/1.1\r\nHost: proxy\r\n");
        let by = [Framing::Length, Framing::Chunked][sim::random(0..2) as usize];
        match method {
            "GET" => stream.send(start + "\r\n").await?,
            _ => send(stream, start, &content(id, false), by).await?,
        }
        let head = receive_head(stream).await?;
        let (status, body) = (head[9..12].parse().unwrap(), receive_body(stream, &head).await?);
        assert!(matches!(status, 200 | 408 | 500 | 502 | 504), "{head}");
        if status == 200 {
            assert!(head.contains(&format!("Id: {id}\r\n")), "{id} got another's response: {head}");
            assert!(body == content(id, true), "the response to {id} is wrong");
            assert!(self.seen.lock().unwrap().whole.contains(&id));
        }
        Ok(status)
    }

    async fn browse(&self) -> Tally {
        let mut tally = Tally::default();
        for _ in 0..2 {
            let Ok(stream) = TcpStream::connect("proxy:80").await else { continue };
            for _ in 0..3 {
                pause(10).await;
                let method = ["GET", "PUT", "POST"][sim::random(0..3) as usize];
                match timeout(PATIENCE, self.ask(&stream, method)).await {
                    Ok(Ok(200)) => tally.whole += 1,
                    Ok(Ok(_)) => tally.server_errors += 1,
                    _ => {
                        tally.cut_short += 1;
                        break;
                    }
                }
            }
        }
        tally
    }
}

async fn start_proxy(backends: &[&str]) -> Host {
    let mut config = Config::default();
    config.proxy = backends.iter().map(|name| format!("http://{name}").parse().unwrap()).collect();
    config.buffer = sim::random(0..3) > 0;
    let host = Host::new("proxy");
    host.spawn(async move || {
        // Without it, the spool has no folder.
        if sim::random(0..3) > 0 {
            lapio::fs::create_dir_all(std::env::temp_dir()).await.unwrap();
        }
        let web = FileServer::open(config).await.unwrap();
        let result = web.serve(Server::new().listen("0.0.0.0:80").unwrap());
        panic!("the proxy has stopped: {:?}", result.await);
    });
    sleep(Duration::from_secs(1)).await;
    host
}

fn app(is_fickle: bool) -> App {
    App { seen: Arc::default(), is_fickle }
}

/// Three clients, and two backends, to the first of which `trouble` is done meanwhile.
async fn scenario(app: App, faults: Faults, trouble: impl AsyncFn(Host, &App)) -> Tally {
    let backends = ["one", "other"].map(Host::new);
    backends.into_iter().for_each(|host| app.start(host));
    start_proxy(&["one", "other"]).await;
    sim::set_faults(faults);
    let clients = ["a", "b", "c"].map(|name| {
        let app = app.clone();
        Host::new(name).spawn(async move || {
            sleep(Duration::from_millis(1)).await;
            app.browse().await
        })
    });
    trouble(backends[0], &app).await;
    let mut tally = Tally::default();
    for client in clients {
        tally += client.await.unwrap();
    }
    tally
}

#[test]
fn no_body_is_wrong_and_no_post_is_repeated_through_resets_partitions_and_crashes() {
    let tally = tally_over(150, async || {
        let restart = async |host: Host, app: &App| {
            pause(60).await;
            if sim::random(0..2) == 0 {
                host.crash()
            } else {
                host.kill()
            }
            pause(30).await;
            app.start(host);
        };
        let faults =
            if sim::random(0..2) == 0 { Faults::COMMON.pauses(0.001) } else { Faults::NONE };
        scenario(app(true), faults, restart).await
    });
    assert!(tally.whole > 0 && tally.server_errors > 0 && tally.cut_short > 0);
}

#[test]
fn every_request_is_answered_in_full_with_both_backends_up_or_one_down() {
    let tally = tally_over(60, async || {
        let maybe_down = async |host: Host, _: &App| match sim::random(0..3) {
            0 => host.kill(),
            1 => host.crash(),
            _ => {}
        };
        scenario(app(false), Faults::NONE, maybe_down).await
    });
    assert!(tally.whole > 0);
    assert_eq!((tally.cut_short, tally.server_errors), (0, 0));
}

#[test]
fn a_get_never_fails_because_a_backend_closed_a_kept_connection() {
    Simulator::new().check(0..20, async || {
        let app = app(true);
        app.start(Host::new("one"));
        start_proxy(&["one"]).await;
        let stream = TcpStream::connect("proxy:80").await.unwrap();
        for _ in 0..20 {
            assert_eq!(app.ask(&stream, "GET").await.unwrap(), 200);
        }
    });
}

#[test]
fn a_backend_that_is_cut_off_delays_one_request_each_time_it_is_tested_and_is_used_again_once_back()
{
    Simulator::new().check(0..5, async || {
        let (lost, good, hosts) = (app(false), app(false), ["lost", "good"].map(Host::new));
        lost.start(hosts[0]);
        good.start(hosts[1]);
        let proxy = start_proxy(&["lost", "good"]).await;
        proxy.partition(hosts[0]);
        let (stream, delayed) = (TcpStream::connect("proxy:80").await.unwrap(), Cell::new(0));
        let browse_for = async |seconds| {
            let end = now() + Duration::from_secs(seconds);
            while now() < end {
                let began = now();
                stream.send("GET /0 HTTP/1.1\r\nHost: proxy\r\n\r\n").await.unwrap();
                let head = receive_head(&stream).await.unwrap();
                assert!(head.starts_with("HTTP/1.1 200"), "{head}");
                receive_body(&stream, &head).await.unwrap();
                delayed.update(|count| count + u32::from(now() >= began + Duration::from_secs(5)));
                sleep(Duration::from_millis(500)).await;
            }
        };
        // Five seconds to give up on the connection, and five marked down.
        browse_for(28).await;
        assert_eq!((delayed.get(), lost.seen.lock().unwrap().whole.len()), (3, 0));
        proxy.heal(hosts[0]);
        browse_for(7).await;
        assert_eq!((delayed.get(), lost.seen.lock().unwrap().whole.len()), (3, 1));
    });
}

#[test]
fn a_kept_connection_and_a_silent_websocket_are_closed_at_their_limits() {
    Simulator::new().check(0..3, async || {
        let listener = TcpListener::bind("0.0.0.0:80").unwrap();
        start_proxy(&["main"]).await;
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
        for (status, headers, seconds) in [(204, "", 3..5), (101, upgrade, 3600..3601)] {
            let client = TcpStream::connect("proxy:80").await.unwrap();
            drop(client.send(format!("GET / HTTP/1.1\r\nHost: proxy\r\n{headers}\r\n")));
            let ((backend, _), began) = (listener.accept().await.unwrap(), now());
            receive_head(&backend).await.unwrap();
            drop(backend.send(format!("HTTP/1.1 {status} OK\r\n{headers}\r\n")));
            assert!(backend.recv().await.unwrap_or_default().is_empty());
            assert!(seconds.contains(&(now() - began).as_secs()), "{:?}", now() - began);
        }
    });
}
