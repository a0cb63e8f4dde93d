//! What a client sends on a request's stream: a head, data, and perhaps trailers (RFC 9114, section 4.1).

use bytes::Bytes;
use http::Version;

use super::frame::{self, Payload};
use super::{Code, Error};
use crate::limits::http3::{BLOCK_BYTES, OVERHEAD_FRAME_BYTES, STREAM_OVERHEAD_BYTES};
use crate::message::{Headers, Request};
use crate::proto::qpack;
use crate::proto::request::{Builder, Opened, is_trailer};

const OUT_OF_ORDER: Error =
    Error::connection(Code::FrameUnexpected, "a frame has no place in a request");
const WRONG_LENGTH: Error = Error::stream(Code::Message, "the body is not as long as was declared");
const BAD_TRAILERS: Error = Error::stream(Code::Message, "the trailers are malformed or too large");

#[derive(Debug, PartialEq)]
pub enum Part {
    /// For [`RequestStream::decode_head`].
    Head(Bytes),
    /// Never empty.
    Data(Bytes),
    /// For [`decode_trailers`].
    Trailers(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub opened: Opened,
    /// From 0, the most urgent, to 7.
    pub urgency: u8,
}

#[derive(Default)]
pub struct RequestStream {
    frames: frame::Reader,
    message: Message,
}

#[derive(Default)]
struct Message {
    stage: Stage,
    /// What `content-length` says is still to be announced by `DATA` frames.
    expected: Option<u64>,
    /// The cost of the frames that carried nothing, less what data has earned since.
    overhead: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Head,
    Body,
    /// The data of an extended `CONNECT`, which has no trailers.
    Tunnel,
    Ended,
}

impl RequestStream {
    /// Takes the next part from `input`. `None` once that is used up. After an error, call nothing more.
    #[inline]
    pub fn read(&mut self, input: &mut Bytes) -> Result<Option<Part>, Error> {
        let read = self.frames.read(input, |kind, len| self.message.admit(kind, len))?;
        Ok(read.map(|(kind, bytes)| match (kind, self.message.stage) {
            (frame::DATA, _) => Part::Data(bytes),
            (_, Stage::Head) => {
                self.message.stage = Stage::Body;
                Part::Head(bytes)
            }
            _ => Part::Trailers(bytes),
        }))
    }

    /// Fills in `request`, and holds the data that is read from now on to the length that it declares.
    /// `has_body` is false if the stream is known to end with no data.
    #[inline]
    pub fn decode_head(
        &mut self,
        block: &[u8],
        request: &mut Request,
        has_body: bool,
    ) -> Result<Head, Error> {
        let mut builder = Builder::new(request, Version::HTTP_3);
        qpack::decode(block, |name, value, size| builder.add(name, value, size))?;
        let urgency = builder.urgency;
        let opened = builder.finish(has_body);
        let opened = opened.ok_or(Error::stream(Code::Message, "the head is malformed"))?;
        self.message.expected = opened.body_len.filter(|_| opened.refusal.is_none());
        if opened.is_websocket {
            self.message.stage = Stage::Tunnel;
        }
        Ok(Head { opened, urgency })
    }

    /// What it keeps of a head, or of trailers, that has come in part.
    pub fn held_bytes(&self) -> usize {
        self.frames.held_bytes()
    }

    /// Checks that the stream may end here.
    #[inline]
    pub fn finish(&self) -> Result<(), Error> {
        if !self.frames.is_between_frames() {
            Err(Error::connection(Code::Frame, "a stream ended within a frame"))
        } else if self.message.stage == Stage::Head {
            Err(Error::stream(Code::RequestIncomplete, "a stream ended before its request"))
        } else {
            self.message.check_whole()
        }
    }
}

impl Message {
    #[inline]
    fn admit(&mut self, kind: u64, len: u64) -> Result<Payload, Error> {
        let fits = len <= BLOCK_BYTES as u64;
        match (kind, self.stage) {
            (frame::HEADERS, Stage::Head) => {
                fits.then_some(Payload::Whole).ok_or(Error::HEAD_TOO_LARGE)
            }
            (frame::HEADERS, Stage::Body) => {
                self.check_whole()?;
                self.stage = Stage::Ended;
                fits.then_some(Payload::Whole).ok_or(BAD_TRAILERS)
            }
            (frame::DATA, Stage::Body | Stage::Tunnel) if len == 0 => self.skip(0),
            (frame::DATA, Stage::Body | Stage::Tunnel) => {
                if let Some(expected) = &mut self.expected {
                    *expected = expected.checked_sub(len).ok_or(WRONG_LENGTH)?;
                }
                // However small it is, it pays for an empty or a reserved frame beside it.
                let earned = len.max(2 * OVERHEAD_FRAME_BYTES);
                self.overhead = u64::from(self.overhead).saturating_sub(earned) as u32;
                Ok(Payload::AsItComes)
            }
            _ if frame::is_known(kind) => Err(OUT_OF_ORDER),
            _ => self.skip(len),
        }
    }

    fn skip(&mut self, len: u64) -> Result<Payload, Error> {
        let overhead = u64::from(self.overhead) + OVERHEAD_FRAME_BYTES + len;
        if overhead > STREAM_OVERHEAD_BYTES {
            return Err(Error::stream(Code::ExcessiveLoad, "too many frames carry no data"));
        }
        self.overhead = overhead as u32;
        Ok(Payload::Skipped)
    }

    #[inline]
    fn check_whole(&self) -> Result<(), Error> {
        if self.expected.unwrap_or(0) == 0 { Ok(()) } else { Err(WRONG_LENGTH) }
    }
}

pub fn decode_trailers(block: &[u8]) -> Result<Headers, Error> {
    let (mut trailers, mut are_sound) = (Headers::new(), true);
    qpack::decode(block, |name, value, size| {
        are_sound &= is_trailer(name, value, size);
        if are_sound {
            trailers.push_checked(name, value);
        }
    })?;
    are_sound.then_some(trailers).ok_or(BAD_TRAILERS)
}
