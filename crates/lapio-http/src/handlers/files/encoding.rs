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

fn weight(parameter: &[u8]) -> Option<f32> {
    let (name, value) = split_once(parameter, b'=')?;
    let weight = str::from_utf8(value.trim_ascii()).ok()?.parse().ok()?;
    (name.trim_ascii().eq_ignore_ascii_case(b"q") && (0.0..=1.0).contains(&weight))
        .then_some(weight)
}

#[cfg(test)]
mod tests {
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
