//! The layout of frames (RFC 9113, sections 4 and 6).

use lapio::BufMut;

use super::Fault;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEADER_BYTES: usize = 9;
/// Every peer accepts this size, and larger frames would only let one stream hold up the others.
pub const LARGEST_PAYLOAD: usize = 16_384;
pub const INITIAL_WINDOW: u32 = 65_535;
pub const LAST_STREAM_ID: u32 = u32::MAX >> 1;
/// The ping that follows the first `GOAWAY` of a graceful stop.
pub const STOP_PING: &[u8] = b"stopping";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;
/// RFC 9218.
pub const PRIORITY_UPDATE: u8 = 0x10;

pub mod flag {
    pub const ACK: u8 = 1;
    pub const END_STREAM: u8 = 1;
    pub const END_HEADERS: u8 = 4;
    pub const PADDED: u8 = 8;
    pub const PRIORITY: u8 = 0x20;
}

pub mod setting {
    pub const HEADER_TABLE_SIZE: u16 = 1;
    pub const ENABLE_PUSH: u16 = 2;
    pub const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub const INITIAL_WINDOW_SIZE: u16 = 4;
    pub const MAX_FRAME_SIZE: u16 = 5;
    pub const MAX_HEADER_LIST_SIZE: u16 = 6;
    /// RFC 8441.
    pub const ENABLE_CONNECT_PROTOCOL: u16 = 8;
    pub const NO_RFC7540_PRIORITIES: u16 = 9;
}

/// Why a stream or a connection ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    NoError = 0,
    Protocol = 1,
    Internal = 2,
    FlowControl = 3,
    StreamClosed = 5,
    FrameSize = 6,
    RefusedStream = 7,
    Cancel = 8,
    Compression = 9,
    EnhanceYourCalm = 11,
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first frame from `input`, once it is whole.
    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Result<Option<Self>, Fault> {
        let Some((&[a, b, c, kind, flags, ref stream @ ..], rest)) =
            input.split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let len = u32::from_be_bytes([0, a, b, c]) as usize;
        if len > LARGEST_PAYLOAD {
            return Err(Fault(Code::FrameSize, "a frame is too large"));
        }
        let Some((payload, rest)) = rest.split_at_checked(len) else { return Ok(None) };
        *input = rest;
        Ok(Some(Frame { kind, flags, stream: number(*stream), payload }))
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of a kind of frame that has one size.
    pub fn fixed<const N: usize>(&self) -> Result<[u8; N], Fault> {
        self.payload.try_into().or(Err(WRONG_SIZE))
    }

    /// The payload without its padding.
    #[inline]
    pub fn content(&self) -> Result<&'a [u8], Fault> {
        if !self.has(flag::PADDED) {
            return Ok(self.payload);
        }
        let (&padding, rest) = self.payload.split_first().ok_or(WRONG_SIZE)?;
        let len = rest.len().checked_sub(padding.into());
        Ok(&rest[..len.ok_or(Fault(Code::Protocol, "a frame is shorter than its padding"))?])
    }
}

pub const WRONG_SIZE: Fault = Fault(Code::FrameSize, "a frame has the wrong size for its kind");

/// A stream's id or a window's increment, whose top bit is reserved.
pub fn number(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & LAST_STREAM_ID
}

#[inline]
pub fn header(len: usize, kind: u8, flags: u8, stream: u32) -> [u8; HEADER_BYTES] {
    let ([_, a, b, c], [d, e, f, g]) = ((len as u32).to_be_bytes(), stream.to_be_bytes());
    [a, b, c, kind, flags, d, e, f, g]
}

pub fn write(kind: u8, flags: u8, stream: u32, payload: &[u8], out: &mut BufMut) {
    out.extend_from_slice(&header(payload.len(), kind, flags, stream));
    out.extend_from_slice(payload);
}

pub fn write_window_update(stream: u32, increment: u32, out: &mut BufMut) {
    write(WINDOW_UPDATE, 0, stream, &increment.to_be_bytes(), out);
}

pub fn write_settings(settings: &[(u16, u32)], out: &mut BufMut) {
    out.extend_from_slice(&header(6 * settings.len(), SETTINGS, 0, 0));
    for (name, value) in settings {
        out.extend_from_slice(&name.to_be_bytes());
        out.extend_from_slice(&value.to_be_bytes());
    }
}

pub fn write_goaway(last_stream: u32, Fault(code, why): Fault, out: &mut BufMut) {
    out.extend_from_slice(&header(8 + why.len(), GOAWAY, 0, 0));
    out.extend_from_slice(&last_stream.to_be_bytes());
    out.extend_from_slice(&(code as u32).to_be_bytes());
    out.extend_from_slice(why.as_bytes());
}

/// Writes the header block that `encode` appends: as `HEADERS`, and as much `CONTINUATION` as it takes.
#[inline]
pub fn write_block(stream: u32, flags: u8, out: &mut BufMut, encode: impl FnOnce(&mut BufMut)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    encode(out);
    let (place, block) = out[start..].split_at_mut(HEADER_BYTES);
    if block.len() <= LARGEST_PAYLOAD {
        let flags = flags | flag::END_HEADERS;
        return place.copy_from_slice(&header(block.len(), HEADERS, flags, stream));
    }
    let block = block.to_vec();
    out.truncate(start);
    let mut parts = block.chunks(LARGEST_PAYLOAD);
    let (mut kind, mut flags) = (HEADERS, flags);
    while let Some(part) = parts.next() {
        let end = if parts.len() == 0 { flag::END_HEADERS } else { 0 };
        write(kind, flags | end, stream, part, out);
        (kind, flags) = (CONTINUATION, 0);
    }
}
