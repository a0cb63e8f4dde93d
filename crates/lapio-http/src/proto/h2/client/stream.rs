//! One request's stream, and what has arrived of its response.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::{io, mem};

use http::StatusCode;
use lapio::Buf;

use super::head::ResponseHead;
use crate::buffers::join;
use crate::limits::client::{SHARED_BYTES, SMALL_DATA_BYTES};
use crate::limits::proxy::INTERIM_RESPONSES;
use crate::message::Headers;
use crate::proto::h2::Code;

pub struct Stream {
    pub(super) id: u32,
    /// Whether no more of the request is sent.
    pub(super) is_sent: bool,
    pub(super) send_window: i64,
    pub(super) window_size: u32,
    receive_window: u32,
    /// What could be added to that, and has not been announced.
    owed: u32,
    pub(super) has_no_content: bool,
    has_head: bool,
    interim: usize,
    /// What `content-length` says is still to come.
    expected: Option<u64>,
    data: VecDeque<Buf>,
    unread: usize,
    pub hints: Vec<Headers>,
    pub head: Option<ResponseHead>,
    /// What follows the data: the trailers, which may be none, or a failure.
    pub end: Option<Result<Headers, Failure>>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The server has not acted on the request, so it can be sent again.
    Refused,
    /// The same, but only in HTTP/1.1.
    NeedsHttp1,
    /// By the server, with this code.
    Reset(u32),
    Malformed(&'static str),
    /// The connection has ended.
    Lost(io::ErrorKind, Rc<str>),
    Cancelled,
}

impl Stream {
    pub(super) fn new(id: u32, send_window: i64, receive_window: u32) -> Self {
        Stream {
            id,
            is_sent: false,
            send_window,
            window_size: receive_window,
            receive_window,
            owed: 0,
            has_no_content: false,
            has_head: false,
            interim: 0,
            expected: None,
            data: VecDeque::new(),
            unread: 0,
            hints: Vec::new(),
            head: None,
            end: None,
            reader: None,
            writer: None,
        }
    }

    pub fn is_sent(&self) -> bool {
        self.is_sent
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_sent && self.end.is_some()
    }

    /// Whether any of the response has arrived.
    pub fn has_heard(&self) -> bool {
        self.has_head || self.interim > 0
    }

    /// Whether all of the response is here, in one piece.
    pub fn is_whole(&self) -> bool {
        matches!(self.end, Some(Ok(_))) && self.data.len() <= 1
    }

    /// Has this task woken when more of the response arrives.
    pub fn watch_response(&mut self, cx: &Context) {
        self.reader = Some(cx.waker().clone());
    }

    /// Has this task woken when more of the request can be sent, or none should.
    pub fn watch_room(&mut self, cx: &Context) {
        self.writer = Some(cx.waker().clone());
    }

    pub fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn wake_writer(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        // Once a response has begun, the request has been acted on, whatever the server says.
        let is_belied =
            matches!(failure, Failure::Refused | Failure::NeedsHttp1) && self.has_heard();
        self.end.get_or_insert(Err(if is_belied {
            Failure::Reset(Code::RefusedStream as u32)
        } else {
            failure
        }));
        self.is_sent = true;
        self.wake_reader();
        self.wake_writer();
    }

    pub(super) fn take_data(&mut self) -> Option<Buf> {
        self.data.pop_front().inspect(|data| self.unread -= data.len())
    }

    /// What to add to the window, once that is worth a frame.
    pub(super) fn renew(&mut self, len: u32) -> Option<u32> {
        self.owed += len;
        (self.owed >= self.window_size / 4 && self.end.is_none()).then(|| {
            self.receive_window += self.owed;
            mem::take(&mut self.owed)
        })
    }

    /// `status` is absent from trailers.
    pub(super) fn on_block(
        &mut self,
        status: Option<StatusCode>,
        len: Option<u64>,
        headers: Headers,
        is_last: bool,
    ) -> Result<(), &'static str> {
        self.wake_reader();
        match (status, self.has_head) {
            _ if self.end.is_some() => return Err("it goes on after its end"),
            (None, true) if is_last => return self.finish(headers),
            (_, true) => return Err("it has a second head"),
            (None, false) => return Err("it has no status"),
            (Some(status), false) if status.is_informational() => {
                self.interim += 1;
                if is_last || status == StatusCode::SWITCHING_PROTOCOLS {
                    return Err("it ends with an interim status");
                } else if self.interim > INTERIM_RESPONSES {
                    return Err("too many interim responses come before it");
                }
                self.hints.extend((status == StatusCode::EARLY_HINTS).then_some(headers));
            }
            (Some(status), false) => {
                let is_empty = matches!(status.as_u16(), 204 | 304);
                self.expected = if is_empty || self.has_no_content { Some(0) } else { len };
                let len = if is_empty { Some(0) } else { len };
                (self.has_head, self.head) = (true, Some(ResponseHead { status, len, headers }));
            }
        }
        if is_last { self.finish(Headers::new()) } else { Ok(()) }
    }

    pub(super) fn on_data(
        &mut self,
        data: Buf,
        padded_len: u32,
        is_last: bool,
    ) -> Result<(), &'static str> {
        if !self.has_head || self.end.is_some() {
            return Err("it has data before its head, or after its end");
        }
        let window = self.receive_window.checked_sub(padded_len);
        self.receive_window = window.ok_or("it overran its window")?;
        if let Some(left) = &mut self.expected {
            *left = left.checked_sub(data.len() as u64).ok_or("it is longer than it said")?;
        }
        self.unread += data.len();
        // A slice keeps its whole block, which suits only a large one that will soon be read.
        match self.data.back_mut() {
            _ if data.is_empty() => {}
            Some(last) if last.len().max(data.len()) <= SMALL_DATA_BYTES => {
                *last = join(mem::take(last), data);
            }
            _ if data.len() <= SMALL_DATA_BYTES || self.unread > SHARED_BYTES => {
                self.data.push_back(Buf::copy_from_slice(&data));
            }
            _ => self.data.push_back(data),
        }
        self.wake_reader();
        if is_last { self.finish(Headers::new()) } else { Ok(()) }
    }

    fn finish(&mut self, trailers: Headers) -> Result<(), &'static str> {
        if self.expected.is_some_and(|left| left > 0) {
            return Err("it is shorter than it said");
        }
        self.end = Some(Ok(trailers));
        Ok(())
    }
}
