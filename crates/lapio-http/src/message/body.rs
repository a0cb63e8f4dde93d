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

use super::budget::Budget;
use super::file::OpenFile;
use super::pipe::{self, BodySender, Feed};
use super::read_ahead::{FileRange, Holding};
use crate::buffers::join;
use crate::limits::{self, Limits};

/// The content of a request or a response: bytes, a range of a file, or a stream.
///
/// Text and bytes convert into one. Nothing is read or produced until the other side has room for it.
#[derive(Default)]
pub struct Body {
    current: Piece,
    rest: Option<Box<Rest>>,
}

pub(crate) enum Piece {
    Bytes(Buf),
    File(FileRange),
}

struct Rest {
    pieces: LocalBoxStream<'static, io::Result<Piece>>,
    /// What `pieces` has yet to give, if that is known.
    left: Option<u64>,
    given: u64,
    limit: u64,
}

/// Why a request's body could not be read, where the client is to be told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BodyFault {
    Malformed(&'static str),
    TooLarge(u64),
    TooSlow,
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
        let mut body = Body::of_pieces(reader.map_ok(Piece::Bytes), len);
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
        let rest = Rest { pieces: Box::pin(pieces), left, given: 0, limit: u64::MAX };
        Body { current: Piece::default(), rest: Some(Box::new(rest)) }
    }

    pub(crate) fn set_limit(&mut self, limit: u64) {
        if self.rest.is_none() && self.current.len() > limit {
            *self = Body::joining(vec![mem::take(&mut self.current)]);
        }
        self.rest.iter_mut().for_each(|rest| rest.limit = limit);
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.rest.is_none() && self.current.len() == 0
    }

    #[inline]
    pub(crate) fn is_in_memory(&self) -> bool {
        matches!((&self.current, &self.rest), (Piece::Bytes(_), None))
    }

    /// All of it, if it is in memory and no longer than `most`.
    #[inline]
    pub(crate) fn take_bytes(&mut self, most: usize) -> Option<Buf> {
        match (&mut self.current, &self.rest) {
            (Piece::Bytes(bytes), None) if bytes.len() <= most => Some(mem::take(bytes)),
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
            let Some(rest) = self.rest.as_mut().filter(|_| self.current.len() == 0) else {
                return Poll::Ready(Ok(()));
            };
            let piece = ready!(rest.poll_piece(cx));
            if rest.left == Some(0) || matches!(piece, Ok(None)) {
                self.rest = None;
            }
            self.current = piece.inspect_err(|error| self.fail(error))?.unwrap_or_default();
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
    fn poll_piece(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Piece>>> {
        // Before the first byte is asked for, so that a client that awaits leave never sends it.
        self.check_limit()?;
        if self.left == Some(0) {
            return Poll::Ready(Ok(None));
        }
        let polled = panic::catch_unwind(AssertUnwindSafe(|| self.pieces.poll_next_unpin(cx)));
        let polled = polled.map_err(|_| io::Error::other("the body's stream panicked"))?;
        let piece = ready!(polled).transpose()?;
        let len = piece.as_ref().map(Piece::len);
        if let Some(left) = &mut self.left {
            *left = len.and_then(|len| left.checked_sub(len)).ok_or_else(|| {
                io::Error::new(io::ErrorKind::InvalidData, "the body is not as long as was said")
            })?;
        }
        self.given += len.unwrap_or(0);
        self.check_limit()?;
        Poll::Ready(Ok(piece))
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
        Body { current, rest: None }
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

impl BodyFault {
    pub fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }

    pub fn status(self) -> StatusCode {
        match self {
            BodyFault::Malformed(_) => StatusCode::BAD_REQUEST,
            BodyFault::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BodyFault::TooSlow => StatusCode::REQUEST_TIMEOUT,
        }
    }
}

impl fmt::Display for BodyFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            BodyFault::Malformed(why) => write!(f, "the body is malformed: {why}"),
            BodyFault::TooLarge(limit) => write!(f, "the body is over the limit of {limit} bytes"),
            BodyFault::TooSlow => f.write_str("the rest of the body did not come in time"),
        }
    }
}

impl std::error::Error for BodyFault {}

impl From<BodyFault> for io::Error {
    fn from(fault: BodyFault) -> Self {
        let kind = match fault {
            BodyFault::Malformed(_) => io::ErrorKind::InvalidData,
            BodyFault::TooLarge(_) => io::ErrorKind::FileTooLarge,
            BodyFault::TooSlow => io::ErrorKind::TimedOut,
        };
        io::Error::new(kind, fault)
    }
}
