//! What an HTTP/1 client sends while its request is being answered: the body, as the handler asks for
//! it, and then the next request or the end of the stream.

use std::task::{Context, Poll, ready};
use std::{io, mem};

use futures_util::FutureExt;
use lapio::net::{Splice, TcpStream, splice};
use lapio::time::{self, Sleep};
use lapio::{Buf, Op};

use super::low_water::LowWater;
use crate::buffers::join;
use crate::limits::{self, Limits};
use crate::message::{Body, BodyFault, Feed};
use crate::proto::h1::{self, BodyDecoder, Framing, Head};

pub struct Input {
    pub buffered: Buf,
    receiving: Option<Op<Buf>>,
    has_ended: bool,
    upload: Option<Box<Upload>>,
    /// A body has failed, so there is no telling where the next request starts.
    is_lost: bool,
}

struct Upload {
    decoder: BodyDecoder,
    feed: Feed,
    /// The client may be waiting for `100 Continue`.
    awaits_leave: bool,
    /// Runs while the handler waits for the client.
    timer: Option<Sleep>,
    /// What a splice of the body waits for.
    splice: Option<Splice>,
    low_water: LowWater,
}

impl Input {
    pub fn new(buffered: Buf) -> Self {
        Input { buffered, receiving: None, has_ended: false, upload: None, is_lost: false }
    }

    /// Steps over a head, and gives the body behind it.
    #[inline]
    pub fn start_body(&mut self, head: &Head, limits: &Limits) -> Body {
        self.buffered.advance(head.len);
        let len = match head.body {
            Framing::Length(0) => return Body::empty(),
            Framing::Length(len) if len <= limits.body_bytes.min(self.buffered.len() as u64) => {
                return self.buffered.split_to(len as usize).into();
            }
            Framing::Length(len) => Some(len),
            _ => None,
        };
        let (feed, body) = Body::fed(len, limits.body_bytes);
        let awaits_leave = head.expects_continue && self.buffered.is_empty();
        let decoder = BodyDecoder::new(head.body);
        let body = body.with_splicer(feed.splicer());
        let (timer, splice, low_water) = Default::default();
        self.upload =
            Some(Box::new(Upload { decoder, feed, awaits_leave, timer, splice, low_water }));
        body
    }

    /// Adds to what is buffered. False at the end of the stream.
    pub fn poll_more(&mut self, stream: &TcpStream, cx: &mut Context) -> Poll<io::Result<bool>> {
        self.upload.iter_mut().for_each(|upload| upload.low_water.end_wait());
        if !self.has_ended {
            let received =
                ready!(self.receiving.get_or_insert_with(|| stream.recv()).poll_unpin(cx));
            self.receiving = None;
            let received = received?;
            self.has_ended = received.is_empty();
            self.buffered = join(mem::take(&mut self.buffered), received);
        }
        Poll::Ready(Ok(!self.has_ended))
    }

    /// Gives the handler as much of the body as it asks for. An error means that the client has left.
    pub fn feed_body(
        &mut self,
        stream: &TcpStream,
        limits: &Limits,
        cx: &mut Context,
    ) -> io::Result<()> {
        while let Some(upload) = &mut self.upload {
            upload.feed.watch(cx);
            if !(upload.feed.is_wanted() || upload.decoder.is_finished()) {
                upload.timer = None;
                break;
            }
            match upload.pass_on(&mut self.buffered) {
                Err(fault) => self.end_body(Err(fault)),
                Ok(()) if upload.decoder.is_finished() => self.end_body(Ok(())),
                Ok(()) if !upload.feed.is_wanted() => {}
                Ok(()) => {
                    if mem::take(&mut upload.awaits_leave) {
                        // If this fails, so does the receive behind it.
                        drop(stream.send(h1::CONTINUE));
                    }
                    let received = match upload.poll_splice(stream, cx) {
                        Poll::Ready(true) => continue,
                        Poll::Ready(false) => self.poll_more(stream, cx)?,
                        Poll::Pending if matches!(upload.splice, Some(Splice::AwaitsRoom(_))) => {
                            break;
                        }
                        Poll::Pending => Poll::Pending,
                    };
                    match received {
                        Poll::Ready(true) => {}
                        Poll::Ready(false) => return Err(io::ErrorKind::UnexpectedEof.into()),
                        Poll::Pending if self.is_late(limits, cx) => {
                            self.end_body(Err(BodyFault::TooSlow));
                        }
                        Poll::Pending => break,
                    }
                }
            }
        }
        Ok(())
    }

