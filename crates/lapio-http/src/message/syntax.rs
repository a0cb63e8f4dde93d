//! The small pieces of HTTP's grammar (RFC 9110, section 5.6).

/// The items of a comma-separated header, trimmed, without the empty ones.
pub fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Whether a comma-separated header has this item, in any case.
pub fn has_item(list: &[u8], wanted: &str) -> bool {
    items(list).any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}

pub fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

/// A `Content-Type` without its parameters.
pub fn media_type(content_type: &[u8]) -> &[u8] {
    split_once(content_type, b';').map_or(content_type, |(it, _)| it).trim_ascii()
}

/// Reads a number that is digits only. One too large to hold counts as the largest.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, add))
}

const fn alphanumeric_and(others: &[u8]) -> [bool; 256] {
    let (mut set, mut byte) = ([false; 256], 0);
    while byte < set.len() {
        set[byte] = (byte as u8).is_ascii_alphanumeric();
        byte += 1;
    }
    let mut index = 0;
    while index < others.len() {
        set[others[index] as usize] = true;
        index += 1;
    }
    set
}

/// Whether this can be a method, or a header's name.
pub fn is_token(text: &[u8]) -> bool {
    static ALLOWED: [bool; 256] = alphanumeric_and(b"!#$%&'*+-.^_`|~");
    !text.is_empty() && text.iter().all(|&byte| ALLOWED[usize::from(byte)])
}

/// Whether this can be a host, with or without a port.
pub fn is_host(text: &[u8]) -> bool {
    static ALLOWED: [bool; 256] = alphanumeric_and(b".:-_[]~%!$&'()*+,;=");
    text.iter().all(|&byte| ALLOWED[usize::from(byte)])
}

/// Whether this can stand between a request's method and its version.
#[inline]
pub fn is_target(text: &[u8]) -> bool {
    text.iter().all(|&byte| byte > b' ' && byte != 0x7f)
}

/// Whether this can be a header's value: it has no control character but the tab.
pub fn is_value(text: &[u8]) -> bool {
    // With no early exit, the compiler checks many bytes at a time.
    !text.iter().fold(false, |found, &byte| found | (byte.is_ascii_control() & (byte != b'\t')))
}

/// Whether a header is about one connection, and so is never passed on (RFC 9110, section 7.6.1).
pub fn is_about_connection(name: &[u8]) -> bool {
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// Whether a field may follow a body. One that frames or routes a message would come too late.
pub fn may_be_trailer(name: &[u8]) -> bool {
    let is = |known: &&str| name.eq_ignore_ascii_case(known.as_bytes());
    !(is_about_connection(name) || ["content-length", "host", "trailer"].iter().any(is))
}

#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(9110),
        failure_persistence: None,
        cases: 512,
        ..Default::default()
    }
}
