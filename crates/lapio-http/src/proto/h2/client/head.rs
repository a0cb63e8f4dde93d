//! The header blocks of a request and of its response (RFC 9113, section 8).

use http::{Method, StatusCode};
use lapio::BufMut;

use crate::limits::HEAD_BYTES;
use crate::limits::proxy::RESPONSE_HEADERS;
use crate::message::syntax::{decimal, is_about_connection, is_token, is_value};
use crate::message::{Headers, Request};
use crate::proto::hpack::encoder;

/// Indices in HPACK's fixed table.
const AUTHORITY: usize = 1;
const METHOD: usize = 2;
const PATH: usize = 4;
/// Whole fields of that table, as they are sent.
const GET: u8 = 0x82;
const POST: u8 = 0x83;
const HTTP: u8 = 0x86;
const HTTPS: u8 = 0x87;

pub struct RequestHead<'a> {
    pub request: &'a Request,
    /// For a request that names no host.
    pub authority: &'a str,
    pub is_encrypted: bool,
    /// That of the body, whatever the request's headers say.
    pub len: Option<u64>,
}

pub struct ResponseHead {
    pub status: StatusCode,
    /// After `HEAD` it is that of the body that `GET` would have had.
    pub len: Option<u64>,
    pub headers: Headers,
}

/// The fields of a response's head, or of its trailers.
#[derive(Default)]
pub struct Fields {
    pub status: Option<StatusCode>,
    pub len: Option<u64>,
    pub headers: Headers,
    count: usize,
    pub fault: Option<&'static str>,
}

impl RequestHead<'_> {
    pub(super) fn encode(&self, out: &mut BufMut) {
        let Request { method, headers, target, .. } = self.request;
        match *method {
            Method::GET => out.extend_from_slice(&[GET]),
            Method::POST => out.extend_from_slice(&[POST]),
            _ => encoder::known_field(METHOD, method.as_str().as_bytes(), out),
        }
        out.extend_from_slice(&[if self.is_encrypted { HTTPS } else { HTTP }]);
        let host = headers.get("host").filter(|host| !host.is_empty());
        encoder::known_field(AUTHORITY, host.unwrap_or(self.authority.as_bytes()), out);
        encoder::known_field(PATH, target.as_bytes(), out);
        if let Some(len) = self.len.filter(|&len| len > 0 || !method.is_safe()) {
            let mut digits = itoa::Buffer::new();
            encoder::known_field(encoder::CONTENT_LENGTH, digits.format(len).as_bytes(), out);
        }
        // Servers of gRPC take its absence for a proxy that would lose their status.
        if self.request.is_grpc() || headers.get("te").is_some() {
            encoder::field(b"te", b"trailers", out);
        }
        for (name, value) in headers.fields() {
            let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
            if !(is("host") || is("content-length") || is_about_connection(name)) {
                encoder::field(name, value, out);
            }
        }
    }
}

impl Fields {
    /// `size` is that of all fields so far.
    #[inline]
    pub fn add(&mut self, name: &[u8], value: &[u8], size: usize) {
        if self.fault.is_none() {
            self.fault = self.try_add(name, value, size).err();
            self.count += 1;
        }
    }

    fn try_add(&mut self, name: &[u8], value: &[u8], size: usize) -> Result<(), &'static str> {
        match name {
            // The size counts 32 bytes more for each field.
            _ if size > 2 * HEAD_BYTES => return Err("its head is too long"),
            _ if self.count > RESPONSE_HEADERS => return Err("it has too many headers"),
            b":status" if self.count == 0 => {
                self.status = Some(StatusCode::from_bytes(value).or(Err("its status is not one"))?);
            }
            b"content-length" => {
                let stated = decimal(value).filter(|&len| len < u64::MAX);
                let stated = stated.ok_or("its Content-Length is not a number")?;
                if self.len.replace(stated).is_some_and(|earlier| earlier != stated) {
                    return Err("it has two lengths");
                }
            }
            _ if !is_token(name) || name.iter().any(u8::is_ascii_uppercase) || !is_value(value) => {
                return Err("a header is malformed");
            }
            _ if is_about_connection(name) => {}
            _ => self.headers.push_checked(name, value.trim_ascii()),
        }
        Ok(())
    }
}
