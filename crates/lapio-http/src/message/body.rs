//! A body: bytes, a range of a file, or a stream.

use std::future::poll_fn;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use futures_util::stream::{self, LocalBoxStream, Stream, StreamExt, TryStreamExt};
use http::StatusCode;
use lapio::Buf;
use lapio::fs::File;
use lapio::net::Connection;

use super::budget::Budget;
use super::fault::BodyFault;
use super::file::OpenFile;
use super::headers::Headers;
use super::pipe::{self, BodySender, Feed};
use super::read_ahead::{FileRange, Holding};
use super::syntax::may_be_trailer;
use crate::buffers::join;
use crate::limits::{self, Limits};

/// The content of a request or a response: bytes, a range of a file, or a stream.
///
/// Text and bytes convert into one. Nothing is read or produced until the other side has room for it.
#[derive(Default)]
pub struct Body {
    current: Piece,
    rest: Option<Box<Rest>>,
    trailers: Option<Box<Headers>>,
}

/// What a body's stream gives. Trailers end it.
pub(crate) enum Part {
    Piece(Piece),
    Trailers(Headers),
}

pub(crate) enum Piece {
    Bytes(Buf),
    File(FileRange),
}

/// The source of a stream whose bytes come from a socket, and so can go to another without being copied.
pub(crate) trait Splicer {
    /// Sends `to` some of the next `most` bytes, and says how many. With none, the next must be taken as a piece.
    fn poll_splice(
        &self,
        to: &Rc<dyn Connection>,
        most: u64,
        cx: &mut Context,
    ) -> Poll<io::Result<u64>>;
}

struct Rest {
    parts: LocalBoxStream<'static, io::Result<Part>>,
    splicer: Option<Rc<dyn Splicer>>,
    /// What `parts` has yet to give, if that is known.
    left: Option<u64>,
    /// Whether it is read on past that length, for its trailers.
    awaits_end: bool,
    given: u64,
    limit: u64,
}

thread_local! {
    /// Pays for the files that are read with [`Body::next`], and so not by a connection.
    static BUDGET: Rc<Budget> = Budget::new(Limits::default().read_ahead_bytes, Default::default());
}

impl Body {
    /// No content.
    pub fn empty() -> Self {
        Body::default()
    }

    /// A range of a file. The connection sends it in the cheapest way, which may copy nothing, and
    /// never waits for the disk. If the file changes on the way, the response is cut short.
    pub fn file(file: File, range: Range<u64>) -> Self {
        let range = range.start..range.end.max(range.start);
        Piece::File(FileRange::new(Rc::new(OpenFile::new(file, None)), range)).into()
    }

    /// The chunks of a stream, each sent as soon as it is there. An error or a panic cuts the
    /// response short, in a way that the client can tell.
    pub fn stream<B: Into<Buf>>(chunks: impl Stream<Item = io::Result<B>> + 'static) -> Self {
        Body::of_pieces(chunks.map_ok(|chunk| Piece::Bytes(chunk.into())), None)
    }

    /// A body that another task writes.
    pub fn channel() -> (BodySender, Self) {
        let (feed, body) = Body::fed(None, u64::MAX);
        (BodySender(feed), body)
    }

    /// Says how long a stream is, so that the client is told. A stream that turns out longer or
    /// shorter fails. Any other body knows its length, and stays as it is.
    pub fn with_len(mut self, len: u64) -> Self {
        if let Some(rest) = &mut self.rest {
            rest.left.get_or_insert(len.saturating_sub(self.current.len()));
        }
        self
    }

    /// Has these fields follow the content, in any version but HTTP/1.0. A stream whose trailers are not
    /// known yet ends with [`BodySender::finish_with`].
    pub fn with_trailers(mut self, trailers: Headers) -> Self {
        self.trailers = Some(Box::new(trailers));
        self
    }

    /// The fields that followed the content, once [`next`](Self::next) has given `None`.
    #[inline]
    pub fn trailers(&self) -> Option<&Headers> {
        self.trailers.as_deref()
    }

    /// The status that a client is owed if `error`, or one of its sources, says that its request's
    /// body was malformed (400), too slow (408) or too large (413).
    pub fn status_of(error: &(dyn std::error::Error + 'static)) -> Option<StatusCode> {
        BodyFault::of(error).map(BodyFault::status)
    }

    /// The bytes that are still to come, if that is known.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.left)?;
        Some(self.current.len() + rest)
    }

    /// The next chunk, or `None` at the end. After an error it gives only errors.
    pub async fn next(&mut self) -> io::Result<Option<Buf>> {
        poll_fn(|cx| self.poll_next_unpin(cx)).await.transpose()
    }

    /// All that is still to come, in memory. A request's body is bounded by
    /// [`Limits::body_bytes`].
    pub async fn read_all(&mut self) -> io::Result<Buf> {
        let mut all = Buf::new();
        while let Some(chunk) = Body::next(self).await? {
            all = join(all, chunk);
        }
        Ok(all)
    }

