//! Sends a request's body as it arrives.
//!
//! It is a task of its own, so that it goes on however slowly the client reads the response.

use std::io;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use lapio::BufMut;
use lapio::task::JoinHandle;

use super::socket::Socket;
use crate::message::Body;
use crate::proto::h1::{self, Framing};

/// Dropping it stops the upload.
pub struct Upload(Option<JoinHandle<End>>);

pub enum End {
    Sent,
    /// The backend takes no more. It may have answered all the same.
    Refused,
    /// The body could not be read from the client.
    Broken(io::Error),
}

impl Upload {
    pub fn start(socket: Socket, body: Body, framing: Framing) -> Self {
        Upload(Some(lapio::spawn(async move {
            let end =
                send(&socket, body, framing == Framing::Chunked).await.unwrap_or_else(End::Broken);
            if let End::Broken(_) = end {
                socket.abort();
            }
            end
        })))
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<End> {
        let end = ready!(self.0.as_mut().expect("it has not ended").poll_unpin(cx));
        self.0 = None;
        Poll::Ready(end.unwrap_or_else(|error| End::Broken(io::Error::other(error.to_string()))))
    }

    /// Lets it run to its end.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

async fn send(socket: &Socket, mut body: Body, is_chunked: bool) -> io::Result<End> {
    while let Some(chunk) = body.next().await? {
        let sending = if is_chunked {
            let mut size = BufMut::with_capacity(20);
            h1::write_chunk_size(chunk.len(), &mut size);
            socket.send_vectored([size.freeze(), chunk, "\r\n".into()])
        } else {
            socket.send(chunk)
        };
        if sending.await.is_err() {
            return Ok(End::Refused);
        }
    }
    let mut end = BufMut::with_capacity(64);
    h1::write_last_chunk(body.trailers_to_send()?.as_ref(), &mut end);
    let is_sent = !is_chunked || socket.send(end.freeze()).await.is_ok();
    Ok(if is_sent { End::Sent } else { End::Refused })
}
