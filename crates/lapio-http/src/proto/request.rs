//! Makes a request of a header block's fields (RFC 9113, section 8; RFC 9114, section 4).
//!
//! It accepts only what HTTP/1's parser would, so that a request means the same once it is proxied.

use http::{Method, StatusCode, Version};
use lapio::BufMut;

use crate::limits;
use crate::message::Request;
use crate::message::syntax::{
    decimal, has_item, is_about_connection, is_host, is_target, is_token, is_value, items,
};

pub const DEFAULT_URGENCY: u8 = 3;

const METHOD: u8 = 1;
const SCHEME: u8 = 2;
const PATH: u8 = 4;
const AUTHORITY: u8 = 8;
const HOST: u8 = 16;
const REGULAR: u8 = 32;
const PROTOCOL: u8 = 64;

/// A new stream, whose request is ready to be answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opened {
    pub has_body: bool,
    pub body_len: Option<u64>,
    pub expects_continue: bool,
    /// The request has been made into HTTP/1.1's for a WebSocket, and the stream's data is not its body.
    pub is_websocket: bool,
    /// The status that it gets in place of a handler's response.
    pub refusal: Option<StatusCode>,
}

pub struct Builder<'a> {
    request: &'a mut Request,
    seen: u8,
    headers: usize,
    /// Clients split them up, to compress them better.
    cookies: Option<BufMut>,
    body_len: Option<u64>,
    pub urgency: u8,
    expects_continue: bool,
    is_websocket: bool,
    is_malformed: bool,
    is_too_large: bool,
}

impl<'a> Builder<'a> {
    #[inline]
    pub fn new(request: &'a mut Request, version: Version) -> Self {
        request.clear();
        request.version = version;
        Builder {
            request,
            seen: 0,
            headers: 0,
            cookies: None,
            body_len: None,
            urgency: DEFAULT_URGENCY,
            expects_continue: false,
            is_websocket: false,
            is_malformed: false,
            is_too_large: false,
        }
    }

    /// `size` is that of all fields so far. Past the limit they are no longer even looked at.
    #[inline]
    pub fn add(&mut self, name: &[u8], value: &[u8], size: usize) {
        self.is_too_large |= size > limits::HEAD_BYTES || self.headers > limits::HEADERS;
        if !self.is_too_large {
            let added = match name {
                [b':', name @ ..] => self.add_pseudo(name, value),
                _ => self.add_regular(name, value),
            };
            self.is_malformed |= added.is_none();
        }
    }

    fn add_pseudo(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        let part = match name {
            b"method" => {
                self.request.method = Method::from_bytes(value).ok()?;
                METHOD
            }
            b"scheme" => matches!(value, b"https" | b"http").then_some(SCHEME)?,
            b"path" => {
                is_target(value).then_some(())?;
                self.request.target.push_str(str::from_utf8(value).ok()?);
                PATH
            }
            b"authority" => {
                (is_host(value) && !value.is_empty()).then_some(())?;
                self.request.headers.push_checked(b"host", value);
                AUTHORITY
            }
            b"protocol" => {
                self.is_websocket = value.eq_ignore_ascii_case(b"websocket");
                PROTOCOL
            }
            _ => return None,
        };
        (self.seen & (part | REGULAR) == 0).then(|| self.seen |= part)
    }

    fn add_regular(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        self.seen |= REGULAR;
        is_field(name, value).then_some(())?;
        match name {
            b"host" if self.seen & AUTHORITY != 0 => {
                return self.request.headers.get("host")?.eq_ignore_ascii_case(value).then_some(());
            }
            b"host" => (self.seen & HOST == 0 && is_host(value)).then(|| self.seen |= HOST)?,
            b"cookie" => {
                let cookies = self.cookies.get_or_insert_with(|| BufMut::with_capacity(1024));
                cookies.extend_from_slice(if cookies.is_empty() { b"" } else { b"; " });
                cookies.extend_from_slice(value);
                return Some(());
            }
            b"content-length" => self.body_len.replace(decimal(value)?).is_none().then_some(())?,
            b"expect" => self.expects_continue |= has_item(value, "100-continue"),
            b"priority" => self.urgency = urgency(value),
            b"te" => value.eq_ignore_ascii_case(b"trailers").then_some(())?,
            _ if is_about_connection(name) => return None,
            _ => {}
        }
        self.headers += 1;
        self.request.headers.push_checked(name, value);
        Some(())
    }

