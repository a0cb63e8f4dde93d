//! HTTP/1.1 as a client speaks it: writes the head of a request, and parses that of a response.

use std::mem::MaybeUninit;

use http::{Method, StatusCode};
use lapio::BufMut;

use super::Framing;
use crate::limits;
use crate::message::syntax::{decimal, has_item, is_about_connection, items};
use crate::message::{Headers, Request};

/// What the head of a response says about its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResponseHead {
    /// The bytes that the head took.
    pub len: usize,
    pub status: StatusCode,
    /// After `HEAD` this describes the body that `GET` would have had.
    pub body: Framing,
    /// Whether the server is willing to take another request.
    pub keep_alive: bool,
}

/// Whether the connection must end with this request. Many servers do not look for a body where
/// the method has no use for one, and would read it as the next request.
pub fn must_be_last(method: &Method, body: Framing) -> bool {
    body != Framing::Length(0) && method.is_safe()
}

/// The framing is `body`'s alone, whatever the request's headers say. `host` is for a request that
/// names none.
pub fn write_request(request: &Request, host: &str, body: Framing, out: &mut BufMut) {
    let mut write = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
    let (method, headers) = (&request.method, &request.headers);
    write(&[method.as_str().as_bytes(), b" ", request.target.as_bytes(), b" HTTP/1.1\r\n"]);
    if headers.get("host").is_none() {
        write(&[b"Host: ", host.as_bytes(), b"\r\n"]);
    }
    for (name, value) in headers.fields() {
        let is_framing = name.eq_ignore_ascii_case(b"content-length")
            || (body != Framing::Chunked && name.eq_ignore_ascii_case(b"trailer"));
        if !(is_about_connection(name) || is_framing) {
            write(&[name, b": ", value, b"\r\n"]);
        }
    }
    match body {
        Framing::Length(0) if method.is_safe() => {}
        Framing::Length(len) => {
            write(&[b"Content-Length: ", itoa::Buffer::new().format(len).as_bytes(), b"\r\n"]);
        }
        _ => write(&[b"Transfer-Encoding: chunked\r\n"]),
    }
    if must_be_last(method, body) {
        write(&[b"Connection: close\r\n"]);
    } else if let Some(protocol) = headers.get("upgrade") {
        write(&[b"Connection: Upgrade\r\nUpgrade: ", protocol, b"\r\n"]);
    } else if headers.get("te").is_some() {
        write(&[b"Connection: TE\r\nTE: trailers\r\n"]);
    }
    write(&[b"\r\n"]);
}

/// Adds the headers that are meant for the final recipient to `headers`, and `Upgrade` if the status
/// is 101 or 426. `None` while the head is incomplete. An error says what is wrong with it.
pub fn parse_response(
    input: &[u8],
    headers: &mut Headers,
) -> Result<Option<ResponseHead>, &'static str> {
    let mut fields = [const { MaybeUninit::uninit() }; limits::HEADERS];
    let mut raw = httparse::Response::new(&mut []);
    let allowed = &input[..input.len().min(limits::HEAD_BYTES)];
    let parser = httparse::ParserConfig::default();
    match parser.parse_response_with_uninit_headers(&mut raw, allowed, &mut fields) {
        Ok(httparse::Status::Complete(len)) => {
            interpret(raw.code, raw.version, raw.headers, len, headers).map(Some)
        }
        Ok(_) if allowed.len() < limits::HEAD_BYTES => Ok(None),
        _ => parse_unusual(allowed, headers),
    }
}

