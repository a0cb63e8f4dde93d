//! Acts on the client's frames, one at a time.

use std::mem;
use std::time::Instant;

use http::Version;
use lapio::BufMut;

use super::frame::{self, Frame, LARGEST_PAYLOAD, PREFACE, WRONG_SIZE, flag, setting};
use super::streams::{Lookup, Reply, Stream};
use super::upload::Upload;
use super::{Code, Connection, Expecting, Fault, Leaving, Receiver, calm_down};
use crate::limits::http2::{BLOCK_BYTES, BLOCK_FRAMES, STREAMS};
use crate::message::{Headers, Request};
use crate::proto::hpack;
use crate::proto::request::{self, Builder, Opened};

const NOT_OPEN: Fault = Fault(Code::Protocol, "a frame names a stream that was never opened");
const WINDOW_TOO_LARGE: Fault = Fault(Code::FlowControl, "a window is too large");

#[derive(Debug, PartialEq)]
pub enum Step {
    /// What is left of the input is less than a frame.
    NeedsInput,
    Handled,
    /// The request has been filled in, and its stream is the last of [`Connection::streams`].
    Request(Opened),
}

/// What the `HEADERS` frame of a block says.
#[derive(Clone, Copy)]
struct BlockStart {
    stream: u32,
    ends_stream: bool,
    depends_on_itself: bool,
}

pub struct PartialBlock {
    start: BlockStart,
    bytes: Vec<u8>,
    frames: usize,
}

/// An error is that of the frame's stream alone.
type Outcome = Result<Step, Code>;

/// The streams that the frames in `input` reset, sorted.
pub fn reset_streams(mut input: &[u8]) -> Vec<u32> {
    let frames = std::iter::from_fn(|| Frame::read(&mut input).ok()?);
    let mut ids: Vec<_> =
        frames.filter(|frame| frame.kind == frame::RST_STREAM).map(|frame| frame.stream).collect();
    ids.sort_unstable();
    ids
}

