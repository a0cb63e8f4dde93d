//! Sends clients elsewhere.

use std::fmt::Display;
use std::io;
use std::str::FromStr;

use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::rules::Prefix;
use super::{Exemption, headers, path};
use crate::error::invalid;
use crate::handler::Handler;
use crate::message::{Request, Response};

/// Browsers take a backslash for a slash, and so `/\host` for another site.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'\\');

const KEPT: &str = "leave it out: the rest of the path and the query are kept";
/// What follows the URL in nginx's `rewrite`.
const FLAGS: [&str; 4] = [" permanent", " redirect", " last", " break"];

pub fn moved_to(location: impl Display) -> Response {
    Response::from(StatusCode::MOVED_PERMANENTLY).with_formatted("Location", location)
}

/// After a 301, clients repeat any request as a `GET`.
fn moved_for_good(request: &Request) -> StatusCode {
    match request.method {
        Method::GET | Method::HEAD => StatusCode::MOVED_PERMANENTLY,
        _ => StatusCode::PERMANENT_REDIRECT,
    }
}

/// Where a path has moved, parsed from `URL` or `302 URL`. The URL may be a path of the same site.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    status: Option<StatusCode>,
    /// Up to the query.
    url: String,
    query: String,
    /// With its `#`.
    fragment: String,
}

impl FromStr for Destination {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let typed = typed.trim();
        let numbered =
            typed.split_once(' ').and_then(|(it, url)| Some((it.parse::<StatusCode>().ok()?, url)));
        let (status, url) =
            numbered.map_or((None, typed), |(status, url)| (Some(status), url.trim()));
        let has_host = |scheme| {
            url.strip_prefix(scheme).is_some_and(|it: &str| it.starts_with(|c| !"/?#".contains(c)))
        };
        if status.is_some_and(|status| !matches!(status.as_u16(), 301..=303 | 307 | 308)) {
            return Err(invalid("a redirect's status is 301, 302, 303, 307 or 308"));
        } else if !(url.starts_with('/') || has_host("https://") || has_host("http://")) {
            return Err(invalid(
                "expected a URL such as https://example.com, or a path such as /new",
            ));
        } else if url.contains("$1") {
            return Err(invalid(format!("$1 stands for nothing here ({KEPT})")));
        } else if url.ends_with(';') || FLAGS.iter().any(|flag| url.ends_with(flag)) {
            return Err(invalid("give the URL alone, with any status before it: 302 /new"));
        }
        headers::refuse_variables(url, KEPT)?;
        let url = utf8_percent_encode(url, ESCAPED).to_string();
        let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        Ok(Destination { status, url: url.into(), query: query.into(), fragment: fragment.into() })
    }
}

impl Destination {
    /// Where it leads on the same site, if it stays there.
    pub(crate) fn local_path(&self) -> Option<Prefix> {
        (self.url.starts_with('/') && !self.url.starts_with("//")).then(|| self.url.parse().ok())?
    }

    /// The URL for a request whose path starts with `depth` names that are replaced.
    fn location(&self, request: &Request, depth: usize) -> String {
        let rest = path::without_names(request.path(), depth);
        let mut location = self.url.clone();
        if !rest.is_empty() {
            location.truncate(self.url.trim_end_matches('/').len());
            // One slash only: after an empty URL, two would start another site's name.
            location += &format!("/{}", utf8_percent_encode(rest.trim_start_matches('/'), ESCAPED));
        }
        let queries = [&self.query, request.query().unwrap_or_default()];
        for (mark, query) in ['?', '&'].into_iter().zip(queries.iter().filter(|it| !it.is_empty()))
        {
            location += &format!("{mark}{query}");
        }
        location + &self.fragment
    }
}

/// Redirects all below a prefix, and keeps the rest of the path and the query.
pub struct Redirect {
    destination: Destination,
    depth: usize,
}

impl Redirect {
    pub fn new(from: &Prefix, destination: Destination) -> Self {
        Redirect { destination, depth: from.depth() }
    }

    pub fn answer(&self, request: &Request) -> Response {
        let status = self.destination.status.unwrap_or_else(|| moved_for_good(request));
        Response::from(status)
            .with_header("Location", self.destination.location(request, self.depth))
    }
}

/// Redirects plain HTTP to HTTPS, if that is required.
pub struct ToHttps<H> {
    pub is_required: bool,
    pub is_exempt: Exemption,
    pub inner: H,
}

impl<H: Handler> Handler for ToHttps<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if !self.is_required || request.is_encrypted || (self.is_exempt)(request) {
            return self.inner.handle(request).await;
        }
        let host = request.headers.get("host").filter(|_| request.target.starts_with('/'));
        let Some(host) = host.filter(|host| !host.is_empty()) else {
            return StatusCode::BAD_REQUEST.into();
        };
        let host = String::from_utf8_lossy(host.strip_suffix(b":80").unwrap_or(host));
        let location = format_args!("https://{host}{}", request.target);
        Response::from(moved_for_good(request)).with_formatted("Location", location)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_the_path_and_the_query_are_kept() {
        for (from, to, target, expected) in [
            ("/", "https://example.com", "/a%20b/?q=1", "https://example.com/a%20b/?q=1"),
            ("/", "https://example.com/", "/", "https://example.com/"),
            ("/", "https://example.com", "@example.net", "https://example.com/@example.net"),
            ("/old", "/new", "/old", "/new"),
            ("/old", "/new/", "/old?q", "/new/?q"),
            ("/old/er", "307 /né w?a=1#top", "//%6fld//er/x?b=2", "/n%C3%A9%20w/x?a=1&b=2#top"),
            ("/old", "/", "/old//example.net", "/example.net"),
            ("/old", "/", "/old/\\example.net", "/%5Cexample.net"),
        ] {
            let redirect = Redirect::new(&from.parse().unwrap(), to.parse().unwrap());
            let response = redirect.answer(&Request::new(Method::GET, target));
            assert_eq!(response.headers.get("location"), Some(expected.as_bytes()), "{target}");
            assert_eq!(response.status, if to.starts_with("307") { 307 } else { 301 });
        }
    }

    #[test]
    fn a_destination_is_a_url_or_a_path() {
        for typed in ["", "example.com", "https://", "200 /a", "https://example.com$request_uri"] {
            assert!(typed.parse::<Destination>().is_err(), "{typed}");
        }
    }
}
