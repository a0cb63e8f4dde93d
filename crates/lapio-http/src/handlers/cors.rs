//! The headers that let pages of other origins read a response.

use http::Method;

use crate::handler::Handler;
use crate::message::{Headers, Request, Response};

pub struct Cors<H> {
    /// As browsers send them, or `*`. With none, nothing is added.
    pub origins: Vec<String>,
    pub inner: H,
}

impl<H: Handler> Handler for Cors<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let mut response = self.inner.handle(request).await;
        if !self.origins.is_empty() {
            allow(&self.origins, request, &mut response.headers);
        }
        response
    }
}

fn allow(origins: &[String], request: &Request, headers: &mut Headers) {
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
    headers.append("Access-Control-Allow-Methods", "GET, HEAD");
    headers.append("Access-Control-Max-Age", "7200");
    if let Some(names) = request.headers.joined("access-control-request-headers") {
        headers.append("Access-Control-Allow-Headers", names);
    }
}