impl<T: Receiver> Connection<T> {
    /// Takes one frame from `input`, and writes any answer to it. After a fault, call
    /// [`fail`](Self::fail) and nothing else.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        request: &mut Request,
        now: Instant,
        out: &mut BufMut,
    ) -> Result<Step, Fault> {
        if let Expecting::Preface = self.expecting {
            match input.strip_prefix(PREFACE) {
                Some(rest) => (*input, self.expecting) = (rest, Expecting::Settings),
                None if PREFACE.starts_with(input) => return Ok(Step::NeedsInput),
                None => return Err(Fault(Code::Protocol, "this is not the preface of HTTP/2")),
            }
        }
        let Some(frame) = Frame::read(input)? else { return Ok(Step::NeedsInput) };
        self.check_place(frame)?;
        let outcome = match frame.kind {
            frame::HEADERS => self.on_headers(frame, request, out)?,
            frame::CONTINUATION => self.on_continuation(frame, request, out)?,
            frame::DATA => self.on_data(frame, out)?.map(|()| Step::Handled),
            _ => self.on_control(frame, now, out)?.map(|()| Step::Handled),
        };
        match (&outcome, frame.kind, frame.content()) {
            (Ok(Step::Request(_)), ..) => self.allowance.count_request(),
            (_, frame::DATA, Ok(data @ [_, ..])) => self.allowance.count_data(data.len(), false),
            _ => self.allowance.count_overhead(now)?,
        }
        outcome.or_else(|code| {
            match self.streams.look_up(frame.stream) {
                Lookup::Open(index) => self.reset(index, code, out),
                _ => self.write_reset(frame.stream, code, out),
            }
            self.allowance.count_reset(now)?;
            Ok(Step::Handled)
        })
    }

    /// Whether a frame of this kind may come now, and on its stream.
    #[inline]
    fn check_place(&self, frame: Frame) -> Result<(), Fault> {
        let is_in_order = match &self.expecting {
            Expecting::Continuation(block) => {
                (frame.kind, frame.stream) == (frame::CONTINUATION, block.start.stream)
            }
            Expecting::Settings => frame.kind == frame::SETTINGS && !frame.has(flag::ACK),
            _ => !matches!(frame.kind, frame::CONTINUATION | frame::PUSH_PROMISE),
        };
        let suits_stream = match frame.kind {
            frame::SETTINGS | frame::PING | frame::GOAWAY | frame::PRIORITY_UPDATE => {
                frame.stream == 0
            }
            frame::HEADERS => !frame.stream.is_multiple_of(2),
            frame::DATA | frame::PRIORITY | frame::RST_STREAM => frame.stream != 0,
            _ => true,
        };
        match (is_in_order, suits_stream) {
            (false, _) => Err(Fault(Code::Protocol, "a frame came out of order")),
            (_, false) => Err(Fault(Code::Protocol, "a frame has the wrong stream for its kind")),
            _ => Ok(()),
        }
    }

    #[inline]
    fn on_headers(
        &mut self,
        frame: Frame,
        request: &mut Request,
        out: &mut BufMut,
    ) -> Result<Outcome, Fault> {
        let (mut fragment, mut depends_on_itself) = (frame.content()?, false);
        if frame.has(flag::PRIORITY) {
            let (&[parent @ .., _weight], rest) =
                fragment.split_first_chunk::<5>().ok_or(WRONG_SIZE)?;
            (fragment, depends_on_itself) = (rest, frame::number(parent) == frame.stream);
        }
        let ends_stream = frame.has(flag::END_STREAM);
        let start = BlockStart { stream: frame.stream, ends_stream, depends_on_itself };
        if frame.has(flag::END_HEADERS) {
            return self.on_block(start, fragment, request, out);
        }
        let block = PartialBlock { start, bytes: fragment.into(), frames: 1 };
        self.expecting = Expecting::Continuation(Box::new(block));
        Ok(Ok(Step::Handled))
    }

    fn on_continuation(
        &mut self,
        frame: Frame,
        request: &mut Request,
        out: &mut BufMut,
    ) -> Result<Outcome, Fault> {
        let Expecting::Continuation(mut block) =
            mem::replace(&mut self.expecting, Expecting::Anything)
        else {
            unreachable!("its place has been checked")
        };
        block.frames += 1;
        if block.frames > BLOCK_FRAMES || block.bytes.len() + frame.payload.len() > BLOCK_BYTES {
            return Err(calm_down("a header block is too long"));
        }
        block.bytes.extend_from_slice(frame.payload);
        if frame.has(flag::END_HEADERS) {
            return self.on_block(block.start, &block.bytes, request, out);
        }
        self.expecting = Expecting::Continuation(block);
        Ok(Ok(Step::Handled))
    }

    /// Every block is decoded, whatever becomes of it, since it may change the table.
    fn on_block(
        &mut self,
        start: BlockStart,
        block: &[u8],
        request: &mut Request,
        out: &mut BufMut,
    ) -> Result<Outcome, Fault> {
        let lookup = self.streams.look_up(start.stream);
        if let Lookup::Unused = lookup {
            let mut builder = Builder::new(request, Version::HTTP_2);
            self.decoder.decode(block, |name, value, size| builder.add(name, value, size))?;
            return Ok(self.open(start, builder));
        }
        let mut are_trailers = start.ends_stream && !start.depends_on_itself;
        let mut trailers = Headers::new();
        self.decoder.decode(block, |name, value, size| {
            are_trailers &= request::is_trailer(name, value, size);
            if are_trailers {
                trailers.push_checked(name, value);
            }
        })?;
        let ended = match lookup {
            Lookup::Open(index) if are_trailers || self.streams[index].upload.is_none() => {
                self.streams[index].value.receive_trailers(trailers);
                self.on_body(index, &[], 0, true, out)
            }
            Lookup::Open(_) => Err(Code::Protocol),
            Lookup::Closed => return Err(Fault(Code::StreamClosed, "a stream was used again")),
            Lookup::Skipped => return Err(Fault(Code::Protocol, "stream ids must increase")),
            Lookup::Dismissed | Lookup::Unused => Ok(()),
        };
        Ok(ended.map(|()| Step::Handled))
    }

    #[inline]
    fn open(&mut self, start: BlockStart, builder: Builder) -> Outcome {
        self.streams.use_id(start.stream);
        if let Leaving::After(_) = self.leaving {
            // The client has been told that this will not be answered.
            self.streams.dismiss(start.stream);
            return Ok(Step::Handled);
        }
        let urgency = builder.urgency;
        let opened = builder.finish(!start.ends_stream).filter(|_| !start.depends_on_itself);
        let opened = opened.ok_or(Code::Protocol)?;
        if self.streams.len() == STREAMS {
            return Err(Code::RefusedStream);
        }
        let turn = self.streams.next_turn();
        self.streams.add(Stream {
            value: T::default(),
            id: start.stream,
            send_window: self.initial_window,
            reply: Reply::Awaited,
            urgency,
            stalled_checks: 0,
            turn,
            unconsumed: 0,
            upload: opened.has_body.then(|| Upload::new(opened.body_len)),
        });
        Ok(Step::Request(opened))
    }

    fn on_control(
        &mut self,
        frame: Frame,
        now: Instant,
        out: &mut BufMut,
    ) -> Result<Result<(), Code>, Fault> {
        match frame.kind {
            frame::WINDOW_UPDATE => {
                return self.on_window_update(frame.stream, frame::number(frame.fixed()?));
            }
            frame::SETTINGS if frame.has(flag::ACK) => _ = frame.fixed::<0>()?,
            frame::SETTINGS => self.on_settings(frame.payload, out)?,
            frame::PING if !frame.has(flag::ACK) => {
                frame::write(frame::PING, flag::ACK, 0, &frame.fixed::<8>()?, out);
            }
            frame::PING => {
                let acknowledges_stop = frame.fixed::<8>()? == frame::STOP_PING;
                if acknowledges_stop && self.awaits_acknowledgement() {
                    self.go_away(out);
                }
            }
            frame::RST_STREAM => {
                frame.fixed::<4>()?;
                match self.streams.look_up(frame.stream) {
                    Lookup::Unused => return Err(NOT_OPEN),
                    Lookup::Open(index) => {
                        // A reset is how a client says that a response's head was all that it wanted.
                        // That earns it nothing that a `HEAD` would not, unless it takes no data at all.
                        let is_answered = self.streams[index].reply != Reply::Awaited;
                        self.close(index, out);
                        if !is_answered || self.initial_window == 0 {
                            self.allowance.count_reset(now)?;
                        }
                    }
                    _ => {}
                }
            }
            frame::PRIORITY => {
                let [parent @ .., _weight] = frame.fixed::<5>()?;
                if frame::number(parent) == frame.stream {
                    return Err(Fault(Code::Protocol, "a stream depends on itself"));
                }
            }
            frame::PRIORITY_UPDATE => {
                let (&id, priority) = frame.payload.split_first_chunk().ok_or(WRONG_SIZE)?;
                if let Lookup::Open(index) = self.streams.look_up(frame::number(id)) {
                    self.streams[index].urgency = request::urgency(priority);
                }
            }
            frame::GOAWAY if frame.payload.len() < 8 => return Err(WRONG_SIZE),
            // A client's `GOAWAY` is about streams that a server opens, and this one opens none.
            _ => {}
        }
        Ok(Ok(()))
    }

    fn on_window_update(&mut self, id: u32, increment: u32) -> Result<Result<(), Code>, Fault> {
        let grow = |window: &mut i32| {
            let grown = window.checked_add_unsigned(increment).ok_or(Code::FlowControl)?;
            (increment > 0).then(|| *window = grown).ok_or(Code::Protocol)
        };
        if id == 0 {
            let why = "the connection's window is too large, or grew by nothing";
            return grow(&mut self.send_window).map(Ok).map_err(|code| Fault(code, why));
        }
        match self.streams.look_up(id) {
            Lookup::Open(index) => Ok(grow(&mut self.streams[index].send_window)),
            Lookup::Unused => Err(NOT_OPEN),
            _ => Ok(Ok(())),
        }
    }

    fn on_settings(&mut self, payload: &[u8], out: &mut BufMut) -> Result<(), Fault> {
        let (settings, []) = payload.as_chunks::<6>() else { return Err(WRONG_SIZE) };
        let before = self.initial_window;
        for &[high, low, value @ ..] in settings {
            let value = u32::from_be_bytes(value);
            let is_allowed = match u16::from_be_bytes([high, low]) {
                setting::HEADER_TABLE_SIZE => {
                    self.owes_table_size = true;
                    true
                }
                setting::INITIAL_WINDOW_SIZE => {
                    self.initial_window = value.try_into().or(Err(WINDOW_TOO_LARGE))?;
                    true
                }
                setting::MAX_FRAME_SIZE => (LARGEST_PAYLOAD..1 << 24).contains(&(value as usize)),
                setting::ENABLE_PUSH | setting::NO_RFC7540_PRIORITIES => value <= 1,
                _ => true,
            };
            is_allowed.then_some(()).ok_or(Fault(Code::Protocol, "a setting is out of range"))?;
        }
        // Once for the frame, which may give the size thousands of times.
        for stream in self.streams.iter_mut() {
            let window = stream.send_window.checked_add(self.initial_window - before);
            stream.send_window = window.ok_or(WINDOW_TOO_LARGE)?;
        }
        self.expecting = Expecting::Anything;
        frame::write(frame::SETTINGS, flag::ACK, 0, &[], out);
        Ok(())
    }
}

impl From<hpack::Error> for Fault {
    fn from(error: hpack::Error) -> Self {
        match error {
            hpack::Error::Damaged => Fault(Code::Compression, "a header block is damaged"),
            hpack::Error::ExpandsTooMuch => calm_down("a header block expands too much"),
        }
    }
}
