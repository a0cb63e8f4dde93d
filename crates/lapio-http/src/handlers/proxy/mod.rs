//! Makes a client's request fit to be passed to a backend: takes out what was meant for this server
//! or could mislead the next, and says who is asking.

pub mod spelling;

use futures_util::stream;
use http::{Method, StatusCode, Version};

use crate::clients::address_text;
use crate::error::Warnings;
use crate::handler::Handler;
use crate::message::syntax::{has_item, is_about_connection, is_token, items};
use crate::message::{Body, BodyFault, Part, Request, Response};

pub struct Proxy<H> {
    /// The largest body that is passed on.
    pub body_bytes: u64,
    pub inner: H,
}

impl<H: Handler> Handler for Proxy<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if request.method == Method::CONNECT {
            return StatusCode::NOT_IMPLEMENTED.into();
        } else if spelling::readings(request.path()).is_none() {
            return StatusCode::BAD_REQUEST.into();
        } else if request.body.remaining().is_some_and(|len| len > self.body_bytes) {
            return std::io::Error::from(BodyFault::TooLarge(self.body_bytes)).into();
        }
        request.set_body_limit(self.body_bytes);
        drop_headers(request);
        add_origin(request);
        // In HTTP/1 only chunks are followed by any.
        let may_have_trailers =
            request.version >= Version::HTTP_2 || request.body.remaining().is_none();
        if may_have_trailers && !request.body.is_in_memory() {
            drop_trailers(request);
        }
        let response = self.inner.handle(request).await;
        match handover(&response) {
            Some(header) => refuse_handover(request, header),
            None => response,
        }
    }
}

/// The header by which a backend leaves it to the server in front to send a file, if there is one.
#[inline]
fn handover(response: &Response) -> Option<&'static str> {
    [
        "X-Accel-Redirect",
        "X-Sendfile",
        "X-Sendfile2",
        "X-Lighttpd-Send-File",
        "X-LiteSpeed-Location",
        "X-Reproxy-URL",
    ]
    .into_iter()
    .find(|name| response.headers.get(name).is_some())
}

/// Passed on, it would be an empty file that looks whole, and would show where the real one is.
#[cold]
fn refuse_handover(request: &mut Request, header: &str) -> Response {
    thread_local!(static WARNINGS: Warnings = Warnings::default());
    let cause = format!(
        "a backend answered with {header}, which is not followed: have it send the file itself, \
         or name a path that has internal = true in X-Accel-Redirect"
    );
    WARNINGS.with(|warnings| warnings.emit(&cause));
    (request.failure, request.is_answered_by_backend) = (Some(cause.into()), false);
    StatusCode::BAD_GATEWAY.into()
}

fn drop_headers(request: &mut Request) {
    let is_trusted = request.relay.is_some();
    let is_unfit = |name: &[u8]| is_for_this_hop(name) || (claims_origin(name) && !is_trusted);
    if !request.headers.fields().any(|(name, _)| is_unfit(name)) {
        return;
    }
    let upgrades = upgrades(request);
    let given = std::mem::take(&mut request.headers);
    let options = given.joined("connection").unwrap_or_default();
    for (name, value) in given.fields() {
        // Without `Host`, the backend would take the request for another site's.
        let is_option = items(&options).any(|option| option.eq_ignore_ascii_case(name));
        if is(name, "host") || !(is_option || is_unfit(name)) {
            request.headers.push_checked(name, value);
        }
    }
    if !upgrades.is_empty() {
        request.headers.push_checked(b"Upgrade", &upgrades);
    }
}

/// Some backends take a trailer for a header.
fn drop_trailers(request: &mut Request) {
    let mut body = std::mem::take(&mut request.body);
    let len = body.remaining();
    let parts = stream::poll_fn(move |cx| {
        body.poll_part(cx).map_ok(|mut part| {
            if let Part::Trailers(trailers) = &mut part {
                trailers.retain(|name, _| !(is_for_this_hop(name) || claims_origin(name)));
            }
            part
        })
    });
    request.body = Body::of_parts(parts, len);
}

/// The list of the protocols that the client asks for, and may have. None carries HTTP, as `h2c` and
/// `TLS` do, since the client could then send requests that no rule sees.
fn upgrades(request: &Request) -> Vec<u8> {
    let Some(asked) = request.headers.joined("upgrade") else { return Vec::new() };
    let may_upgrade = request.headers.get_all("connection").any(|list| has_item(list, "upgrade"))
        && request.version != Version::HTTP_10
        && request.body.is_finished();
    let is_safe = |protocol: &&[u8]| {
        let name = protocol.to_ascii_lowercase();
        let starts = [&b"h2"[..], b"h3", b"http", b"tls"];
        may_upgrade
            && name.split(|&byte| byte == b'/').all(is_token)
            && !starts.iter().any(|start| name.starts_with(start))
    };
    items(&asked).filter(is_safe).collect::<Vec<_>>().join(&b", "[..])
}