    /// A body that arrives through the returned feed, and fails once it is over `limit`.
    pub(crate) fn fed(len: Option<u64>, limit: u64) -> (Feed, Self) {
        let (feed, reader) = pipe::pipe();
        let mut body = Body::of_parts(reader, len);
        body.expect_trailers(false);
        body.set_limit(limit);
        (feed, body)
    }

    pub(crate) fn joining(pieces: Vec<Piece>) -> Self {
        let len = pieces.iter().map(Piece::len).sum();
        Body::of_pieces(stream::iter(pieces).map(Ok), Some(len))
    }

    fn of_pieces(
        pieces: impl Stream<Item = io::Result<Piece>> + 'static,
        left: Option<u64>,
    ) -> Self {
        let mut body = Body::of_parts(pieces.map_ok(Part::Piece), left);
        body.expect_trailers(false);
        body
    }

    /// `parts` must end, even once it has given `left` bytes.
    pub(crate) fn of_parts(
        parts: impl Stream<Item = io::Result<Part>> + 'static,
        left: Option<u64>,
    ) -> Self {
        let parts = Box::pin(parts);
        let rest = Rest { parts, splicer: None, left, awaits_end: true, given: 0, limit: u64::MAX };
        Body { rest: Some(Box::new(rest)), ..Body::default() }
    }

    /// Lets a long stream of known length be spliced. A body that wraps this one gets its bytes as usual.
    pub(crate) fn with_splicer(mut self, splicer: Rc<dyn Splicer>) -> Self {
        if let Some(rest) =
            self.rest.as_mut().filter(|it| it.left >= Some(limits::proxy::SPLICED_BYTES))
        {
            rest.splicer = Some(splicer);
        }
        self
    }

    #[inline]
    pub(crate) fn may_splice(&self) -> bool {
        self.rest.as_ref().is_some_and(|rest| rest.splicer.is_some())
    }

    /// Sends `to` some of the next bytes as they are, and says how many. With none, the next must be taken as a piece.
    pub(crate) fn poll_splice(
        &mut self,
        to: &Rc<dyn Connection>,
        cx: &mut Context,
    ) -> Poll<io::Result<u64>> {
        let Some(rest) = self.rest.as_mut().filter(|_| self.current.len() == 0) else {
            return Poll::Ready(Ok(0));
        };
        rest.poll_splice(to, cx).map(|moved| moved.inspect_err(|error| self.fail(error)))
    }

    /// Says whether a stream of known length is read to its end, or only to that length.
    pub(crate) fn expect_trailers(&mut self, are_expected: bool) {
        self.rest.iter_mut().for_each(|rest| rest.awaits_end = are_expected);
    }

    pub(crate) fn take_trailers(&mut self) -> Option<Headers> {
        self.trailers.take().map(|trailers| *trailers)
    }

    /// Those of a finished body's trailers that may be sent.
    pub(crate) fn trailers_to_send(&mut self) -> io::Result<Option<Headers>> {
        let Some(mut trailers) = self.take_trailers() else { return Ok(None) };
        if trailers.has_refused() {
            return Err(io::Error::other("a trailer has a name or a value that HTTP cannot carry"));
        }
        trailers.retain(|name, _| may_be_trailer(name));
        Ok(Some(trailers))
    }

    /// All of the next piece, then the trailers, then the end.
    pub(crate) fn poll_part(&mut self, cx: &mut Context) -> Poll<Option<io::Result<Part>>> {
        ready!(self.poll_piece(cx))?;
        Poll::Ready(match self.is_finished() {
            true => self.take_trailers().map(Part::Trailers).map(Ok),
            false => Some(Ok(Part::Piece(mem::take(&mut self.current)))),
        })
    }

    pub(crate) fn set_limit(&mut self, limit: u64) {
        if self.rest.is_none() && self.current.len() > limit {
            self.rest = Body::joining(vec![mem::take(&mut self.current)]).rest;
        }
        self.rest.iter_mut().for_each(|rest| rest.limit = limit);
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.rest.is_none() && self.current.len() == 0
    }

