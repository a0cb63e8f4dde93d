//! The headers that let pages of other origins read a response.

use http::{Method, StatusCode};

use crate::handler::Handler;
use crate::message::{Headers, Request, Response};

const ASKED_METHOD: &str = "access-control-request-method";

pub struct Cors<H> {
    /// As browsers send them, or `*`. With none, nothing is added.
    pub origins: Vec<String>,
    /// Whether `inner` takes any method, as a backend does. Preflights are then answered here, since
    /// they come with no password and must not reach it.
    pub takes_any_method: bool,
    pub inner: H,
}

impl<H: Handler> Handler for Cors<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let is_answered_here = self.takes_any_method
            && !self.origins.is_empty()
            && request.method == Method::OPTIONS
            && request.headers.get(ASKED_METHOD).is_some();
        let mut response = match is_answered_here {
            true => Response::new(StatusCode::NO_CONTENT),
            false => self.inner.handle(request).await,
        };
        // Browsers refuse a response that has the header twice.
        if !self.origins.is_empty() && response.headers.get("access-control-allow-origin").is_none()
        {
            let methods = request.headers.get(ASKED_METHOD).filter(|_| is_answered_here);
            allow(&self.origins, methods.unwrap_or(b"GET, HEAD"), request, &mut response.headers);
        }
        response
    }
}

fn allow(origins: &[String], methods: &[u8], request: &Request, headers: &mut Headers) {
    if origins.iter().any(|origin| origin == "*") {
        headers.append("Access-Control-Allow-Origin", "*");
    } else {
        headers.append("Vary", "Origin");
        let asking = request.headers.joined("origin");
        match origins.iter().find(|origin| Some(origin.as_bytes()) == asking.as_deref()) {
            Some(origin) => headers.append("Access-Control-Allow-Origin", origin),
            None => return,
        }
    }
    if request.method != Method::OPTIONS {
        // A script that reads ranges needs these, and browsers hide them by default.
        let exposed = "Accept-Ranges, Content-Encoding, Content-Range, ETag";
        return headers.append("Access-Control-Expose-Headers", exposed);
    }
    headers.append("Access-Control-Allow-Methods", methods);
    headers.append("Access-Control-Max-Age", "7200");
    if let Some(names) = request.headers.joined("access-control-request-headers") {
        headers.append("Access-Control-Allow-Headers", names);
    }
}
