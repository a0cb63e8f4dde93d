//! A `Range` header against a file. The first byte chooses the file's length.
//!
//! The parts lie within the file, add up to no more than it, and match a plain model of RFC 9110.

#![no_main]

use lapio_fuzz::handlers::files::range::{Selection, select};
use lapio_fuzz::limits;
use std::ops::Range;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [len, header @ ..] = input else { return };
    let len = match *len {
        255 => i64::MAX as u64,
        254 => 1 << 32,
        small => u64::from(small),
    };
    let asked = asked_for(header, len);
    match select(header, len) {
        Selection::Parts(parts) => {
            assert!((1..=limits::RANGES).contains(&parts.len()));
            assert!(parts.iter().all(|part| part.start < part.end && part.end <= len));
            assert!(is_modest(&parts, len), "the reply is larger than the file, or repeats much");
            assert_eq!(Some(parts.to_vec()), asked);
        }
        // RFC 9110 lets a server refuse an invalid header, as it does one that selects nothing.
        Selection::Unsatisfiable => assert_eq!(asked.unwrap_or_default(), []),
        Selection::Whole => {
            let is_excessive = header.split(|&byte| byte == b',').count() > limits::RANGES;
            let is_due = |parts: Vec<_>| len > 0 && is_modest(&parts, len);
            assert!(is_excessive || !asked.is_some_and(is_due), "a good header was ignored");
        }
    }
});

/// They add up to no more than the file, and overlap only if they are few.
fn is_modest(parts: &[Range<u64>], len: u64) -> bool {
    let total: u128 = parts.iter().map(|part| u128::from(part.end - part.start)).sum();
    let meets = |a: &Range<u64>, b: &Range<u64>| a.start < b.end && b.start < a.end;
    let overlap = (0..parts.len()).any(|at| parts[..at].iter().any(|b| meets(&parts[at], b)));
    total <= u128::from(len) && (parts.len() <= limits::OVERLAPPING_RANGES || !overlap)
}

/// The plain model, from RFC 9110, section 14.1: the ranges that hold a byte, or `None` if the
/// header is invalid.
fn asked_for(header: &[u8], len: u64) -> Option<Vec<Range<u64>>> {
    let header = str::from_utf8(header).ok()?.to_ascii_lowercase();
    let specs = header.strip_prefix("bytes=")?.split(',').map(str::trim_ascii);
    let specs: Vec<_> = specs.filter(|spec| !spec.is_empty()).collect();
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let mut parts = Vec::new();
    for spec in &specs {
        let part = match spec.split_once('-')? {
            ("", suffix) => len - number(suffix)?.min(len)..len,
            (first, "") => number(first)?..len,
            (first, last) if number(first)? > number(last)? => return None,
            (first, last) => number(first)?..(number(last)?.min(len) + 1).min(len),
        };
        parts.extend((!part.is_empty()).then_some(part));
    }
    (!specs.is_empty()).then_some(parts)
}
