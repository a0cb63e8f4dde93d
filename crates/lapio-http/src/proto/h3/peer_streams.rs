//! A client's unidirectional streams: the control stream, QPACK's two, and those of unknown types
//! (RFC 9114, section 6.2).

use std::time::Instant;

use bytes::{Buf, Bytes};

use super::frame::{self, Payload, read_varint, setting};
use super::{Code, Error};
use crate::limits::http3::CONTROL_FRAME_BYTES;
use crate::proto::allowance::Allowance;
use crate::proto::request::urgency;

const PUSH_STREAM: u64 = 1;
const ENCODER_STREAM: u64 = 2;
const DECODER_STREAM: u64 = 3;

/// The one instruction that an encoder can give while no table is allowed.
const SET_NO_CAPACITY: u8 = 0x20;

const MALFORMED: Error = Error::connection(Code::Frame, "a control frame is malformed");

/// What the caller is to act on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice {
    /// The stream is of an unknown type, and has been forgotten. Stop it with
    /// [`Code::StreamCreation`], and pass on nothing more of it.
    Unwanted,
    /// A request's urgency has changed. Its stream may have closed, or be yet to open.
    Priority { stream: u64, urgency: u8 },
}

/// Every error is one of the connection.
pub struct PeerStreams {
    /// The connection's. The caller counts its requests, data and resets in it.
    pub allowance: Allowance,
    /// The id of the stream of each type that has been opened, indexed by the type.
    ids: [Option<u64>; 4],
    /// Streams whose type has come in part. QUIC's limit on open streams bounds them.
    untyped: Vec<(u64, Vec<u8>)>,
    control: frame::Reader,
    has_settings: bool,
    /// The first may only grow, and the second only shrink.
    max_push_id: u64,
    goaway_id: u64,
    /// The bytes so far of an instruction on the decoder stream.
    instruction_len: u8,
}

impl PeerStreams {
    pub fn new(now: Instant) -> Self {
        PeerStreams {
            allowance: Allowance::new(now),
            ids: [None; 4],
            untyped: Vec::new(),
            control: frame::Reader::default(),
            has_settings: false,
            max_push_id: 0,
            goaway_id: u64::MAX,
            instruction_len: 0,
        }
    }

    /// Reads the bytes of stream `id` up to the next notice. `None` once `input` is used up.
    pub fn read(
        &mut self,
        id: u64,
        input: &mut Bytes,
        now: Instant,
    ) -> Result<Option<Notice>, Error> {
        let kind = match self.ids.iter().position(|&known| known == Some(id)) {
            Some(kind) => kind as u64,
            None => match self.read_type(id, input, now)? {
                Some(kind) => kind,
                None => return Ok(None),
            },
        };
        match kind {
            frame::CONTROL_STREAM => return self.read_control(input, now),
            ENCODER_STREAM | DECODER_STREAM => {}
            _ => return Ok(Some(Notice::Unwanted)),
        }
        while let Ok(byte) = input.try_get_u8() {
            if self.instruction_len == 0 || kind == ENCODER_STREAM {
                self.allowance.count_overhead(now)?;
            }
            if kind == DECODER_STREAM {
                self.read_decoder_byte(byte)?;
            } else if byte != SET_NO_CAPACITY {
                return Err(Error::connection(Code::EncoderStream, "there is no dynamic table"));
            }
        }
        Ok(None)
    }

    /// Notes that stream `id` has ended, or has been reset.
    pub fn close(&mut self, id: u64, now: Instant) -> Result<(), Error> {
        if self.ids.contains(&Some(id)) {
            return Err(Error::connection(Code::ClosedCriticalStream, "a critical stream closed"));
        }
        self.untyped.retain(|(other, _)| *other != id);
        Ok(self.allowance.count_overhead(now)?)
    }

    fn read_type(
        &mut self,
        id: u64,
        input: &mut Bytes,
        now: Instant,
    ) -> Result<Option<u64>, Error> {
        let place = self.untyped.iter().position(|(other, _)| *other == id);
        let mut held = place.map_or_else(Vec::new, |place| self.untyped.swap_remove(place).1);
        let Some(kind) = frame::read_across(&mut held, input, read_varint) else {
            self.untyped.push((id, held));
            return Ok(None);
        };
        self.allowance.count_overhead(now)?;
        if kind == PUSH_STREAM {
            return Err(Error::connection(Code::StreamCreation, "a client cannot push"));
        }
        if kind <= DECODER_STREAM && self.ids[kind as usize].replace(id).is_some() {
            return Err(Error::connection(Code::StreamCreation, "a critical stream opened twice"));
        }
        Ok(Some(kind))
    }

