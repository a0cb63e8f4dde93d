//! A body that one side writes while another reads it. The reader sets the pace.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::{fmt, io, mem};

use futures_util::Stream;
use lapio::Buf;
use lapio::net::Connection;

use super::{Headers, Part, Piece, Splicer};
use crate::buffers::join;

#[derive(Default)]
struct Pipe {
    /// In one buffer, so that many tiny writes cost no more memory than their bytes.
    data: Buf,
    /// The trailers, which may be none, or why it failed.
    end: Option<io::Result<Headers>>,
    /// Bytes read since the writer last asked.
    taken: usize,
    /// Set only while the reader waits for bytes.
    reader: Option<Waker>,
    writer: Option<Waker>,
    /// Where the reader, which is waiting, would have the next bytes spliced to.
    sink: Option<Rc<dyn Connection>>,
    /// What has gone there, and the reader has yet to hear of.
    spliced: u64,
    /// Whether the reader has ever asked for that.
    would_splice: bool,
    has_ended: bool,
    is_abandoned: bool,
}

/// The writing end. Dropping it before [`end`](Self::end) fails the body.
pub struct Feed(Rc<RefCell<Pipe>>);

pub(super) struct Reader(Rc<RefCell<Pipe>>);

pub(super) fn pipe() -> (Feed, Reader) {
    let pipe = Rc::<RefCell<Pipe>>::default();
    (Feed(pipe.clone()), Reader(pipe))
}

impl Feed {
    pub fn push(&self, bytes: Buf) {
        let mut pipe = self.0.borrow_mut();
        if !(bytes.is_empty() || pipe.has_ended || pipe.is_abandoned) {
            pipe.data = join(mem::take(&mut pipe.data), bytes);
            pipe.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Lets the reader ask for bytes to be spliced. The writer may push them all the same.
    pub(crate) fn splicer(&self) -> Rc<dyn Splicer> {
        self.0.clone()
    }

    pub fn would_splice(&self) -> bool {
        self.0.borrow().would_splice && !self.is_abandoned()
    }

    pub fn sink(&self) -> Option<Rc<dyn Connection>> {
        self.0.borrow().sink.clone()
    }

    pub fn note_spliced(&self, count: usize) {
        let mut pipe = self.0.borrow_mut();
        pipe.spliced += count as u64;
        pipe.taken += count;
        pipe.reader.take().into_iter().for_each(Waker::wake);
    }

    /// The reader gets `end` after the bytes that were pushed.
    /// Only the first call counts.
    pub fn end(&self, end: io::Result<()>) {
        self.close(end.map(|()| Headers::new()));
    }

    /// Ends it well, with trailers unless the list is empty.
    pub fn end_with(&self, trailers: Headers) {
        self.close(Ok(trailers));
    }

    fn close(&self, end: io::Result<Headers>) {
        let mut pipe = self.0.borrow_mut();
        if !mem::replace(&mut pipe.has_ended, true) {
            pipe.end = Some(end);
            pipe.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Has this task woken when the reader takes bytes, begins to wait, or leaves.
    pub fn watch(&self, cx: &Context) {
        match &mut self.0.borrow_mut().writer {
            Some(writer) => writer.clone_from(cx.waker()),
            none => *none = Some(cx.waker().clone()),
        }
    }

    /// Whether the reader is waiting for bytes.
    pub fn is_wanted(&self) -> bool {
        self.0.borrow().reader.is_some()
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.borrow().is_abandoned
    }

    /// The bytes that have been read since the last call.
    pub fn newly_taken(&self) -> usize {
        mem::take(&mut self.0.borrow_mut().taken)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if !self.0.borrow().has_ended {
            self.end(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the body was cut short")));
        }
    }
}

impl Stream for Reader {
    type Item = io::Result<Part>;

    fn poll_next(self: std::pin::Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let mut pipe = self.0.borrow_mut();
        let next = if !pipe.data.is_empty() {
            pipe.taken += pipe.data.len();
            Poll::Ready(Some(Ok(Part::Piece(Piece::Bytes(mem::take(&mut pipe.data))))))
        } else if let Some(end) = pipe.end.take() {
            return Poll::Ready(
                end.map(|it| (!it.is_empty()).then_some(Part::Trailers(it))).transpose(),
            );
        } else if pipe.reader.replace(cx.waker().clone()).is_some() {
            // The writer knows already. It may be this very task, which would never sleep.
            return Poll::Pending;
        } else {
            Poll::Pending
        };
        pipe.writer.take().into_iter().for_each(Waker::wake);
        next
    }
}

impl Splicer for RefCell<Pipe> {
    fn poll_splice(
        &self,
        to: &Rc<dyn Connection>,
        _: u64,
        cx: &mut Context,
    ) -> Poll<io::Result<u64>> {
        let mut pipe = self.borrow_mut();
        pipe.would_splice = true;
        if pipe.spliced > 0 || !pipe.data.is_empty() || pipe.has_ended {
            pipe.sink = None;
            return Poll::Ready(Ok(mem::take(&mut pipe.spliced)));
        }
        pipe.sink = Some(to.clone());
        if pipe.reader.replace(cx.waker().clone()).is_none() {
            pipe.writer.take().into_iter().for_each(Waker::wake);
        }
        Poll::Pending
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut pipe = self.0.borrow_mut();
        (pipe.is_abandoned, pipe.reader, pipe.data) = (true, None, Buf::new());
        pipe.sink = None;
        pipe.writer.take().into_iter().for_each(Waker::wake);
    }
}

/// Writes the body that [`Body::channel`](crate::Body::channel) made with it.
///
/// Dropping it without [`finish`](Self::finish) fails the body, so that a task that panics or gives up
/// never leaves a response that looks whole.
pub struct BodySender(pub(super) Feed);

impl BodySender {
    /// Adds `bytes` once those before them have been taken. It fails with `BrokenPipe` if the body
    /// has been dropped, as it is when the client leaves.
    pub async fn send(&mut self, bytes: impl Into<Buf>) -> io::Result<()> {
        self.wait_for(|pipe| pipe.data.is_empty()).await;
        if self.0.is_abandoned() {
            return Err(io::Error::new(
                io::ErrorKind::BrokenPipe,
                "nobody reads the body any more",
            ));
        }
        self.0.push(bytes.into());
        Ok(())
    }

    /// Waits until the body has been dropped.
    pub async fn closed(&mut self) {
        self.wait_for(|pipe| pipe.is_abandoned).await;
    }

    /// Ends the body.
    pub fn finish(self) {
        self.0.end(Ok(()));
    }

    /// Ends the body with trailers. If its length was declared, name them in a `Trailer` header.
    pub fn finish_with(self, trailers: Headers) {
        self.0.end_with(trailers);
    }

    async fn wait_for(&self, condition: impl Fn(&Pipe) -> bool) {
        poll_fn(|cx| {
            if condition(&self.0.0.borrow()) {
                return Poll::Ready(());
            }
            self.0.watch(cx);
            Poll::Pending
        })
        .await;
    }
}

impl fmt::Debug for BodySender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("BodySender").finish_non_exhaustive()
    }
}
