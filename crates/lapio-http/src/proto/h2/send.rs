//! Responses: their frames, whose turn it is, and when a client has taken too long.
//!
//! A stream is named by its index among the open ones, which holds until one of them closes.

use http::StatusCode;
use lapio::BufMut;

use super::frame::{self, LARGEST_PAYLOAD, flag};
use super::streams::Reply;
use super::{Code, Connection, Receiver};
use crate::limits::http2::PROGRESS_CHECKS;
use crate::message::syntax::is_about_connection;
use crate::message::{Headers, Response};
use crate::proto::hpack::encoder;
use crate::proto::{Date, alt_svc};

impl<T: Receiver> Connection<T> {
    /// Tells a client that awaits leave to send its request's body.
    pub fn send_continue(&mut self, index: usize, out: &mut BufMut) {
        if self.streams[index].reply == Reply::Awaited {
            self.send_block(index, 0, out, |out| encoder::status(StatusCode::CONTINUE, out));
        }
    }

    pub fn send_early_hints(&mut self, index: usize, headers: &Headers, out: &mut BufMut) {
        self.send_block(index, 0, out, |out| {
            encoder::status(StatusCode::EARLY_HINTS, out);
            headers.fields().for_each(|(name, value)| encoder::field(name, value, out));
        });
    }

    /// Sends a response's head. With `is_last` no data follows, and the stream may close.
    #[inline]
    pub fn send_head(
        &mut self,
        index: usize,
        response: &Response,
        (date, len): (&Date, Option<u64>),
        is_last: bool,
        out: &mut BufMut,
    ) {
        self.send_block(index, if is_last { flag::END_STREAM } else { 0 }, out, |out| {
            encoder::status(response.status, out);
            if response.headers.get("date").is_none() {
                encoder::known_field(encoder::DATE, date, out);
            }
            if let Some(len) = len {
                let mut digits = itoa::Buffer::new();
                encoder::known_field(encoder::CONTENT_LENGTH, digits.format(len).as_bytes(), out);
            }
            if let Some(port) = response.http3_port {
                // A name that is spelled out, and a place for the length of its value.
                out.extend_from_slice(b"\0\x07alt-svc\0");
                let start = out.len();
                alt_svc::write_value(port, out);
                out[start - 1] = (out.len() - start) as u8;
            }
            if let Some(shared) = response.headers.shared() {
                out.extend_from_slice(shared.hpack(|| encoder::compress(shared.iter())));
            }
            let own = response.headers.own_fields().filter(|(name, _)| !is_about_connection(name));
            own.for_each(|(name, value)| encoder::field(name, value, out));
        });
        if let Some(upload) = &mut self.streams[index].upload {
            upload.is_refused = response.status.as_u16() >= 300;
        }
        self.note_sent(index, is_last, out);
    }

    /// Ends a response, and perhaps its stream.
    pub fn send_trailers(&mut self, index: usize, trailers: &Headers, out: &mut BufMut) {
        self.send_block(index, flag::END_STREAM, out, |out| {
            trailers.fields().for_each(|(name, value)| encoder::field(name, value, out));
        });
        self.note_sent(index, true, out);
    }

    #[inline]
    fn send_block(
        &mut self,
        index: usize,
        flags: u8,
        out: &mut BufMut,
        encode: impl FnOnce(&mut BufMut),
    ) {
        frame::write_block(self.streams[index].id, flags, out, |out| {
            if std::mem::take(&mut self.owes_table_size) {
                out.extend_from_slice(&[encoder::NO_TABLE]);
            }
            encode(out);
        });
    }

    /// The bytes of data that the client lets a stream send now.
    #[inline]
    pub fn window(&self, index: usize) -> usize {
        self.streams[index].send_window.min(self.send_window).max(0) as usize
    }

    /// Of the streams that have a window and that are `ready`, the most urgent, and among equals the
    /// one that has waited longest.
    pub fn next_to_send(&self, ready: impl Fn(&T) -> bool) -> Option<usize> {
        let able = self.streams.iter().enumerate().filter(|(_, stream)| {
            stream.reply == Reply::Sending && stream.send_window > 0 && ready(&stream.value)
        });
        let next = able.min_by_key(|(_, stream)| (stream.urgency, stream.turn));
        next.filter(|_| self.send_window > 0).map(|(index, _)| index)
    }

    /// Whether a stream that is more urgent than this one is in the middle of its body.
    #[inline]
    pub fn is_outranked(&self, index: usize) -> bool {
        let urgency = self.streams[index].urgency;
        self.streams.iter().any(|other| other.urgency < urgency && other.reply == Reply::Sending)
    }

    /// Books `len` bytes of data, which fit the [window](Self::window), and ends the stream's turn.
    /// Gives the header and the length of each frame that the bytes go out in. Once those are
    /// written, call [`note_sent`](Self::note_sent).
    #[inline]
    pub fn frame_data(
        &mut self,
        index: usize,
        len: usize,
        is_last: bool,
    ) -> impl Iterator<Item = ([u8; frame::HEADER_BYTES], usize)> + use<T> {
        self.allowance.count_data(len, len == self.window(index));
        (self.send_window, self.quiet_checks) = (self.send_window - len as i32, 0);
        let turn = self.streams.next_turn();
        let stream = &mut self.streams[index];
        stream.send_window -= len as i32;
        (stream.turn, stream.stalled_checks) = (turn, 0);
        let id = stream.id;
        (0..len.max(1)).step_by(LARGEST_PAYLOAD).map(move |start| {
            let part = (len - start).min(LARGEST_PAYLOAD);
            let flags = if is_last && start + part == len { flag::END_STREAM } else { 0 };
            (frame::header(part, frame::DATA, flags, id), part)
        })
    }

    /// With `is_last` the response is whole, and the stream may close.
    #[inline]
    pub fn note_sent(&mut self, index: usize, is_last: bool, out: &mut BufMut) {
        self.streams[index].reply = if is_last { Reply::Sent } else { Reply::Sending };
        self.close_if_done(index, out);
    }

    pub fn reset(&mut self, index: usize, code: Code, out: &mut BufMut) {
        self.write_reset(self.streams[index].id, code, out);
        self.close(index, out);
    }

    pub(super) fn write_reset(&mut self, id: u32, code: Code, out: &mut BufMut) {
        frame::write(frame::RST_STREAM, 0, id, &(code as u32).to_be_bytes(), out);
        self.streams.dismiss(id);
    }

    /// Called `PROGRESS_CHECKS` times in each send timeout. Resets the streams that the client has let
    /// send nothing for all of that time. One that only waits for its turn is not among them.
    ///
    /// While the socket is what holds the connection up, the client cannot renew the window for bytes
    /// that it has yet to get, so that time does not count. The socket has its own timeout.
    pub fn check_progress(&mut self, socket_was_busy: bool, out: &mut BufMut) {
        let count = |checks: &mut u8, is_shut: bool| {
            *checks = if is_shut && !socket_was_busy { checks.saturating_add(1) } else { 0 };
            u32::from(*checks) > PROGRESS_CHECKS
        };
        let all_have_stalled = count(&mut self.quiet_checks, self.send_window <= 0);
        for index in (0..self.streams.len()).rev() {
            let stream = &mut self.streams[index];
            if stream.reply == Reply::Sending
                && (count(&mut stream.stalled_checks, stream.send_window <= 0) || all_have_stalled)
            {
                self.reset(index, Code::Cancel, out);
            }
        }
    }
}