    /// `None` if the request is malformed.
    #[inline]
    pub fn finish(self, has_body: bool) -> Option<Opened> {
        let Builder { request, seen, body_len, expects_continue, .. } = self;
        let refusal = if self.is_malformed {
            return None;
        } else if request.target.len() > limits::TARGET_BYTES {
            Some(StatusCode::URI_TOO_LONG)
        } else if self.is_too_large || self.headers > limits::HEADERS {
            Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)
        } else {
            let has_length = has_body || body_len.unwrap_or(0) == 0;
            let is_unknown = seen & PROTOCOL != 0 && !self.is_websocket;
            (has_length && complete_target(request, seen))
                .then_some(is_unknown.then_some(StatusCode::NOT_IMPLEMENTED))?
        };
        let is_websocket = self.is_websocket && refusal.is_none();
        if is_websocket {
            ask_for_upgrade(request);
        }
        if let Some(cookies) = self.cookies {
            request.headers.push_checked(b"cookie", cookies.trim_ascii());
        }
        Some(Opened { has_body, body_len, expects_continue, is_websocket, refusal })
    }
}

/// Whether the request has just the pseudo-headers that its method needs.
fn complete_target(request: &mut Request, seen: u8) -> bool {
    let pseudo = seen & (METHOD | SCHEME | PATH | AUTHORITY);
    let (is_connect, is_extended) = (request.method == Method::CONNECT, seen & PROTOCOL != 0);
    if is_connect && !is_extended {
        let authority = request.headers.get("host").unwrap_or_default();
        request.target.push_str(&String::from_utf8_lossy(authority));
        return pseudo == METHOD | AUTHORITY;
    }
    let is_path = request.target.starts_with('/');
    pseudo | AUTHORITY == METHOD | SCHEME | PATH | AUTHORITY
        && is_connect == is_extended
        && seen & (AUTHORITY | HOST) != 0
        && (is_path || (request.target == "*" && request.method == Method::OPTIONS))
}

/// Makes an extended `CONNECT` into what it stands for (RFC 8441, section 5). The key only shows that
/// the server knows WebSockets, which its setting has done, so any will do.
fn ask_for_upgrade(request: &mut Request) {
    request.method = Method::GET;
    request.headers.push_checked(b"connection", b"upgrade");
    request.headers.push_checked(b"upgrade", b"websocket");
    request.headers.insert("sec-websocket-key", "AAECAwQFBgcICQoLDA0ODw==");
}

/// Whether this can be a header or a trailer.
#[inline]
fn is_field(name: &[u8], value: &[u8]) -> bool {
    is_token(name)
        && !name.iter().any(u8::is_ascii_uppercase)
        && is_value(value)
        && value.trim_ascii().len() == value.len()
}

/// Whether this can be a trailer, where `size` is that of all trailers so far.
pub fn is_trailer(name: &[u8], value: &[u8], size: usize) -> bool {
    size <= limits::HEAD_BYTES && is_field(name, value)
}

/// The urgency in a `priority` header (RFC 9218). Whatever cannot be read counts as absent.
pub fn urgency(priority: &[u8]) -> u8 {
    let urgencies = items(priority).filter_map(|item| match item {
        [b'u', b'=', digit @ b'0'..=b'7'] | [b'u', b'=', digit @ b'0'..=b'7', b';', ..] => {
            Some(digit - b'0')
        }
        _ => None,
    });
    urgencies.last().unwrap_or(DEFAULT_URGENCY)
}
