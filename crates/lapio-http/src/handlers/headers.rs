//! Headers that the operator adds, to every response or to the files that match a glob.

use std::io;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use http::HeaderName;

use super::path;
use super::placeholders::{self, Template};
use crate::error::invalid;
use crate::handler::Handler;
use crate::message::syntax::is_about_connection;
use crate::message::{Headers, Request, Response};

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
/// Without a glob, the value can have `{client}`, `{scheme}`, `{host}`, `{path}`, `{query}`, `{user}` and `{request-id}`.
///
/// ```
/// let rule: lapio_http::HeaderRule = "/assets/* Cache-Control: max-age=3600".parse()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct HeaderRule {
    reach: Reach,
    name: String,
    value: Template,
}

/// A header for backends, parsed from `Name: value`. It takes the place of the client's, and with no value
/// it removes that.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestHeader {
    pub(super) name: String,
    pub(super) value: Template,
}

/// A `Cache-Control` for files, parsed from `value` or `GLOB value`. In the rule for a path, one with no
/// glob is for the files under that path.
#[derive(Clone, Debug, PartialEq)]
pub struct CacheControl(pub(crate) HeaderRule);

/// The responses that get a header.
#[derive(Clone, Debug, PartialEq)]
enum Reach {
    All,
    /// The files at or below a key.
    Under(String),
    Matching(Glob),
}

/// Shared, since every site that inherits a rule has a copy.
#[derive(Clone, Debug)]
struct Glob(Arc<GlobMatcher>);

impl PartialEq for Glob {
    fn eq(&self, other: &Glob) -> bool {
        self.0.glob() == other.0.glob()
    }
}

impl HeaderRule {
    /// A rule for the header `name`, from `value` or `GLOB value`. Without a glob it applies to
    /// every file, but not to errors and redirects.
    pub fn named(name: &str, rule: &str) -> io::Result<Self> {
        let mut rule = Self::with_name(name, rule)?;
        rule.keep_under("");
        Ok(rule)
    }

    fn with_name(name: &str, rule: &str) -> io::Result<Self> {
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
        Self::new(glob, name, value)
    }

    fn new(glob: Option<&str>, name: &str, value: &str) -> io::Result<Self> {
        let name = name.trim();
        let canonical = HeaderName::from_str(name).map_err(|_| {
            invalid(format!("{name:?} is not a header name (a glob must start with / or *)"))
        })?;
        if RESERVED.contains(&canonical.as_str()) {
            return Err(invalid(format!("the server sets {name} itself")));
        }
        let value = checked_value(name, value.trim())?;
        if glob.is_some() && value.fixed().is_none() {
            return Err(invalid(
                "a glob's header has no placeholders (set it in the table of a path)",
            ));
        }
        let glob = glob.map(|glob| GlobBuilder::new(glob).backslash_escape(true).build());
        let glob =
            glob.transpose().map_err(invalid)?.map(|glob| Glob(glob.compile_matcher().into()));
        Ok(HeaderRule { reach: glob.map_or(Reach::All, Reach::Matching), name: name.into(), value })
    }

    /// Confines one that has no glob, and has not been confined yet, to the files under `key`.
    fn keep_under(&mut self, key: &str) {
        if self.reach == Reach::All {
            self.reach = Reach::Under(key.into());
        }
    }

    fn applies_to(&self, key: Option<&[u8]>) -> bool {
        match (&self.reach, key) {
            (Reach::All, _) => true,
            (_, None) => false,
            (Reach::Under(base), Some(key)) => path::strip_base(key, base.as_bytes()).is_some(),
            (Reach::Matching(glob), Some(key)) => {
                glob.0.is_match(Path::new(&*String::from_utf8_lossy(key)))
            }
        }
    }
}

/// Refuses what was pasted from a page or from nginx's file, and would be sent as it stands.
fn checked_value(name: &str, value: &str) -> io::Result<Template> {
    let first = value.split([' ', ',', ';']).next().unwrap_or_default();
    let is_expiry = first.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '+')
        || ["max", "off", "epoch"].contains(&first);
    let fault = match value {
        _ if value.is_empty() || value.contains(|c: char| c.is_control() && c != '\t') => {
            "needs a value, on one line"
        }
        _ if value.contains(['\u{a0}', '“', '‘']) => {
            "has a non-breaking space or curly quotes (type plain ones in their place)"
        }
        _ if value.trim_end_matches(';').ends_with(" always") => {
            "is always sent, so leave that word out"
        }
        _ if is_expiry && name.eq_ignore_ascii_case("cache-control") => {
            "takes directives, such as max-age=86400 for a day, or no-cache"
        }
        _ => {
            let advice = format!(r"there are {}, and \$ for the sign", placeholders::names());
            refuse_variables(&value.replace(r"\$", ""), &advice)?;
            return Template::parse(&value.replace(r"\$", "$"));
        }
    };
    Err(invalid(format!("{name} {fault}")))
}

