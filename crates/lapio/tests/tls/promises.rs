//! The promises of a TCP stream, through TLS.

use crate::harness::Case;
use crate::peers::*;
use crate::support::*;
use lapio::net::TcpStream;
use lapio::tls::rustls::{AlertDescription, Error};
use lapio::{Buf, tls};
use std::io::{self, ErrorKind};

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(dropped_sends_and_files_arrive_in_order_before_a_clean_end),
        Case::task(receives_that_time_out_within_a_record_lose_nothing),
        Case::task(batched_sends_share_full_records),
        Case::task(coalesced_sends_are_encrypted_only_if_called_after_the_handshake),
        Case::task(relay_decrypts_and_encrypts_a_flood),
        Case::task(send_is_done_only_when_the_kernel_has_it),
        Case::task(receiving_goes_on_after_a_shutdown),
        Case::task(cut_without_close_notify_is_an_error_after_the_bytes),
        Case::task(reset_after_close_notify_is_still_a_clean_end),
        Case::task(forged_record_fails_the_stream_and_the_peer_gets_the_alert),
        Case::task(abort_never_reads_as_a_clean_end),
        Case::task(file_that_is_too_short_resets_the_stream),
        Case::task(queue_limit_and_send_timeout_hold),
        Case::task(detached_stream_goes_on_within_a_record),
        Case::task(stream_cannot_leave_tls_for_std),
        Case::task(idle_stream_holds_no_buffer),
        #[cfg(feature = "tokio")]
        Case::task(adapter_reads_and_writes_plaintext),
    ]
}

async fn dropped_sends_and_files_arrive_in_order_before_a_clean_end() -> io::Result<()> {
    let (client, server) = tls_pair().await?;
    let (folder, content) = (Folder::new(), pattern(99, 700_000));
    let file = folder.file("data", &content).await?;
    let (mut random, mut expected) = (Random(1), Vec::new());
    for seed in 0..60 {
        let len = [0, 1, 100, 16_383, 16_384, 16_385, 245_760, 600_000][random.below(8) as usize];
        let bytes = pattern(seed, len);
        match random.below(3) {
            0 => drop(client.send(bytes.clone())),
            1 => drop(client.send_vectored(bytes.chunks(97).map(Buf::copy_from_slice))),
            _ => {
                drop(client.send_file(&file, seed, len as u64));
                expected.extend(&content[seed as usize..][..len]);
                continue;
            }
        }
        expected.extend(bytes);
    }
    drop(client);
    assert_bytes(&recv_to_end(&server).await?, &expected);
    Ok(())
}

async fn receives_that_time_out_within_a_record_lose_nothing() -> io::Result<()> {
    let tap = Tapped::new().await?;
    tap.client.send("one\ntwo\n").await?;
    let record = tap.record().await?;
    let (last, others) = record.split_last().unwrap();
    for part in others.chunks(4) {
        tap.to_server.send(part.to_vec()).await?;
        assert!(stays_pending(&mut tap.server.recv()).await);
    }
    tap.to_server.send(vec![*last]).await?;
    assert!(stays_pending(&mut tap.server.recv_exact(9)).await);
    assert_eq!(tap.server.recv_until("\n", 100).await?, b"one\n");
    tap.server.unread("and ");
    assert_eq!(tap.server.recv_exact(8).await?, b"and two\n");
    Ok(())
}

async fn batched_sends_share_full_records() -> io::Result<()> {
    let tap = Tapped::new().await?;
    lapio::batch(|| (0..40).for_each(|seed| drop(tap.client.send(pattern(seed, 1000)))));
    for content in [16_384, 16_384, 40_000 - 2 * 16_384] {
        assert_eq!(tap.record().await?.len(), 5 + content + 1 + 16);
    }
    Ok(())
}

