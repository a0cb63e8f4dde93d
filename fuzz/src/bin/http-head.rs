//! The head of an HTTP/1 request, and the headers that are interpreted afterwards.
//!
//! A head is judged only once it is whole. A reader that goes line by line finds the same end and
//! the same body length. No field that is echoed holds a control character.

#![no_main]

use http::{Method, StatusCode, Version};
use lapio_fuzz::handlers::files::conditions::{Validators, Verdict};
use lapio_fuzz::handlers::files::encoding;
use lapio_fuzz::limits;
use lapio_fuzz::message::Request;
use lapio_fuzz::proto::h1::{self, Framing, Head};
use std::time::{Duration, UNIX_EPOCH};

fn parse(input: &[u8]) -> Result<Option<Head>, StatusCode> {
    h1::parse(input, &mut Request::new(Method::GET, ""))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut request = Request::new(Method::GET, "");
    let head = match h1::parse(input, &mut request) {
        Ok(Some(head)) => head,
        Ok(None) => return assert!(input.len() < limits::HEAD_BYTES, "it would wait without end"),
        Err(status) => {
            assert!(matches!(status.as_u16(), 400 | 414 | 431 | 501 | 505));
            let longer = [input, b"\r\n\r\n"].concat();
            return assert!(parse(&longer).is_err(), "a refusal depends on the packets");
        }
    };
    let bytes = &input[..head.len];
    assert_eq!(parse(bytes), Ok(Some(head)));
    for cut in [1, head.len / 3, head.len / 2, head.len - 2, head.len - 1] {
        assert_eq!(parse(&bytes[..cut]), Ok(None), "the first {cut} bytes were judged");
    }
    check_framing(bytes, &head, request.version());
    check_fields(&request);
});

/// A proxy in front, which reads line by line, finds the next request in the same place.
fn check_framing(bytes: &[u8], head: &Head, version: Version) {
    let text = String::from_utf8_lossy(bytes).to_ascii_lowercase();
    let lines: Vec<_> = text.lines().skip_while(|line| line.is_empty()).collect();
    let [_request_line, headers @ .., ""] = &lines[..] else { panic!("no empty line ends it") };
    assert!(!lines.iter().any(|line| line.contains(['\r', '\0'])));
    let headers: Vec<_> = headers.iter().map(|line| line.split_once(':').unwrap()).collect();
    assert!(headers.iter().all(|(name, _)| !name.is_empty() && !name.contains([' ', '\t'])));
    let values = |wanted: &str| -> Vec<&str> {
        let named = headers.iter().filter(|(name, _)| *name == wanted);
        named.map(|(_, value)| value.trim_matches([' ', '\t'])).collect()
    };

    let (lengths, codings) = (values("content-length"), values("transfer-encoding"));
    assert!(codings.is_empty() || (lengths.is_empty() && codings.len() == 1));
    match lengths[..] {
        [] if codings.is_empty() => assert_eq!(head.body, Framing::Length(0)),
        [] => assert_eq!(
            (head.body, codings[0].trim_matches([',', ' ', '\t'])),
            (Framing::Chunked, "chunked")
        ),
        [length] => {
            assert!(!length.is_empty() && length.bytes().all(|byte| byte.is_ascii_digit()));
            assert_eq!(head.body, Framing::Length(length.parse().unwrap_or(u64::MAX)));
        }
        _ => panic!("two lengths were accepted"),
    }
    let asks_to_close = |value: &&str| value.split(',').any(|item| item.trim_ascii() == "close");
    let must_close = values("connection").iter().any(asks_to_close);
    assert!(!(must_close && head.keep_alive));
    let hosts = values("host").len();
    assert!(hosts == 1 || (hosts == 0 && version == Version::HTTP_10));
}

fn check_fields(request: &Request) {
    // These may be copied into replies, or passed on.
    let echoed =
        request.headers().iter().flat_map(|(_, value)| value).chain(request.target().as_bytes());
    assert!(echoed.into_iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control()));
    let parts: Vec<_> = [Some(request.path()), request.query()].into_iter().flatten().collect();
    assert_eq!(parts.join("?"), request.target());

    let accepted =
        request.headers().get("accept-encoding").unwrap_or_default().to_ascii_lowercase();
    let accepted = String::from_utf8_lossy(&accepted);
    for encoding in encoding::preferred(accepted.as_bytes()) {
        assert!(accepted.contains(encoding.name) || accepted.contains('*'));
    }

    let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
    let has_any = |names: [&str; 2]| names.iter().any(|name| request.headers().get(name).is_some());
    match Validators::new(0xab, true, at(10), at(99)).evaluate(request) {
        Verdict::Send => {}
        Verdict::NotModified => assert!(has_any(["if-none-match", "if-modified-since"])),
        Verdict::PreconditionFailed => assert!(has_any(["if-match", "if-unmodified-since"])),
    }
}
