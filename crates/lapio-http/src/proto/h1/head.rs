//! Parses the head of an HTTP/1 request, and decides where the next request starts (RFC 9112).

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Version};

use super::Framing;
use crate::limits;
use crate::message::Request;
use crate::message::syntax::{decimal, has_item, is_host, items};

/// What a head says about its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    /// The bytes that the head took.
    pub len: usize,
    pub body: Framing,
    /// Whether the client is willing to send another request.
    pub keep_alive: bool,
    /// Whether it may hold its body back until it is told to go on.
    pub expects_continue: bool,
    pub asks_for_upgrade: bool,
}

/// Fills in `request`, which is empty. `None` while the head is incomplete. An error is the status to
/// close the connection with.
pub fn parse(input: &[u8], request: &mut Request) -> Result<Option<Head>, StatusCode> {
    let mut headers = [const { MaybeUninit::uninit() }; limits::HEADERS];
    let mut raw = httparse::Request::new(&mut []);
    let allowed = &input[..input.len().min(limits::HEAD_BYTES)];
    let len = match raw.parse_with_uninit_headers(allowed, &mut headers) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(_) if allowed.len() < limits::HEAD_BYTES => return Ok(None),
        Ok(_) if raw.method.is_none() => return Err(StatusCode::BAD_REQUEST),
        Ok(_) if raw.path.is_none_or(|target| target.len() > limits::TARGET_BYTES) => {
            return Err(StatusCode::URI_TOO_LONG);
        }
        Ok(_) | Err(httparse::Error::TooManyHeaders) => {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        Err(httparse::Error::Version) if names_another_version(allowed) => {
            return Err(StatusCode::HTTP_VERSION_NOT_SUPPORTED);
        }
        Err(_) => return Err(StatusCode::BAD_REQUEST),
    };
    if raw.path.is_some_and(|target| target.len() > limits::TARGET_BYTES) {
        return Err(StatusCode::URI_TOO_LONG);
    }
    interpret(&raw, len, request).map(Some).ok_or(StatusCode::BAD_REQUEST)
}

fn names_another_version(input: &[u8]) -> bool {
    let version = input.trim_ascii_start().split(|&byte| byte == b' ').nth(2);
    version
        .and_then(|version| version.strip_prefix(b"HTTP/")?.first())
        .is_some_and(u8::is_ascii_digit)
}

fn interpret(raw: &httparse::Request, len: usize, request: &mut Request) -> Option<Head> {
    let is_current = raw.version? == 1;
    let (authority, target) = split_target(raw.path?)?;
    request.method = Method::from_bytes(raw.method?.as_bytes()).ok()?;
    request.version = if is_current { Version::HTTP_11 } else { Version::HTTP_10 };
    if authority.is_some() && !target.starts_with('/') {
        request.target.push('/');
    }
    request.target.push_str(target);
    let (mut hosts, mut length, mut is_chunked) = (0, None, false);
    let (mut close, mut keep_alive, mut upgrade, mut expects) = (false, is_current, false, false);
    for &httparse::Header { name, value } in raw.headers.iter() {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("host") {
            hosts += 1;
            is_host(value).then_some(())?;
        } else if is("content-length") {
            length.replace(decimal(value)?).is_none().then_some(())?;
        } else if is("transfer-encoding") {
            // Under any further coding, a handler would take coded bytes for the content.
            let is_only_chunked = items(value).count() == 1 && has_item(value, "chunked");
            (is_only_chunked && !std::mem::replace(&mut is_chunked, true)).then_some(())?;
        } else if is("connection") {
            close |= has_item(value, "close");
            keep_alive |= has_item(value, "keep-alive");
            upgrade |= has_item(value, "upgrade");
        } else if is("expect") {
            expects |= has_item(value, "100-continue");
        }
        request.headers.push_checked(name.as_bytes(), value);
    }
    let is_ambiguous = is_chunked && (length.is_some() || !is_current);
    if is_ambiguous || hosts > 1 || (hosts == 0 && is_current) {
        return None;
    }
    if let Some(authority) = authority {
        request.headers.insert("Host", authority);
    }
    Some(Head {
        len,
        body: if is_chunked { Framing::Chunked } else { Framing::Length(length.unwrap_or(0)) },
        keep_alive: keep_alive && !close,
        expects_continue: expects && is_current,
        asks_for_upgrade: upgrade && is_current && request.headers.get("upgrade").is_some(),
    })
}