async fn send_is_done_only_when_the_kernel_has_it() -> io::Result<()> {
    let (client, server) = tls_pair().await?;
    let mut send = client.send(pattern(1, LARGE));
    assert!(stays_pending(&mut send).await);
    assert!((1..LARGE + 1000).contains(&client.queued_bytes()));
    let all = server.recv_exact(LARGE);
    send.await?;
    assert_eq!(client.queued_bytes(), 0);
    assert_bytes(&all.await?, &pattern(1, LARGE));
    Ok(())
}

async fn receiving_goes_on_after_a_shutdown() -> io::Result<()> {
    let (client, server) = tls_pair().await?;
    drop(client.send("question"));
    client.shutdown_write().await?;
    assert_eq!(error_kind(client.send("more").await), ErrorKind::BrokenPipe);
    assert_eq!(recv_to_end(&server).await?, b"question");
    assert!(server.recv().await?.is_empty());
    server.send("answer").await?;
    server.close().await?;
    assert_eq!(recv_to_end(&client).await?, b"answer");
    Ok(())
}

async fn cut_without_close_notify_is_an_error_after_the_bytes() -> io::Result<()> {
    for kept in [0, 3, 10] {
        let tap = Tapped::new().await?;
        for text in ["whole", "cut short"] {
            tap.client.send(text).await?;
        }
        drop(tap.to_server.send(tap.record().await?));
        drop(tap.to_server.send(tap.record().await?[..kept].to_vec()));
        tap.to_server.shutdown_write().await?;
        assert_eq!(tap.server.recv().await?, b"whole");
        for _ in 0..2 {
            let error = tap.server.recv().await.unwrap_err();
            assert_eq!((error.kind(), tls::error_of(&error)), (ErrorKind::UnexpectedEof, None));
        }
    }
    Ok(())
}

async fn reset_after_close_notify_is_still_a_clean_end() -> io::Result<()> {
    let tap = Tapped::new().await?;
    tap.client.shutdown_write().await?;
    tap.to_server.send(tap.record().await?).await?;
    assert!(tap.server.recv().await?.is_empty());
    tap.to_server.abort();
    lapio::time::sleep(MOMENT).await;
    assert!(tap.server.recv().await?.is_empty());
    Ok(())
}

async fn forged_record_fails_the_stream_and_the_peer_gets_the_alert() -> io::Result<()> {
    let tap = Tapped::new().await?;
    for text in ["true", "false"] {
        tap.client.send(text).await?;
    }
    let mut records = [tap.record().await?, tap.record().await?];
    records[1][6] ^= 1;
    tap.to_server.send(records.concat()).await?;
    assert_eq!(tap.server.recv().await?, b"true");
    for error in [tap.server.recv().await.unwrap_err(), tap.server.send("x").await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert_eq!(tls::error_of(&error), Some(&Error::DecryptError));
    }
    tap.to_client.send(recv_to_end(&tap.to_server).await?).await?;
    let error = tap.client.recv().await.unwrap_err();
    assert_eq!(tls::error_of(&error), Some(&Error::AlertReceived(AlertDescription::BadRecordMac)));
    drop(tap.client);
    assert_eq!(recv_to_end(&tap.to_client).await?, b"", "nothing answers a fatal alert");
    Ok(())
}

async fn abort_never_reads_as_a_clean_end() -> io::Result<()> {
    let (client, server) = tls_pair().await?;
    server.abort();
    assert_eq!(tls::error_of(&client.recv().await.unwrap_err()), None);
    Ok(())
}

async fn file_that_is_too_short_resets_the_stream() -> io::Result<()> {
    let (client, server) = tls_pair().await?;
    let folder = Folder::new();
    let file = folder.file("data", b"short").await?;
    assert_eq!(error_kind(server.send_file(&file, 0, 6).await), ErrorKind::UnexpectedEof);
    assert!(recv_to_end(&client).await.is_err());
    Ok(())
}

async fn queue_limit_and_send_timeout_hold() -> io::Result<()> {
    let (client, _server) = tls_pair().await?;
    client.set_max_queued_bytes(LARGE);
    drop(client.send(pattern(1, LARGE)));
    assert_eq!(error_kind(client.send(pattern(2, LARGE)).await), ErrorKind::QuotaExceeded);

    let (client, _server) = tls_pair().await?;
    client.set_send_timeout(Some(MOMENT));
    assert_eq!(error_kind(client.send(pattern(1, LARGE)).await), ErrorKind::TimedOut);
    Ok(())
}

