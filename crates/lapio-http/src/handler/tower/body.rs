//! Bodies between a loop, where they stay on their thread, and tower, where they may not.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::{Buf, Bytes};
use futures_channel::{mpsc, oneshot};
use futures_util::future::{self, Either};
use futures_util::{FutureExt, StreamExt, stream};
use http_body::{Frame, SizeHint};

use super::{BoxError, HandlerService, from_map, to_map};
use crate::message::{Body, Part, Piece};

type Chunk = Option<io::Result<Frame<Bytes>>>;

/// A [`Body`] as an [`http_body::Body`] that any thread can poll. A stream or a file stays on its loop,
/// which reads each chunk when it is asked for.
pub struct SendBody {
    ready: Option<Bytes>,
    /// Holds at most one request, which is for the next chunk.
    requests: Option<mpsc::UnboundedSender<oneshot::Sender<Chunk>>>,
    awaited: Option<oneshot::Receiver<Chunk>>,
    remaining: Option<u64>,
    /// Keeps the loop going, where that is one that ends with its service.
    _service: Option<HandlerService>,
}

impl SendBody {
    pub(super) fn new(mut body: Body) -> Self {
        let (remaining, ready) = (body.remaining(), body.take_bytes(usize::MAX));
        let requests = ready.is_none().then(|| {
            let (sender, receiver) = mpsc::unbounded();
            lapio::spawn(answer(body, receiver));
            sender
        });
        let ready = ready.filter(|bytes| !bytes.is_empty()).map(Bytes::from);
        SendBody { ready, requests, awaited: None, remaining, _service: None }
    }

    pub(super) fn keeping_alive(self, service: HandlerService) -> Self {
        SendBody { _service: Some(service), ..self }
    }

    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Chunk> {
        let Some(requests) = &self.requests else {
            return Poll::Ready(self.ready.take().map(Frame::data).map(Ok));
        };
        let awaited = self.awaited.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            // If the loop has gone, so has the sender, which the receiver reports.
            let _ = requests.unbounded_send(sender);
            receiver
        });
        let chunk = ready!(awaited.poll_unpin(cx));
        self.awaited = None;
        Poll::Ready(
            chunk.unwrap_or_else(|_| Some(Err(io::Error::other("the body's loop has ended")))),
        )
    }
}

/// Reads `body` as it is asked to, and drops it as soon as the other end is dropped.
async fn answer(mut body: Body, mut requests: mpsc::UnboundedReceiver<oneshot::Sender<Chunk>>) {
    while let Some(mut reply) = requests.next().await {
        let next = future::select(StreamExt::next(&mut body), reply.cancellation());
        let Either::Left((chunk, _)) = next.await else { return };
        let frame = match chunk {
            Some(data) => Some(data.map(|data| Frame::data(data.into()))),
            None => body.trailers_to_send().transpose().map(|it| Ok(Frame::trailers(to_map(&it?)))),
        };
        let _ = reply.send(frame);
    }
}

impl http_body::Body for SendBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = ready!(self.poll_chunk(cx)).transpose()?;
        match frame.as_ref().and_then(Frame::data_ref) {
            Some(data) => self.remaining = self.remaining.map(|left| left - data.len() as u64),
            None => (self.remaining, self.requests) = (Some(0), None),
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_none() && self.requests.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl fmt::Debug for SendBody {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SendBody").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}

/// The data and the trailers of `body`, for this loop.
pub(super) fn local(body: impl http_body::Body<Error: Into<BoxError>> + 'static) -> Body {
    if body.is_end_stream() {
        return Body::empty();
    }
    let (len, mut body) = (body.size_hint().exact(), Box::pin(body));
    let parts = stream::poll_fn(move |cx| body.as_mut().poll_frame(cx)).map(|frame| {
        Ok(match frame.map_err(io::Error::other)?.into_data() {
            Ok(mut data) => Part::Piece(Piece::Bytes(data.copy_to_bytes(data.remaining()).into())),
            Err(other) => other
                .trailers_ref()
                .map(from_map)
                .map_or_else(|| Part::Piece(Piece::default()), Part::Trailers),
        })
    });
    Body::of_parts(parts, len)
}