/// For a head with many headers, or with the spaces before a colon and the folded lines that a proxy
/// is to take out (RFC 9112, sections 5.1 and 5.2).
#[cold]
fn parse_unusual(
    input: &[u8],
    headers: &mut Headers,
) -> Result<Option<ResponseHead>, &'static str> {
    let mut fields = vec![httparse::EMPTY_HEADER; limits::proxy::RESPONSE_HEADERS];
    let mut raw = httparse::Response::new(&mut fields);
    let parsed = httparse::ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .parse_response(&mut raw, input);
    let len = match parsed {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(_) if input.len() < limits::HEAD_BYTES => return Ok(None),
        Ok(_) => return Err("its head is too long"),
        Err(httparse::Error::TooManyHeaders) => return Err("it has too many headers"),
        Err(httparse::Error::Version | httparse::Error::Status) => return Err("it is not HTTP/1"),
        Err(_) => return Err("a header is malformed"),
    };
    let unfold = |header: &httparse::Header| {
        let lines = header.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(&b' ')
    };
    let values: Vec<_> = raw.headers.iter().map(unfold).collect();
    let plain = raw.headers.iter().zip(&values);
    let plain: Vec<_> =
        plain.map(|(it, value)| httparse::Header { name: it.name, value }).collect();
    interpret(raw.code, raw.version, &plain, len, headers).map(Some)
}

