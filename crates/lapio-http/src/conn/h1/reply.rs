//! Sends an HTTP/1 response, joining all that is ready into one system call.

use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use http::{StatusCode, Version};
use lapio::{Buf, time};

use super::probe::{LEADING_ZEROS, Probe};
use super::{End, Session};
use crate::conn::record::Recorder;
use crate::conn::stopping;
use crate::limits;
use crate::message::{Body, FileRange, OpenFile, Piece, Request, Response};
use crate::proto::h1::{self, Framing, Head, Persistence};

/// Records a response when dropped, so also one that was cut short.
struct Progress<'a> {
    recorder: &'a Recorder,
    request: &'a Request,
    began: Option<Instant>,
    status: StatusCode,
    sent: u64,
    /// Bytes of the body that wait for the next send.
    gathered: u64,
}

impl Session<'_> {
    /// Gives `None` if another request has begun to arrive.
    pub(super) async fn reply(
        &mut self,
        request: &mut Request,
        head: &Head,
        began: Option<Instant>,
        mut response: Response,
    ) -> io::Result<Option<End>> {
        request.body = Body::empty();
        stopping::end_idle_events(request, &mut response, &self.resources.waits);
        let framing = response.has_content().then(|| match response.body.remaining() {
            Some(len) if response.body.is_in_memory() => Framing::Length(len),
            Some(len) if !needs_chunks(request, &response) => Framing::Length(len),
            _ if request.version == Version::HTTP_10 => Framing::UntilClose,
            _ => Framing::Chunked,
        });
        let has_body = framing.is_some() && !request.is_head();
        if !has_body {
            response.body = Body::empty();
        }
        let keeps_alive = head.keep_alive
            && framing != Some(Framing::UntilClose)
            && self.input.may_go_on()
            && !(self.resources.waits.is_stopping() || self.client.refusal.is_some());
        let persistence = match (keeps_alive, request.version) {
            _ if response.on_upgrade.is_some() => Persistence::Upgraded,
            (false, _) => Persistence::Closed,
            (true, Version::HTTP_10) => Persistence::KeptAloud,
            (true, _) => Persistence::Kept,
        };
        if persistence != Persistence::Closed {
            self.socket.disable_nagle();
        }
        self.client.announce_http3(request, &mut response);
        self.write_head(&response, framing, persistence);

        let (recorder, status) = (&*self.resources.recorder, response.status);
        let mut progress = Progress { recorder, request, began, status, sent: 0, gathered: 0 };
        if let Some(bytes) = response.body.take_bytes(limits::JOINED_BYTES) {
            progress.gathered = bytes.len() as u64;
            self.output.push(bytes);
        } else {
            let is_chunked = framing == Some(Framing::Chunked);
            self.send_body(&mut response.body, is_chunked, &mut progress).await?;
        }
        progress.sent += progress.gathered;
        drop(progress);

        if let Some(take_over) = response.on_upgrade {
            return self.flush().await.map(|()| Some(End::Upgraded(take_over)));
        }
        let is_in_step = !self.input.is_within_body() || Box::pin(self.end_body()).await?;
        if !(keeps_alive && is_in_step && self.input.may_go_on()) {
            return self.close().await.map(Some);
        }
        let is_due = self.input.buffered.is_empty() || self.output.len() >= limits::JOINED_BYTES;
        if is_due && !self.output.try_defer(&self.socket.stream) {
            self.flush().await?;
        }
        Ok(self.input.buffered.is_empty().then_some(End::Idle))
    }

    #[inline]
    pub(super) fn write_head(
        &mut self,
        response: &Response,
        framing: Option<Framing>,
        persistence: Persistence,
    ) {
        let copied = match framing {
            Some(Framing::Length(len)) if len <= limits::COPIED_BYTES as u64 => len as usize,
            _ => 0,
        };
        let text = self.output.text(512 + copied);
        if self.input.take_owed_leave() {
            text.extend_from_slice(h1::CONTINUE);
        }
        h1::write_head(response, &self.resources.calendar.date(), framing, persistence, text);
        if let ahead @ 1.. = std::mem::take(&mut self.sent_ahead) {
            text.copy_within(ahead.., 0);
            text.truncate(text.len() - ahead);
        }
    }

    /// Reaches the end of a request's body that outlasts the response, and says whether it could.
    async fn end_body(&mut self) -> io::Result<bool> {
        if !self.input.may_go_on() {
            return Ok(false);
        }
        self.flush().await?;
        let (input, stream, limits) =
            (&mut self.input, &self.socket.stream, &self.resources.limits);
        let mut timer = time::sleep(limits.body_timeout);
        poll_fn(|cx| input.poll_read_out(stream, limits, &mut timer, cx)).await?;
        if !input.may_go_on() {
            return Ok(false);
        }
        let skipping = poll_fn(|cx| input.poll_skip(stream, cx));
        self.resources.waits.heads.limit(skipping).await.unwrap_or(Ok(false))
    }

    async fn send_body(
        &mut self,
        body: &mut Body,
        is_chunked: bool,
        progress: &mut Progress<'_>,
    ) -> io::Result<()> {
        loop {
            match poll_fn(|cx| Poll::Ready(body.poll_piece(cx))).await {
                Poll::Ready(found) => found?,
                Poll::Pending => {
                    self.socket.disable_nagle();
                    self.flush_body(progress).await?;
                    if body.may_splice() && !(is_chunked || self.client.is_encrypted) {
                        Box::pin(self.splice_body(body, progress)).await?;
                    }
                    let poll = |cx: &mut Context| body.poll_piece(cx);
                    let mut probe = Probe::new(if is_chunked { LEADING_ZEROS } else { b"" });
                    self.wait_for_source(&mut probe, None, poll).await??;
                }
            }
            match body.current() {
                finished if finished.len() == 0 => break,
                Piece::Bytes(bytes) => {
                    // In parts, so that a stalled reader leaves no large copy in the TLS layer.
                    let part = bytes.split_to(bytes.len().min(self.resources.budget.part_bytes()));
                    self.send_bytes(part, is_chunked, progress).await?;
                }
                Piece::File(file) => self.send_file(file, is_chunked, progress).await?,
            }
        }
        if is_chunked {
            h1::write_last_chunk(body.trailers_to_send()?.as_ref(), self.output.text(512));
        }
        Ok(())
    }

    /// Has the body go straight from its socket to this one, for as long as it can.
    async fn splice_body(
        &mut self,
        body: &mut Body,
        progress: &mut Progress<'_>,
    ) -> io::Result<()> {
        let (to, mut probe) = (Rc::new(self.socket.stream.clone()) as _, Probe::new(b""));
        while let moved @ 1.. =
            self.wait_for_source(&mut probe, None, |cx| body.poll_splice(&to, cx)).await??
        {
            progress.sent += moved;
        }
        Ok(())
    }

    async fn send_bytes(
        &mut self,
        bytes: Buf,
        is_chunked: bool,
        progress: &mut Progress<'_>,
    ) -> io::Result<()> {
        progress.gathered += bytes.len() as u64;
        if is_chunked {
            h1::write_chunk_size(bytes.len(), self.output.text(512));
        }
        self.output.push(bytes);
        if is_chunked {
            self.output.push("\r\n".into());
        }
        if self.output.len() >= limits::JOINED_BYTES.min(self.resources.budget.batch_bytes()) {
            self.socket.disable_nagle();
            self.flush_body(progress).await?;
        }
        Ok(())
    }

    async fn flush_body(&mut self, progress: &mut Progress<'_>) -> io::Result<()> {
        self.flush().await?;
        progress.sent += std::mem::take(&mut progress.gathered);
        Ok(())
    }

    async fn send_file(
        &mut self,
        file: &mut FileRange,
        is_chunked: bool,
        progress: &mut Progress<'_>,
    ) -> io::Result<()> {
        let (is_plain, budget) =
            (!(self.client.is_encrypted || is_chunked), &self.resources.budget);
        // The turn in which it last waited, and how much was left then.
        let (mut turn, mut left) = (lapio::runtime::turn(), file.len());
        while file.len() > 0 {
            // Reading and hashing for a fast client must not keep the loop from the others. A
            // snapshot needs neither, and is a tenth cheaper if it is left to fill its socket.
            if turn == lapio::runtime::turn()
                && left - file.len() >= limits::BYTES_IN_A_TURN
                && !file.is_from_snapshot()
            {
                lapio::task::yield_now().await;
            }
            if turn != lapio::runtime::turn() {
                (turn, left) = (lapio::runtime::turn(), file.len());
            }
            if is_plain && let Some(range) = file.take_uncopied() {
                self.send_uncopied(&file.source, range, progress).await?;
            } else {
                let chunk = poll_fn(|cx| file.poll_read(cx, usize::MAX, budget, true)).await?;
                self.send_bytes(chunk, is_chunked, progress).await?;
            }
        }
        Ok(())
    }

    async fn send_uncopied(
        &mut self,
        source: &OpenFile,
        range: Range<u64>,
        progress: &mut Progress<'_>,
    ) -> io::Result<()> {
        let (stream, len) = (&self.socket.stream, range.end - range.start);
        let done = lapio::batch(|| {
            // If this fails, so does the send behind it.
            drop(self.output.send(stream));
            stream.send_file(&source.file, range.start, len)
        });
        done.await?;
        progress.sent += std::mem::take(&mut progress.gathered) + len;
        Ok(())
    }
}

/// Only chunks can be followed by trailers.
fn needs_chunks(request: &Request, response: &Response) -> bool {
    (response.body.trailers().is_some() || response.headers.get("trailer").is_some())
        && request.version == Version::HTTP_11
        && !request.is_head()
}

impl Drop for Progress<'_> {
    #[inline]
    fn drop(&mut self) {
        self.recorder.record(self.request, self.began, self.status, self.sent);
    }
}
