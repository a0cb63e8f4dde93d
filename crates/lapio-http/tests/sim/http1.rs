//! Handlers over HTTP/1, as the bytes on the wire show them.

use std::time::Duration;

use lapio::net::TcpStream;
use lapio::sim::Simulator;
use lapio::time::{self, sleep};

use crate::app::{ADDRESS, App, content};

const SECOND: Duration = Duration::from_secs(1);

fn check(scenario: impl AsyncFn(App) + Sync) {
    Simulator::new()
        .check(0..4, async || scenario(App::start(|it| it.body_bytes = 200_000).await).await);
}

struct Client(TcpStream);

impl Client {
    /// `rest` is any further headers, the empty line, and what follows it.
    async fn asking(line: &str, rest: &str) -> Client {
        let client = Client(TcpStream::connect(ADDRESS).await.unwrap());
        client.ask(line, rest);
        client
    }

    fn ask(&self, line: &str, rest: &str) {
        drop(self.0.send(format!("{line} HTTP/1.1\r\nHost: a\r\n{rest}")));
    }

    async fn line(&self, end: &'static str) -> String {
        String::from_utf8(self.0.recv_until(end, 4096).await.unwrap().to_vec()).unwrap()
    }

    async fn head(&self) -> String {
        self.line("\r\n\r\n").await
    }

    async fn chunk(&self) -> Vec<u8> {
        let len = usize::from_str_radix(self.line("\r\n").await.trim_end(), 16).unwrap();
        self.0.recv_exact(len + 2).await.unwrap().strip_suffix(b"\r\n").unwrap().to_vec()
    }

    async fn reply(&self) -> (u16, Vec<u8>) {
        let (head, mut body) = (self.head().await, Vec::new());
        match head.lines().find_map(|line| line.strip_prefix("Content-Length: ")) {
            Some(len) => body.extend(&*self.0.recv_exact(len.parse().unwrap()).await.unwrap()),
            None => {
                while let chunk @ [_, ..] = &self.chunk().await[..] {
                    body.extend(chunk);
                }
            }
        }
        (head.strip_prefix("HTTP/1.1 ").expect(&head)[..3].parse().unwrap(), body)
    }

    async fn rest(&self) -> std::io::Result<Vec<u8>> {
        let mut all = Vec::new();
        while let more @ [_, ..] = &self.0.recv().await?[..] {
            all.extend(more);
        }
        Ok(all)
    }

    async fn assert_goes_on(&self) {
        self.ask("GET /bytes?3", "\r\n");
        assert_eq!(self.reply().await, (200, content(3).into()));
    }
}

#[test]
fn each_kind_of_body_arrives_whole_and_head_leaves_it_out() {
    check(async |_| {
        crate::site::install().await.unwrap();
        let client = Client::asking("HEAD /chunks?9", "\r\n").await;
        assert!(client.head().await.contains("Transfer-Encoding: chunked"));
        for path in ["bytes", "chunks", "file", "framing"] {
            for len in [0, 1, 5000, 270_000] {
                client.ask(&format!("GET /{path}?{len}"), "\r\n");
                assert!(client.reply().await == (200, content(len).into()), "{path} {len}");
            }
        }
        client.ask("HEAD /framing?9", "\r\n");
        let head = client.head().await;
        assert_eq!(["Length: 9", "Date", "Transfer"].map(|it| head.matches(it).count()), [1, 1, 0]);
        drop(client.0.send("GET /chunks?9 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"));
        assert!(client.head().await.contains("Connection: close"));
        assert_eq!(client.rest().await.unwrap(), content(9));
    });
}

#[test]
fn chunks_pass_both_ways_as_they_come() {
    check(async |_| {
        let client = Client::asking("POST /echo", "Transfer-Encoding: chunked\r\n\r\n").await;
        assert!(client.head().await.starts_with("HTTP/1.1 200"));
        for letter in ["a", "b"] {
            drop(client.0.send(format!("1;x=y\r\n{letter}\r\n")));
            assert_eq!(client.chunk().await, letter.as_bytes());
        }
        drop(client.0.send("0\r\nTrailer: x\r\n\r\n"));
        assert_eq!(client.chunk().await, b"");
        client.assert_goes_on().await;
    });
}

#[test]
fn small_replies_do_not_pile_up_for_a_client_that_asks_and_does_not_read() {
    check(async |app| {
        let client = Client::asking("GET /counted?10000", "\r\n").await;
        for _ in 1..1000 {
            sleep(SECOND / 100).await;
            client.ask("GET /counted?10000", "\r\n");
        }
        assert!(app.produced() < 1_000_000, "{} bytes", app.produced());
        drop(client.0.shutdown_write());
        for _ in 0..1000 {
            assert!(client.reply().await == (200, content(10_000).into()));
        }
        assert_eq!(client.rest().await.unwrap(), b"");
    });
}

