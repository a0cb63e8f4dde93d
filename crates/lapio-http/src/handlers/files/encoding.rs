//! Which precompressed file a client prefers (RFC 9110, section 12.5.3).

use crate::message::syntax::{items, split_once};

#[derive(Debug, PartialEq)]
pub struct Encoding {
    pub name: &'static str,
    pub suffix: &'static str,
    /// Its place in a set of encodings.
    pub bit: u8,
}

/// Smallest output first, which decides between equal weights.
const ENCODINGS: [Encoding; 3] = [
    Encoding { name: "br", suffix: ".br", bit: 1 },
    Encoding { name: "zstd", suffix: ".zst", bit: 2 },
    Encoding { name: "gzip", suffix: ".gz", bit: 4 },
];

pub const ALL: u8 = (1 << ENCODINGS.len()) - 1;

/// The encodings that `Accept-Encoding` likes at least as well as none, best first.
pub fn preferred(header: &[u8]) -> impl Iterator<Item = &'static Encoding> + use<> {
    // What browsers send, which need not be parsed.
    let order = match header {
        b"gzip, deflate, br, zstd" => [Some(0), Some(1), Some(2)],
        b"gzip, deflate, br" => [Some(0), Some(2), None],
        _ => ranked(header),
    };
    order.into_iter().flatten().map(|index| &ENCODINGS[index])
}

fn ranked(header: &[u8]) -> [Option<usize>; ENCODINGS.len()] {
    let mut weights = [None; ENCODINGS.len()];
    let (mut identity, mut others) = (None, None);
    for item in items(header) {
        let (name, weight) = match split_once(item, b';') {
            Some((name, parameter)) => (name.trim_ascii(), weight(parameter).unwrap_or(0.0)),
            None => (item, 1.0),
        };
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        let named =
            |encoding: &Encoding| is(encoding.name) || encoding.name == "gzip" && is("x-gzip");
        match ENCODINGS.iter().position(named) {
            Some(index) => weights[index] = Some(weight),
            None if is("identity") => identity = Some(weight),
            None if is("*") => others = Some(weight),
            None => {}
        }
    }
    let floor = identity.or(others).unwrap_or(0.0);
    let mut ranked = [0, 1, 2].map(|index| (weights[index].or(others).unwrap_or(0.0), index));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.map(|(weight, index)| (weight > 0.0 && weight >= floor).then_some(index))
}

/// The low 32 bits of the length that a compressed file says it unpacks to, from its first bytes and
/// its last four. gzip always says (RFC 1952), Zstandard may (RFC 8878), and Brotli does not.
pub fn stated_len(start: &[u8], end: &[u8]) -> Option<u32> {
    match *start {
        [0x1f, 0x8b, ..] => Some(u32::from_le_bytes(end.try_into().ok()?)),
        [0x28, 0xb5, 0x2f, 0xfd, flags, ref rest @ ..] => {
            let has_window = flags & 0x20 == 0;
            let field =
                rest.get(usize::from(has_window) + [0, 1, 2, 4][usize::from(flags & 3)]..)?;
            match flags >> 6 {
                0 => field.first().filter(|_| !has_window).map(|&len| len.into()),
                1 => Some(u32::from(u16::from_le_bytes(*field.first_chunk()?)) + 256),
                _ => Some(u32::from_le_bytes(*field.first_chunk()?)),
            }
        }
        _ => None,
    }
}

fn weight(parameter: &[u8]) -> Option<f32> {
    let (name, value) = split_once(parameter, b'=')?;
    let weight = str::from_utf8(value.trim_ascii()).ok()?.parse().ok()?;
    (name.trim_ascii().eq_ignore_ascii_case(b"q") && (0.0..=1.0).contains(&weight))
        .then_some(weight)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_unpacked_length_is_read_where_the_format_has_one() {
        for (start, expected) in [
            (&b"\x1f\x8b\x08"[..], Some(0x0107)),
            (b"\x28\xb5\x2f\xfd\x24\x05", Some(5)),
            (b"\x28\xb5\x2f\xfd\x64\xe8\x02", Some(1000)),
            (b"\x28\xb5\x2f\xfd\x84\x58\x00\x00\x40\x00", Some(4 << 20)),
            (b"\x28\xb5\x2f\xfd\x04\x58\x29", None),
            (b"\x28\xb5\x2f\xfd\x84", None),
            (b"other", None),
        ] {
            assert_eq!(super::stated_len(start, b"\x07\x01\0\0"), expected, "{start:x?}");
        }
    }

    #[test]
    fn weights_decide_and_size_breaks_ties() {
        for (header, expected) in [
            ("", &[][..]),
            ("deflate", &[]),
            ("gzip, deflate, br, zstd", &["br", "zstd", "gzip"]),
            ("gzip,deflate,br,zstd", &["br", "zstd", "gzip"]),
            ("gzip, deflate, br", &["br", "gzip"]),
            ("X-GZIP", &["gzip"]),
            ("br;q=0.5, gzip", &["gzip", "br"]),
            ("br ; Q=0.000, gzip;q=0.001", &["gzip"]),
            ("*, br;q=0", &["zstd", "gzip"]),
            ("*;q=0, gzip", &["gzip"]),
            ("identity, gzip;q=0.5", &[]),
            ("gzip;q=NaN, br;q=7", &[]),
        ] {
            let names: Vec<_> = super::preferred(header.as_bytes()).map(|e| e.name).collect();
            assert_eq!(names, expected, "{header}");
        }
    }
}