async fn detached_stream_goes_on_within_a_record() -> io::Result<()> {
    let tap = Tapped::new().await?;
    tap.client.send("moved").await?;
    let record = tap.record().await?;
    tap.to_server.send(record[..9].to_vec()).await?;
    assert!(stays_pending(&mut tap.server.recv()).await);
    let detached = TcpStream::from(tap.server).detach().await?;
    tap.to_server.send(record[9..].to_vec()).await?;
    let elsewhere = std::thread::spawn(move || detached.attach().recv().wait());
    assert_eq!(elsewhere.join().unwrap()?, b"moved");
    Ok(())
}

async fn stream_cannot_leave_tls_for_std() -> io::Result<()> {
    let (client, server) = tls_pair().await?;
    let handle = TcpStream::from(client.clone());
    assert!(handle.is_encrypted() && !pair().await?.0.is_encrypted());
    assert_eq!(error_kind(handle.into_std().await), ErrorKind::Unsupported);
    client.send("still open").await?;
    assert_eq!(server.recv_exact(10).await?, b"still open");
    Ok(())
}

async fn idle_stream_holds_no_buffer() -> io::Result<()> {
    let (configs, mut kept, mut in_use) = (Configs::new(), Vec::new(), Vec::new());
    for _ in 0..4 {
        let (client, server) = configs.pair().await?;
        for (from, to) in [(&client, &server), (&server, &client)] {
            drop(from.send(pattern(1, 100_000)));
            to.recv_exact(100_000).await?;
            from.send("").await?;
        }
        kept.push((client, server));
        in_use.push(lapio_driver::buf::blocks_in_use());
    }
    assert_eq!(in_use[1..], [in_use[0]; 3]);
    Ok(())
}

#[cfg(feature = "tokio")]
async fn adapter_reads_and_writes_plaintext() -> io::Result<()> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (client, server) = tls_pair().await?;
    let (mut client, mut server) =
        (lapio::compat::Io::from(client), lapio::compat::Io::from(server));
    let (sent, mut got) = (pattern(1, LARGE), Vec::new());
    let write = async { client.write_all(&sent).await.and(client.shutdown().await) };
    futures_lite::future::try_zip(write, server.read_to_end(&mut got)).await?;
    assert_bytes(&got, &sent);
    Ok(())
}

async fn coalesced_sends_are_encrypted_only_if_called_after_the_handshake() -> io::Result<()> {
    let ((near, far), configs) = (pair().await?, Configs::new());
    [&near, &far].iter().for_each(|stream| stream.set_coalescing(true));
    near.send("STARTTLS\n").await?;
    let accept = async {
        assert_bytes(&far.recv_until("\n", 100).await?, b"STARTTLS\n");
        tls::TlsStream::accept(far, configs.server.into()).await
    };
    let connect = async {
        let client = tls::TlsStream::connect(near, "localhost", configs.client.into()).await?;
        client.send("one\n").await.and(client.send("two\n").await)
    };
    let (server, sent) = futures_lite::future::zip(accept, connect).await;
    let mut reader = lapio::framing::FrameReader::new(server?, 100);
    for line in [Some(&b"one"[..]), Some(b"two"), None] {
        assert_eq!(reader.line().await?, line);
    }
    sent
}

async fn relay_decrypts_and_encrypts_a_flood() -> io::Result<()> {
    let ((client, front), (back, server)) = (tls_pair().await?, pair().await?);
    let relaying = lapio::spawn(async move { lapio::net::relay(&front, &back, NEVER).await });
    for (from, to) in [(&*client, &server), (&server, &client)] {
        drop((from.send(pattern(1, LARGE)), from.shutdown_write()));
        assert_bytes(&recv_to_end(to).await?, &pattern(1, LARGE));
    }
    relaying.await.unwrap().map(drop)
}
