//! The integers and strings that HPACK and QPACK both make their fields of (RFC 7541, section 5).
//!
//! Each starts in the low `bits` of a byte, whose high bits, `kind`, belong to the caller. A string's
//! length has one more bit above it, which says whether the string is Huffman-coded.

mod huffman;

use lapio::BufMut;

/// What a field counts for in the size of a list, besides its name and its value.
pub const FIELD_OVERHEAD: usize = 32;

/// No number that is needed takes more than four further bytes.
#[inline]
pub fn read_integer(block: &mut &[u8], bits: u32) -> Option<usize> {
    let full = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first()?) & full;
    if number < full {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Appends the string to `text`.
#[inline]
pub fn read_string(block: &mut &[u8], bits: u32, text: &mut BufMut) -> Option<()> {
    let is_coded = *block.first()? & 1 << bits != 0;
    let len = read_integer(block, bits)?;
    let string = block.split_off(..len)?;
    if is_coded {
        let start = text.len();
        text.resize(start + huffman::longest_decoded(len), 0);
        let len = huffman::decode(string, &mut text[start..])?;
        text.truncate(start + len);
    } else {
        text.extend_from_slice(string);
    }
    Some(())
}

#[inline]
pub fn write_integer(number: usize, bits: u32, kind: u8, out: &mut BufMut) {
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

/// Writes a name, in lower case.
pub fn write_name(name: &[u8], bits: u32, kind: u8, out: &mut BufMut) {
    write_integer(name.len(), bits, kind, out);
    let start = out.len();
    out.extend_from_slice(name);
    out[start..].make_ascii_lowercase();
}

/// Writes a value for one message, which is not worth the time to code.
#[inline]
pub fn write_value(value: &[u8], out: &mut BufMut) {
    write_integer(value.len(), 7, 0, out);
    out.extend_from_slice(value);
}

/// Writes the shortest form of a value that will be sent many times.
pub fn write_shortest_value(value: &[u8], out: &mut BufMut) {
    let coded = huffman::encode(value);
    if coded.len() < value.len() {
        write_integer(coded.len(), 7, 0x80, out);
        out.extend_from_slice(&coded);
    } else {
        write_value(value, out);
    }
}
