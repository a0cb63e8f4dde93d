//! The client's side of an HTTP/2 connection (RFC 9113), as a state machine.
//!
//! [`Connection::receive`] takes bytes, and sorts them into the [`Stream`]s. Whatever is to go out
//! gathers until [`Connection::take_output`]. Only each stream's window bounds what a server may send,
//! so a response that nobody reads holds up no other.

mod head;
mod receive;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use lapio::{Buf, BufMut};

pub use self::head::{RequestHead, ResponseHead};
pub use self::stream::{Failure, Stream};
use super::frame::{self, INITIAL_WINDOW, LAST_STREAM_ID, flag, setting};
use super::{Code, Fault, LARGEST_PAYLOAD};
use crate::limits::HEAD_BYTES;
use crate::message::Headers;
use crate::proto::hpack::{self, encoder};

const LARGEST_WINDOW: u32 = u32::MAX >> 1;

pub struct Connection {
    /// In the order of their ids, until each is [released](Self::release).
    streams: VecDeque<Stream>,
    /// Those that the server counts against its limit.
    open: usize,
    most_open: usize,
    next_id: u32,
    /// It takes no more requests.
    is_retired: bool,
    has_settings: bool,
    output: BufMut,
    /// Frames in the output that only answer the server's.
    replies: usize,
    /// Less than a frame.
    partial: Buf,
    block: Option<receive::PartialBlock>,
    decoder: hpack::Decoder,
    owes_table_size: bool,
    send_window: i64,
    /// The send window that each stream starts with.
    initial_window: i64,
    /// The receive window of each stream.
    stream_window: u32,
    /// What has arrived since the connection's window was last renewed.
    received: u32,
}

impl Connection {
    /// There is room for requests once the server has said for how many. `stream_window` bounds the unread bytes of each response.
    pub fn new(stream_window: u32) -> Self {
        let mut output = BufMut::with_capacity(1024);
        output.extend_from_slice(frame::PREFACE);
        let settings = [
            (setting::ENABLE_PUSH, 0),
            (setting::INITIAL_WINDOW_SIZE, stream_window),
            (setting::MAX_HEADER_LIST_SIZE, 2 * HEAD_BYTES as u32),
        ];
        frame::write_settings(&settings, &mut output);
        write_window_update(0, LARGEST_WINDOW - INITIAL_WINDOW, &mut output);
        Connection {
            streams: VecDeque::new(),
            open: 0,
            most_open: 0,
            next_id: 1,
            is_retired: false,
            has_settings: false,
            output,
            replies: 0,
            partial: Buf::new(),
            block: None,
            decoder: hpack::Decoder::new(),
            owes_table_size: false,
            send_window: INITIAL_WINDOW.into(),
            initial_window: INITIAL_WINDOW.into(),
            stream_window,
            received: 0,
        }
    }

    pub fn has_settings(&self) -> bool {
        self.has_settings
    }

    pub fn has_room(&self) -> bool {
        !self.is_retired && self.open < self.most_open
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired
    }

    pub fn retire(&mut self) {
        self.is_retired = true;
    }

    pub fn is_idle(&self) -> bool {
        self.open == 0
    }

    /// It changes with each request.
    pub fn next_id(&self) -> u32 {
        self.next_id
    }

    pub fn output_len(&self) -> usize {
        self.output.len()
    }

    pub fn take_output(&mut self) -> Option<Buf> {
        self.replies = 0;
        let fresh = || BufMut::with_capacity(4096);
        (!self.output.is_empty()).then(|| std::mem::replace(&mut self.output, fresh()).freeze())
    }

    /// A stream that has not been released.
    #[inline]
    pub fn stream(&mut self, id: u32) -> &mut Stream {
        let index = self.find(id).expect("a stream stays until it is released");
        &mut self.streams[index]
    }

    /// Sends a request's head, for which there must be [room](Self::has_room). Gives its stream.
    pub fn open(&mut self, head: &RequestHead, is_last: bool) -> u32 {
        assert!(self.has_room());
        let id = self.next_id;
        self.next_id += 2;
        self.is_retired |= self.next_id > LAST_STREAM_ID;
        self.write_block(id, is_last, |out| head.encode(out));
        let mut stream = Stream::new(id, self.initial_window, self.stream_window);
        (stream.is_sent, stream.has_no_content) = (is_last, head.request.is_head());
        self.streams.push_back(stream);
        self.open += 1;
        id
    }

