//! Takes a URL apart, and finds where a redirect leads.

use std::borrow::Cow;
use std::io;

use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::error::invalid;

/// What cannot stand in a request's line.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
/// Besides, what servers accept there and RFC 3986 does not.
const IRREGULAR: &AsciiSet =
    &UNSENDABLE.add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

pub struct Url<'a> {
    /// The scheme and the authority.
    pub origin: &'a str,
    pub authority: &'a str,
    /// The path and the query.
    rest: &'a str,
}

impl<'a> Url<'a> {
    /// Only a new origin needs checking, so that is left to the pool.
    pub fn split(text: &'a str) -> io::Result<Self> {
        let text = text.trim_ascii();
        let text = text.split_once('#').map_or(text, |(before, _)| before);
        let Some((scheme, after)) = text.split_once("://") else {
            return Err(invalid("a URL must start with http://, https:// or h2c://"));
        };
        let (authority, rest) = after.split_at(after.find(['/', '?']).unwrap_or(after.len()));
        if authority.contains('@') {
            return Err(invalid("a URL cannot hold a user or a password: set Authorization"));
        }
        Ok(Url { origin: &text[..scheme.len() + 3 + authority.len()], authority, rest })
    }

    pub fn target(&self) -> String {
        let mut target = String::with_capacity(self.rest.len() + 1);
        target.push_str(if self.rest.starts_with('/') { "" } else { "/" });
        target.extend(percent_encode(self.rest.as_bytes(), UNSENDABLE));
        target
    }

    /// The URL that a `Location` header names.
    pub fn join(&self, location: &[u8]) -> Option<String> {
        let base = regular(format!("{}{}", self.origin, self.target()).as_bytes());
        let location = regular(location);
        let base = UriAbsoluteStr::new(&base).ok()?;
        Some(UriReferenceStr::new(&location).ok()?.resolve_against(base).to_string())
    }
}

/// Brackets belong only around an IPv6 address, but forms such as `?a[]=1` are common.
fn regular(url: &[u8]) -> String {
    let url: Cow<str> = percent_encode(url, IRREGULAR).into();
    let host = url.find("//").filter(|&at| !url[..at].contains(['/', '?', '#'])).map(|at| at + 2);
    let path =
        host.map_or(0, |at| url[at..].find(['/', '?', '#']).map_or(url.len(), |len| at + len));
    url[..path].to_owned() + &url[path..].replace('[', "%5B").replace(']', "%5D")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_people_write_it() {
        for (text, origin, target) in [
            ("http://a", "http://a", "/"),
            (" https://[::1]:8?b=/c#d\n", "https://[::1]:8", "/?b=/c"),
            (
                "http://a/caf\u{e9} x%2F\r\nB: c?d[]=@",
                "http://a",
                "/caf%C3%A9%20x%2F%0D%0AB:%20c?d[]=@",
            ),
        ] {
            let url = Url::split(text).unwrap();
            assert_eq!((url.origin, &*url.target()), (origin, target));
        }
        assert!(["a/b", "/b", "http://me:secret@a"].iter().all(|it| Url::split(it).is_err()));
    }

    #[test]
    fn a_location_is_relative_to_the_url_that_was_asked_for() {
        for (location, expected) in [
            ("d", "https://[::1]/b/d"),
            ("../../d e?f[]=|", "https://[::1]/d%20e?f%5B%5D=%7C"),
            ("?x", "https://[::1]/b/c?x"),
            ("//[::2]/\u{e9}", "https://[::2]/%C3%A9"),
            ("/\\other", "https://[::1]/%5Cother"),
            ("http://other#x", "http://other#x"),
        ] {
            let joined = Url::split("https://[::1]/b/c?q[]").unwrap().join(location.as_bytes());
            assert_eq!(joined.as_deref(), Some(expected));
        }
    }
}
