//! Turns a header block into its fields.

use lapio::BufMut;

use super::table::STATIC;
use crate::limits::HEAD_BYTES;
use crate::proto::coding::{FIELD_OVERHEAD, read_integer, read_string};

/// The block cannot be read, or refers to a dynamic table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Damaged;

/// Calls `field` with each name and value, and the size of the list so far. The field that takes the
/// size past [`HEAD_BYTES`] is the last: no later block depends on the rest.
#[inline]
pub fn decode(mut block: &[u8], mut field: impl FnMut(&[u8], &[u8], usize)) -> Result<(), Damaged> {
    let block = &mut block;
    // The block needs no insertions, so its base is not used, but it must not be negative.
    let (Some(0), Some(..0x80)) = (block.split_off_first(), block.first()) else {
        return Err(Damaged);
    };
    read_integer(block, 7).ok_or(Damaged)?;
    let (mut literal, mut size) = (None, 0);
    while let [first, ..] = **block
        && size <= HEAD_BYTES
    {
        let (name, value) = if first >= 0xc0 {
            read_entry(block, 6).ok_or(Damaged)?
        } else {
            let text = literal.get_or_insert_with(|| BufMut::with_capacity(512));
            read_literal(block, text).ok_or(Damaged)?
        };
        size += name.len() + value.len() + FIELD_OVERHEAD;
        field(name, value, size);
    }
    Ok(())
}

#[inline]
fn read_entry(block: &mut &[u8], bits: u32) -> Option<(&'static [u8], &'static [u8])> {
    let (name, value) = STATIC.get(read_integer(block, bits)?)?;
    Some((name.as_bytes(), value.as_bytes()))
}

fn read_literal<'a>(block: &mut &[u8], text: &'a mut BufMut) -> Option<(&'a [u8], &'a [u8])> {
    text.clear();
    match block[0] >> 4 {
        0b0101 | 0b0111 => {
            let (name, _) = read_entry(block, 4)?;
            read_string(block, 7, text)?;
            Some((name, text))
        }
        0b0010 | 0b0011 => {
            read_string(block, 3, text)?;
            let name_len = text.len();
            read_string(block, 7, text)?;
            Some(text.split_at(name_len))
        }
        _ => None,
    }
}