    /// Sends as much of `bytes` as the windows allow, at most `most`. With `is_last`, the request ends
    /// if that is all of it.
    pub fn send_data(&mut self, id: u32, bytes: &mut Buf, most: usize, is_last: bool) {
        let window = self.send_window.min(self.stream(id).send_window).max(0) as usize;
        let part = bytes.split_to(bytes.len().min(window).min(most));
        let is_last = is_last && bytes.is_empty();
        self.send_window -= part.len() as i64;
        self.stream(id).send_window -= part.len() as i64;
        let (mut rest, mut owes_end) = (&part[..], is_last);
        while !rest.is_empty() || owes_end {
            let payload = rest.split_off(..rest.len().min(LARGEST_PAYLOAD)).unwrap_or_default();
            let flags =
                if rest.is_empty() && std::mem::take(&mut owes_end) { flag::END_STREAM } else { 0 };
            frame::write(frame::DATA, flags, id, payload, &mut self.output);
        }
        if is_last {
            self.change(id, |stream| stream.is_sent = true);
        }
    }

    pub fn send_trailers(&mut self, id: u32, trailers: &Headers) {
        let fields = trailers.fields();
        self.write_block(id, true, |out| {
            fields.for_each(|(name, value)| encoder::field(name, value, out))
        });
        self.change(id, |stream| stream.is_sent = true);
    }

    /// The next bytes of a response, for which the server may then send others.
    pub fn take_data(&mut self, id: u32) -> Option<Buf> {
        let data = self.stream(id).take_data()?;
        self.renew(id, data.len() as u32);
        Some(data)
    }

    /// Lets a response have this much more unread.
    pub fn widen(&mut self, id: u32, by: u32) {
        self.stream(id).window_size += by;
        self.renew(id, by);
    }

    /// Ends a stream, unless it has closed. Its response fails, unless all of it has arrived.
    pub fn reset(&mut self, id: u32, code: Code, failure: Failure) {
        if !self.stream(id).is_closed() {
            frame::write(frame::RST_STREAM, 0, id, &(code as u32).to_be_bytes(), &mut self.output);
            self.change(id, |stream| stream.fail(failure));
        }
    }

    pub fn release(&mut self, id: u32) {
        self.reset(id, Code::Cancel, Failure::Cancelled);
        self.find(id).and_then(|index| self.streams.remove(index));
    }

    /// Tells the server that the connection ends, and why.
    pub fn go_away(&mut self, fault: Fault) {
        frame::write_goaway(0, fault, &mut self.output);
    }

    /// Fails every stream, since the connection has ended.
    pub fn fail(&mut self, failure: &Failure) {
        (self.is_retired, self.open) = (true, 0);
        self.streams.iter_mut().for_each(|stream| stream.fail(failure.clone()));
    }

    /// For when there may be room for more of their data.
    pub fn wake_writers(&mut self) {
        self.streams.iter_mut().for_each(Stream::wake_writer);
    }

    #[inline]
    fn find(&self, id: u32) -> Option<usize> {
        // Unless a stream has been released ahead of older ones, the id gives the place.
        let place = (id.checked_sub(self.streams.front()?.id)? / 2) as usize;
        match self.streams.get(place) {
            Some(stream) if stream.id == id => Some(place),
            _ => self.streams.binary_search_by_key(&id, |stream| stream.id).ok(),
        }
    }

    /// Makes a change that may close a stream.
    #[inline]
    fn change<T>(&mut self, id: u32, change: impl FnOnce(&mut Stream) -> T) -> T {
        let stream = self.stream(id);
        let (was_open, output) = (!stream.is_closed(), change(stream));
        let has_closed = was_open && stream.is_closed();
        self.open -= usize::from(has_closed);
        output
    }

    fn renew(&mut self, id: u32, len: u32) {
        if let Some(owed) = self.stream(id).renew(len) {
            write_window_update(id, owed, &mut self.output);
        }
    }

    fn write_block(&mut self, id: u32, is_last: bool, encode: impl FnOnce(&mut BufMut)) {
        let flags = if is_last { flag::END_STREAM } else { 0 };
        frame::write_block(id, flags, &mut self.output, |out| {
            if std::mem::take(&mut self.owes_table_size) {
                out.extend_from_slice(&[encoder::NO_TABLE]);
            }
            encode(out);
        });
    }
}

fn write_window_update(id: u32, increment: u32, out: &mut BufMut) {
    frame::write(frame::WINDOW_UPDATE, 0, id, &increment.to_be_bytes(), out);
}
