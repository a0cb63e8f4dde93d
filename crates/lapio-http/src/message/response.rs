//! A response, for any protocol to send.

use std::num::NonZeroU16;
use std::{fmt, io};

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use lapio::net::TcpStream;

use super::{Body, BodyFault, Headers};
use crate::error::Warnings;

/// A response. The connection adds the length, and `Date` if there is none, and sets the headers that are its own.
///
/// A handler may also return what converts into one: text, a status, an [`io::Error`], or a `Result`
/// of those.
pub struct Response {
    pub(crate) status: StatusCode,
    pub(crate) headers: Headers,
    pub(crate) body: Body,
    pub(crate) on_upgrade: Option<OnUpgrade>,
    /// For `Alt-Svc`, which the connection writes as it does `Date`.
    pub(crate) http3_port: Option<NonZeroU16>,
}

pub type OnUpgrade = Box<dyn FnOnce(TcpStream) -> LocalBoxFuture<'static, ()>>;

impl Response {
    /// A response with no headers and no body.
    #[inline]
    pub fn new(status: StatusCode) -> Self {
        let (headers, body) = (Headers::new(), Body::empty());
        Response { status, headers, body, on_upgrade: None, http3_port: None }
    }

    /// A 200 response with this content.
    pub fn ok(content_type: &str, body: impl Into<Body>) -> Self {
        Response::new(StatusCode::OK).with_header("Content-Type", content_type).with_body(body)
    }

    /// Agrees to the request's `Upgrade`, and has `take_over` speak `protocol` on the connection.
    ///
    /// The stream's first receive gives what came right behind the request, and under TLS it goes on
    /// encrypting. Until the future ends it counts against the server's limit, and a stop waits for it
    /// unless it is idle for 2 s. [`Request::stopping`](crate::Request::stopping) lets it say goodbye.
    ///
    /// The answer to a request that did not ask for one becomes a 500. HTTP/2 and 3 can ask only for a
    /// WebSocket, and the stream is then one end of a socket pair, with no addresses.
    pub fn upgrade<F>(protocol: &str, take_over: impl FnOnce(TcpStream) -> F + 'static) -> Self
    where
        F: Future<Output = ()> + 'static,
    {
        let on_upgrade: OnUpgrade = Box::new(|stream| Box::pin(take_over(stream)));
        let response = Response::new(StatusCode::SWITCHING_PROTOCOLS);
        Response { on_upgrade: Some(on_upgrade), ..response }.with_header("Upgrade", protocol)
    }

    /// Sets the status.
    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.status = status;
        self
    }

    /// Adds a header, beside any others of that name.
    #[inline]
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, value);
        self
    }

    /// Sets the body.
    #[inline]
    pub fn with_body(mut self, body: impl Into<Body>) -> Self {
        self.body = body.into();
        self
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The headers.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The headers, to be changed.
    pub fn headers_mut(&mut self) -> &mut Headers {
        &mut self.headers
    }

    /// The body, to be read or replaced.
    pub fn body(&mut self) -> &mut Body {
        &mut self.body
    }

    /// Adds a header of the server's own, whose value is formatted in place.
    pub(crate) fn with_formatted(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        self.headers.append_formatted(name, value);
        self
    }

    /// Whether its status allows a body.
    #[inline]
    pub(crate) fn has_content(&self) -> bool {
        !matches!(self.status.as_u16(), 100..200 | 204 | 304)
    }

    #[inline]
    fn text(body: Body) -> Self {
        let mut response = Response::new(StatusCode::OK).with_body(body);
        response.headers.push_checked(b"Content-Type", b"text/plain; charset=utf-8");
        response
    }
}

/// A response whose body is its status, such as `404 Not Found`.
impl From<StatusCode> for Response {
    fn from(status: StatusCode) -> Self {
        let response = Response::from(format!("{status}\n")).with_status(status);
        match status {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                response.with_header("Retry-After", "1")
            }
            _ if response.has_content() => response,
            _ => Response::new(status),
        }
    }
}

/// A 200 response of plain text.
impl From<&'static str> for Response {
    #[inline]
    fn from(text: &'static str) -> Self {
        Response::text(text.into())
    }
}

/// A 200 response of plain text.
impl From<String> for Response {
    fn from(text: String) -> Self {
        Response::text(text.into())
    }
}

/// 400, 408 or 413 if the request's body was at fault. Any other error is logged, and gives a 500
/// that does not show it.
impl From<io::Error> for Response {
    fn from(error: io::Error) -> Self {
        thread_local!(static WARNINGS: Warnings = Warnings::default());
        match BodyFault::of(&error) {
            Some(fault) => Response::from(format!("{fault}\n")).with_status(fault.status()),
            None => {
                WARNINGS.with(|warnings| warnings.emit(format_args!("a handler failed: {error}")));
                StatusCode::INTERNAL_SERVER_ERROR.into()
            }
        }
    }
}

impl<T: Into<Response>, E: Into<Response>> From<Result<T, E>> for Response {
    #[inline]
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(Into::into, Into::into)
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Response");
        fields.field("status", &self.status).field("headers", &self.headers);
        fields.field("body", &self.body).finish_non_exhaustive()
    }
}