/// Refuses text that has a `$name` as nginx and shells write it, since nothing here fills one in.
pub fn refuse_variables(text: &str, advice: &str) -> io::Result<()> {
    let is_name = |rest: &&str| rest.starts_with(|c: char| c.is_ascii_lowercase() || c == '{');
    let Some(rest) = text.split('$').skip(1).find(is_name) else { return Ok(()) };
    let name: String =
        rest.chars().take_while(|&c| c.is_alphanumeric() || "_{}".contains(c)).collect();
    Err(invalid(format!("${name} is no variable here ({advice})")))
}

impl CacheControl {
    pub(crate) fn keep_under(&mut self, key: &str) {
        self.0.keep_under(key);
    }
}

impl FromStr for CacheControl {
    type Err = io::Error;

    fn from_str(rule: &str) -> io::Result<Self> {
        HeaderRule::with_name("Cache-Control", rule).map(CacheControl)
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

impl FromStr for RequestHeader {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let (name, value) =
            typed.split_once(':').ok_or_else(|| invalid("expected 'Name: value'"))?;
        let value = match value.trim() {
            "" | "\"\"" => Template::parse("")?,
            value => checked_value(name, value)?,
        };
        Ok(RequestHeader { name: unframed_name(name)?, value })
    }
}

/// The name of a header that says nothing of how a message is framed or encoded.
pub fn unframed_name(typed: &str) -> io::Result<String> {
    let name = typed.trim();
    let canonical = HeaderName::from_str(name)
        .map_err(|_| invalid(format!("{name:?} is not a header name")))?;
    let framing = [
        "content-encoding",
        "content-length",
        "content-range",
        "date",
        "expect",
        "transfer-encoding",
    ];
    match framing.contains(&canonical.as_str()) || is_about_connection(name.as_bytes()) {
        true => Err(invalid(format!("the server sees to {name} itself, so leave it out"))),
        false => Ok(name.into()),
    }
}

/// Backends of CGI's descent make no difference between `_` and `-` in a name.
pub fn remove_spellings(headers: &mut Headers, name: &str) {
    let plain = |&byte: &u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    let is_it = |other: &[u8]| other.iter().map(plain).eq(name.as_bytes().iter().map(plain));
    if headers.fields().any(|(other, _)| is_it(other)) {
        headers.retain(|other, _| !is_it(other));
    }
}

/// Puts the headers that the server vouches for in place of any that the client sent.
#[inline]
pub fn add_vouched(request: &mut Request) {
    if let Some(vouched) = &request.routing.vouched {
        vouched.iter().for_each(|(name, _)| remove_spellings(&mut request.headers, name));
        vouched.iter().for_each(|(name, value)| request.headers.append(name, value));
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

/// The last rule of each name for the file with this key, or for a response that is not a file.
fn in_force<'a>(rules: &'a [HeaderRule], key: Option<&[u8]>) -> Vec<&'a HeaderRule> {
    let mut last: Vec<&HeaderRule> = Vec::new();
    for rule in rules.iter().filter(|rule| rule.applies_to(key)) {
        last.retain(|other| !other.name.eq_ignore_ascii_case(&rule.name));
        last.push(rule);
    }
    last
}

/// Their names and values, as far as those are the same for every request.
pub fn matching<'a>(rules: &'a [HeaderRule], key: Option<&[u8]>) -> Vec<(&'a str, &'a str)> {
    in_force(rules, key).into_iter().filter_map(|it| Some((&*it.name, it.value.fixed()?))).collect()
}

/// Takes some headers off each response, and adds the rules that have no glob. A file has its rules
/// already, since they are encoded with it.
pub struct AddHeaders<H> {
    hidden: Box<[String]>,
    rules: Box<[HeaderRule]>,
    inner: H,
}

impl<H> AddHeaders<H> {
    pub fn new(rules: &[HeaderRule], hidden: &[String], inner: H) -> Self {
        let rules = in_force(rules, None).into_iter();
        let rules = rules.filter(|rule| !rule.name.eq_ignore_ascii_case("content-type"));
        AddHeaders { hidden: hidden.into(), rules: rules.cloned().collect(), inner }
    }

    /// The operator's word goes before a backend's, except that both may set cookies and add to lists.
    #[inline]
    pub fn add(&self, request: &mut Request, response: &mut Response) {
        self.hidden.iter().for_each(|name| response.headers.remove(name));
        for HeaderRule { name, value, .. } in &self.rules {
            if response.headers.get(name).is_some() {
                if !request.is_answered_by_backend {
                    continue;
                } else if !["set-cookie", "link", "vary"]
                    .iter()
                    .any(|it| name.eq_ignore_ascii_case(it))
                {
                    response.headers.remove(name);
                }
            }
            match value.fixed() {
                Some(value) => response.headers.append(name, value),
                None => response.headers.append(name, value.fill(request)),
            }
        }
    }
}

impl<H: Handler> Handler for AddHeaders<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let mut response = self.inner.handle(request).await;
        self.add(request, &mut response);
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
