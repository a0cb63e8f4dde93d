//! Turns a header block into its fields, and keeps the table that the blocks of a connection share.

use lapio::BufMut;

use super::table::{self, Table};
use crate::limits::http2::EXPANDED_BYTES;
use crate::proto::coding::{FIELD_OVERHEAD, read_integer, read_string};

/// After either, the table is no longer what the client takes it to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    Damaged,
    ExpandsTooMuch,
}

pub struct Decoder(Table);

impl Decoder {
    pub fn new() -> Self {
        Decoder(Table::new())
    }

    /// Calls `field` with each name and value, and the size of the list so far.
    #[inline]
    pub fn decode(
        &mut self,
        mut block: &[u8],
        mut field: impl FnMut(&[u8], &[u8], usize),
    ) -> Result<(), Error> {
        let (table, block) = (&mut self.0, &mut block);
        // Changes of size come before any field.
        while let [0x20..0x40, ..] = block {
            let size = read_integer(block, 5).filter(|&size| size <= table::LARGEST);
            table.resize(size.ok_or(Error::Damaged)?);
        }
        let (mut literal, mut size) = (None, 0);
        while let [first, ..] = **block {
            let (name, value) = if first >= 0x80 {
                read_integer(block, 7).and_then(|index| table.get(index)).ok_or(Error::Damaged)?
            } else {
                let text = literal.get_or_insert_with(|| BufMut::with_capacity(512));
                let name_len = read_literal(block, table, text).ok_or(Error::Damaged)?;
                if first >= 0x40 {
                    table.insert(text, name_len);
                }
                text.split_at(name_len)
            };
            size += name.len() + value.len() + FIELD_OVERHEAD;
            if size > EXPANDED_BYTES {
                return Err(Error::ExpandsTooMuch);
            }
            field(name, value, size);
        }
        Ok(())
    }
}

/// Puts a field's name and then its value in `text`, and gives the length of the name.
fn read_literal(block: &mut &[u8], table: &Table, text: &mut BufMut) -> Option<usize> {
    let index = match block[0] {
        0x40.. => read_integer(block, 6)?,
        0x20.. => return None,
        _ => read_integer(block, 4)?,
    };
    text.clear();
    match index {
        0 => read_string(block, 7, text)?,
        _ => text.extend_from_slice(table.get(index)?.0),
    }
    let name_len = text.len();
    read_string(block, 7, text)?;
    Some(name_len)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::encoder;
    use super::*;

    fn decode(decoder: &mut Decoder, block: &[u8]) -> Result<Vec<String>, Error> {
        let mut fields = Vec::new();
        decoder.decode(block, |name, value, _| {
            fields.push(format!("{}={}", name.escape_ascii(), value.escape_ascii()));
        })?;
        Ok(fields)
    }

    /// RFC 7541, appendix C.4.
    #[test]
    fn later_blocks_refer_to_the_fields_of_earlier_ones() {
        let decoder = &mut Decoder::new();
        let first = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        let common = [":method=GET", ":scheme=http", ":path=/", ":authority=www.example.com"];
        assert_eq!(decode(decoder, first).unwrap(), common);
        let second = decode(decoder, b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf").unwrap();
        assert_eq!(second, [&common[..], &["cache-control=no-cache"]].concat());
        assert_eq!(decode(decoder, b"\xbf").unwrap(), [common[3]]);
        assert_eq!(decode(decoder, b"\x20\xbe"), Err(Error::Damaged));
    }

    #[test]
    fn damaged_blocks_are_refused() {
        for block in [
            &b"\x80"[..],
            b"\xbe",
            b"\x82\x20",
            b"\x3f\xe2\x1f",
            b"\x41\x05abc",
            b"\x41",
            b"\x7e\x00",
            b"\xff\xff\xff\xff\xff\xff\x00",
        ] {
            assert_eq!(decode(&mut Decoder::new(), block), Err(Error::Damaged), "{block:x?}");
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn what_the_encoder_writes_is_read_back(
            fields in prop::collection::vec(("ETag|vary|Date|X-[a-zA-Z]{1,200}", "[ -~]{0,300}"), 0..5),
        ) {
            let raw = || fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
            let mut plain = BufMut::with_capacity(0);
            raw().for_each(|(name, value)| encoder::field(name, value, &mut plain));
            let expected: Vec<_> = raw()
                .map(|(name, value)| format!("{}={}", name.to_ascii_lowercase().escape_ascii(), value.escape_ascii()))
                .collect();
            for block in [&plain[..], &encoder::compress(raw())] {
                prop_assert_eq!(&decode(&mut Decoder::new(), block).unwrap(), &expected);
            }
        }
    }
}