    /// Feeds the body, and watches for the client's FIN, at which it is ready.
    pub fn poll_end(
        &mut self,
        stream: &TcpStream,
        limits: &Limits,
        cx: &mut Context,
    ) -> Poll<io::Result<()>> {
        self.feed_body(stream, limits, cx)?;
        while !self.has_ended {
            // A receive would take what is to be spliced.
            let is_spliced = self.upload.as_ref().is_some_and(|upload| upload.feed.would_splice());
            if is_spliced || self.buffered.len() >= limits::HEAD_BYTES {
                return Poll::Pending;
            }
            ready!(self.poll_more(stream, cx))?;
            self.feed_body(stream, limits, cx)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Whether the client awaits leave to send a body that something still means to read. A response
    /// that starts now must be preceded by that leave.
    #[inline]
    pub fn take_owed_leave(&mut self) -> bool {
        let wanted = self.upload.as_mut().filter(|upload| !upload.feed.is_abandoned());
        wanted.is_some_and(|upload| mem::take(&mut upload.awaits_leave))
    }

    /// Whether the next request may yet be found. Past a body that nobody reads, it is looked for only
    /// where that is cheap and sure: a client that awaits leave may or may not send its body.
    #[inline]
    pub fn may_go_on(&self) -> bool {
        let is_skippable = |upload: &Upload| {
            let left = upload.decoder.remaining();
            !upload.awaits_leave && left.is_some_and(|left| left <= limits::SKIPPED_BODY_BYTES)
        };
        let unread = self.upload.as_deref().filter(|upload| upload.feed.is_abandoned());
        !self.is_lost && unread.is_none_or(is_skippable)
    }

    #[inline]
    pub fn is_within_body(&self) -> bool {
        self.upload.is_some()
    }

    /// After the response: feeds the rest of the body to a reader that has outlived it, for as long
    /// as that keeps reading. Ready when the body has ended, or is no longer read.
    pub fn poll_read_out(
        &mut self,
        stream: &TcpStream,
        limits: &Limits,
        unread_since: &mut Sleep,
        cx: &mut Context,
    ) -> Poll<io::Result<()>> {
        self.feed_body(stream, limits, cx)?;
        if let Some(upload) = self.upload.as_ref().filter(|upload| !upload.feed.is_abandoned()) {
            if upload.feed.newly_taken() > 0 {
                *unread_since = time::sleep(limits.body_timeout);
            }
            ready!(unread_since.poll_unpin(cx));
            self.end_body(Err(BodyFault::TooSlow));
        }
        Poll::Ready(Ok(()))
    }

    /// Discards the rest of a body that nobody reads. False if the client leaves first.
    pub fn poll_skip(&mut self, stream: &TcpStream, cx: &mut Context) -> Poll<io::Result<bool>> {
        while let Some(upload) = &mut self.upload {
            upload.pass_on(&mut self.buffered)?;
            if upload.decoder.is_finished() {
                self.upload = None;
            } else if !ready!(self.poll_more(stream, cx))? {
                return Poll::Ready(Ok(false));
            }
        }
        Poll::Ready(Ok(true))
    }

    /// Returns all that has been received and not used to the stream.
    pub fn put_back(&mut self, stream: &TcpStream) {
        self.receiving = None;
        stream.unread(mem::take(&mut self.buffered));
    }

    fn is_late(&mut self, limits: &Limits, cx: &mut Context) -> bool {
        self.upload.as_mut().is_some_and(|upload| {
            let timer = upload.timer.get_or_insert_with(|| time::sleep(limits.body_timeout));
            timer.poll_unpin(cx).is_ready()
        })
    }

    fn end_body(&mut self, end: Result<(), BodyFault>) {
        self.is_lost = end.is_err();
        let Some(mut upload) = self.upload.take() else { return };
        match end {
            Ok(()) => upload.feed.end_with(upload.decoder.take_trailers().unwrap_or_default()),
            Err(fault) => upload.feed.end(Err(fault.into())),
        }
    }
}

impl Upload {
    /// False if the next bytes must be received, which is also how a failure comes to light.
    fn poll_splice(&mut self, stream: &TcpStream, cx: &mut Context) -> Poll<bool> {
        while let Some((sink, left)) = self.feed.sink().zip(self.decoder.remaining()) {
            if let Some(Splice::AwaitsInput(wait) | Splice::AwaitsRoom(wait)) = &mut self.splice {
                self.low_water.watch(cx);
                let Ok(()) = ready!(wait.poll_unpin(cx)) else { break };
                self.low_water.end_wait();
                self.timer = None;
            }
            let left = left.try_into().unwrap_or(usize::MAX);
            match *self.splice.insert(splice(stream, &*sink, left)) {
                Splice::Moved { count, .. } => {
                    self.decoder.skip(count as u64);
                    self.feed.note_spliced(count);
                    return Poll::Ready(true);
                }
                Splice::Declined => break,
                Splice::AwaitsInput(_) => self.low_water.begin_wait(stream, left),
                Splice::AwaitsRoom(_) => {}
            }
        }
        self.splice = None;
        Poll::Ready(false)
    }

    fn pass_on(&mut self, buffered: &mut Buf) -> Result<(), BodyFault> {
        while let Some(data) = self.decoder.decode(buffered)? {
            self.feed.push(data);
        }
        Ok(())
    }
}