/// Backends of CGI's descent make no difference between `_` and `-` in a name.
fn is(name: &[u8], known: &str) -> bool {
    let plain = |&byte: &u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.len() == known.len() && name.iter().map(plain).eq(known.bytes())
}

fn is_for_this_hop(name: &[u8]) -> bool {
    // CGI makes `HTTP_PROXY` of `Proxy`, which then redirects the backend's own requests.
    let others = ["content-length", "expect", "proxy", "proxy-authorization", "transfer-encoding"];
    is_about_connection(name) || others.iter().any(|known| is(name, known))
}

fn claims_origin(name: &[u8]) -> bool {
    const FAMILY: &str = "x-forwarded-";
    name.get(..FAMILY.len()).is_some_and(|start| is(start, FAMILY))
        || is(name, "forwarded")
        || is(name, "x-real-ip")
}

/// What a trusted proxy has said stands, and is added to.
fn add_origin(request: &mut Request) {
    let (headers, sender) = (&mut request.headers, request.relay.unwrap_or(request.peer.ip()));
    let client = address_text(request.peer.ip());
    match headers.joined("x-forwarded-for") {
        Some(earlier) => {
            let chain = format!("{}, {sender}", String::from_utf8_lossy(&earlier));
            headers.insert("X-Forwarded-For", chain);
        }
        None => headers.push_checked(b"X-Forwarded-For", &client),
    }
    if headers.get("x-real-ip").is_none() {
        headers.push_checked(b"X-Real-IP", &client);
    }
    if headers.get("x-forwarded-proto").is_none() {
        let scheme = if request.is_encrypted { "https" } else { "http" };
        headers.push_checked(b"X-Forwarded-Proto", scheme.as_bytes());
    }
    if let (None, Some(host)) = (headers.get("x-forwarded-host"), headers.get("host")) {
        let host = smallvec::SmallVec::<[u8; 64]>::from_slice(host);
        headers.push_checked(b"X-Forwarded-Host", &host);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forwarded(relay: Option<&str>, headers: &str) -> String {
        let mut request = Request {
            peer: "192.0.2.1:9".parse().unwrap(),
            relay: relay.map(|relay| relay.parse().unwrap()),
            ..Request::default()
        };
        for (name, value) in headers.split('|').filter_map(|line| line.split_once(": ")) {
            request.headers.append(name, value);
        }
        drop_headers(&mut request);
        add_origin(&mut request);
        let lines = request.headers.lines().collect::<Vec<_>>().concat();
        String::from_utf8(lines).unwrap().trim_end().replace("\r\n", "|")
    }

    #[test]
    fn a_client_can_neither_claim_an_origin_nor_have_the_real_one_dropped() {
        let expected = "Host: a|X-Forwarded-For: 192.0.2.1|X-Real-IP: 192.0.2.1|X-Forwarded-Proto: http|X-Forwarded-Host: a";
        for headers in [
            "",
            "X-Forwarded-For: 10.0.0.1|x-forwarded-proto: https|X-Forwarded-Host: b",
            "X_Forwarded_For: 10.0.0.1|Forwarded: for=10.0.0.1|X-Real-IP: 10.0.0.1",
            "Connection: Host, X-Forwarded-For|Connection: secret|Secret: 1",
            "Transfer_Encoding: chunked|Content_Length: 1|Proxy: b|TE: trailers|Keep-Alive: 1",
            "Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|HTTP2-Settings: AA",
            "Connection: Upgrade|Upgrade: H2C, TLS/1.2|Upgrade: HTTP/2.0, a h2c, a;h2c",
        ] {
            assert_eq!(forwarded(None, &format!("Host: a|{headers}")), expected, "{headers}");
        }
    }

    #[test]
    fn any_upgrade_passes_that_does_not_carry_http() {
        let passed = forwarded(None, "Connection: upgrade|Upgrade: h2c, SPDY/3.1|Upgrade: tcp");
        assert!(passed.starts_with("Upgrade: SPDY/3.1, tcp|"), "{passed}");
    }

    #[test]
    fn what_a_trusted_proxy_says_is_kept_and_added_to() {
        let said =
            "Host: a|X-Forwarded-Proto: https|X-Forwarded-Host: b|X-Forwarded-For: 192.0.2.1";
        assert_eq!(
            forwarded(Some("10.0.0.7"), said),
            format!("{said}, 10.0.0.7|X-Real-IP: 192.0.2.1")
        );
    }
}