    /// With nothing in the table to acknowledge, a decoder can only say that it has given up a stream.
    fn read_decoder_byte(&mut self, byte: u8) -> Result<(), Error> {
        self.instruction_len = match (self.instruction_len, byte) {
            (0, 0x40..0x7f) | (1.., ..0x80) => 0,
            // A stream's id has 62 bits, which take at most nine further bytes.
            (0, 0x7f) | (1..9, _) => self.instruction_len + 1,
            _ => return Err(Error::connection(Code::DecoderStream, "there is no dynamic table")),
        };
        Ok(())
    }

    fn read_control(&mut self, input: &mut Bytes, now: Instant) -> Result<Option<Notice>, Error> {
        while let Some((kind, payload)) = self.control.read(input, |kind, len| {
            let payload = admit(kind, len, self.has_settings)?;
            self.has_settings = true;
            self.allowance.count_long_overhead(len, now)?;
            Ok(payload)
        })? {
            if let Some(notice) = self.on_frame(kind, &payload)? {
                return Ok(Some(notice));
            }
        }
        Ok(None)
    }

    fn on_frame(&mut self, kind: u64, mut payload: &[u8]) -> Result<Option<Notice>, Error> {
        if kind == frame::SETTINGS {
            return check_settings(payload).map(|()| None);
        }
        let id = read_varint(&mut payload).ok_or(MALFORMED)?;
        match kind {
            frame::PRIORITY_UPDATE if id.is_multiple_of(4) => {
                return Ok(Some(Notice::Priority { stream: id, urgency: urgency(payload) }));
            }
            frame::GOAWAY | frame::MAX_PUSH_ID | frame::CANCEL_PUSH if !payload.is_empty() => {
                return Err(MALFORMED);
            }
            // These two are about pushes, and this server makes none.
            frame::GOAWAY if id <= self.goaway_id => self.goaway_id = id,
            frame::MAX_PUSH_ID if id >= self.max_push_id => self.max_push_id = id,
            _ => return Err(Error::connection(Code::Id, "a control frame has an impossible id")),
        }
        Ok(None)
    }
}

/// Whether a frame may come on the control stream now.
fn admit(kind: u64, len: u64, has_settings: bool) -> Result<Payload, Error> {
    use frame::{
        CANCEL_PUSH, GOAWAY, MAX_PUSH_ID, PRIORITY_UPDATE, PUSH_PRIORITY_UPDATE, SETTINGS,
    };
    match (kind, has_settings) {
        (SETTINGS, false)
        | (CANCEL_PUSH | GOAWAY | MAX_PUSH_ID | PRIORITY_UPDATE | PUSH_PRIORITY_UPDATE, true) => {
            let too_long = Error::connection(Code::ExcessiveLoad, "a control frame is too long");
            (len <= CONTROL_FRAME_BYTES).then_some(Payload::Whole).ok_or(too_long)
        }
        (_, false) => Err(Error::connection(Code::MissingSettings, "settings must come first")),
        _ if frame::is_known(kind) => {
            Err(Error::connection(Code::FrameUnexpected, "a frame has no place among controls"))
        }
        _ => Ok(Payload::Skipped),
    }
}

/// None changes what the server does, as it uses no table and pushes nothing.
fn check_settings(mut payload: &[u8]) -> Result<(), Error> {
    // The bits of those that HTTP/2 had and HTTP/3 forbids, and then of each that has been given.
    let mut refused: u64 = 0b11_1101;
    while !payload.is_empty() {
        let id = read_varint(&mut payload).ok_or(MALFORMED)?;
        let value = read_varint(&mut payload).ok_or(MALFORMED)?;
        let bit = if id < 64 { 1 << id } else { 0 };
        if refused & bit != 0 || (id == setting::ENABLE_CONNECT_PROTOCOL && value > 1) {
            return Err(Error::connection(Code::Settings, "a setting is repeated or not allowed"));
        }
        refused |= bit;
    }
    Ok(())
}
