//! Sends a request's body as it arrives.
//!
//! It is a task of its own, so that it goes on however slowly the client reads the response.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::{io, mem};

use futures_util::FutureExt;
use lapio::task::JoinHandle;
use lapio::{Buf, BufMut};

use super::socket::Socket;
use crate::message::Body;
use crate::proto::{fastcgi, h1};

/// Dropping it stops the upload.
pub struct Upload(Option<JoinHandle<End>>);

/// What goes around the pieces of a body.
#[derive(Clone, Copy)]
pub enum Wrapping {
    None,
    Chunks,
    /// FastCGI's.
    Records(fastcgi::RequestId),
}

pub enum End {
    Sent,
    /// The backend takes no more. It may have answered all the same.
    Refused,
    /// The body could not be read from the client.
    Broken(io::Error),
}

impl Upload {
    pub fn start(socket: Socket, body: Body, wrapping: Wrapping) -> Self {
        Upload(Some(lapio::spawn(async move {
            let end = send(&socket, body, wrapping).await.unwrap_or_else(End::Broken);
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

async fn send(socket: &Socket, mut body: Body, wrapping: Wrapping) -> io::Result<End> {
    let record = |id: fastcgi::RequestId, len| Buf::copy_from_slice(&id.stdin_header(len));
    let sink = (body.may_splice() && matches!(wrapping, Wrapping::None)).then(|| socket.shared());
    loop {
        if let Some(sink) = &sink {
            while poll_fn(|cx| body.poll_splice(sink, cx)).await? > 0 {}
        }
        let Some(mut chunk) = body.next().await? else { break };
        while !chunk.is_empty() {
            let sending = match wrapping {
                Wrapping::None => socket.send(mem::take(&mut chunk)),
                Wrapping::Chunks => {
                    let mut size = BufMut::with_capacity(20);
                    h1::write_chunk_size(chunk.len(), &mut size);
                    socket.send_vectored([size.freeze(), mem::take(&mut chunk), "\r\n".into()])
                }
                Wrapping::Records(id) => {
                    let part = chunk.split_to(chunk.len().min(fastcgi::RECORD_BYTES));
                    socket.send_vectored([record(id, part.len()), part])
                }
            };
            if sending.await.is_err() {
                return Ok(End::Refused);
            }
        }
    }
    let end = match wrapping {
        // The last splice may have failed, or left bytes in the queue.
        Wrapping::None if sink.is_some() => Buf::new(),
        Wrapping::None => return Ok(End::Sent),
        Wrapping::Chunks => {
            let mut end = BufMut::with_capacity(64);
            h1::write_last_chunk(body.trailers_to_send()?.as_ref(), &mut end);
            end.freeze()
        }
        Wrapping::Records(id) => record(id, 0),
    };
    Ok(if socket.send(end).await.is_ok() { End::Sent } else { End::Refused })
}
