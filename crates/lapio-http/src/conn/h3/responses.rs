//! Sends responses: each head as soon as it is there, and the bodies in turn.

use std::io;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use http::StatusCode;
use lapio::{Buf, BufMut};

use super::exchange::Reply;
use super::{Quic, Session};
use crate::conn::stream::{Answered, Stage, Task, Upload};
use crate::handler::Handler;
use crate::limits::http2::READING_STREAMS;
use crate::limits::http3::{
    DATAGRAM_BYTES, LEAST_CHUNK_BYTES, LEAST_UNACKNOWLEDGED_BYTES, RUN_DATAGRAMS, RUNS_A_TURN,
};
use crate::limits::{CHUNK_BYTES, COPIED_BYTES};
use crate::message::{Headers, Holding, Piece};
use crate::proto::h3::{Code, send};

const CACHE_LINE_BYTES: usize = 64;

impl<H: Handler> Session<'_, H> {
    /// Sends the heads of the responses whose handlers have finished in their tasks.
    pub(super) fn collect_answers(&mut self, quic: &mut Quic, cx: &mut Context) {
        for index in 0..self.streams.len() {
            let Stage::Handling(Task(task, hints)) = &mut self.streams[index].stage else {
                continue;
            };
            match task.poll_unpin(cx) {
                Poll::Ready(Ok(answered)) => self.send_head(index, answered, quic),
                Poll::Ready(Err(_)) => self.streams[index].abort(Code::Internal, quic),
                Poll::Pending => {
                    for headers in hints.take(cx) {
                        self.send_interim(index, StatusCode::EARLY_HINTS, &headers, quic);
                    }
                }
            }
        }
    }

    /// Tells a client that awaits leave to send its request's body, unless it has its response.
    pub(super) fn send_continue(&mut self, index: usize, quic: &mut Quic) {
        if matches!(self.streams[index].stage, Stage::Handling(_)) {
            self.send_interim(index, StatusCode::CONTINUE, &Headers::new(), quic);
        }
    }

    fn send_interim(
        &mut self,
        index: usize,
        status: StatusCode,
        headers: &Headers,
        quic: &mut Quic,
    ) {
        let mut frame = BufMut::with_capacity(256);
        send::interim(status, headers, &mut frame);
        self.streams[index].queue(self.account.charge(frame.freeze()));
        self.streams[index].flush(quic);
    }

    /// Sends a response's head, and with it a body that is in memory, if there is room.
    #[inline]
    pub(super) fn send_head(&mut self, index: usize, mut answered: Answered, quic: &mut Quic) {
        let resources = &self.server.resources;
        if let Some(last) = answered.request.hints.as_ref().and_then(|hints| hints.finish()) {
            last.iter().for_each(|it| self.send_interim(index, StatusCode::EARLY_HINTS, it, quic));
        }
        let len = answered.settle(self.streams[index].upload(), &resources.waits);
        if self.streams[index].upload().is_some_and(Upload::take_owed_leave) {
            self.send_interim(index, StatusCode::CONTINUE, &Headers::new(), quic);
        }
        let Answered { mut request, began, mut response } = answered;
        let (stream, left) = (&mut self.streams[index], response.body.remaining());
        let whole = response.body.take_bytes(self.account.room(quic, 0).min(CHUNK_BYTES));
        let copied = whole.as_ref().map(|it| it.len()).filter(|&len| len <= COPIED_BYTES);
        let mut frames = BufMut::with_capacity(256 + copied.unwrap_or(0));
        let date = self.date.get_or_insert_with(|| resources.calendar.date());
        send::head(&response, (date, len), &mut frames);
        if let Some(left @ 1..) = left {
            send::data_header(left, &mut frames);
            stream.is_framed = true;
        }
        if let Some(bytes) = whole {
            resources.recorder.record(&request, began, response.status, bytes.len() as u64);
            (stream.stage, stream.reply) = (Stage::Empty, Reply::Ending);
            // A small one is spared the call, and goes before all its equals.
            if copied.is_none() {
                stream.set_urgency(stream.urgency, quic);
            }
            self.queue(index, frames, bytes);
        } else {
            let record = resources.recorder.record_later(&request, began, response.status);
            (stream.stage, stream.share) =
                (Stage::Sending(response.body, record), request.share.take());
            stream.set_urgency(stream.urgency, quic);
            self.queue(index, frames, Buf::new());
        }
        self.streams[index].flush(quic);
        self.server.responder.recycle(request);
    }

    #[inline]
    fn queue(&mut self, index: usize, mut frames: BufMut, mut data: Buf) {
        self.peer.allowance.count_data(data.len(), true);
        if data.len() <= COPIED_BYTES {
            frames.extend_from_slice(&std::mem::take(&mut data));
        }
        prefetch(&data);
        for bytes in [frames.freeze(), data].into_iter().filter(|bytes| !bytes.is_empty()) {
            self.streams[index].queue(self.account.charge(bytes));
        }
    }

    /// Gives the most urgent stream a chunk at a time, and among equals the one that has waited longest.
    pub(super) fn send_bodies(&mut self, quic: &mut Quic, cx: &mut Context) {
        for stream in &mut self.streams {
            stream.is_waiting = false;
            if stream.blocked > 0 {
                stream.flush(quic);
            }
        }
        let (mut unsent, mut runs) = (0, 0);
        while runs < RUNS_A_TURN {
            let (mut blocked, mut readers, mut next) = (0, 0, None);
            for (index, stream) in self.streams.iter().enumerate() {
                blocked += stream.blocked;
                readers +=
                    usize::from(stream.blocked > 0 || stream.stage.holding() != Holding::Nothing);
                if matches!(stream.stage, Stage::Sending(..))
                    && stream.blocked == 0
                    && !stream.is_waiting
                {
                    next = next.into_iter().chain([(stream.urgency, stream.turn, index)]).min();
                }
            }
            let (Some((.., index)), room @ 1..) = (next, self.account.room(quic, blocked)) else {
                return;
            };
            // Nothing tells how much a stream's window will take, so few streams may risk a large chunk.
            let others =
                readers - usize::from(self.streams[index].stage.holding() != Holding::Nothing);
            let is_ample = others < READING_STREAMS && !self.account.is_scarce();
            let most = match is_ample {
                true => room.clamp(LEAST_UNACKNOWLEDGED_BYTES, CHUNK_BYTES),
                false => LEAST_CHUNK_BYTES,
            };
            self.turns += 1;
            self.streams[index].turn = self.turns;
            match self.poll_chunk(index, most, is_ample, cx) {
                Poll::Ready(Ok(len)) => {
                    self.streams[index].flush(quic);
                    unsent += len;
                }
                Poll::Ready(Err(_)) => self.streams[index].abort(Code::Internal, quic),
                Poll::Pending => self.streams[index].is_waiting = true,
            }
            // While the bytes are still in the processor's cache.
            while unsent >= RUN_DATAGRAMS * DATAGRAM_BYTES {
                let has_sent = self.wire.send_run(quic);
                unsent = if has_sent { unsent - RUN_DATAGRAMS * DATAGRAM_BYTES } else { 0 };
                runs += 1;
            }
        }
        cx.waker().wake_by_ref();
    }

    /// Queues a stream's next bytes, at most `most`, and its trailers if they are the last. Says how many.
    fn poll_chunk(
        &mut self,
        index: usize,
        most: usize,
        may_lease: bool,
        cx: &mut Context,
    ) -> Poll<io::Result<usize>> {
        let (budget, stream) = (&self.server.resources.budget, &mut self.streams[index]);
        let Stage::Sending(body, record) = &mut stream.stage else {
            unreachable!("a stream whose head has been sent has its body")
        };
        ready!(body.poll_piece(cx))?;
        let chunk = match body.current() {
            finished if finished.len() == 0 => Buf::new(),
            Piece::Bytes(bytes) => bytes.split_to(most.min(bytes.len())),
            Piece::File(file) => ready!(file.poll_read(cx, most, budget, may_lease))?,
        };
        let len = chunk.len();
        record.bytes += len as u64;
        let mut trailers = None;
        if body.is_finished() {
            trailers = body.trailers_to_send()?;
            (stream.stage, stream.reply) = (Stage::Empty, Reply::Ending);
        }
        let mut frames = BufMut::with_capacity(16);
        if !stream.is_framed && !chunk.is_empty() {
            send::data_header(chunk.len() as u64, &mut frames);
        }
        self.queue(index, frames, chunk);
        if let Some(trailers) = trailers {
            let mut frame = BufMut::with_capacity(256);
            send::trailers(&trailers, &mut frame);
            self.queue(index, frame, Buf::new());
        }
        Poll::Ready(Ok(len))
    }
}

/// QUIC copies a packet's worth at a time, and would wait for memory each time. These reads overlap.
#[inline]
fn prefetch(bytes: &[u8]) {
    std::hint::black_box(bytes.chunks(CACHE_LINE_BYTES).fold(0, |all, line| all | line[0]));
}
