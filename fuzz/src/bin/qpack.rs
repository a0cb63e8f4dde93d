//! A header block of HTTP/3. Another decoder says what it means.

#![no_main]

use lapio_fuzz::limits::HEAD_BYTES;
use lapio_fuzz::proto::qpack::{decode, encoder};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

/// `None` if it is damaged, or has been cut off at the limit.
fn ours(block: &[u8]) -> Option<Fields> {
    let (mut fields, mut is_whole) = (Vec::new(), true);
    let decoded = decode(block, |name, value, size| {
        assert!(is_whole);
        is_whole = size <= HEAD_BYTES;
        fields.push((name.to_vec(), value.to_vec()));
    });
    (decoded.is_ok() && is_whole).then_some(fields)
}

fn theirs(mut block: &[u8]) -> Fields {
    let fields = qpack::decode_stateless(&mut block, u64::MAX).unwrap().fields;
    fields.into_iter().map(|field| (field.name.into(), field.value.into())).collect()
}

libfuzzer_sys::fuzz_target!(|block: &[u8]| {
    let Some(mut fields) = ours(block) else { return };
    assert_eq!(fields, theirs(block));

    fields.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
    let lines = encoder::compress(fields.iter().map(|(name, value)| (&name[..], &value[..])));
    let again = [&encoder::PREFIX, &*lines].concat();
    assert_eq!((ours(&again), theirs(&again)), (Some(fields.clone()), fields));
});
