//! A FastCGI responder's records, and the head that they carry.
//!
//! A responder's records give the same output however they are cut, and a part never looks whole.

#![no_main]

use lapio::Buf;
use lapio_fuzz::message::Headers;
use lapio_fuzz::message::syntax::{is_about_connection, is_token, is_value};
use lapio_fuzz::proto::fastcgi::{self, Decoder, Output, RequestId};

/// Standard output, and whether the response is whole and the last thing there. `None` if it is refused.
fn decode(wire: &[u8], step: usize) -> Option<(Vec<u8>, bool)> {
    let (mut decoder, mut stdout) = (Decoder::new(RequestId::FIRST.next()), Vec::new());
    for mut input in wire.chunks(step).map(Buf::copy_from_slice) {
        while let Some(output) = decoder.decode(&mut input).ok()? {
            if let Output::Stdout(bytes) = output {
                stdout.extend_from_slice(&bytes);
            }
        }
        assert!(input.is_empty());
    }
    Some((stdout, decoder.is_in_step()))
}

libfuzzer_sys::fuzz_target!(|wire: &[u8]| {
    let whole = decode(wire, usize::MAX);
    for step in [1, 7, 9] {
        assert_eq!(decode(wire, step), whole, "it depends on the packets");
    }
    let Some((stdout, has_ended)) = whole else { return };
    if has_ended {
        let cut = decode(&wire[..wire.len() - 1], usize::MAX);
        assert!(cut.is_some_and(|(_, has_ended)| !has_ended), "a part looks whole");
    }
    let mut headers = Headers::new();
    let Ok(Some(head)) = fastcgi::parse_response(&stdout, &mut headers) else { return };
    assert_eq!(fastcgi::parse_response(&stdout[..head.len], &mut Headers::new()), Ok(Some(head)));
    assert!(!head.status.is_informational() && headers.get("status").is_none());
    for (name, value) in headers.iter() {
        assert!(
            is_token(name.as_bytes()) && is_value(value) && !is_about_connection(name.as_bytes())
        );
    }
});
