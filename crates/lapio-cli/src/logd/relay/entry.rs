//! One message in a queue's file. This is the queue's format, version 1: see `docs/logd-relay.md`
//! before changing a byte of it.

use std::ops::Range;

/// No UTF-8 text has its first byte.
const MARK: &[u8; 4] = b"\xffLQ1";
/// The mark, the message's length, and its CRC-32.
const HEADER: usize = 12;
/// Well above the longest frame, with all that a relay adds to it.
const LONGEST_MESSAGE: usize = 16 << 20;

/// Appends an entry, whose message `write` appends.
pub fn write(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([*MARK, [0; 4], [0; 4]].as_flattened());
    write(out);
    let (header, message) = out[start..].split_at_mut(HEADER);
    header[4..8].copy_from_slice(&(message.len() as u32).to_le_bytes());
    header[8..].copy_from_slice(&crc32fast::hash(message).to_le_bytes());
}

/// What some bytes start with.
#[derive(Debug, PartialEq)]
pub enum Found {
    /// An entry, which ends with this message.
    Message(Range<usize>),
    /// This many bytes that are no entry.
    Damage(usize),
    /// It takes this many to tell.
    Short(usize),
}

/// `is_all` says that nothing follows `bytes`, which are not empty.
pub fn scan(bytes: &[u8], is_all: bool) -> Found {
    let word = |at: usize| bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
    let end = match word(4) {
        Some(len) if bytes.starts_with(MARK) && (1..=LONGEST_MESSAGE).contains(&(len as usize)) => {
            HEADER + len as usize
        }
        Some(_) => 0,
        None => HEADER,
    };
    match bytes.get(HEADER..end) {
        Some(message) if word(8) == Some(crc32fast::hash(message)) => Found::Message(HEADER..end),
        None if end > bytes.len() && !is_all => Found::Short(end),
        // The length may be what is damaged, so only the next mark says where to go on.
        _ => Found::Damage(match memchr::memmem::find(&bytes[1..], MARK) {
            Some(next) => 1 + next,
            None if is_all => bytes.len(),
            None => bytes.len() + 1 - MARK.len(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// The messages of `file`, read `size` bytes at a time unless an entry asks for more.
    fn messages(mut file: &[u8], size: usize) -> Vec<Vec<u8>> {
        let (mut all, mut wanted) = (Vec::new(), size);
        while !file.is_empty() {
            let used = match scan(&file[..wanted.min(file.len())], wanted >= file.len()) {
                Found::Message(range) => {
                    all.push(file[range.clone()].to_vec());
                    range.end
                }
                Found::Damage(len) => len,
                Found::Short(len) => {
                    assert!(len > std::mem::replace(&mut wanted, len));
                    continue;
                }
            };
            (file, wanted) = (&file[used..], size);
        }
        all
    }

    #[test]
    fn version_1_stays_as_it_is() {
        let mut file = Vec::new();
        write(&mut file, |out| out.extend(b"123456789"));
        assert_eq!(file, b"\xffLQ1\x09\0\0\0\x26\x39\xf4\xcb123456789");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_flipped_bit_or_a_torn_end_costs_only_its_own_entry(
            mut sent in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..24), 1..8),
            (at, bit, is_torn, size) in (any::<prop::sample::Index>(), 0..8u8, any::<bool>(), 1..80usize),
        ) {
            let (mut file, mut ends) = (Vec::new(), Vec::new());
            for message in &sent {
                write(&mut file, |out| out.extend(message));
                ends.push(file.len());
            }
            prop_assert_eq!(&messages(&file, size), &sent);
            let at = at.index(file.len());
            let hit = ends.iter().position(|&end| at < end).unwrap();
            if is_torn {
                file.truncate(at);
                sent.truncate(hit);
            } else {
                file[at] ^= 1 << bit;
                sent.remove(hit);
            }
            prop_assert_eq!(messages(&file, size), sent);
        }
    }
}
