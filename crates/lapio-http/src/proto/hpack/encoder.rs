//! Writes the fields of a header block, using the fixed table only.

use http::StatusCode;
use lapio::BufMut;

use super::table::FIXED;
use crate::proto::coding::{self, write_integer, write_shortest_value, write_value};

/// Tells the client that its table will stay empty, which suits any size that it has asked for.
pub const NO_TABLE: u8 = 0x20;

/// Indices of names in the fixed table.
const STATUS: usize = 8;
pub const CONTENT_LENGTH: usize = 28;
pub const DATE: usize = 33;

/// For each length of a name, a bit for each place in the fixed table that has such a name.
static PLACES_BY_LENGTH: [u64; 32] = {
    let (mut places, mut place) = ([0; 32], 0);
    while place < FIXED.len() {
        places[FIXED[place].0.len()] |= 1 << place;
        place += 1;
    }
    places
};

#[inline]
pub fn status(status: StatusCode, out: &mut BufMut) {
    match [200, 204, 206, 304, 400, 404, 500].iter().position(|&code| status == code) {
        Some(offset) => write_integer(STATUS + offset, 7, 0x80, out),
        None => known_field(STATUS, status.as_str().as_bytes(), out),
    }
}

/// A field whose name has this index.
#[inline]
pub fn known_field(index: usize, value: &[u8], out: &mut BufMut) {
    write_integer(index, 4, 0, out);
    write_value(value, out);
}

/// A field for one response. Its value is not worth the time to code.
pub fn field(name: &[u8], value: &[u8], out: &mut BufMut) {
    write_name(name, out);
    write_value(value, out);
}

/// The shortest form of fields that will be sent many times.
pub fn compress<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Box<[u8]> {
    let mut out = BufMut::with_capacity(256);
    for (name, value) in fields {
        write_name(name, &mut out);
        write_shortest_value(value, &mut out);
    }
    out[..].into()
}

fn write_name(name: &[u8], out: &mut BufMut) {
    let mut places = PLACES_BY_LENGTH.get(name.len()).copied().unwrap_or(0);
    let is_at = |place: u32| name.eq_ignore_ascii_case(FIXED[place as usize].0.as_bytes());
    while places != 0 && !is_at(places.trailing_zeros()) {
        places &= places - 1;
    }
    let known = (places != 0).then_some(places.trailing_zeros() as usize);
    write_integer(known.map_or(0, |place| place + 1), 4, 0, out);
    if known.is_none() {
        coding::write_name(name, 7, 0, out);
    }
}
