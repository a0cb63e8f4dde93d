//! Slow clients, and a spool that has room or has none.

use lapio::sim::Host;
use lapio::time::now;
use lapio::{Buf, fs};

use super::*;
use crate::proto::h1::{BodyDecoder, Framing};

const MIB: usize = 1 << 20;
const UNSIZED: &str = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

pub fn pattern(len: usize) -> Buf {
    let cycle: Vec<u8> = (0..251).collect();
    Buf::from(cycle.repeat(len / 251 + 1)).slice(..len)
}

/// A proxy whose spool is on a disk of this size, and its backend.
async fn spooling(disk_bytes: usize) -> (TcpStream, TcpListener) {
    fs::create_dir("/spool").await.unwrap();
    Host::current().set_disk_size(disk_bytes as u64);
    let (listener, url) = listen();
    (proxy(Settings { spool_dir: Some("/spool".into()), ..settings(&[&url]) }).await, listener)
}

fn send_unsized(client: &TcpStream, content: &Buf) {
    drop(client.send(format!("{UNSIZED}{:x}\r\n", content.len())));
    drop(client.send(content.clone()));
    drop(client.send("\r\n0\r\n\r\n"));
}

pub fn send_sized(stream: &TcpStream, start: &str, content: &Buf) -> lapio::Op<()> {
    drop(stream.send(format!("{start}\r\nContent-Length: {}\r\n\r\n", content.len())));
    stream.send(content.clone())
}

async fn assert_disk_is_free(bytes: usize) {
    sleep(Duration::from_secs(1)).await;
    assert!(fs::read_dir("/spool").await.unwrap().is_empty());
    fs::write("/other", pattern(bytes)).await.unwrap();
}

#[test]
fn a_backend_is_asked_only_once_the_upload_is_whole_and_is_told_its_length() {
    for len in [1, 65_536, 65_537, 3 * MIB] {
        simulate(async || {
            let ((client, listener), content) = (spooling(4 * MIB).await, pattern(len));
            drop(
                client.send(UNSIZED.replace("Host", "Expect: 100-continue\r\nTrailer: A\r\nHost")),
            );
            assert_eq!(head(&client).await, "HTTP/1.1 100 Continue\r\n\r\n");
            drop(client.send(format!("{len:x}\r\n")));
            drop(client.send(content.clone()));
            assert!(timeout(Duration::from_secs(30), listener.accept()).await.is_err());
            drop(client.send("\r\n0\r\n\r\n"));
            let (backend, asked) = accept(&listener).await;
            assert!(asked.ends_with(&format!("Content-Length: {len}\r\n\r\n")), "{asked}");
            assert!(backend.recv_exact(len).await.unwrap() == content);
            drop(backend.send(OK));
            assert_eq!(status(&client).await, 200);
            assert_disk_is_free(4 * MIB).await;
        });
    }
}

#[test]
fn an_upload_that_breaks_reaches_no_backend() {
    simulate(async || {
        let (client, listener) = spooling(4 * MIB).await;
        drop(client.send(format!("{UNSIZED}300000\r\n")));
        drop(client.send(pattern(0x300009)));
        drop(client.send("\r\n"));
        assert_eq!(status(&client).await, 400);
        assert!(timeout(Duration::from_secs(1), listener.accept()).await.is_err());
        assert_disk_is_free(4 * MIB).await;
    });
}

#[test]
fn an_upload_that_fills_the_disk_arrives_whole_and_with_its_length() {
    for (disk_bytes, is_sized) in [(0, true), (0, false), (300_000, true), (300_000, false)] {
        simulate(async || {
            let ((client, listener), content) = (spooling(disk_bytes).await, pattern(3 * MIB));
            match is_sized {
                true => drop(send_sized(&client, "PUT / HTTP/1.1\r\nHost: a", &content)),
                false => send_unsized(&client, &content),
            }
            let (backend, asked) = accept(&listener).await;
            assert!(asked.ends_with("Content-Length: 3145728\r\n\r\n"), "{asked}");
            assert!(backend.recv_exact(3 * MIB).await.unwrap() == content);
        });
    }
}

