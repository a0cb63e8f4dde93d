//! Acts on a server's frames.

use std::mem;

use lapio::Buf;

use super::head::Fields;
use super::{Connection, Failure, LARGEST_WINDOW, write_window_update};
use crate::buffers::join;
use crate::limits::client as limits;
use crate::limits::http2::{BLOCK_BYTES, BLOCK_FRAMES};
use crate::proto::h2::frame::{self, Frame, HEADER_BYTES, WRONG_SIZE, flag, setting};
use crate::proto::h2::{Code, Fault};

const HTTP_1_1_REQUIRED: u32 = 13;
const TOO_WIDE: Fault = Fault(Code::FlowControl, "a window grew too large");

pub struct PartialBlock {
    stream: u32,
    is_last: bool,
    bytes: Vec<u8>,
    frames: usize,
}

impl Connection {
    /// After a fault the connection is of no more use.
    pub fn receive(&mut self, mut input: Buf) -> Result<(), Fault> {
        // Only the frame that was split is copied, and not all that follows it.
        while !self.partial.is_empty() && !input.is_empty() {
            let len = match self.partial[..] {
                [a, b, c, ..] if self.partial.len() >= HEADER_BYTES => {
                    u32::from_be_bytes([0, a, b, c])
                }
                _ => 0,
            };
            let missing = HEADER_BYTES + len as usize - self.partial.len();
            let joined =
                join(mem::take(&mut self.partial), input.split_to(missing.min(input.len())));
            self.take_frames(joined)?;
        }
        if input.is_empty() { Ok(()) } else { self.take_frames(input) }
    }

    fn take_frames(&mut self, input: Buf) -> Result<(), Fault> {
        let mut rest = &input[..];
        loop {
            if !self.has_settings && rest.get(3).is_some_and(|&kind| kind != frame::SETTINGS) {
                return Err(Fault(Code::Protocol, "it is not HTTP/2"));
            }
            let Some(frame) = Frame::read(&mut rest)? else { break };
            match frame.kind {
                frame::CONTINUATION => self.on_continuation(frame)?,
                _ if self.block.is_some() => {
                    return Err(Fault(Code::Protocol, "a head is cut short"));
                }
                frame::DATA => {
                    let start = input.len() - rest.len() - frame.payload.len();
                    let start = start + usize::from(frame.has(flag::PADDED));
                    self.on_data(frame, input.slice(start..start + frame.content()?.len()))?;
                }
                _ => self.on_frame(frame)?,
            }
            if self.replies > limits::UNREAD_REPLIES {
                return Err(Fault(Code::EnhanceYourCalm, "it asks for replies, and reads none"));
            }
        }
        self.partial = if rest.is_empty() { Buf::new() } else { Buf::copy_from_slice(rest) };
        Ok(())
    }

    fn on_frame(&mut self, frame: Frame) -> Result<(), Fault> {
        match (frame.kind, frame.stream) {
            (frame::HEADERS, id) => {
                let skipped = if frame.has(flag::PRIORITY) { 5 } else { 0 };
                let bytes = frame.content()?.get(skipped..).ok_or(WRONG_SIZE)?;
                let is_last = frame.has(flag::END_STREAM);
                if frame.has(flag::END_HEADERS) {
                    return self.on_block(id, bytes, is_last);
                }
                self.block =
                    Some(PartialBlock { stream: id, is_last, bytes: bytes.into(), frames: 1 });
            }
            (frame::RST_STREAM, id) => {
                let failure = match u32::from_be_bytes(frame.fixed()?) {
                    code if code == Code::RefusedStream as u32 => Failure::Refused,
                    HTTP_1_1_REQUIRED => Failure::NeedsHttp1,
                    code => Failure::Reset(code),
                };
                if self.is_open(id)? {
                    self.change(id, |stream| stream.fail(failure));
                }
            }
            (frame::WINDOW_UPDATE, id) => {
                let increment = i64::from(frame::number(frame.fixed()?));
                if increment == 0 {
                    return Err(Fault(Code::Protocol, "a window grew by nothing"));
                } else if id == 0 {
                    widen(&mut self.send_window, increment)?;
                    self.wake_writers();
                } else if self.is_open(id)? {
                    widen(&mut self.stream(id).send_window, increment)?;
                    self.stream(id).wake_writer();
                }
            }
            (frame::SETTINGS | frame::PING, 0) if frame.has(flag::ACK) => {}
            (frame::SETTINGS, 0) => self.on_settings(frame.payload)?,
            (frame::PING, 0) => self.reply(frame::PING, &frame.fixed::<8>()?),
            (frame::GOAWAY, 0) => {
                let last = frame::number(*frame.payload.first_chunk().ok_or(WRONG_SIZE)?);
                let needs_http1 = frame.payload[4..].starts_with(&HTTP_1_1_REQUIRED.to_be_bytes());
                self.is_retired = true;
                for stream in self.streams.iter_mut().filter(|stream| stream.id > last) {
                    self.open -= usize::from(!stream.is_closed());
                    stream.fail(if needs_http1 { Failure::NeedsHttp1 } else { Failure::Refused });
                }
            }
            (frame::SETTINGS | frame::PING | frame::GOAWAY | frame::PUSH_PROMISE, _) => {
                return Err(Fault(Code::Protocol, "a frame is out of place"));
            }
            _ => {}
        }
        Ok(())
    }

