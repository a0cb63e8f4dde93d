//! Sends clients elsewhere.

use std::fmt::Display;

use http::StatusCode;

use super::Exemption;
use crate::handler::Handler;
use crate::message::{Request, Response};

pub fn moved_to(location: impl Display) -> Response {
    Response::from(StatusCode::MOVED_PERMANENTLY).with_formatted("Location", location)
}

/// Redirects plain HTTP to HTTPS, if that is on offer.
pub struct ToHttps<H> {
    pub is_offered: bool,
    pub is_exempt: Exemption,
    pub inner: H,
}

impl<H: Handler> Handler for ToHttps<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if !self.is_offered || request.is_encrypted || (self.is_exempt)(request) {
            return self.inner.handle(request).await;
        }
        let Some(host) = request.headers.get("host").filter(|host| !host.is_empty()) else {
            return StatusCode::BAD_REQUEST.into();
        };
        let host = String::from_utf8_lossy(host.strip_suffix(b":80").unwrap_or(host));
        moved_to(format_args!("https://{host}{}", request.target))
    }
}
