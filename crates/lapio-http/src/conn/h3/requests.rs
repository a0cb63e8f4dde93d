//! Reads the streams of requests: a head, for which the handler is called, and then a body, as fast as
//! that is taken.

use std::mem;
use std::task::Context;

use bytes::Bytes;
use http::{Method, StatusCode, Version};
use lapio::Buf;
use quinn_proto::{ReadError, StreamId};
use smallvec::SmallVec;

use super::exchange::{Exchange, Intake};
use super::{Quic, Server, Session};
use crate::conn::stream::{Answered, Caller, Stage, Started, Upload};
use crate::handler::Handler;
use crate::limits::http2::FIRST_WINDOW;
use crate::limits::http3::{CONNECTION_WINDOW, PARTIAL_HEAD_BYTES};
use crate::limits::{CHUNK_BYTES, SKIPPED_BODY_BYTES};
use crate::message::{BodyFault, Request};
use crate::proto::h3::{Code, Error, Head, Part, Scope, decode_trailers};
use crate::proto::request::{DEFAULT_URGENCY, Opened};

/// What is taken out of QUIC before the handler asks for it. So heads and small bodies never hold the
/// connection's window.
const READ_AHEAD_BYTES: usize = FIRST_WINDOW as usize;

/// What follows the bytes that have been read from a stream.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    More,
    Wait,
    End,
    Reset,
}