/// Separates the host of an absolute-form target from its path and query.
fn split_target(target: &str) -> Option<(Option<&str>, &str)> {
    if target.starts_with('/') {
        return Some((None, target));
    }
    let Some((scheme, rest)) = target.split_once("://") else { return Some((None, target)) };
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let is_web = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    (is_web && !authority.is_empty() && is_host(authority.as_bytes()))
        .then_some((Some(authority), target))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(input: &[u8]) -> Result<Option<Head>, StatusCode> {
        super::parse(input, &mut Request::new(Method::GET, ""))
    }

    fn status(input: &str) -> u16 {
        parse(input.as_bytes()).unwrap_err().as_u16()
    }

    #[test]
    fn ambiguous_heads_are_refused() {
        for headers in [
            "",
            "Host: a\r\nHost: a\r\n",
            "Host: a/b\r\n",
            "Host : a\r\n",
            "Host: a\r\nX: y\r\n folded\r\n",
            "Host: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n",
            "Host: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n",
            "Host: a\r\nContent-Length: 1, 1\r\n",
            "Host: a\r\nContent-Length: +1\r\n",
            "Host: a\r\nTransfer-Encoding: chunked, gzip\r\n",
            "Host: a\r\nTransfer-Encoding: gzip, chunked\r\n",
            "Host: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n",
            "Host: a\r\nTransfer-Encoding:\r\n",
        ] {
            assert_eq!(status(&format!("POST / HTTP/1.1\r\n{headers}\r\n")), 400, "{headers}");
        }
        assert_eq!(status("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n"), 400);
        assert_eq!(status("GET ftp://a/ HTTP/1.0\r\n\r\n"), 400);
        assert_eq!(status("GET /a b HTTP/1.0\r\n\r\n"), 400);
        assert_eq!(status("GET / HTTP/3.0\r\n\r\n"), 505);
    }

    #[test]
    fn oversized_heads_say_which_part_is_too_large() {
        let filler = "a".repeat(limits::HEAD_BYTES);
        assert_eq!(status(&format!("GET /{filler}")), 414);
        assert_eq!(status(&format!("GET /{} HTTP/1.0\r\n\r\n", &filler[..20_000])), 414);
        assert_eq!(status(&format!("GET / HTTP/1.0\r\nA: {filler}\r\n\r\n")), 431);
        let headers = |count| format!("GET / HTTP/1.0\r\n{}\r\n", "A: b\r\n".repeat(count));
        assert!(parse(headers(limits::HEADERS).as_bytes()).is_ok());
        assert_eq!(status(&headers(limits::HEADERS + 1)), 431);
    }

    #[test]
    fn the_version_and_the_connection_header_say_whether_more_may_follow() {
        for (rest, keep_alive) in [
            ("1.1", true),
            ("1.0", false),
            ("1.0\r\nConnection: Keep-Alive", true),
            ("1.1\r\nConnection: TE, Close", false),
            ("1.1\r\nContent-Length: 5", true),
        ] {
            let input = format!("POST / HTTP/{rest}\r\nHost: a\r\n\r\n");
            assert_eq!(parse(input.as_bytes()).unwrap().unwrap().keep_alive, keep_alive, "{rest}");
        }
    }

    #[test]
    fn an_absolute_target_overrides_the_host() {
        let request = &mut Request::new(Method::GET, "");
        super::parse(b"GET HTTP://b:1/x?y=://z HTTP/1.1\r\nHost: a\r\n\r\n", request).unwrap();
        assert_eq!((request.path(), request.query_with_mark()), ("/x", "?y=://z"));
        assert_eq!(request.headers.get_all("host").collect::<Vec<_>>(), [b"b:1"]);
    }

    #[test]
    fn an_absolute_target_with_no_path_is_the_root_and_keeps_its_query() {
        for (target, expected) in [("http://b", "/"), ("http://b?x=/1", "/?x=/1")] {
            let request = &mut Request::new(Method::GET, "");
            super::parse(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes(), request).unwrap();
            assert_eq!(request.target, expected);
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn a_head_ends_in_the_same_place_however_it_arrives(
            head in "(\r\n)?GET /[!-~]{0,9} HTTP/1\\.[01]\r?\nHost: a\r?\n(X-[a-z]:[ -~]{0,9}\r?\n){0,3}\r?\n",
            after in prop::collection::vec(any::<u8>(), 0..20),
        ) {
            for cut in 0..head.len() {
                prop_assert_eq!(parse(&head.as_bytes()[..cut]), Ok(None));
            }
            let input = [head.as_bytes(), &after].concat();
            prop_assert_eq!(parse(&input).unwrap().unwrap().len, head.len());
        }

        #[test]
        fn a_damaged_head_never_yields_a_control_character(at in 0..58usize, byte: u8) {
            let mut input = *b"GET http://a/b?c HTTP/1.1\r\nHost: a\r\nOrigin: http://abc\r\n\r\n";
            input[at] = byte;
            let mut request = Request::new(Method::GET, "");
            if let Ok(Some(Head { len, .. })) = super::parse(&input, &mut request) {
                let echoed = [request.headers.get("host"), request.headers.get("origin")];
                let mut bytes = echoed.into_iter().flatten().flatten().copied().chain(request.target.bytes());
                prop_assert!(len <= input.len() && bytes.all(|b| b == b'\t' || !b.is_ascii_control()));
            }
        }
    }
}
