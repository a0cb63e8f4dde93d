//! TLS inside TLS.

use crate::harness::Case;
use crate::peers::*;
use crate::support::*;
use futures_lite::future::zip;
use lapio::net::TcpStream;
use lapio::tls::rustls::{AlertDescription, Error};
use lapio::tls::{self, TlsStream};
use std::io::{self, ErrorKind};
use std::sync::Arc;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(stream_reaches_a_server_through_a_proxy_that_ends_the_outer_tls),
        Case::task(end_of_the_outer_alone_is_not_a_clean_end),
        Case::task(forged_outer_record_is_a_clean_end_to_neither_side),
        Case::task(bytes_and_end_that_came_with_the_handshake_are_kept),
    ]
}

fn forward(from: TcpStream, to: TcpStream) {
    lapio::spawn(async move {
        while let Some(data) = from.recv().await.ok().filter(|data| !data.is_empty()) {
            drop(to.send(data));
        }
        drop(to.shutdown_write());
    });
}

/// A client with both layers, a server with one, and the end of the outer that the proxy has.
async fn through_a_proxy() -> io::Result<(TlsStream, TlsStream, TlsStream)> {
    let ((outer, proxy), (onward, far)) = (tls_pair().await?, pair().await?);
    forward(proxy.clone().into(), onward.clone());
    forward(onward, proxy.clone().into());
    let Configs { client, server } = Configs::new();
    let client = TlsStream::connect(outer, "localhost", Arc::new(client));
    let (client, server) = zip(client, TlsStream::accept(far, Arc::new(server))).await;
    Ok((client?, server?, proxy))
}

async fn stream_reaches_a_server_through_a_proxy_that_ends_the_outer_tls() -> io::Result<()> {
    let ((client, server, _), folder) = (through_a_proxy().await?, Folder::new());
    let content = pattern(1, 600_000);
    drop(client.send(content[..300_000].to_vec()));
    drop(client.send_file(&folder.file("data", &content).await?, 300_000, 300_000));
    drop(client.shutdown_write());
    drop(server.send(recv_to_end(&server).await?));
    drop(server);
    assert_bytes(&recv_to_end(&client).await?, &content);
    Ok(())
}

async fn end_of_the_outer_alone_is_not_a_clean_end() -> io::Result<()> {
    let (client, server, proxy) = through_a_proxy().await?;
    server.send("whole").await?;
    assert_eq!(client.recv_exact(5).await?, b"whole");
    proxy.shutdown_write().await?;
    assert_eq!(error_kind(client.recv().await), ErrorKind::UnexpectedEof);
    client.send("still sent").await?;
    assert_eq!(server.recv_exact(10).await?, b"still sent");
    Ok(())
}

async fn forged_outer_record_is_a_clean_end_to_neither_side() -> io::Result<()> {
    let tap = Tapped::new().await?;
    forward(tap.to_client.clone(), tap.to_server.clone());
    forward(tap.to_server.clone(), tap.to_client);
    let ends = (tap.client.into(), tap.server.into());
    let (client, server) = Configs::new().shake("localhost", ends).await;
    tap.to_server.send([&[23, 3, 3, 0, 40][..], &[0; 40]].concat()).await?;
    assert_eq!(tls::error_of(&server?.recv().await.unwrap_err()), Some(&Error::DecryptError));
    let alert = Error::AlertReceived(AlertDescription::BadRecordMac);
    assert_eq!(tls::error_of(&client?.recv().await.unwrap_err()), Some(&alert));
    Ok(())
}

async fn bytes_and_end_that_came_with_the_handshake_are_kept() -> io::Result<()> {
    let ((near, far), Configs { client, mut server }) = (tls_pair().await?, Configs::new());
    server.send_tls13_tickets = 0;
    let client = async {
        let client = TlsStream::connect(near, "localhost", Arc::new(client)).await?;
        drop(client.send("early"));
        client.shutdown_write().await.map(|()| client)
    };
    let (client, server) = zip(client, TlsStream::accept(far, Arc::new(server))).await;
    let (_client, server) = (client?, server?);
    assert_eq!(recv_to_end(&server).await?, b"early");
    Ok(())
}
