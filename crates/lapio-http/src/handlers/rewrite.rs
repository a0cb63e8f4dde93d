//! Changes a request's target by a regular expression, after which the site's rules are applied again.

use std::fmt::Write;
use std::io;
use std::str::FromStr;
use std::sync::Arc;

use http::StatusCode;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use regex::bytes::{Regex, RegexBuilder};

use super::proxy::spelling;
use super::{headers, path};
use crate::error::invalid;
use crate::handler::Handler;
use crate::limits;
use crate::message::{Detour, Request, Response};

/// An internal rewrite, parsed from `REGEX TARGET`, such as `^/post/(\d+)$ /show?id=$1`.
///
/// The expression is matched against the decoded path, in time linear in its length.
#[derive(Clone, Debug)]
pub struct Rewrite {
    /// Shared, since every site that inherits it has a copy.
    pattern: Arc<Regex>,
    target: String,
}

impl PartialEq for Rewrite {
    fn eq(&self, other: &Rewrite) -> bool {
        (self.pattern.as_str(), &self.target) == (other.pattern.as_str(), &other.target)
    }
}

impl FromStr for Rewrite {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let words: Vec<_> = typed.split_whitespace().collect();
        let (pattern, target) = match words[..] {
            [_, _, "permanent" | "redirect" | "permanent;" | "redirect;"] => {
                return Err(invalid("a rewrite is internal (to tell the client, use redirect)"));
            }
            [pattern, target] if target.starts_with('/') && !target.ends_with(';') => {
                (pattern, target)
            }
            _ => {
                return Err(invalid(
                    "expected an expression and a path alone, such as ^/a/(.*) /b/$1",
                ));
            }
        };
        let built = RegexBuilder::new(pattern).size_limit(limits::REWRITE_BYTES).build();
        // The library's message has several lines, of which the last is the cause.
        let pattern =
            built.map_err(|it| invalid(it.to_string().lines().last().unwrap_or_default()))?;
        headers::refuse_variables(target, "write $1 to $9; the query is kept")?;
        if target
            .split('$')
            .skip(1)
            .any(|rest| group(rest).is_none_or(|it| it >= pattern.captures_len()))
        {
            return Err(invalid("each $ must be followed by the number of a group in brackets"));
        }
        Ok(Rewrite {
            pattern: pattern.into(),
            target: utf8_percent_encode(target, CONTROLS).to_string(),
        })
    }
}

fn group(after_sign: &str) -> Option<usize> {
    after_sign.get(..1)?.parse().ok()
}

impl Rewrite {
    /// What is captured is encoded again, so it can add neither a query nor a parameter.
    fn apply(&self, path: &[u8], query: Option<&str>) -> Option<String> {
        let (groups, mut parts) = (self.pattern.captures(path)?, self.target.split('$'));
        let mut target = String::from(parts.next()?);
        for part in parts {
            let text = groups.get(group(part)?).map_or(&[][..], |it| it.as_bytes());
            write!(target, "{}{}", path::encode(text), &part[1..]).ok()?;
        }
        if let Some(query) = query {
            write!(target, "{}{query}", if target.contains('?') { '&' } else { '?' }).ok()?;
        }
        Some(target)
    }
}

/// It stands behind a rule's guards, so a request passes those of both its targets.
pub struct Rewrites<H> {
    /// The first that matches is used.
    pub all: Box<[Rewrite]>,
    pub inner: H,
}

impl<H: Handler> Handler for Rewrites<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if !self.all.is_empty()
            && let Some(response) = rewrite(&self.all, request)
        {
            return response;
        }
        self.inner.handle(request).await
    }
}

/// `None` if the path stays what it is.
fn rewrite(all: &[Rewrite], request: &mut Request) -> Option<Response> {
    let asked = path::decode_route(request.path()).filter(|_| !request.routing.is_handed_over)?;
    let path = path::join(&[&asked.key, if asked.trailing_slash { b"/" } else { b"" }]);
    let target = all.iter().find_map(|rewrite| rewrite.apply(&path, request.query()))?;
    let new_path = target.split('?').next().unwrap_or_default();
    if path::decode_route(new_path).is_some_and(|new| new == asked) {
        return None;
    }
    // A capture can cut `..` out of a name.
    if spelling::readings(new_path).is_none() || request.set_target(target).is_err() {
        return Some(StatusCode::BAD_REQUEST.into());
    }
    request.routing.detour = Some(Detour::Rewrite);
    Some(Response::new(StatusCode::NO_CONTENT))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(rule: &str, target: &str) -> Result<String, u16> {
        let mut request = Request::new(http::Method::GET, target);
        match rewrite(&[rule.parse().unwrap()], &mut request) {
            Some(response) if request.routing.detour.is_none() => Err(response.status.as_u16()),
            _ => Ok(request.target),
        }
    }

    #[test]
    fn what_is_captured_stays_one_value() {
        let show = r"^/post/(.+)$ /show?id=$1";
        assert_eq!(rewritten(show, "/%70ost//7?a=b").unwrap(), "/show?id=7&a=b");
        assert_eq!(
            rewritten(show, "/post/7&admin=1%23%20").unwrap(),
            "/show?id=7%26admin%3D1%23%20"
        );
        assert_eq!(rewritten(show, "/other").unwrap(), "/other");
        assert_eq!(rewritten("^/img-(.*) /img/$1", "/img-../secret"), Err(400));
    }

    #[test]
    fn a_bad_rewrite_says_what_to_write() {
        for (rule, advice) in [
            ("^/a", "expected an expression"),
            ("^/a /b last", "expected an expression"),
            ("^/a /b permanent", "use redirect"),
            ("^/(a /b", "unclosed group"),
            ("^/(?!a) /b", "look-around"),
            ("^/(a) /$2", "number of a group"),
            ("^/a /b?$args", "$args is no variable"),
        ] {
            let message = rule.parse::<Rewrite>().unwrap_err().to_string();
            assert!(message.contains(advice) && !message.contains('\n'), "{rule}: {message}");
        }
    }
}
