//! Request bodies: the windows that bound them, and the check of their length.

use lapio::BufMut;

use super::frame::{self, Frame, INITIAL_WINDOW, flag};
use super::streams::{Lookup, Reply};
use super::{Code, Connection, Fault, Receiver};
use crate::limits::http2::STREAM_WINDOW;

/// How much the client may send.
pub struct Window {
    available: u32,
    /// What could be added to that, and has not been announced.
    owed: u32,
}

pub struct Upload {
    window: Window,
    /// What `content-length` says is still to come.
    expected: Option<u64>,
    /// Nobody will read it, so its window is never renewed.
    pub is_discarded: bool,
}

impl Window {
    /// A window of the protocol's default size, which grows to `size` with its first update.
    pub fn growing_to(size: u32) -> Self {
        Window { available: INITIAL_WINDOW, owed: size - INITIAL_WINDOW }
    }

    fn spend(&mut self, len: u32) -> Option<()> {
        self.available.checked_sub(len).map(|left| self.available = left)
    }

    /// Gives back `len`, and tells the client once that is worth a frame.
    fn renew(&mut self, stream: u32, len: u32, out: &mut BufMut) {
        self.owed += len;
        if self.owed > self.available / 3 {
            frame::write(frame::WINDOW_UPDATE, 0, stream, &self.owed.to_be_bytes(), out);
            self.available += std::mem::take(&mut self.owed);
        }
    }
}

impl Upload {
    pub fn new(expected: Option<u64>) -> Box<Self> {
        Box::new(Upload {
            window: Window::growing_to(STREAM_WINDOW),
            expected,
            is_discarded: false,
        })
    }

    fn accept(&mut self, padded_len: u32, len: usize, is_last: bool) -> Result<(), Code> {
        self.window.spend(padded_len).ok_or(Code::FlowControl)?;
        if let Some(expected) = &mut self.expected {
            let left = expected.checked_sub(len as u64).filter(|&left| left == 0 || !is_last);
            *expected = left.ok_or(Code::Protocol)?;
        }
        Ok(())
    }

    /// Whether the client could reach the end with the window that it has.
    fn can_finish(&self) -> bool {
        self.expected.unwrap_or(1) <= self.window.available.into()
    }
}

impl<T: Receiver> Connection<T> {
    /// Acts on a `DATA` frame. An inner error is that of its stream alone.
    pub(super) fn on_data(
        &mut self,
        frame: Frame,
        out: &mut BufMut,
    ) -> Result<Result<(), Code>, Fault> {
        let (content, padded_len) = (frame.content()?, frame.payload.len() as u32);
        let spent = self.receive_window.spend(padded_len);
        spent.ok_or(Fault(Code::FlowControl, "data overran the connection's window"))?;
        let outcome = match self.streams.look_up(frame.stream) {
            Lookup::Open(index) => {
                return Ok(self.on_body(
                    index,
                    content,
                    padded_len,
                    frame.has(flag::END_STREAM),
                    out,
                ));
            }
            Lookup::Unused => return Err(Fault(Code::Protocol, "data came before its request")),
            Lookup::Skipped | Lookup::Closed => Err(Code::StreamClosed),
            Lookup::Dismissed => Ok(()),
        };
        self.receive_window.renew(0, padded_len, out);
        Ok(outcome)
    }

    pub(super) fn on_body(
        &mut self,
        index: usize,
        content: &[u8],
        padded_len: u32,
        is_last: bool,
        out: &mut BufMut,
    ) -> Result<(), Code> {
        let stream = &mut self.streams[index];
        stream.unconsumed += padded_len;
        let upload = stream.upload.as_mut().ok_or(Code::StreamClosed)?;
        upload.accept(padded_len, content.len(), is_last)?;
        let passed_on = if upload.is_discarded { &[] } else { content };
        stream.value.receive(passed_on, is_last);
        stream.upload.take_if(|_| is_last);
        if passed_on.len() < padded_len as usize {
            self.consumed(index, padded_len as usize - passed_on.len(), out);
        }
        self.close_if_done(index, out);
        Ok(())
    }

    /// Lets the client send more, now that `len` bytes have been read. With zero it only opens the
    /// windows to their full size.
    pub fn consumed(&mut self, index: usize, len: usize, out: &mut BufMut) {
        let stream = &mut self.streams[index];
        stream.unconsumed -= len as u32;
        if let Some(upload) = stream.upload.as_mut().filter(|upload| !upload.is_discarded) {
            upload.window.renew(stream.id, len as u32, out);
        }
        self.receive_window.renew(0, len as u32, out);
    }

    /// Says that nobody will read the rest of a request's body. This may close the stream.
    pub fn discard_upload(&mut self, index: usize, out: &mut BufMut) {
        let stream = &mut self.streams[index];
        stream.upload.iter_mut().for_each(|upload| upload.is_discarded = true);
        let unconsumed = stream.unconsumed;
        self.consumed(index, unconsumed as usize, out);
        self.close_if_done(index, out);
    }

    /// Whether the client is kept from sending by what other streams have left unread.
    pub fn is_receive_window_shut(&self) -> bool {
        self.receive_window.available == 0
    }

    /// A short body that nobody reads is let run to its end, since some clients take a reset for a
    /// failure even behind a whole response.
    #[inline]
    pub(super) fn close_if_done(&mut self, index: usize, out: &mut BufMut) {
        let stream = &self.streams[index];
        match (&stream.upload, stream.reply) {
            (None, Reply::Sent) => self.close(index, out),
            (Some(upload), Reply::Sent) if upload.is_discarded && !upload.can_finish() => {
                self.reset(index, Code::NoError, out);
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn close(&mut self, index: usize, out: &mut BufMut) {
        let unconsumed = self.streams[index].unconsumed;
        self.streams.remove(index);
        if unconsumed > 0 {
            self.receive_window.renew(0, unconsumed, out);
        }
    }
}
