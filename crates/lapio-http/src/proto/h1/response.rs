//! Writes the head of an HTTP/1 response.

use http::StatusCode;
use lapio::BufMut;

use super::Framing;
use crate::message::{Headers, Response};
use crate::proto::{Date, alt_svc};

pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// How every response starts, whatever it turns out to be.
pub const STATUS_LINE_START: &[u8] = b"HTTP/1.1 ";

/// What the client is told about the connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Persistence {
    Kept,
    /// The same, to an HTTP/1.0 client, which assumes otherwise.
    KeptAloud,
    Closed,
    Upgraded,
}

pub fn write_early_hints(headers: &Headers, out: &mut BufMut) {
    out.extend_from_slice(b"HTTP/1.1 103 Early Hints\r\n");
    headers.lines().for_each(|lines| out.extend_from_slice(lines));
    out.extend_from_slice(b"\r\n");
}

/// `framing` is `None` for a status that has no content.
#[inline]
pub fn write_head(
    response: &Response,
    date: &Date,
    framing: Option<Framing>,
    persistence: Persistence,
    out: &mut BufMut,
) {
    match response.status {
        StatusCode::OK => out.extend_from_slice(b"HTTP/1.1 200 OK\r\nDate: "),
        status => {
            out.extend_from_slice(STATUS_LINE_START);
            let reason = status.canonical_reason().unwrap_or_default();
            for part in [status.as_str(), " ", reason, "\r\nDate: "] {
                out.extend_from_slice(part.as_bytes());
            }
        }
    }
    match response.headers.get("date") {
        None => out.extend_from_slice(date),
        Some(_) => out.truncate(out.len() - "\r\nDate: ".len()),
    }
    match framing {
        Some(Framing::Length(len)) => {
            out.extend_from_slice(b"\r\nContent-Length: ");
            out.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
        }
        Some(Framing::Chunked) => out.extend_from_slice(b"\r\nTransfer-Encoding: chunked"),
        Some(Framing::UntilClose) | None => {}
    }
    if let Some(port) = response.http3_port {
        out.extend_from_slice(b"\r\nAlt-Svc: ");
        alt_svc::write_value(port, out);
    }
    out.extend_from_slice(b"\r\n");
    response.headers.lines().for_each(|lines| out.extend_from_slice(lines));
    match persistence {
        Persistence::Kept => {}
        Persistence::KeptAloud => out.extend_from_slice(b"Connection: keep-alive\r\n"),
        Persistence::Closed => out.extend_from_slice(b"Connection: close\r\n"),
        Persistence::Upgraded => out.extend_from_slice(b"Connection: Upgrade\r\n"),
    }
    out.extend_from_slice(b"\r\n");
}