    fn on_settings(&mut self, payload: &[u8]) -> Result<(), Fault> {
        let (settings, []) = payload.as_chunks::<6>() else { return Err(WRONG_SIZE) };
        if !mem::replace(&mut self.has_settings, true) {
            self.most_open = limits::STREAMS;
        }
        for &[a, b, ref value @ ..] in settings {
            let value = u32::from_be_bytes(*value);
            match u16::from_be_bytes([a, b]) {
                setting::HEADER_TABLE_SIZE => self.owes_table_size = true,
                setting::MAX_CONCURRENT_STREAMS => {
                    self.most_open = limits::STREAMS.min(value as usize)
                }
                setting::INITIAL_WINDOW_SIZE => {
                    let change = i64::from(value) - self.initial_window;
                    widen(&mut self.initial_window, change)?;
                    self.streams
                        .iter_mut()
                        .try_for_each(|it| widen(&mut it.send_window, change))?;
                    self.wake_writers();
                }
                _ => {}
            }
        }
        self.reply(frame::SETTINGS, &[]);
        Ok(())
    }

    fn on_continuation(&mut self, frame: Frame) -> Result<(), Fault> {
        let block = self.block.take().filter(|block| block.stream == frame.stream);
        let mut block = block.ok_or(Fault(Code::Protocol, "a head goes on that never began"))?;
        block.bytes.extend_from_slice(frame.payload);
        block.frames += 1;
        if block.bytes.len() > BLOCK_BYTES || block.frames > BLOCK_FRAMES {
            return Err(Fault(Code::EnhanceYourCalm, "its head is too long"));
        } else if frame.has(flag::END_HEADERS) {
            return self.on_block(block.stream, &block.bytes, block.is_last);
        }
        self.block = Some(block);
        Ok(())
    }

    /// A block is decoded even if its stream has gone, since it may change the table.
    fn on_block(&mut self, id: u32, block: &[u8], is_last: bool) -> Result<(), Fault> {
        let mut fields = Fields::default();
        let decoded = self.decoder.decode(block, |name, value, size| fields.add(name, value, size));
        decoded.or(Err(Fault(Code::Compression, "its head cannot be decoded")))?;
        if self.is_open(id)? {
            let Fields { status, len, headers, fault, .. } = fields;
            let taken = fault.map_or(Ok(()), Err).and_then(|()| {
                self.change(id, |stream| stream.on_block(status, len, headers, is_last))
            });
            taken.unwrap_or_else(|why| self.reset(id, Code::Protocol, Failure::Malformed(why)));
        }
        Ok(())
    }

    fn on_data(&mut self, frame: Frame, data: Buf) -> Result<(), Fault> {
        let (id, padded_len) = (frame.stream, frame.payload.len() as u32);
        self.received += padded_len;
        if self.received > LARGEST_WINDOW / 4 {
            write_window_update(0, mem::take(&mut self.received), &mut self.output);
        }
        if self.is_open(id)? {
            let (padding, is_last) = (padded_len - data.len() as u32, frame.has(flag::END_STREAM));
            match self.change(id, |stream| stream.on_data(data, padded_len, is_last)) {
                Ok(()) if padding > 0 => {
                    self.replies += 1;
                    self.renew(id, padding);
                }
                Ok(()) => {}
                Err(why) => self.reset(id, Code::Protocol, Failure::Malformed(why)),
            }
        }
        Ok(())
    }

    /// Frames for a stream that has closed may have crossed its reset, and are ignored.
    #[inline]
    fn is_open(&self, id: u32) -> Result<bool, Fault> {
        if id.is_multiple_of(2) || id >= self.next_id {
            return Err(Fault(Code::Protocol, "it answers a request that was not made"));
        }
        Ok(self.find(id).is_some_and(|index| !self.streams[index].is_closed()))
    }

    fn reply(&mut self, kind: u8, payload: &[u8]) {
        self.replies += 1;
        frame::write(kind, flag::ACK, 0, payload, &mut self.output);
    }
}

fn widen(window: &mut i64, by: i64) -> Result<(), Fault> {
    *window += by;
    if *window > LARGEST_WINDOW.into() { Err(TOO_WIDE) } else { Ok(()) }
}
