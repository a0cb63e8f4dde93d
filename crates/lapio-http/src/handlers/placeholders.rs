//! The value of a header in which `{client}` and the like stand for parts of the request.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

use crate::error::invalid;
use crate::message::Request;

const NAMES: [(&str, Part); 7] = [
    ("client", Part::Client),
    ("scheme", Part::Scheme),
    ("host", Part::Host),
    ("path", Part::Path),
    ("query", Part::Query),
    ("request-id", Part::Id),
    ("user", Part::User),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Client,
    Scheme,
    Host,
    Path,
    Query,
    Id,
    User,
}

impl Template {
    /// Braces around anything but one word, as in JSON, are text.
    pub fn parse(mut value: &str) -> io::Result<Self> {
        let (mut parts, mut text) = (Vec::new(), String::new());
        while let Some((before, rest)) = value.split_once('{') {
            text += before;
            let is_word = |word: &str| {
                !word.is_empty()
                    && word.bytes().all(|b| b.is_ascii_alphabetic() || b"-_.".contains(&b))
            };
            let Some((word, after)) = rest.split_once('}').filter(|(word, _)| is_word(word)) else {
                (value, text) = (rest, text + "{");
                continue;
            };
            let Some((_, part)) = NAMES.iter().find(|(name, _)| *name == word) else {
                return Err(invalid(format!(
                    "{{{word}}} is no placeholder (they are {})",
                    names()
                )));
            };
            parts.extend([Part::Text(std::mem::take(&mut text)), part.clone()]);
            value = after;
        }
        parts.push(Part::Text(text + value));
        Ok(Template(parts))
    }

    /// `None` if it has a placeholder.
    pub fn fixed(&self) -> Option<&str> {
        if let [Part::Text(text)] = &self.0[..] { Some(text) } else { None }
    }

    /// The path and the query are as the client sent them, still percent-encoded, and nothing that is
    /// filled in is looked at again. So a client can add neither a line nor a placeholder.
    pub fn fill(&self, request: &mut Request) -> Vec<u8> {
        let mut value = Vec::new();
        for part in &self.0 {
            let target = request.sent_target();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let written = match part {
                Part::Text(text) => value.write_all(text.as_bytes()),
                Part::Client => write!(value, "{}", request.peer.ip()),
                Part::Scheme => value.write_all(request.scheme().as_bytes()),
                Part::Host => value.write_all(request.headers.get("host").unwrap_or_default()),
                Part::Path => value.write_all(path.as_bytes()),
                Part::Query => value.write_all(query.as_bytes()),
                Part::User => {
                    value.write_all(request.user.as_deref().unwrap_or_default().as_bytes())
                }
                Part::Id => {
                    // Each `RandomState` has keys of its own, which start from the system's randomness.
                    let new = || [0, 1].map(|half| RandomState::new().hash_one(half));
                    let [high, low] = *request.routing.id.get_or_insert_with(new);
                    write!(value, "{high:016x}{low:016x}")
                }
            };
            written.expect("writing to memory cannot fail");
        }
        value
    }
}

pub fn names() -> String {
    NAMES.map(|(name, _)| format!("{{{name}}}")).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_client_sends_stays_text() {
        let mut request = Request::new(http::Method::GET, "/a%0d%0a{client}?{host}");
        request.headers.append("Host", "h");
        let mut fill =
            |text| String::from_utf8(Template::parse(text).unwrap().fill(&mut request)).unwrap();
        assert_eq!(fill("{scheme}://{host}{path}?{query}"), "http://h/a%0d%0a{client}?{host}");
        assert_eq!(fill(r#"{"a":{}, "b":"{client}"}"#), r#"{"a":{}, "b":"0.0.0.0"}"#);
        let id = fill("{request-id}");
        assert!(id.len() == 32 && fill("{request-id}") == id);
        assert!(Template::parse("{request_id}").is_err());
    }
}