fn interpret(
    code: Option<u16>,
    version: Option<u8>,
    fields: &[httparse::Header],
    len: usize,
    headers: &mut Headers,
) -> Result<ResponseHead, &'static str> {
    let status = code.and_then(|code| StatusCode::from_u16(code).ok());
    let status = status.ok_or("its status is below 100")?;
    let is_current = version == Some(1);
    let (mut length, mut is_chunked) = (None, false);
    let (mut close, mut keep_alive, mut names_others) = (false, is_current, false);
    for &httparse::Header { name, value } in fields {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("content-length") {
            let stated = decimal(value).filter(|&len| len < u64::MAX);
            let stated = stated.ok_or("its Content-Length is not a number")?;
            if length.replace(stated).is_some_and(|earlier| earlier != stated) {
                return Err("it has two lengths");
            }
        } else if is("transfer-encoding") {
            let is_only_chunked = items(value).count() == 1 && has_item(value, "chunked");
            if !is_only_chunked || std::mem::replace(&mut is_chunked, true) || !is_current {
                return Err("its Transfer-Encoding is not HTTP/1.1's `chunked`");
            }
        } else if is("connection") {
            close |= has_item(value, "close");
            keep_alive |= has_item(value, "keep-alive");
            names_others |= items(value).any(|option| !is_about_connection(option));
        } else if !is_about_connection(name.as_bytes())
            || (is("upgrade") && matches!(status.as_u16(), 101 | 426))
        {
            headers.push_checked(name.as_bytes(), value);
        }
    }
    if names_others {
        let lists = fields.iter().filter(|it| it.name.eq_ignore_ascii_case("connection"));
        let named = lists.flat_map(|list| items(list.value)).filter(|it| !is_about_connection(it));
        named.filter_map(|name| str::from_utf8(name).ok()).for_each(|name| headers.remove(name));
    }
    let body = match (is_chunked, length) {
        (true, Some(_)) => return Err("it has both a length and chunks"),
        _ if matches!(status.as_u16(), 100..200 | 204 | 304) => Framing::Length(0),
        (true, None) => Framing::Chunked,
        (false, length) => length.map_or(Framing::UntilClose, Framing::Length),
    };
    Ok(ResponseHead { len, status, body, keep_alive: keep_alive && !close })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(input: &str) -> Result<Option<ResponseHead>, &'static str> {
        parse_response(input.as_bytes(), &mut Headers::new())
    }

    #[test]
    fn a_response_whose_end_is_in_doubt_is_refused() {
        let (long, many) = (
            "a".repeat(limits::HEAD_BYTES),
            "\r\nA: b".repeat(limits::proxy::RESPONSE_HEADERS + 1),
        );
        for head in [
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2",
            "HTTP/1.1 200 OK\r\nContent-Length: -1",
            "HTTP/1.1 200 OK\r\nContent-Length: 99999999999999999999",
            "HTTP/1.1 200 OK\r\nContent-Length : 1\r\nContent-Length: 2",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n 2",
            "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked",
            "HTTP/1.1 099 Low",
            "SSH-2.0",
            &format!("HTTP/1.1 200 OK\r\nA: {long}"),
            &format!("HTTP/1.1 200 OK{many}"),
        ] {
            assert!(parse(&format!("{head}\r\n\r\n")).is_err(), "{head:.70}");
        }
    }

    #[test]
    fn the_status_and_the_headers_say_where_the_body_ends_and_whether_more_may_follow() {
        for (head, body, keep_alive) in [
            ("1.1 200 OK\r\nContent-Length: 3\r\ncontent-length: 3", Framing::Length(3), true),
            ("1.1 200\r\nTransfer-Encoding: Chunked\r\nConnection: Close", Framing::Chunked, false),
            ("1.0 200 OK", Framing::UntilClose, false),
            ("1.0 204 \r\nConnection: keep-alive", Framing::Length(0), true),
            ("1.1 304 Not Modified\r\nContent-Length: 9", Framing::Length(0), true),
        ] {
            let parsed = parse(&format!("HTTP/{head}\r\n\r\n")).unwrap().unwrap();
            assert_eq!((parsed.body, parsed.keep_alive), (body, keep_alive), "{head}");
        }
    }

    #[test]
    fn many_headers_spaces_before_a_colon_and_folded_lines_pass_in_their_plain_form() {
        let many = "Link: <a>\r\n".repeat(limits::proxy::RESPONSE_HEADERS - 1);
        for (given, plain) in [
            (&many[..], &many[..]),
            ("A \t: b\r\n", "A: b\r\n"),
            ("A: b\r\n  C: d\n\te\r\nF:\r\n g\r\n", "A: b C: d e\r\nF: g\r\n"),
        ] {
            let head = format!("HTTP/1.1 200 OK\r\n{given}Content-Length : 1\r\n\r\n");
            let mut headers = Headers::new();
            let parsed = parse_response(head.as_bytes(), &mut headers).unwrap().unwrap();
            assert_eq!((parsed.len, parsed.body), (head.len(), Framing::Length(1)));
            assert_eq!(headers.lines().collect::<Vec<_>>().concat(), plain.as_bytes());
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn a_head_ends_in_the_same_place_however_it_arrives(
            head in "HTTP/1\\.[01] [1-5]0[0-4]( [a-z ]{0,5})?\r?\n(X-[a-z] ?:[ -~]{0,9}\r?\n( [a-z]\r\n)?){0,3}\r?\n",
            after in "[ -~\r\n]{0,20}",
        ) {
            for cut in 0..head.len() {
                prop_assert_eq!(parse(&head[..cut]), Ok(None));
            }
            prop_assert_eq!(parse(&format!("{head}{after}")).unwrap().unwrap().len, head.len());
        }

        #[test]
        fn a_server_finds_the_body_that_was_meant_whatever_the_headers_claim(
            method in "GET|POST|DELETE|PURGE",
            headers in prop::collection::vec(
                ("Content-Length|transfer-encoding|Connection|TE|X-A", "chunked|0|7|close"), 0..5,
            ),
            len in prop::option::of(0..3_u64),
        ) {
            let mut request = Request::new(method.parse().unwrap(), "/a%2Fb?c");
            headers.iter().for_each(|(name, value)| request.headers.append(name, value));
            let (body, mut out) = (len.map_or(Framing::Chunked, Framing::Length), BufMut::with_capacity(9));
            write_request(&request, "backend", body, &mut out);
            let mut read = Request::new(Method::GET, "");
            let head = crate::proto::h1::parse(&out, &mut read).unwrap().unwrap();
            prop_assert_eq!((head.len, head.body), (out.len(), body));
            prop_assert_eq!(head.keep_alive, method != "GET" || len == Some(0));
            prop_assert_eq!((&read.method, read.target()), (&request.method, request.target()));
            prop_assert!(read.headers.get_all("x-a").eq(request.headers.get_all("x-a")));
        }
    }
}
