//! The head of a backend's response.
//!
//! A backend's head is judged only once it is whole. A reader that goes line by line finds the same
//! end of the body. No field about the connection is passed on.

#![no_main]

use lapio_fuzz::limits;
use lapio_fuzz::message::Headers;
use lapio_fuzz::message::syntax::{is_about_connection, is_token, is_value};
use lapio_fuzz::proto::h1::{self, Framing, ResponseHead};

fn parse(input: &[u8]) -> Result<Option<ResponseHead>, &'static str> {
    h1::parse_response(input, &mut Headers::new())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut headers = Headers::new();
    let head = match h1::parse_response(input, &mut headers) {
        Ok(Some(head)) => head,
        Ok(None) => return assert!(input.len() < limits::HEAD_BYTES, "it would wait without end"),
        Err(_) => {
            let longer = [input, b"\r\n\r\n"].concat();
            return assert!(parse(&longer).is_err(), "a refusal depends on the packets");
        }
    };
    let bytes = &input[..head.len];
    assert_eq!(parse(bytes), Ok(Some(head)));
    for cut in [1, head.len / 2, head.len - 2, head.len - 1] {
        assert_eq!(parse(&bytes[..cut]), Ok(None), "the first {cut} bytes were judged");
    }
    check_framing(bytes, &head);

    // These go on to the client, whose connection is framed anew.
    for (name, value) in headers.iter() {
        let is_upgrade =
            matches!(head.status.as_u16(), 101 | 426) && name.eq_ignore_ascii_case("upgrade");
        assert!(is_token(name.as_bytes()) && is_value(value));
        assert!(is_upgrade || !is_about_connection(name.as_bytes()));
        assert!(!name.eq_ignore_ascii_case("content-length"));
    }
});

/// A reader that goes line by line finds the end of the body in the same place.
fn check_framing(bytes: &[u8], head: &ResponseHead) {
    let text = String::from_utf8_lossy(bytes).to_ascii_lowercase();
    let unfolded = text.replace("\n ", " ").replace("\n\t", " ");
    let values = |name: &str| -> Vec<&str> {
        let fields = unfolded.lines().filter_map(|line| line.split_once(':'));
        fields.filter(|it| it.0.trim_ascii_end() == name).map(|it| it.1.trim_ascii()).collect()
    };
    let (lengths, codings) = (values("content-length"), values("transfer-encoding"));
    match head.body {
        body if matches!(head.status.as_u16(), ..200 | 204 | 304) => {
            assert_eq!(body, Framing::Length(0));
        }
        Framing::Length(len) => {
            assert!(codings.is_empty() && !lengths.is_empty());
            assert!(lengths.iter().all(|stated| stated.parse() == Ok(len)));
        }
        Framing::Chunked => assert!(lengths.is_empty() && codings.len() == 1),
        Framing::UntilClose => assert!(lengths.is_empty() && codings.is_empty()),
    }
}
