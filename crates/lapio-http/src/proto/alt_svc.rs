//! The header that tells a client of HTTP/3 (RFC 7838).

use std::num::NonZeroU16;

use lapio::BufMut;

/// With no `ma`, a client remembers it for a day.
#[inline]
pub fn write_value(port: NonZeroU16, out: &mut BufMut) {
    out.extend_from_slice(b"h3=\":");
    out.extend_from_slice(itoa::Buffer::new().format(port.get()).as_bytes());
    out.extend_from_slice(b"\"");
}
