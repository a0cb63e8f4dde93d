//! Upgrades for services that expect hyper's, as axum's `WebSocketUpgrade` does.
//!
//! Only a hyper connection can make an `OnUpgrade`. So one is run over a pipe in memory, for a single
//! request that it upgrades, and the client's bytes are then carried through that pipe.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::pin::pin;

use futures_util::{FutureExt, future};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use lapio::compat::Io;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

use crate::limits::FLOOR_BYTES;
use crate::message;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n";

/// The server's end of the pipe. Dropping it ends the service's.
pub struct Pipe(DuplexStream);

pub async fn prepare() -> io::Result<(OnUpgrade, Pipe)> {
    let ((mut near, far), upgrade) = (tokio::io::duplex(FLOOR_BYTES), Cell::new(None));
    let agree = hyper::service::service_fn(|request| {
        upgrade.set(Some(hyper::upgrade::on(request)));
        let mut response = http::Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        future::ok::<_, Infallible>(response)
    });
    near.write_all(REQUEST).await?;
    let connection = http1::Builder::new().serve_connection(TokioIo::new(far), agree);
    connection.with_upgrades().await.map_err(io::Error::other)?;
    // The pipe now holds hyper's response, and nothing else.
    near.read_buf(&mut Vec::with_capacity(FLOOR_BYTES)).await?;
    Ok((upgrade.take().ok_or_else(|| io::Error::other("hyper saw no request"))?, Pipe(near)))
}

impl Pipe {
    pub fn into_take_over(self) -> message::OnUpgrade {
        Box::new(|stream| {
            Box::pin(async move {
                let (from_client, to_client) = tokio::io::split(Io::from(stream));
                let (from_service, to_service) = tokio::io::split(self.0);
                let up = carry(from_client, to_service).then(|()| future::pending::<()>());
                // As on hyper, the connection lasts for as long as the service keeps it.
                future::select(pin!(up), pin!(carry(from_service, to_client))).await;
            })
        })
    }
}

/// A failure is passed on as an end, which the protocol's own framing tells from a proper one.
async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _ = tokio::io::copy(&mut from, &mut to).await;
    let _ = to.shutdown().await;
}
