//! Request bodies: the windows that bound them, and the check of their length.

use lapio::BufMut;

use super::frame::{self, Frame, INITIAL_WINDOW, flag};
use super::streams::{Lookup, Reply, Stream};
use super::{Code, Connection, Fault, Receiver};
use crate::limits::http2::{
    CONNECTION_WINDOW, FIRST_WINDOW, SHARED_WINDOW, STREAM_WINDOW, WINDOW_STEP,
};

/// How far a stream's window may be overdrawn by a client that has yet to read the settings.
const OVERDRAFT: i32 = (INITIAL_WINDOW - FIRST_WINDOW) as i32;

/// How much the client may send on the connection.
pub struct Window {
    available: u32,
    /// What could be added to that, and has not been announced.
    owed: u32,
}

pub struct Upload {
    window: i32,
    /// What `content-length` says is still to come.
    expected: Option<u64>,
    /// Nobody will read it.
    is_discarded: bool,
    /// Its response has a status of 300 or more.
    pub(super) is_refused: bool,
    /// Whether a check has found it lingering.
    has_lingered: bool,
}

impl Window {
    /// Grows the protocol's default window to its full size.
    pub fn open(out: &mut BufMut) -> Self {
        frame::write_window_update(0, CONNECTION_WINDOW - INITIAL_WINDOW, out);
        Window { available: CONNECTION_WINDOW, owed: 0 }
    }

    fn spend(&mut self, len: u32) -> Option<()> {
        self.available.checked_sub(len).map(|left| self.available = left)
    }

    /// Gives back `len`, and tells the client once that is worth a frame.
    fn renew(&mut self, len: u32, out: &mut BufMut) {
        self.owed += len;
        if self.owed >= WINDOW_STEP {
            frame::write_window_update(0, self.owed, out);
            self.available += std::mem::take(&mut self.owed);
        }
    }
}

impl Upload {
    pub fn new(expected: Option<u64>) -> Box<Self> {
        let window = FIRST_WINDOW as i32;
        Box::new(Upload {
            window,
            expected,
            is_discarded: false,
            is_refused: false,
            has_lingered: false,
        })
    }

    fn accept(&mut self, padded_len: u32, len: usize, must_be_whole: bool) -> Result<(), Code> {
        let left = Some(self.window - padded_len as i32).filter(|&left| left >= -OVERDRAFT);
        self.window = left.ok_or(Code::FlowControl)?;
        if let Some(expected) = &mut self.expected {
            let left = expected.checked_sub(len as u64).filter(|&left| left == 0 || !must_be_whole);
            *expected = left.ok_or(Code::Protocol)?;
        }
        Ok(())
    }
}

impl<T> Stream<T> {
    /// What it takes of the connection's window: the bytes that may yet come, and those not yet read.
    fn granted(&self) -> i32 {
        self.unconsumed as i32 + self.upload.as_ref().map_or(0, |upload| upload.window)
    }

    /// Whether it has been answered, and its client is still sending what nobody reads.
    fn is_lingering(&self) -> bool {
        self.reply == Reply::Sent && self.upload.as_ref().is_some_and(|it| it.is_discarded)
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
        self.receive_window.renew(padded_len, out);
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
        let is_lingering = stream.is_lingering();
        let upload = stream.upload.as_mut().ok_or(Code::StreamClosed)?;
        // curl ends a body early once it has been refused, and a reset would hide the refusal from it.
        let must_be_whole = is_last && !(is_lingering && upload.is_refused);
        upload.accept(padded_len, content.len(), must_be_whole)?;
        let passed_on = if upload.is_discarded { &[] } else { content };
        stream.value.receive(passed_on, is_last);
        stream.upload.take_if(|_| is_last);
        if passed_on.len() < padded_len as usize {
            self.consumed(index, padded_len as usize - passed_on.len(), out);
        }
        self.close_if_done(index, out);
        Ok(())
    }

    /// Lets the client send more, now that `len` bytes have been read. With zero it only widens the
    /// stream's window, for a handler that has begun to read.
    pub fn consumed(&mut self, index: usize, len: usize, out: &mut BufMut) {
        let stream = &mut self.streams[index];
        stream.unconsumed -= len as u32;
        self.receive_window.renew(len as u32, out);
        let is_read = stream.upload.as_ref().is_some_and(|upload| !upload.is_discarded);
        if is_read {
            self.widen(index, out);
        }
    }

    /// Fills a stream's window up to its part of the shared one, once that is worth a frame.
    fn widen(&mut self, index: usize, out: &mut BufMut) {
        let granted = self.streams[index].granted();
        if granted > STREAM_WINDOW as i32 / 4 * 3 {
            return;
        }
        let (mut uploads, mut free) = (1, SHARED_WINDOW);
        for (_, other) in self.streams.iter().enumerate().filter(|&(at, _)| at != index) {
            uploads += u32::from(other.upload.is_some());
            free = free.saturating_sub((other.granted() - FIRST_WINDOW as i32).max(0) as u32);
        }
        // A window cannot be taken back from a reader that stalls, so some is left for the next.
        let size = STREAM_WINDOW.min(FIRST_WINDOW + (SHARED_WINDOW / uploads).min(free / 2)) as i32;
        let stream = &mut self.streams[index];
        if let Some(upload) = stream.upload.as_mut().filter(|_| granted <= size / 4 * 3) {
            frame::write_window_update(stream.id, (size - granted) as u32, out);
            upload.window += size - granted;
        }
    }

    /// Says that nobody will read the rest of a request's body. This may close the stream.
    pub fn discard_upload(&mut self, index: usize, out: &mut BufMut) {
        let stream = &mut self.streams[index];
        stream.upload.iter_mut().for_each(|upload| upload.is_discarded = true);
        let unconsumed = stream.unconsumed;
        self.consumed(index, unconsumed as usize, out);
        self.close_if_done(index, out);
    }

    /// Whether [`check_lingering`](Self::check_lingering) has anything to look at.
    pub fn is_lingering(&self) -> bool {
        self.is_lingering
    }

    /// Called once in each `LINGER`. Tells the clients that are still sending to stop.
    pub fn check_lingering(&mut self, out: &mut BufMut) {
        for index in (0..self.streams.len()).rev() {
            let stream = &mut self.streams[index];
            if stream.is_lingering()
                && let Some(upload) = &mut stream.upload
                && std::mem::replace(&mut upload.has_lingered, true)
            {
                self.reset(index, Code::NoError, out);
            }
        }
        self.is_lingering = self.streams.iter().any(Stream::is_lingering);
    }

    /// A body that nobody reads is taken in for a while after the response. Some clients drop a whole
    /// response if a reset is right behind it, and others read nothing until they have sent it all.
    #[inline]
    pub(super) fn close_if_done(&mut self, index: usize, out: &mut BufMut) {
        let stream = &self.streams[index];
        if stream.reply == Reply::Sent && stream.upload.is_none() {
            self.allowance.count_completed();
            self.close(index, out);
        } else if stream.is_lingering() {
            self.is_lingering = true;
            self.widen(index, out);
        }
    }

    #[inline]
    pub(super) fn close(&mut self, index: usize, out: &mut BufMut) {
        let unconsumed = self.streams[index].unconsumed;
        self.streams.remove(index);
        if unconsumed > 0 {
            self.receive_window.renew(unconsumed, out);
        }
    }
}