#[test]
fn an_upload_with_no_length_and_no_room_succeeds_only_if_the_backend_reads_it() {
    for (reads, expected) in [(true, 200), (false, 502)] {
        simulate(async || {
            let ((client, listener), content) = (spooling(MIB).await, pattern(10 * MIB));
            send_unsized(&client, &content);
            let (backend, asked) = accept(&listener).await;
            assert!(asked.contains("Transfer-Encoding: chunked"), "{asked}");
            let (mut decoder, mut got) = (BodyDecoder::new(Framing::Chunked), Vec::new());
            let mut unread = Buf::new();
            while reads && !decoder.is_finished() {
                unread = crate::buffers::join(unread, backend.recv().await.unwrap());
                while let Some(data) = decoder.decode(&mut unread).unwrap() {
                    got.extend_from_slice(&data);
                }
            }
            assert_eq!(got == content[..], reads);
            drop(backend.send(OK));
            assert_eq!(status(&client).await, expected);
        });
    }
}

#[test]
fn a_client_that_stalls_or_crawls_frees_the_backend_and_still_gets_every_byte() {
    for pause in [Duration::from_secs(20), Duration::from_millis(200)] {
        simulate(async || {
            let ((client, listener), content) = (spooling(9 * MIB).await, pattern(8 * MIB));
            drop(client.send(GET));
            let (backend, _) = accept(&listener).await;
            let (sent, began) = (send_sized(&backend, "HTTP/1.1 200 OK", &content), now());
            let freed = lapio::spawn(async { sent.await.map(|()| now()).unwrap() });
            head(&client).await;
            let mut rest = content.clone();
            while now() < began + Duration::from_secs(20) {
                assert!(client.recv_exact(20_000).await.unwrap() == rest.split_to(20_000));
                sleep(pause).await;
            }
            assert!(freed.is_finished() && freed.await.unwrap() < began + Duration::from_secs(20));
            assert!(client.recv_exact(rest.len()).await.unwrap() == rest);
            assert_disk_is_free(9 * MIB).await;
        });
    }
}

#[test]
fn a_download_that_fills_the_disk_is_whole_and_one_that_is_cut_short_never_looks_it() {
    for (disk_bytes, is_cut) in [(0, false), (700_000, false), (9 * MIB, true)] {
        simulate(async || {
            let ((client, listener), content) = (spooling(disk_bytes).await, pattern(6 * MIB));
            drop(client.send("GET / HTTP/1.0\r\n\r\n"));
            let (backend, _) = accept(&listener).await;
            drop(backend.send(format!("{CHUNKED}600000\r\n")));
            drop(backend.send(content.clone()));
            drop(backend.send(if is_cut { "" } else { "\r\n0\r\n\r\n" }));
            drop(backend.shutdown_write());
            head(&client).await;
            for part in content[..4 * MIB].chunks(MIB) {
                sleep(Duration::from_secs(2)).await;
                assert!(client.recv_exact(MIB).await.unwrap()[..] == *part);
            }
            if !is_cut {
                assert!(client.recv_exact(2 * MIB).await.unwrap() == content.slice(4 * MIB..));
            }
            assert_eq!(rest(&client).await.1, !is_cut);
        });
    }
}

#[test]
fn events_go_at_once_to_a_client_that_has_caught_up_and_one_that_leaves_frees_the_disk() {
    simulate(async || {
        let ((client, listener), content) = (spooling(7 * MIB).await, pattern(6 * MIB));
        drop(client.send("GET / HTTP/1.0\r\n\r\n"));
        let (backend, _) = accept(&listener).await;
        drop(backend.send("HTTP/1.0 200 OK\r\n\r\n"));
        backend.send(content.clone()).await.unwrap();
        head(&client).await;
        assert!(client.recv_exact(6 * MIB).await.unwrap() == content);
        assert_disk_is_free(7 * MIB).await;
        fs::remove_file("/other").await.unwrap();
        for _ in 0..3 {
            drop(backend.send("a\n\n"));
            expect(&client, "a\n\n").await;
        }
        backend.send(content).await.unwrap();
        client.abort();
        assert!(!rest(&backend).await.1);
        assert_disk_is_free(7 * MIB).await;
    });
}

#[test]
fn a_folder_that_cannot_be_written_is_refused_at_the_start() {
    simulate(async || {
        let settings = Settings { spool_dir: Some("/absent".into()), ..settings(&["http://a"]) };
        let error = Backends::open(settings).await.err().unwrap().to_string();
        assert!(error.starts_with("cannot spool in /absent: "), "{error}");
    });
}