impl<H: Handler> Session<'_, H> {
    pub(super) fn accept(
        &mut self,
        id: StreamId,
        quic: &mut Quic,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let mut stream = Exchange::new(id);
        if self.deadlines.has_gone_away() {
            stream.abort(Code::RequestRejected, quic);
            return Ok(self.peer.allowance.count_reset(self.now)?);
        }
        self.next_index = id.index() + 1;
        // A request that has been given up already never reaches the handler. An event follows.
        let is_wanted = quic.send_stream(id).stopped() == Ok(None);
        self.streams.push(stream);
        if is_wanted {
            self.read(self.streams.len() - 1, quic, cx)?;
        }
        self.streams.pop_if(|stream| stream.is_over());
        Ok(())
    }

    /// Takes what has arrived on a stream, as far as there is room for it.
    pub(super) fn read(
        &mut self,
        index: usize,
        quic: &mut Quic,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let Err(error) = self.read_parts(index, quic, cx) else { return Ok(()) };
        if error.scope == Scope::Connection {
            return Err(error);
        } else if error == Error::HEAD_TOO_LARGE {
            self.streams[index].stop_reading(Code::NoError, quic);
            self.refuse_unread(index, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, quic);
        } else {
            let stream = &mut self.streams[index];
            stream
                .upload()
                .into_iter()
                .for_each(|it| it.feed.end(Err(BodyFault::Malformed(error.reason).into())));
            stream.abort(error.code, quic);
        }
        Ok(self.peer.allowance.count_reset(self.now)?)
    }

    fn read_parts(&mut self, index: usize, quic: &mut Quic, cx: &mut Context) -> Result<(), Error> {
        let mut then = Then::More;
        while then == Then::More {
            let stream = &mut self.streams[index];
            let most = match &stream.intake {
                _ if stream.reader.is_none() => return Ok(()),
                Intake::Body(upload, _) if upload.feed.is_wanted() => CHUNK_BYTES,
                Intake::Body(_, READ_AHEAD_BYTES..) => return Ok(()),
                Intake::Skipped(SKIPPED_BODY_BYTES..) if stream.is_answered() => {
                    stream.stop_reading(Code::NoError, quic);
                    return Ok(());
                }
                Intake::Skipped(SKIPPED_BODY_BYTES..) => return Ok(()),
                _ => READ_AHEAD_BYTES,
            };
            let mut chunks = SmallVec::<[Bytes; 4]>::new();
            then = take_chunks(stream.id, most, &mut chunks, quic);
            let count = chunks.len();
            for (number, input) in chunks.iter_mut().enumerate() {
                let is_last = then == Then::End && number + 1 == count;
                self.take_input(index, input, is_last, quic, cx)?;
            }
        }
        let stream = &mut self.streams[index];
        let awaits_body = matches!(stream.stage, Stage::Handling(_)) && stream.upload().is_some();
        match then {
            Then::End => {
                stream.reader.take().map_or(Ok(()), |reader| reader.finish())?;
                stream.upload().into_iter().for_each(Upload::finish);
                self.decide(index, false, quic, cx);
            }
            Then::Reset if stream.awaits_head() || awaits_body => {
                return Err(Error::stream(Code::RequestIncomplete, "a request was given up"));
            }
            Then::Reset => stream.stop_reading(Code::NoError, quic),
            _ if stream.held_bytes() > 0 => {
                let code =
                    if stream.awaits_head() { Code::RequestRejected } else { Code::ExcessiveLoad };
                if self.streams.iter().map(Exchange::held_bytes).sum::<usize>() > PARTIAL_HEAD_BYTES
                {
                    return Err(Error::stream(code, "too many heads are unfinished"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn take_input(
        &mut self,
        index: usize,
        input: &mut Bytes,
        is_last: bool,
        quic: &mut Quic,
        cx: &mut Context,
    ) -> Result<(), Error> {
        while let Some(reader) = &mut self.streams[index].reader
            && let Some(part) = reader.read(input)?
        {
            let Part::Head(block) = part else {
                self.decide(index, true, quic, cx);
                self.take_body_part(index, part)?;
                continue;
            };
            let mut request = self.server.responder.blank_request();
            let head = reader.decode_head(&block, &mut request, !(is_last && input.is_empty()))?;
            let Opened { has_body, body_len, is_websocket, .. } = head.opened;
            let is_unsized = has_body && body_len.is_none() && !is_websocket;
            if is_unsized && matches!(request.method, Method::GET | Method::HEAD) {
                self.streams[index].intake = Intake::Undecided(request, head);
                self.deadlines.note_undecided(self.now, quic.rtt());
            } else {
                self.start(index, request, head, quic, cx);
            }
        }
        Ok(())
    }

    fn take_body_part(&mut self, index: usize, part: Part) -> Result<(), Error> {
        let stream = &mut self.streams[index];
        match (part, &mut stream.intake) {
            (Part::Data(bytes), Intake::Body(upload, untaken)) => {
                self.peer.allowance.count_data(bytes.len(), false);
                *untaken += bytes.len();
                stream.lately_received = stream.lately_received.saturating_add(bytes.len());
                upload.push(Buf::copy_from_slice(&bytes));
            }
            (Part::Trailers(block), Intake::Body(upload, _)) => {
                upload.trailers = decode_trailers(&block)?;
            }
            (Part::Data(bytes), Intake::Skipped(skipped)) => *skipped += bytes.len() as u64,
            _ => {}
        }
        Ok(())
    }

    /// Calls the handlers of the requests that have been undecided since the last call, or before.
    pub(super) fn decide_overdue(&mut self, quic: &mut Quic, cx: &mut Context) {
        for index in 0..self.streams.len() {
            let stream = &mut self.streams[index];
            if !matches!(stream.intake, Intake::Undecided(..)) {
                continue;
            } else if mem::replace(&mut stream.is_overdue, true) {
                self.decide(index, true, quic, cx);
            } else {
                self.deadlines.note_undecided(self.now, quic.rtt());
            }
        }
    }

    /// Calls the handler of a request that was undecided.
    #[inline]
    fn decide(&mut self, index: usize, has_body: bool, quic: &mut Quic, cx: &mut Context) {
        let intake = &mut self.streams[index].intake;
        if matches!(intake, Intake::Undecided(..))
            && let Intake::Undecided(request, mut head) = mem::replace(intake, Intake::Skipped(0))
        {
            head.opened.has_body = has_body;
            self.start(index, request, head, quic, cx);
        }
    }

    /// Calls the handler.
    #[inline]
    fn start(
        &mut self,
        index: usize,
        request: Box<Request>,
        Head { opened, urgency }: Head,
        quic: &mut Quic,
        cx: &mut Context,
    ) {
        self.peer.allowance.count_request();
        self.deadlines.note_request();
        let stream = &mut self.streams[index];
        (stream.stalled, stream.intake) = (Default::default(), Intake::Skipped(0));
        if urgency != DEFAULT_URGENCY {
            stream.set_urgency(urgency, quic);
        }
        let Server { responder, spares, resources, .. } = self.server;
        let caller =
            Caller { responder, spares, resources, client: &self.client, state: &self.state };
        match caller.start(request, opened, |it| stream.intake = Intake::Body(it, 0), cx) {
            Started::Answered(answered) => self.send_head(index, answered, quic),
            Started::Waiting(task) => stream.stage = Stage::Handling(task),
        }
    }

    /// Answers a stream whose head cannot be read.
    pub(super) fn refuse_unread(&mut self, index: usize, status: StatusCode, quic: &mut Quic) {
        let resources = &self.server.resources;
        let mut request = self.server.responder.blank_request();
        self.client.sign(&mut request, &resources.waits);
        request.method = Method::from_bytes(b"-").expect("it is a token");
        (request.target, request.version) = ("-".into(), Version::HTTP_3);
        let began = resources.recorder.begin();
        self.send_head(index, Answered { request, began, response: status.into() }, quic);
    }

    /// Reads more of the bodies that handlers have taken from, and skips those that they have dropped.
    pub(super) fn follow_uploads(
        &mut self,
        quic: &mut Quic,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let mut large = 0;
        for index in 0..self.streams.len() {
            let stream = &mut self.streams[index];
            if stream.reader.is_none() {
                continue;
            }
            match &mut stream.intake {
                Intake::Body(upload, _) if upload.feed.is_abandoned() => {
                    stream.intake = Intake::Skipped(0);
                }
                Intake::Body(upload, untaken) => {
                    upload.feed.watch(cx);
                    *untaken -= upload.feed.newly_taken();
                    if upload.feed.is_wanted() && upload.take_owed_leave() {
                        self.send_continue(index, quic);
                    }
                }
                Intake::Skipped(SKIPPED_BODY_BYTES..) => {}
                _ => continue,
            }
            self.read(index, quic, cx)?;
            let stream = &self.streams[index];
            let is_piling_up = matches!(
                stream.intake,
                Intake::Body(_, READ_AHEAD_BYTES..) | Intake::Skipped(SKIPPED_BODY_BYTES..)
            );
            // One that is read as it comes needs the window too, to fill a long path.
            let is_fast = stream.lately_received >= CONNECTION_WINDOW as usize / 2;
            large += usize::from((is_piling_up || is_fast) && stream.reader.is_some());
        }
        self.account.make_room_for(large, quic);
        Ok(())
    }
}

/// Adds up to `most` bytes to `taken`.
#[inline]
fn take_chunks(
    id: StreamId,
    mut most: usize,
    taken: &mut SmallVec<[Bytes; 4]>,
    quic: &mut Quic,
) -> Then {
    let mut stream = quic.recv_stream(id);
    let Ok(mut chunks) = stream.read(true) else { return Then::Reset };
    while most > 0 {
        match chunks.next(most) {
            Ok(Some(chunk)) => {
                most -= chunk.bytes.len();
                taken.push(chunk.bytes);
            }
            Ok(None) => return Then::End,
            Err(ReadError::Blocked) => return Then::Wait,
            Err(ReadError::Reset(_)) => return Then::Reset,
        }
    }
    Then::More
}
