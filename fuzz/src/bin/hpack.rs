//! The header blocks of one HTTP/2 connection. Another decoder says what they mean.
//!
//! Another decoder gives the same fields, and they survive being encoded again.

#![no_main]

use lapio_fuzz::limits::http2::EXPANDED_BYTES;
use lapio_fuzz::proto::hpack::{Decoder, encoder};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

fn decode(decoder: &mut Decoder, block: &[u8]) -> Option<Fields> {
    let mut fields = Vec::new();
    let decoded = decoder.decode(block, |name, value, size| {
        assert!(size <= EXPANDED_BYTES);
        fields.push((name.to_vec(), value.to_vec()));
    });
    decoded.ok().map(|()| fields)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut input, mut ours, mut theirs) = (input, Decoder::new(), loona_hpack::Decoder::new());
    while let Some(&len) = input.split_off_first()
        && let Some(block) = input.split_off(..usize::from(len))
        && let Some(mut fields) = decode(&mut ours, block)
    {
        // It takes a block that only changes the table's size for an error, but does change the size.
        assert_eq!(fields, theirs.decode(block).unwrap_or_default());

        fields.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
        let again = encoder::compress(fields.iter().map(|(name, value)| (&name[..], &value[..])));
        assert_eq!(decode(&mut Decoder::new(), &again), Some(fields));
    }
});
