//! The operator's changes to what a backend is asked, and to what it answers.

use std::rc::Rc;

use http::StatusCode;
use percent_encoding::{CONTROLS, percent_encode};

use super::headers::{self, RequestHeader};
use super::path;
use super::rules::Prefix;
use crate::handler::Handler;
use crate::message::{Detour, Headers, Request, Response};

/// What a backend may say of a file that it hands over. The rest is the file's own affair.
const HANDED_OVER: [&str; 8] = [
    "Cache-Control",
    "Content-Disposition",
    "Content-Language",
    "Content-Security-Policy",
    "Content-Type",
    "Expires",
    "Set-Cookie",
    "X-Content-Type-Options",
];

/// It stands behind the proxy, which has by then dropped what a client may not send.
pub struct Relay<H> {
    pub changes: Changes,
    /// One loop's connections to some backends, which several rules may share.
    pub inner: Rc<H>,
}

#[derive(Default)]
pub struct Changes {
    /// The prefix to take off the path.
    pub strip: Option<Prefix>,
    pub headers: Box<[RequestHeader]>,
    /// `HOST:PORT` of each backend, where no client can reach it.
    pub authorities: Box<[String]>,
    /// Whether the site has an internal path.
    pub takes_handovers: bool,
}

impl<H: Handler> Handler for Relay<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let changes = &self.changes;
        if changes.strip.as_ref().is_some_and(|prefix| strip(prefix, request).is_none()) {
            return StatusCode::BAD_REQUEST.into();
        }
        headers::add_vouched(request);
        let host = (!changes.headers.is_empty()).then(|| changes.set_headers(request)).flatten();

        let began = lapio::time::now();
        let mut response = self.inner.handle(request).await;
        if let Some(backend) = &mut request.routing.backend {
            backend.time = lapio::time::now() - began;
        }
        request.is_answered_by_backend = request.failure.is_none();
        host.inspect(|host| request.headers.insert("Host", host));

        if changes.takes_handovers && response.headers.get("x-accel-redirect").is_some() {
            return hand_over(request, &response.headers);
        }
        if let Some(location) = changes.public_location(request, &response.headers) {
            response.headers.insert("Location", location);
        }
        response
    }
}

impl Changes {
    /// Gives the client's `Host`, if that was replaced. The log and the response need it back.
    fn set_headers(&self, request: &mut Request) -> Option<Vec<u8>> {
        let values: Vec<_> = self.headers.iter().map(|header| header.value.fill(request)).collect();
        let sets_host = self.headers.iter().any(|header| header.name.eq_ignore_ascii_case("host"));
        let host = request.headers.get("host").filter(|_| sets_host).map(Into::into);
        for (header, value) in self.headers.iter().zip(values) {
            headers::remove_spellings(&mut request.headers, &header.name);
            if !value.is_empty() {
                request.headers.append(&header.name, value);
            }
        }
        host
    }

    /// What a `Location` that names a backend is to the client.
    #[inline]
    fn public_location(&self, request: &Request, response: &Headers) -> Option<String> {
        let (scheme, rest) = str::from_utf8(response.get("location")?).ok()?.split_once("://")?;
        let (named, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let usual_port = if scheme.eq_ignore_ascii_case("https") { ":443" } else { ":80" };
        let is_named = |own: &String| {
            own.eq_ignore_ascii_case(named)
                || own.strip_suffix(usual_port).is_some_and(|own| own.eq_ignore_ascii_case(named))
        };
        let host = str::from_utf8(request.headers.get("host")?).ok()?;
        let prefix = self.strip.as_ref().map(Prefix::to_string).unwrap_or_default();
        (self.authorities.iter().any(is_named) && !host.eq_ignore_ascii_case(named))
            .then(|| format!("{}://{host}{prefix}{rest}", request.scheme()))
    }
}

/// `None` if a backend could take the start of what is left for a host, which no rule has seen.
fn strip(prefix: &Prefix, request: &mut Request) -> Option<()> {
    let rest = path::without_names(request.path(), prefix.depth()).trim_start_matches('/');
    let is_slash =
        |it: &&str| rest.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it));
    if ["\\", "%2f", "%5c"].iter().any(is_slash) {
        return None;
    }
    request.set_target(format!("/{rest}{}", request.query_with_mark())).ok()?;
    // A trusted proxy in front may have taken off a prefix of its own.
    let earlier = request.headers.get("x-forwarded-prefix").unwrap_or_default();
    let earlier = String::from_utf8_lossy(earlier.strip_suffix(b"/").unwrap_or(earlier));
    request.headers.insert("X-Forwarded-Prefix", format!("{earlier}{prefix}"));
    Some(())
}

#[cold]
fn hand_over(request: &mut Request, said: &Headers) -> Response {
    let target = said.get("x-accel-redirect").unwrap_or_default();
    if request
        .set_target(percent_encode(target, &const { CONTROLS.add(b' ') }).to_string())
        .is_err()
    {
        return super::detour::refuse(
            request,
            "X-Accel-Redirect must be a path that starts with /",
        );
    }
    let mut kept = Headers::new();
    for name in HANDED_OVER {
        said.get_all(name).for_each(|value| kept.append(name, value));
    }
    request.routing.detour = Some(Detour::Handover(kept.into()));
    Response::new(StatusCode::NO_CONTENT)
}
