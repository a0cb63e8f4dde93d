//! Writes the fields of a header block.

use http::StatusCode;
use lapio::BufMut;

use super::table::STATIC;
use crate::proto::coding::{write_integer, write_name, write_shortest_value, write_value};

/// Starts a block that refers to no dynamic table.
pub const PREFIX: [u8; 2] = [0, 0];

/// Indices of names in the static table.
pub const CONTENT_LENGTH: usize = 4;
pub const DATE: usize = 6;

/// The high bits of a field that is an entry, that has an entry's name, and that has a name of its own.
const INDEXED: u8 = 0xc0;
const KNOWN_NAME: u8 = 0x50;
const LITERAL_NAME: u8 = 0x20;

#[inline]
pub fn status(status: StatusCode, out: &mut BufMut) {
    match status {
        StatusCode::OK => write_integer(25, 6, INDEXED, out),
        StatusCode::NOT_MODIFIED => write_integer(26, 6, INDEXED, out),
        _ => field(b":status", status.as_str().as_bytes(), out),
    }
}

/// A field whose name has this index.
#[inline]
pub fn known_field(index: usize, value: &[u8], out: &mut BufMut) {
    write_integer(index, 4, KNOWN_NAME, out);
    write_value(value, out);
}

/// A field for one response.
pub fn field(name: &[u8], value: &[u8], out: &mut BufMut) {
    write_field(name, value, write_value, out);
}

/// The shortest form of fields that will be sent many times.
pub fn compress<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Box<[u8]> {
    let mut out = BufMut::with_capacity(256);
    fields.for_each(|(name, value)| write_field(name, value, write_shortest_value, &mut out));
    out[..].into()
}

fn write_field(name: &[u8], value: &[u8], write: impl Fn(&[u8], &mut BufMut), out: &mut BufMut) {
    let mut known_name = None;
    for (index, entry) in STATIC.iter().enumerate() {
        if name.eq_ignore_ascii_case(entry.0.as_bytes()) {
            if value == entry.1.as_bytes() {
                return write_integer(index, 6, INDEXED, out);
            }
            known_name.get_or_insert(index);
        }
    }
    match known_name {
        Some(index) => write_integer(index, 4, KNOWN_NAME, out),
        None => write_name(name, 3, LITERAL_NAME, out),
    }
    write(value, out);
}
