//! Moves the bodies of a connection's streams: responses in turn, and requests as they are read.

use std::io;
use std::task::{Context, Poll, ready};

use lapio::Buf;

use super::{Batch, Session};
use crate::conn::stream::Stage;
use crate::handler::Handler;
use crate::limits::CHUNK_BYTES;
use crate::limits::http2::{READING_STREAMS, UNSENT_BYTES};
use crate::message::{Headers, Holding, Piece};
use crate::proto::h2::Code;

enum Then {
    More,
    End,
    Trailers(Headers),
}

impl<H: Handler> Session<'_, H> {
    pub(super) fn send_bodies(&mut self, batch: &mut Batch, cx: &mut Context) {
        for index in 0..self.protocol.streams().len() {
            let is_shut = self.protocol.window(index) == 0;
            let exchange = &mut self.protocol.streams()[index].value;
            exchange.is_waiting = false;
            // There is one floor buffer for the connection, so only a stream that can send may have it.
            if is_shut && exchange.stage.holding() == Holding::Floor {
                exchange.stage.shed();
            }
        }
        while batch.data_room() > 0
            && let Some(index) = self.protocol.next_to_send(|exchange| !exchange.is_waiting)
        {
            let most = batch.data_room().min(self.protocol.window(index));
            match self.poll_chunk(index, most, cx) {
                Poll::Ready(Ok((chunk, Then::More))) => self.send_data(index, chunk, false, batch),
                Poll::Ready(Ok((chunk, Then::End))) => self.send_data(index, chunk, true, batch),
                Poll::Ready(Ok((chunk, Then::Trailers(trailers)))) => {
                    if !chunk.is_empty() {
                        self.send_data(index, chunk, false, batch);
                    }
                    self.protocol.send_trailers(index, &trailers, batch.frames());
                }
                Poll::Ready(Err(_)) => self.protocol.reset(index, Code::Internal, batch.frames()),
                Poll::Pending => self.protocol.streams()[index].value.is_waiting = true,
            }
        }
    }

    /// A stream's next bytes, at most `most`, and what follows them.
    fn poll_chunk(
        &mut self,
        index: usize,
        most: usize,
        cx: &mut Context,
    ) -> Poll<io::Result<(Buf, Then)>> {
        let (mut leased, mut floor_is_taken) = (0, false);
        for (_, other) in self.protocol.streams().iter().enumerate().filter(|&(at, _)| at != index)
        {
            leased += usize::from(other.value.stage.holding() == Holding::Leased);
            floor_is_taken |= other.value.stage.holding() == Holding::Floor;
        }
        let (budget, exchange) =
            (&self.resources.budget, &mut self.protocol.streams()[index].value);
        let Stage::Sending(body, record) = &mut exchange.stage else {
            unreachable!("a stream whose head has been sent has its body")
        };
        ready!(body.poll_piece(cx))?;
        let chunk = match body.current() {
            finished if finished.len() == 0 => Buf::new(),
            Piece::Bytes(bytes) => bytes.split_to(most.min(bytes.len())),
            Piece::File(file) => {
                let may_lease = leased < READING_STREAMS && budget.batch_bytes() == CHUNK_BYTES;
                if floor_is_taken && !may_lease && file.holding() == Holding::Nothing {
                    // When that buffer has been sent, the connection makes another pass.
                    return Poll::Pending;
                }
                ready!(file.poll_read(cx, most, budget, may_lease))?
            }
        };
        record.bytes += chunk.len() as u64;
        if body.is_finished() {
            let then = body.trailers_to_send()?.map_or(Then::End, Then::Trailers);
            (exchange.stage, exchange.share) = (Stage::Empty, None);
            return Poll::Ready(Ok((chunk, then)));
        } else if record.bytes >= UNSENT_BYTES as u64 && !self.has_limited_unsent {
            self.has_limited_unsent = true;
            // Where there is no such option, a response waits behind more of the ones before it.
            let _ = self.stream.set_unsent_limit(UNSENT_BYTES);
        }
        Poll::Ready(Ok((chunk, Then::More)))
    }

    #[inline]
    pub(super) fn send_data(
        &mut self,
        index: usize,
        mut bytes: Buf,
        is_last: bool,
        batch: &mut Batch,
    ) {
        for (header, len) in self.protocol.frame_data(index, bytes.len(), is_last) {
            batch.frames().extend_from_slice(&header);
            let part = bytes.split_to(len);
            if batch.room < CHUNK_BYTES {
                // A slice would keep its whole chunk alive, and there is no budget to pay for that.
                batch.frames().extend_from_slice(&part);
            } else {
                batch.output.push(part);
            }
        }
        self.protocol.note_sent(index, is_last, batch.frames());
    }

    /// Lets clients send more of the bodies that handlers are reading.
    pub(super) fn follow_uploads(&mut self, batch: &mut Batch, cx: &mut Context) {
        for index in (0..self.protocol.streams().len()).rev() {
            let slot = &mut self.protocol.streams()[index].value.upload;
            let Some(upload) = slot else { continue };
            if upload.feed.is_abandoned() {
                *slot = None;
                self.protocol.discard_upload(index, batch.frames());
                continue;
            }
            upload.feed.watch(cx);
            let (taken, is_wanted) = (upload.feed.newly_taken(), upload.feed.is_wanted());
            if is_wanted && upload.take_owed_leave() {
                self.protocol.send_continue(index, batch.frames());
            }
            if is_wanted || taken > 0 {
                self.protocol.consumed(index, taken, batch.frames());
            }
        }
    }
}

impl Batch {
    /// How much data one stream may add. While there is a budget, a whole chunk may overfill the
    /// batch, so that no stream is left holding the rest of one.
    #[inline]
    pub(super) fn data_room(&self) -> usize {
        match self.room_left() {
            _ if !self.takes_data => 0,
            1.. if self.room == CHUNK_BYTES => CHUNK_BYTES,
            left => left,
        }
    }
}