#[test]
fn each_side_is_held_back_by_the_other() {
    check(async |app| {
        let reader = Client::asking("GET /endless", "\r\n").await;
        let writer = Client::asking("POST /hang", "Content-Length: 50000000\r\n\r\n").await;
        drop(writer.0.send(vec![0; 20 << 20]));
        sleep(SECOND).await;
        let produced = app.produced();
        assert!((1..1 << 20).contains(&produced) && writer.0.queued_bytes() > 19 << 20);
        reader.0.recv_exact(produced).await.unwrap();
        sleep(SECOND).await;
        assert!(app.produced() > produced);
        writer.0.abort();
    });
}

#[test]
fn a_client_is_told_to_continue_only_when_its_body_is_wanted() {
    check(async |_| {
        let expecting = |len| format!("Expect: 100-Continue\r\nContent-Length: {len}\r\n\r\n");
        for path in ["POST /read", "POST /echo"] {
            let client = Client::asking(path, &expecting(4)).await;
            assert_eq!(client.head().await, "HTTP/1.1 100 Continue\r\n\r\n");
            drop(client.0.send("body"));
            assert_eq!(client.reply().await, (200, b"body".into()));
            client.assert_goes_on().await;
        }
        for (path, len, status) in [("POST /nowhere", 4, 404), ("POST /read", 200_001, 413)] {
            let client = Client::asking(path, &expecting(len)).await;
            assert_eq!(client.reply().await.0, status);
            assert_eq!(client.rest().await.unwrap(), b"");
        }
    });
}

