//! The Huffman code of HPACK and QPACK (RFC 7541, appendix B).
//!
//! The code is canonical: in the order of length and then of symbol, each code is the one after the
//! last. So the lengths say it all, and the tables are worked out when compiling.

/// The length of each byte's code, and last that of the end mark.
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28,
    28, 28, 28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5,
    5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7,
    7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6,
    6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22,
    23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22,
    21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20,
    22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19,
    21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22,
    22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26, 30,
];
const SHORTEST: usize = 5;
const LONGEST: usize = 30;
/// A code up to this long is decoded by one look-up. That covers nearly all of printable ASCII.
const DIRECT: usize = 10;

struct Tables {
    codes: [u32; 257],
    /// The symbols in the order of their codes.
    symbols: [u16; 257],
    /// For each length: one past its last code, and one past that code's place in `symbols`.
    ends: [(u32, u16); LONGEST + 1],
    /// The symbol and the length of the code that these bits start with, or zeros if it is longer.
    direct: [(u8, u8); 1 << DIRECT],
}

static TABLES: Tables = {
    let (codes, symbols) = ([0; 257], [0; 257]);
    let mut tables =
        Tables { codes, symbols, ends: [(0, 0); LONGEST + 1], direct: [(0, 0); 1 << DIRECT] };
    let (mut len, mut code, mut place) = (SHORTEST, 0, 0);
    while len <= LONGEST {
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as usize == len {
                (tables.codes[symbol], tables.symbols[place]) = (code as u32, symbol as u16);
                let mut padding = 0;
                while len <= DIRECT && padding < 1 << (DIRECT - len) {
                    tables.direct[code << (DIRECT - len) | padding] = (symbol as u8, len as u8);
                    padding += 1;
                }
                (code, place) = (code + 1, place + 1);
            }
            symbol += 1;
        }
        tables.ends[len] = (code as u32, place as u16);
        (len, code) = (len + 1, code << 1);
    }
    tables
};

/// The most bytes that `len` coded bytes can stand for.
pub fn longest_decoded(len: usize) -> usize {
    len * 8 / SHORTEST
}

/// Decodes into `out`, which has room for [`longest_decoded`], and gives the length. `None` if the
/// text holds the end mark, or is not padded with up to seven ones.
pub fn decode(coded: &[u8], out: &mut [u8]) -> Option<usize> {
    // The next bits are at the top of `window`, and `held` of them are real.
    let (mut window, mut held, mut written) = (0_u64, 0, 0);
    let mut coded = coded.iter();
    loop {
        while held <= 56
            && let Some(&byte) = coded.next()
        {
            window |= u64::from(byte) << (56 - held);
            held += 8;
        }
        if held < 8 && window.leading_ones() as usize == held {
            return Some(written);
        }
        let (symbol, len) = match TABLES.direct[(window >> (64 - DIRECT)) as usize] {
            (_, 0) => decode_long(window)?,
            (symbol, len) => (symbol, usize::from(len)),
        };
        held = held.checked_sub(len)?;
        window <<= len;
        out[written] = symbol;
        written += 1;
    }
}

#[cold]
fn decode_long(window: u64) -> Option<(u8, usize)> {
    let code = |len: usize| (window >> (64 - len)) as u32;
    let len = (DIRECT + 1..=LONGEST).find(|&len| code(len) < TABLES.ends[len].0)?;
    let (end, place) = TABLES.ends[len];
    let symbol = TABLES.symbols[usize::from(place) - (end - code(len)) as usize];
    Some((symbol.try_into().ok()?, len))
}

pub fn encode(text: &[u8]) -> Vec<u8> {
    let (mut coded, mut bits, mut held) = (Vec::with_capacity(text.len()), 0_u64, 0);
    for symbol in text.iter().copied().map(usize::from) {
        bits = bits << LENGTHS[symbol] | u64::from(TABLES.codes[symbol]);
        held += LENGTHS[symbol];
        while held >= 8 {
            held -= 8;
            coded.push((bits >> held) as u8);
        }
    }
    if held > 0 {
        coded.push((bits << (8 - held)) as u8 | 0xff >> held);
    }
    coded
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decoded(coded: &[u8]) -> Option<Vec<u8>> {
        let mut out = vec![0; longest_decoded(coded.len())];
        decode(coded, &mut out).map(|len| out[..len].to_vec())
    }

    #[test]
    fn the_codes_are_those_of_the_rfc() {
        let coded = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        assert_eq!(encode(b"www.example.com"), coded);
        assert_eq!(decoded(coded).unwrap(), b"www.example.com");
        assert_eq!([0, 255, 256].map(|it| TABLES.codes[it]), [0x1ff8, 0x3ff_ffee, 0x3fff_ffff]);
    }

    #[test]
    fn bad_padding_and_the_end_mark_are_refused() {
        assert_eq!(decoded(b"\x1f").unwrap(), b"a");
        for coded in [&b"\x1e"[..], b"\x18", b"\x1f\xff", b"\xff", b"\xff\xff\xff\xfc\x7f"] {
            assert_eq!(decoded(coded), None, "{coded:x?}");
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn each_text_has_exactly_one_coding(bytes: Vec<u8>) {
            prop_assert_eq!(decoded(&encode(&bytes)), Some(bytes.clone()));
            if let Some(text) = decoded(&bytes) {
                prop_assert_eq!(encode(&text), bytes);
            }
        }
    }
}