    #[inline]
    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self, Body { current: Piece::Bytes(_), rest: None, trailers: None })
    }

    /// All of it, if it is in memory and no longer than `most`.
    #[inline]
    pub(crate) fn take_bytes(&mut self, most: usize) -> Option<Buf> {
        match (&mut self.current, &self.rest, &self.trailers) {
            (Piece::Bytes(bytes), None, None) if bytes.len() <= most => Some(mem::take(bytes)),
            _ => None,
        }
    }

    /// What is next to be sent. It is empty until [`poll_piece`](Self::poll_piece) has filled it.
    pub(crate) fn current(&mut self) -> &mut Piece {
        &mut self.current
    }

    pub(crate) fn holding(&self) -> Holding {
        if let Piece::File(file) = &self.current { file.holding() } else { Holding::Nothing }
    }

    /// Ready once the current piece has something in it, or the body is finished.
    pub(crate) fn poll_piece(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        for _ in 0..limits::EMPTY_CHUNKS {
            // An end that is due is looked for at once, so that it can go out with the last piece.
            let has_piece = self.current.len() > 0;
            let Some(rest) = self.rest.as_mut().filter(|it| !has_piece || it.left == Some(0))
            else {
                return Poll::Ready(Ok(()));
            };
            let Poll::Ready(part) = rest.poll_part(cx) else {
                return if has_piece { Poll::Ready(Ok(())) } else { Poll::Pending };
            };
            match part.inspect_err(|error| self.fail(error))? {
                Some(Part::Piece(_)) if has_piece => {}
                Some(Part::Piece(piece)) => self.current = piece,
                Some(Part::Trailers(trailers)) => {
                    (self.rest, self.trailers) = (None, Some(Box::new(trailers)));
                }
                None => self.rest = None,
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Makes an error stick, so that a body that was cut short never seems to end.
    fn fail(&mut self, error: &io::Error) {
        let (kind, fault, message) = (error.kind(), BodyFault::of(error), error.to_string());
        let again = move || fault.map_or_else(|| io::Error::new(kind, &*message), io::Error::from);
        *self = Body::of_pieces(stream::repeat_with(again).map(Err), None);
    }
}

impl Rest {
    fn poll_part(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Part>>> {
        // Before the first byte is asked for, so that a client that awaits leave never sends it.
        self.check_limit()?;
        if self.left == Some(0) && !self.awaits_end {
            return Poll::Ready(Ok(None));
        }
        let polled = panic::catch_unwind(AssertUnwindSafe(|| self.parts.poll_next_unpin(cx)));
        let polled = polled.map_err(|_| io::Error::other("the body's stream panicked"))?;
        let part = ready!(polled).transpose()?;
        let len = if let Some(Part::Piece(piece)) = &part { Some(piece.len()) } else { None };
        if let Some(left) = &mut self.left {
            let still = len.map_or((*left == 0).then_some(0), |len| left.checked_sub(len));
            *left = still.ok_or_else(|| {
                io::Error::new(io::ErrorKind::InvalidData, "the body is not as long as was said")
            })?;
        }
        self.given += len.unwrap_or(0);
        self.check_limit()?;
        Poll::Ready(Ok(part))
    }

    fn poll_splice(&mut self, to: &Rc<dyn Connection>, cx: &mut Context) -> Poll<io::Result<u64>> {
        self.check_limit()?;
        let (Some(splicer), Some(left @ 1..)) = (&self.splicer, &mut self.left) else {
            return Poll::Ready(Ok(0));
        };
        let moved = ready!(splicer.poll_splice(to, *left, cx))?;
        *left -= moved;
        self.given += moved;
        Poll::Ready(Ok(moved))
    }

    fn check_limit(&self) -> Result<(), BodyFault> {
        let is_within = self.given.saturating_add(self.left.unwrap_or(0)) <= self.limit;
        if is_within { Ok(()) } else { Err(BodyFault::TooLarge(self.limit)) }
    }
}

impl Stream for Body {
    type Item = io::Result<Buf>;

    fn poll_next(mut self: std::pin::Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        ready!(self.poll_piece(cx))?;
        let chunk = match &mut self.current {
            finished if finished.len() == 0 => return Poll::Ready(None),
            Piece::Bytes(bytes) => Ok(mem::take(bytes)),
            Piece::File(file) => ready!(BUDGET.with(|it| file.poll_read(cx, usize::MAX, it, true))),
        };
        Poll::Ready(Some(chunk.inspect_err(|error| self.fail(error))))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Body").field("remaining", &self.remaining()).finish_non_exhaustive()
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            #[inline]
            fn from(bytes: $source) -> Self {
                Piece::Bytes(bytes.into()).into()
            }
        }
    )*};
}
from_bytes!(Buf, bytes::Bytes, Vec<u8>, String, &'static [u8], &'static str);

impl From<Piece> for Body {
    #[inline]
    fn from(current: Piece) -> Self {
        Body { current, rest: None, trailers: None }
    }
}

impl Piece {
    #[inline]
    pub fn len(&self) -> u64 {
        match self {
            Piece::Bytes(bytes) => bytes.len() as u64,
            Piece::File(file) => file.len(),
        }
    }

    pub fn slice(&self, part: Range<u64>) -> Piece {
        match self {
            Piece::Bytes(bytes) => {
                Piece::Bytes(bytes.slice(part.start as usize..part.end as usize))
            }
            Piece::File(FileRange { source, range, .. }) => {
                let part = range.start + part.start..range.start + part.end;
                Piece::File(FileRange::new(source.clone(), part))
            }
        }
    }
}

impl Clone for Piece {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Piece::Bytes(bytes) => Piece::Bytes(bytes.clone()),
            Piece::File(file) => self.slice(0..file.len()),
        }
    }
}

impl Default for Piece {
    #[inline]
    fn default() -> Self {
        Piece::Bytes(Buf::new())
    }
}