#[test]
fn a_body_that_is_too_large_too_slow_or_malformed_gets_its_status() {
    check(async |_| {
        let chunked = |len| {
            format!("Transfer-Encoding: chunked\r\n\r\n{len:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(len))
        };
        for (path, rest, status) in [
            ("/read", chunked(200_000), 200),
            ("/read", chunked(200_001), 413),
            ("/read-more?200001", chunked(200_001), 200),
            ("/read-more?3", "Content-Length: 4\r\n\r\nbody".into(), 413),
            ("/read", "Transfer-Encoding: chunked\r\n\r\n1\nx\n0\n\n".into(), 400),
            ("/read", "Content-Length: 5\r\n\r\nbody".into(), 408),
        ] {
            let began = time::now();
            let client = Client::asking(&format!("POST {path}"), &rest).await;
            assert_eq!(client.reply().await.0, status, "{path}");
            assert_eq!(time::now() - began >= 60 * SECOND, status == 408);
            if matches!(status, 400 | 408) {
                assert_eq!(client.rest().await.unwrap(), b"");
            }
        }
    });
}

#[test]
fn the_connection_is_kept_only_when_the_next_request_can_be_found() {
    check(async |_| {
        for (headers, is_kept) in [
            ("Content-Length: 5", true),
            ("Content-Length: 5\r\nExpect: 100-continue", false),
            ("Content-Length: 99999999999999999999999", false),
            ("Transfer-Encoding: chunked", false),
        ] {
            let client = Client::asking("POST /bytes?0", &format!("{headers}\r\n\r\n")).await;
            assert_eq!(client.head().await.contains("Connection: close"), !is_kept, "{headers}");
            if is_kept {
                drop(client.0.send("GET /"));
                client.assert_goes_on().await;
            }
        }
    });
}

#[test]
fn a_handler_that_panics_or_misbehaves_costs_one_request() {
    check(async |_| {
        let client = Client::asking("GET /panic", "\r\n").await;
        for path in ["GET /panic-later", "GET /reflect", "GET /upgrade"] {
            client.ask(path, "\r\n");
        }
        for _ in 0..4 {
            assert_eq!(client.reply().await, (500, b"500 Internal Server Error\n".into()));
        }
        client.assert_goes_on().await;
    });
}

#[test]
fn a_body_that_fails_never_looks_whole() {
    check(async |_| {
        for path in ["GET /failing?9", "GET /panicking?9", "GET /short?9"] {
            assert!(Client::asking(path, "\r\n").await.rest().await.is_err(), "{path}");
        }
    });
}

#[test]
fn a_client_that_leaves_cancels_its_handler_or_its_stream() {
    check(async |app| {
        for path in ["GET /hang", "GET /quiet"] {
            for leave in [drop, |stream: TcpStream| stream.abort()] {
                let client = Client::asking(path, "\r\n").await;
                sleep(600 * SECOND).await;
                assert_eq!(app.waiting(), 1);
                client.0.set_linger(Duration::ZERO);
                leave(client.0);
                sleep(2 * SECOND).await;
                assert_eq!(app.waiting(), 0, "{path}");
            }
        }
    });
}

#[test]
fn a_client_that_only_half_closes_gets_a_slow_answer() {
    check(async |_| {
        let client = Client::asking("GET /slow?30", "\r\n").await;
        drop(client.0.shutdown_write());
        assert_eq!(client.reply().await, (200, b"late".into()));
    });
}

#[test]
fn an_upgrade_hands_over_the_bytes_that_came_with_the_request() {
    check(async |_| {
        let asking = "Connection: keep-alive, Upgrade\r\nUpgrade: shout\r\n\r\nearly\nhal";
        let client = Client::asking("GET /upgrade", asking).await;
        let head = client.head().await;
        assert!(head.starts_with("HTTP/1.1 101") && !head.contains("Content-Length"), "{head}");
        assert!(head.contains("Connection: Upgrade") && head.contains("Upgrade: shout"), "{head}");
        sleep(600 * SECOND).await;
        drop(client.0.send("f\n"));
        assert_eq!(client.line("F\n").await, "EARLY\nHALF\n");
    });
}

#[test]
fn a_stop_lets_handlers_finish_until_its_grace_ends_and_leaves_no_task() {
    Simulator::new().check(0..4, async || {
        let tasks = lapio::runtime::metrics().tasks;
        let app = App::start(|_| ()).await;
        let quick = Client::asking("GET /slow?5", "\r\n").await;
        let endless = Client::asking("GET /hang", "\r\n").await;
        sleep(SECOND).await;
        app.http.stop(10 * SECOND);
        assert_eq!(quick.reply().await, (200, b"late".into()));
        assert_eq!(quick.rest().await.unwrap(), b"");
        assert!(endless.rest().await.is_err());
        app.served.await.unwrap().unwrap();

        let dropped = App::start(|_| ()).await;
        let client = Client::asking("HEAD /bytes?1", "\r\n").await;
        client.head().await;
        dropped.served.abort();
        sleep(SECOND).await;
        assert_eq!(lapio::runtime::metrics().tasks, tasks);
    });
}

#[test]
fn a_connection_keeps_its_own_state_until_it_ends() {
    check(async |app| {
        for _ in 0..2 {
            let client = Client::asking("GET /visits", "\r\n").await;
            assert_eq!(client.reply().await.1, b"1");
            client.assert_goes_on().await;
            client.ask("GET /visits", "\r\n");
            assert_eq!((client.reply().await.1, app.waiting()), (b"2".into(), 1));
            drop(client);
            sleep(SECOND).await;
            assert_eq!(app.waiting(), 0);
        }
    });
}

#[test]
fn a_stop_waits_for_an_upgraded_connection_only_while_it_is_busy() {
    check(async |app| {
        let client =
            Client::asking("GET /upgrade", "Connection: upgrade\r\nUpgrade: shout\r\n\r\n").await;
        client.head().await;
        app.http.stop(60 * SECOND);
        for _ in 0..10 {
            sleep(SECOND).await;
            drop(client.0.send("a\n"));
            assert_eq!(client.line("\n").await, "A\n");
        }
        let began = time::now();
        assert_eq!(client.rest().await.unwrap(), b"");
        app.served.await.unwrap().unwrap();
        assert!(time::now() - began < 4 * SECOND);
    });
}

#[test]
fn trailers_pass_both_ways_but_none_that_frames_a_message() {
    check(async |_| {
        let body = "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Sum:  1 \r\nHost: b\r\n\r\n";
        let client = Client::asking("POST /echo", body).await;
        client.ask("GET /signed?5000", "\r\n");
        for expected in [b"a", content(5000)] {
            assert!(client.head().await.contains("Transfer-Encoding: chunked"));
            assert_eq!(client.chunk().await, expected);
            assert_eq!(client.head().await, "0\r\nX-Sum: 1\r\n\r\n");
        }
        client.assert_goes_on().await;
    });
}

#[test]
fn a_stop_is_told_to_an_event_stream_and_ends_it_once_it_is_idle() {
    check(async |app| {
        let client = Client::asking("GET /events", "\r\n").await;
        sleep(600 * SECOND).await;
        let began = time::now();
        app.http.stop(60 * SECOND);
        assert_eq!(client.reply().await, (200, b"bye".into()));
        app.served.await.unwrap().unwrap();
        assert!(time::now() - began < 4 * SECOND);
    });
}
