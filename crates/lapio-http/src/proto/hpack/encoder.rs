//! Writes the fields of a header block, using the fixed table only.

use http::StatusCode;
use lapio::BufMut;

use super::huffman;
use super::table::FIXED;

/// Tells the client that its table will stay empty, which suits any size that it has asked for.
pub const NO_TABLE: u8 = 0x20;

/// Indices of names in the fixed table.
const STATUS: usize = 8;
pub const CONTENT_LENGTH: usize = 28;
pub const DATE: usize = 33;

#[inline]
pub fn status(status: StatusCode, out: &mut BufMut) {
    match [200, 204, 206, 304, 400, 404, 500].iter().position(|&code| status == code) {
        Some(offset) => integer(STATUS + offset, 7, 0x80, out),
        None => known_field(STATUS, status.as_str().as_bytes(), out),
    }
}

/// A field whose name has this index.
#[inline]
pub fn known_field(index: usize, value: &[u8], out: &mut BufMut) {
    integer(index, 4, 0, out);
    string(value, out);
}

/// A field for one response. Its value is not worth the time to code.
pub fn field(name: &[u8], value: &[u8], out: &mut BufMut) {
    write_name(name, out);
    string(value, out);
}

/// The shortest form of fields that will be sent many times.
pub fn compress<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Box<[u8]> {
    let mut out = BufMut::with_capacity(256);
    for (name, value) in fields {
        write_name(name, &mut out);
        let coded = huffman::encode(value);
        if coded.len() < value.len() {
            integer(coded.len(), 7, 0x80, &mut out);
            out.extend_from_slice(&coded);
        } else {
            string(value, &mut out);
        }
    }
    out[..].into()
}

fn write_name(name: &[u8], out: &mut BufMut) {
    let known = FIXED.iter().position(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()));
    integer(known.map_or(0, |place| place + 1), 4, 0, out);
    if known.is_none() {
        string(name, out);
        let start = out.len() - name.len();
        out[start..].make_ascii_lowercase();
    }
}

#[inline]
fn string(text: &[u8], out: &mut BufMut) {
    integer(text.len(), 7, 0, out);
    out.extend_from_slice(text);
}

/// Writes a number that starts in the low `bits` of a byte whose high bits are `kind`.
#[inline]
fn integer(number: usize, bits: u32, kind: u8, out: &mut BufMut) {
    let full = (1 << bits) - 1;
    out.extend_from_slice(&[kind | number.min(full) as u8]);
    if let Some(mut rest) = number.checked_sub(full) {
        while rest >= 0x80 {
            out.extend_from_slice(&[rest as u8 | 0x80]);
            rest >>= 7;
        }
        out.extend_from_slice(&[rest as u8]);
    }
}
