//! Sends a request's body on an HTTP/2 stream, as the windows allow.

use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, mem};

use futures_util::{FutureExt, StreamExt, stream};
use lapio::Buf;
use lapio::time::{self, Sleep};

use super::Stream;
use crate::buffers::join;
use crate::conn::upstream::exchange::Failure;
use crate::limits::client::{OUTPUT_BYTES, REPLAY_BYTES};
use crate::message::{Body, Part, Piece};

pub struct Upload {
    body: Body,
    /// What is left of the chunk that is being sent.
    chunk: Buf,
    /// All that has been taken from the body, while that is little or one chunk.
    replay: Option<Buf>,
    /// Runs while the server takes nothing.
    timer: Option<Sleep>,
    patience: Duration,
}

impl Upload {
    pub fn new(body: Body, may_be_replayed: bool, patience: Duration) -> Self {
        let replay = may_be_replayed.then(Buf::new);
        Upload { body, chunk: Buf::new(), replay, timer: None, patience }
    }

    /// Ready once all is sent, or the stream takes no more.
    pub fn poll(&mut self, stream: &Stream, cx: &mut Context) -> Poll<Result<(), Failure>> {
        let Stream { connection, id } = stream;
        while !stream.with(|stream| stream.is_sent()) {
            if self.chunk.is_empty() {
                let Poll::Ready(chunk) = self.body.poll_next_unpin(cx) else {
                    stream.with(|stream| stream.watch_room(cx));
                    return Poll::Pending;
                };
                self.chunk = chunk.transpose().map_err(Failure::Client)?.unwrap_or_default();
                self.replay.take_if(|kept| {
                    !kept.is_empty() && kept.len() + self.chunk.len() > REPLAY_BYTES.max(kept.len())
                });
                self.replay = self.replay.take().map(|it| join(it, self.chunk.clone()));
                // If the end has come too, it goes in the same frame.
                let _ = self.body.poll_piece(cx).map_err(Failure::Client)?;
            }
            let (before, has_ended) = (self.chunk.len(), self.body.is_finished());
            let has_trailers = self.body.trailers().is_some();
            connection.with(|protocol| {
                let room = OUTPUT_BYTES.saturating_sub(protocol.output_len());
                protocol.send_data(*id, &mut self.chunk, room, has_ended && !has_trailers);
            });
            if self.chunk.len() < before {
                self.timer = None;
            }
            if !self.chunk.is_empty() {
                stream.with(|stream| stream.watch_room(cx));
                ready!(self.timer.get_or_insert_with(|| time::sleep(self.patience)).poll_unpin(cx));
                let message = format!("it left an upload unread for {:?}", self.patience);
                return Poll::Ready(Err(Failure::Backend(io::Error::new(
                    io::ErrorKind::TimedOut,
                    message,
                ))));
            } else if has_ended
                && let Some(trailers) = self.body.trailers_to_send().map_err(Failure::Client)?
            {
                connection.with(|protocol| protocol.send_trailers(*id, &trailers));
                self.body = Body::empty().with_trailers(trailers);
            }
        }
        Poll::Ready(Ok(()))
    }

    pub fn forget_replay(&mut self) {
        self.replay = None;
    }

    /// The body as it was, if its start has been kept.
    pub fn into_body(mut self) -> Option<Body> {
        let (start, mut rest) = (self.replay.take()?, mem::take(&mut self.body));
        let len = rest.remaining().map(|left| left + start.len() as u64);
        let start = stream::iter([Ok(Part::Piece(Piece::Bytes(start)))]);
        Some(Body::of_parts(start.chain(stream::poll_fn(move |cx| rest.poll_part(cx))), len))
    }
}
