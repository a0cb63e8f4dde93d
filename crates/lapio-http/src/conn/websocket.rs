//! WebSockets on a stream (RFC 8441 and 9220).
//!
//! A handler sees the request that HTTP/1.1 would have brought, and answers it in the same way. What
//! takes over gets one end of a socket pair, and the stream's data is carried to and from the other.

use std::io;
use std::pin::pin;
use std::sync::{Arc, LazyLock};

use futures_util::future::{self, Either};
use http::StatusCode;
use lapio::net::TcpStream;
use lapio::time;

use super::stopping;
use super::waiting::Waits;
use crate::limits::http2::{DESCRIPTORS_PER_WEBSOCKET, WEBSOCKET_LINGER};
use crate::message::{Body, BodySender, Quota, Request, Response};
use crate::os;

/// For the whole process, as descriptors are.
static PAIRS: LazyLock<Arc<Quota>> = LazyLock::new(|| {
    Quota::new(os::descriptor_limit().unwrap_or(usize::MAX) / DESCRIPTORS_PER_WEBSOCKET)
});

/// Whether a new connection is told that it may ask. One that is not uses HTTP/1.1 for its
/// WebSockets, which takes a descriptor less.
pub fn is_offered() -> bool {
    cfg!(unix) && PAIRS.is_ample()
}

/// What the client is sent for the handler's `response`. `incoming` is what it sends on the stream.
pub fn accept(
    request: &Request,
    mut response: Response,
    incoming: Body,
    waits: &Waits,
) -> Response {
    let Some(take_over) = response.on_upgrade.take() else {
        // The client would take any success for an open WebSocket.
        return if response.status.is_success() {
            StatusCode::BAD_REQUEST.into()
        } else {
            response
        };
    };
    let opened = PAIRS.try_take(request).and_then(|share| Some((share, socket_pair().ok()?)));
    let Some((share, (near, far))) = opened else { return StatusCode::SERVICE_UNAVAILABLE.into() };
    let protocol = stopping::run_upgraded(Box::pin(async move { take_over(far).await }), waits);
    let (outgoing, body) = Body::channel();
    lapio::spawn(async move {
        let _share = share;
        let (down, rest) =
            (carry_down(&near, outgoing), future::join(protocol, carry_up(incoming, &near)));
        match future::select(pin!(down), pin!(rest)).await {
            Either::Left(((), rest)) => drop(time::timeout(WEBSOCKET_LINGER, rest).await),
            Either::Right((_, down)) => down.await,
        }
    });
    response.headers.remove("Sec-WebSocket-Accept");
    response.with_status(StatusCode::OK).with_body(body)
}

async fn carry_up(mut incoming: Body, to: &TcpStream) {
    loop {
        match incoming.next().await {
            // If this fails, the other end has closed, and what it sent is still to be passed on.
            Ok(Some(bytes)) => drop(to.send(bytes).await),
            Ok(None) => return drop(to.shutdown_write()),
            Err(_) => return to.abort(),
        }
    }
}

/// Dropping `outgoing` unfinished resets the stream.
async fn carry_down(from: &TcpStream, mut outgoing: BodySender) {
    loop {
        let received = match future::select(from.recv(), pin!(outgoing.closed())).await {
            Either::Left((Ok(bytes), _)) => bytes,
            _ => return from.abort(),
        };
        if received.is_empty() {
            return outgoing.finish();
        } else if outgoing.send(received).await.is_err() {
            return from.abort();
        }
    }
}

fn socket_pair() -> io::Result<(TcpStream, TcpStream)> {
    #[cfg(unix)]
    return lapio::net::UnixStream::pair().map(|(near, far)| (near.into(), far.into()));
    #[cfg(not(unix))]
    Err(io::ErrorKind::Unsupported.into())
}
