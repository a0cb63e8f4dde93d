//! Frames, and the integers that they are made of (RFC 9114, section 7; RFC 9000, section 16).

use std::mem;

use bytes::{Buf, Bytes};
use lapio::BufMut;

use super::Error;

pub const DATA: u64 = 0;
pub const HEADERS: u64 = 1;
pub const CANCEL_PUSH: u64 = 3;
pub const SETTINGS: u64 = 4;
pub const GOAWAY: u64 = 7;
pub const MAX_PUSH_ID: u64 = 0xd;
/// RFC 9218, section 7.2.
pub const PRIORITY_UPDATE: u64 = 0xf0700;
pub const PUSH_PRIORITY_UPDATE: u64 = 0xf0701;

/// The first integer of a control stream.
pub const CONTROL_STREAM: u64 = 0;

pub mod setting {
    pub const MAX_FIELD_SECTION_SIZE: u64 = 6;
    pub const ENABLE_CONNECT_PROTOCOL: u64 = 8;
}

/// Whether a frame means something, or did in HTTP/2. It is then an error where it does not belong,
/// while any other is skipped.
pub fn is_known(kind: u64) -> bool {
    matches!(kind, 0..=9 | MAX_PUSH_ID | PRIORITY_UPDATE | PUSH_PRIORITY_UPDATE)
}

/// Takes nothing unless the whole integer is there.
#[inline]
pub fn read_varint(input: &mut &[u8]) -> Option<u64> {
    let first = *input.first()?;
    let bytes = input.split_off(..1 << (first >> 6))?;
    Some(bytes[1..].iter().fold(u64::from(first & 0x3f), |sum, &byte| sum << 8 | u64::from(byte)))
}

#[inline]
pub fn write_varint(number: u64, out: &mut BufMut) {
    match number {
        ..0x40 => out.extend_from_slice(&[number as u8]),
        0x40..0x4000 => out.extend_from_slice(&(number as u16 | 1 << 14).to_be_bytes()),
        0x4000..0x4000_0000 => out.extend_from_slice(&(number as u32 | 2 << 30).to_be_bytes()),
        _ => out.extend_from_slice(&(number | 3 << 62).to_be_bytes()),
    }
}

/// Writes a frame whose length is known only once `write_payload` has run.
#[inline]
pub fn write(kind: u64, out: &mut BufMut, write_payload: impl FnOnce(&mut BufMut)) {
    write_varint(kind, out);
    // An integer need not have its shortest form, so two bytes hold the length of nearly any frame.
    out.extend_from_slice(&[0; 2]);
    let start = out.len();
    write_payload(out);
    let len = out.len() - start;
    if len < 0x4000 {
        out[start - 2..start].copy_from_slice(&(len as u16 | 1 << 14).to_be_bytes());
    } else {
        let payload = out[start..].to_vec();
        out.truncate(start - 2);
        write_varint(len as u64, out);
        out.extend_from_slice(&payload);
    }
}

/// Reads a `T` that may be split among chunks. Until it is whole its start is kept in `held`.
#[inline]
pub fn read_across<T>(
    held: &mut Vec<u8>,
    input: &mut Bytes,
    read: impl Fn(&mut &[u8]) -> Option<T>,
) -> Option<T> {
    let mut rest = &input[..];
    if held.is_empty()
        && let Some(value) = read(&mut rest)
    {
        input.advance(input.len() - rest.len());
        return Some(value);
    }
    loop {
        held.push(input.try_get_u8().ok()?);
        if let Some(value) = read(&mut &held[..]) {
            held.clear();
            return Some(value);
        }
    }
}

/// What becomes of a frame's payload.
#[derive(Clone, Copy, PartialEq)]
pub enum Payload {
    Whole,
    AsItComes,
    Skipped,
}

/// Splits a stream into frames. It copies only a header or a whole payload that spans chunks.
#[derive(Default)]
pub struct Reader {
    /// The kind of the frame whose header has been read.
    current: Option<(u64, Payload)>,
    /// What has yet to come of its payload.
    left: u64,
    held: Vec<u8>,
}

impl Reader {
    /// The next payload, or piece of one, with its frame's kind. `None` once `input` is used up.
    /// `admit` is called with the kind and the length of each frame, before any of its payload is kept.
    #[inline]
    pub fn read(
        &mut self,
        input: &mut Bytes,
        mut admit: impl FnMut(u64, u64) -> Result<Payload, Error>,
    ) -> Result<Option<(u64, Bytes)>, Error> {
        loop {
            let (kind, payload) = match self.current {
                Some(current) => current,
                None => {
                    let header = |it: &mut &[u8]| Some((read_varint(it)?, read_varint(it)?));
                    let Some((kind, len)) = read_across(&mut self.held, input, header) else {
                        return Ok(None);
                    };
                    self.left = len;
                    (kind, admit(kind, len)?)
                }
            };
            let len = self.left.min(input.len() as u64) as usize;
            self.left -= len as u64;
            self.current = (self.left > 0).then_some((kind, payload));
            match payload {
                Payload::AsItComes if len > 0 => return Ok(Some((kind, input.split_to(len)))),
                Payload::Whole if self.left == 0 && self.held.is_empty() => {
                    return Ok(Some((kind, input.split_to(len))));
                }
                Payload::Whole => {
                    self.held.extend_from_slice(&input[..len]);
                    input.advance(len);
                    if self.left == 0 {
                        return Ok(Some((kind, mem::take(&mut self.held).into())));
                    }
                }
                _ => input.advance(len),
            }
            if self.left > 0 {
                return Ok(None);
            }
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    pub fn is_between_frames(&self) -> bool {
        self.current.is_none() && self.held.is_empty()
    }
}
