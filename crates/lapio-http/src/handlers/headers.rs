//! Headers that the operator adds, to every response or to the files that match a glob.

use std::io;
use std::path::Path;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use http::{HeaderName, HeaderValue};

use crate::error::invalid;
use crate::handler::Handler;
use crate::message::{Request, Response};

/// Headers that frame a response or describe the file's state, which only the server can know.
const RESERVED: [&str; 13] = [
    "accept-ranges",
    "connection",
    "content-length",
    "content-range",
    "date",
    "etag",
    "keep-alive",
    "last-modified",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A header to add, parsed from `Name: value` or `GLOB Name: value`.
///
/// A glob starts with `/` or `*`, and is matched against the path under the root of the file that
/// is sent. `*` also matches `/`. Where several rules give one name, the last that matches wins.
///
/// ```
/// let rule: lapio_http::HeaderRule = "/assets/* Cache-Control: max-age=3600".parse()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HeaderRule {
    glob: Option<GlobMatcher>,
    name: String,
    value: String,
}

impl HeaderRule {
    /// A rule for the header `name`, from `value` or `GLOB value`. Without a glob it applies to
    /// every file, but not to errors and redirects.
    pub fn named(name: &str, rule: &str) -> io::Result<Self> {
        let (glob, value) = split_glob(rule);
        let first = value.split_whitespace().next().unwrap_or_default();
        // No directive has any of these, so it is a glob that would be sent as part of the value.
        if glob.is_none()
            && name.trim().eq_ignore_ascii_case("cache-control")
            && first.split('=').next().is_some_and(|word| word.contains(['/', '*', '.', '{']))
        {
            let glob = first.trim_start_matches("./");
            return Err(invalid(format!("a glob must start with / or * (try /{glob})")));
        }
        Self::new(glob.or(Some("*")), name, value)
    }

    fn new(glob: Option<&str>, name: &str, value: &str) -> io::Result<Self> {
        let (name, value) = (name.trim(), value.trim());
        let canonical = HeaderName::from_str(name).map_err(|_| {
            invalid(format!("{name:?} is not a header name (a glob must start with / or *)"))
        })?;
        if RESERVED.contains(&canonical.as_str()) {
            return Err(invalid(format!("the server sets {name} itself")));
        }
        if value.is_empty() || HeaderValue::from_str(value).is_err() {
            return Err(invalid(format!("{name} needs a value, on one line")));
        }
        let glob = glob.map(|glob| GlobBuilder::new(glob).backslash_escape(true).build());
        let glob = glob.transpose().map_err(invalid)?.map(|glob| glob.compile_matcher());
        Ok(HeaderRule { glob, name: name.into(), value: value.into() })
    }
}

impl FromStr for HeaderRule {
    type Err = io::Error;

    fn from_str(rule: &str) -> io::Result<Self> {
        let (glob, header) = split_glob(rule);
        let (name, value) = header
            .split_once(':')
            .ok_or_else(|| invalid("expected 'Name: value' or 'GLOB Name: value'"))?;
        Self::new(glob, name, value)
    }
}

fn split_glob(rule: &str) -> (Option<&str>, &str) {
    let rule = rule.trim();
    if !rule.starts_with(['/', '*']) {
        return (None, rule);
    }
    let (glob, rest) = rule.split_once(char::is_whitespace).unwrap_or((rule, ""));
    (Some(glob), rest)
}

/// The names and values for the file with this key, or for a response that is not a file.
pub fn matching<'a>(rules: &'a [HeaderRule], key: Option<&[u8]>) -> Vec<(&'a str, &'a str)> {
    let path = key.map(String::from_utf8_lossy);
    let matches = |glob: &GlobMatcher| path.as_deref().is_some_and(|p| glob.is_match(Path::new(p)));
    let mut headers: Vec<(&str, &str)> = Vec::new();
    for rule in rules.iter().filter(|rule| rule.glob.as_ref().is_none_or(matches)) {
        headers.retain(|(name, _)| !name.eq_ignore_ascii_case(&rule.name));
        headers.push((&rule.name, &rule.value));
    }
    headers
}

/// Adds the rules that have no glob to each response that lacks a header of that name. A file has
/// all its rules already, since they are encoded with it.
pub struct AddHeaders<H> {
    headers: Vec<(String, String)>,
    inner: H,
}

impl<H> AddHeaders<H> {
    pub fn new(rules: &[HeaderRule], inner: H) -> Self {
        let rules = for_page(rules, None).map(|(name, value)| (name.into(), value.into()));
        AddHeaders { headers: rules.collect(), inner }
    }
}

impl<H: Handler> Handler for AddHeaders<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let mut response = self.inner.handle(request).await;
        for (name, value) in &self.headers {
            if response.headers.get(name).is_none() {
                response.headers.append(name, value);
            }
        }
        response
    }
}

/// As [`matching`], for a page that the server writes, whose type is not the operator's to give.
pub fn for_page<'a>(
    rules: &'a [HeaderRule],
    key: Option<&[u8]>,
) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    matching(rules, key).into_iter().filter(|(name, _)| !name.eq_ignore_ascii_case("content-type"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_rule_of_each_name_wins() {
        let rules = [
            "Cache-Control:no-cache".parse().unwrap(),
            " /assets/*  cache-control : max-age=9, immutable ".parse().unwrap(),
            HeaderRule::named("Link", "*.{js,css} <https://a.example>; rel=x").unwrap(),
        ];
        assert_eq!(matching(&rules, None), [("Cache-Control", "no-cache")]);
        assert_eq!(matching(&rules, Some(b"/index.html")), [("Cache-Control", "no-cache")]);
        assert_eq!(
            matching(&rules, Some(b"/assets/deep/a.js")),
            [("cache-control", "max-age=9, immutable"), ("Link", "<https://a.example>; rel=x")]
        );
    }

    #[test]
    fn a_glob_without_its_slash_is_never_taken_for_a_value() {
        for rule in ["assets/* max-age=9", "./assets/* no-cache", "index.html no-cache", "a/*"] {
            let error = HeaderRule::named("Cache-Control", rule).unwrap_err().to_string();
            assert!(error.contains("try /"), "{rule}: {error}");
        }
        assert!(HeaderRule::named("Cache-Control", "private=\"a.b\", max-age=9").is_ok());
    }

    #[test]
    fn a_bad_rule_says_what_is_wrong() {
        for (rule, message) in [
            ("X-Frame-Options DENY", "expected 'Name: value'"),
            ("assets/* A: b", "a glob must start with"),
            ("Content-Length: 1", "sets Content-Length itself"),
            ("A: b\r\nC: d", "on one line"),
            ("A:", "needs a value"),
            ("/{a A: b", "glob"),
        ] {
            let error = rule.parse::<HeaderRule>().unwrap_err().to_string();
            assert!(error.contains(message), "{rule}: {error}");
        }
    }
}
