//! Long bodies over real sockets, which on Linux are spliced.

use lapio::Buf;

use super::spool::{pattern, send_sized};
use super::*;

const MIB: usize = 1 << 20;
const PUT: &str = "PUT / HTTP/1.1\r\nHost: a";
const STATUS_LINE: &str = "HTTP/1.1 200 OK";

/// A client and its backend, between two requests.
async fn joined(settings_of: impl FnOnce(Settings) -> Settings) -> (TcpStream, TcpStream) {
    let (listener, url) = listen();
    let client = proxy(settings_of(settings(&[&url]))).await;
    drop(client.send(GET));
    let (backend, _) = accept(&listener).await;
    drop(backend.send(OK));
    assert_eq!(status(&client).await, 200);
    (client, backend)
}

fn unbuffered(settings: Settings) -> Settings {
    Settings { buffer: false, ..settings }
}

#[test]
fn long_bodies_end_at_their_length_and_both_connections_go_on() {
    run(async {
        let (client, backend) = joined(unbuffered).await;
        for len in [33_000, 40_000, 65_535, 65_536, 33_000, 90_000, 200_001, 9 * MIB, 70_000] {
            let content = pattern(len);
            drop((send_sized(&client, PUT, &content), client.send(GET)));
            head(&backend).await;
            assert!(backend.recv_exact(len).await.unwrap() == content);
            // The proxy has to have seen the end of its upload, to keep the connection.
            sleep(Duration::from_millis(20)).await;
            drop(send_sized(&backend, STATUS_LINE, &content));
            head(&client).await;
            assert!(client.recv_exact(len).await.unwrap() == content);
            assert!(head(&backend).await.starts_with("GET / "));
            drop(backend.send(OK));
            assert_eq!(status(&client).await, 200);
        }
    });
}

#[test]
fn a_fast_upload_that_pauses_reaches_its_backend_and_leaves_its_connection_usable() {
    run(async {
        let ((client, backend), content) = (joined(unbuffered).await, pattern(MIB));
        drop(client.send(format!("{PUT}\r\nContent-Length: {MIB}\r\n\r\n")));
        head(&backend).await;
        // Each piece waits for the one before, so the low-water mark is never reached.
        for piece in content.chunks(MIB / 32) {
            drop(client.send(Buf::copy_from_slice(piece)));
            assert!(*backend.recv_exact(piece.len()).await.unwrap() == *piece);
        }
        sleep(Duration::from_millis(20)).await;
        drop((backend.send(OK), client.send(GET)));
        assert_eq!(status(&client).await, 200);
        assert!(head(&backend).await.starts_with("GET / "));
    });
}

#[test]
fn a_client_that_stalls_now_and_then_frees_its_backend_and_gets_every_byte() {
    run(async {
        let ((client, backend), content) = (joined(|usual| usual).await, pattern(48 * MIB));
        drop(client.send(GET));
        head(&backend).await;
        drop(backend.send(format!("{STATUS_LINE}\r\nContent-Length: {}\r\n\r\n", content.len())));
        head(&client).await;
        for half in [content.slice(..24 * MIB), content.slice(24 * MIB..)] {
            // It is more than the sockets hold.
            backend.send(half.clone()).await.unwrap();
            assert!(client.recv_exact(half.len()).await.unwrap() == half);
        }
    });
}

#[test]
fn a_long_body_that_is_cut_short_or_falls_silent_never_looks_whole() {
    run(async {
        for (is_upload, is_closed) in [(true, true), (false, true), (false, false)] {
            let timeout = Duration::from_secs(if is_closed { 60 } else { 1 });
            let (client, backend) = joined(|usual| Settings { timeout, ..unbuffered(usual) }).await;
            let (from, to, start) =
                if is_upload { (&client, &backend, PUT) } else { (&backend, &client, STATUS_LINE) };
            if !is_upload {
                drop(client.send(GET));
                head(&backend).await;
            }
            drop((
                from.send(format!("{start}\r\nContent-Length: {}\r\n\r\n", 2 * MIB)),
                from.send(pattern(MIB)),
            ));
            head(to).await;
            assert!(to.recv_exact(MIB).await.unwrap() == pattern(MIB));
            if is_closed {
                drop(from.shutdown_write());
            }
            assert_eq!(rest(to).await, (String::new(), false));
        }
    });
}

#[test]
fn a_side_that_leaves_within_a_long_body_takes_the_other_with_it() {
    run(async {
        let (client, backend) = joined(unbuffered).await;
        drop(client.send(GET));
        head(&backend).await;
        let sending = send_sized(&backend, STATUS_LINE, &pattern(32 * MIB));
        client.recv_exact(MIB).await.unwrap();
        client.abort();
        assert!(sending.await.is_err());

        let (client, backend) = joined(unbuffered).await;
        drop(send_sized(&client, PUT, &pattern(32 * MIB)));
        backend.recv_exact(MIB).await.unwrap();
        backend.abort();
        assert_eq!(status(&client).await, 502);
    });
}

#[test]
fn a_tunnel_carries_floods_and_short_messages_in_turn() {
    run(async {
        let (client, backend) = joined(|usual| usual).await;
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        drop(client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}")));
        head(&backend).await;
        drop(backend.send(format!("HTTP/1.1 101 OK\r\n{upgrade}")));
        head(&client).await;
        for (from, to) in [(&client, &backend), (&backend, &client)] {
            for len in [9 * MIB, 1, MIB, 40_000] {
                drop(from.send(pattern(len)));
                assert!(to.recv_exact(len).await.unwrap() == pattern(len));
            }
            drop(from.shutdown_write());
            assert_eq!(rest(to).await, (String::new(), true));
        }
    });
}
