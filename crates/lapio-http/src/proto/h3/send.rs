//! The frames that the server sends. Each function appends to the caller's buffer.

use http::StatusCode;
use lapio::BufMut;

use super::frame::{self, setting, write_varint};
use crate::limits::HEAD_BYTES;
use crate::message::syntax::is_about_connection;
use crate::message::{Headers, Response};
use crate::proto::Date;
use crate::proto::qpack::encoder;

/// In a `GOAWAY` it tells the client to ask no more, and refuses nothing that is on its way.
pub const LAST_STREAM_ID: u64 = (1 << 62) - 4;

/// Opens the control stream. With no dynamic table, it is the server's only unidirectional one.
pub fn control_stream(offers_websockets: bool, out: &mut BufMut) {
    write_varint(frame::CONTROL_STREAM, out);
    let settings = [
        [setting::MAX_FIELD_SECTION_SIZE, HEAD_BYTES as u64],
        [setting::ENABLE_CONNECT_PROTOCOL, offers_websockets.into()],
    ];
    frame::write(frame::SETTINGS, out, |out| {
        settings.as_flattened().iter().for_each(|&number| write_varint(number, out));
    });
}

/// For the control stream: no request with this stream id or a greater one will be answered.
pub fn goaway(first_refused: u64, out: &mut BufMut) {
    frame::write(frame::GOAWAY, out, |out| write_varint(first_refused, out));
}

/// The head of a response with a status from 100 to 199.
pub fn interim(status: StatusCode, headers: &Headers, out: &mut BufMut) {
    block(out, |out| {
        encoder::status(status, out);
        fields(headers, out);
    });
}

#[inline]
pub fn head(response: &Response, (date, len): (&Date, Option<u64>), out: &mut BufMut) {
    block(out, |out| {
        encoder::status(response.status, out);
        if response.headers.get("date").is_none() {
            encoder::known_field(encoder::DATE, date, out);
        }
        if let Some(len) = len {
            let mut digits = itoa::Buffer::new();
            encoder::known_field(encoder::CONTENT_LENGTH, digits.format(len).as_bytes(), out);
        }
        fields(&response.headers, out);
    });
}

/// What goes before `len` bytes of a body: at most 9 bytes. One frame can hold a body of any length.
#[inline]
pub fn data_header(len: u64, out: &mut BufMut) {
    write_varint(frame::DATA, out);
    write_varint(len, out);
}

pub fn trailers(trailers: &Headers, out: &mut BufMut) {
    block(out, |out| fields(trailers, out));
}

#[inline]
fn block(out: &mut BufMut, encode: impl FnOnce(&mut BufMut)) {
    frame::write(frame::HEADERS, out, |out| {
        out.extend_from_slice(&encoder::PREFIX);
        encode(out);
    });
}

#[inline]
fn fields(headers: &Headers, out: &mut BufMut) {
    if let Some(shared) = headers.shared() {
        out.extend_from_slice(shared.qpack(|| encoder::compress(shared.iter())));
    }
    let own = headers.own_fields().filter(|(name, _)| !is_about_connection(name));
    own.for_each(|(name, value)| encoder::field(name, value, out));
}
