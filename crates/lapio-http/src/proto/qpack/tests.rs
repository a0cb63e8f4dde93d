use http::StatusCode;
use lapio::BufMut;
use proptest::prelude::*;

use super::{Damaged, decode, encoder};
use crate::limits::HEAD_BYTES;

fn fields(block: &[u8]) -> Result<Vec<String>, Damaged> {
    let mut fields = Vec::new();
    decode(block, |name, value, _| {
        fields.push(format!("{}={}", name.escape_ascii(), value.escape_ascii()));
    })?;
    Ok(fields)
}

fn fields_by_another(mut block: &[u8]) -> Vec<String> {
    let fields = ::qpack::decode_stateless(&mut block, u64::MAX).unwrap().fields;
    Vec::from_iter(
        fields.iter().map(|it| format!("{}={}", it.name.escape_ascii(), it.value.escape_ascii())),
    )
}

#[test]
fn blocks_of_other_encoders_are_read() {
    // RFC 9204, appendix B.1.
    assert_eq!(fields(b"\0\0\x51\x0b/index.html").unwrap(), [":path=/index.html"]);
    // What ls-qpack made of the fields below.
    let block = b"\0\0\xd1\xd7\x50\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff\x51\x87\x60\x7f\
        \xe4\x70\x2a\xee\x0f\x5f\x50\x88\xd0\x7f\x66\xa2\x81\xb0\xda\xe0\xdd\xff\x23\x2f\x03\x41\x48\xb4\
        \xa5\x49\x27\x5a\x93\xc8\x5f\x86\xa8\x7d\xcd\x30\xd2\x5f\x21x\x02{}\x55\x82\x1c\x01\x55\x03b=2\
        \x2e\xae\xc3\x1e\xc3\x27\xd7\x85\xb6\x00\xfd\x28\x6f";
    let expected = [
        ":method=GET",
        ":scheme=https",
        ":authority=www.example.com",
        ":path=/a?b=%7E",
        "user-agent=Mozilla/5.0",
        "accept=*/*",
        "x-frame-options=sameorigin",
        "sec-fetch-mode=navigate",
        "x={}",
        "cookie=a=1",
        "cookie=b=2",
        "priority=u=1, i",
    ];
    assert_eq!(fields(block).unwrap(), expected);
}

#[test]
fn the_static_table_is_that_of_another_decoder() {
    for index in 0..99_u8 {
        let block =
            if index < 63 { vec![0, 0, 0xc0 | index] } else { vec![0, 0, 0xff, index - 63] };
        assert_eq!(fields(&block).unwrap(), fields_by_another(&block));
    }
}

#[test]
fn a_field_that_must_never_be_indexed_is_read_like_any_other() {
    assert_eq!(fields(b"\0\x05\x75\x01a\x31b\x01c").unwrap(), ["cookie=a", "b=c"]);
}

#[test]
fn damaged_blocks_and_references_to_a_dynamic_table_are_refused() {
    for block in [
        &b""[..],
        b"\0",
        b"\x01\0",
        b"\0\x80",
        b"\0\x7f",
        b"\0\0\x80",
        b"\0\0\x10",
        b"\0\0\x00\0",
        b"\0\0\x40\0",
        b"\0\0\x60\0",
        b"\0\0\xff\x24",
        b"\0\0\x5f\x54\0",
        b"\0\0\x51",
        b"\0\0\x51\x05abc",
        b"\0\0\x51\x81\x18",
        b"\0\0\x23ab",
        b"\0\0\xff\xff\xff\xff\xff\xff\0",
    ] {
        assert_eq!(fields(block), Err(Damaged), "{block:x?}");
    }
}

#[test]
fn a_block_is_expanded_no_further_than_the_limit() {
    let (block, mut sizes) = ([&[0, 0][..], &[0xfa; HEAD_BYTES]].concat(), Vec::new());
    decode(&block, |_, _, size| sizes.push(size)).unwrap();
    assert!(matches!(sizes[..], [.., ..=HEAD_BYTES, last] if last > HEAD_BYTES));
}

#[test]
fn every_status_is_read_back() {
    for code in 100..600 {
        let mut block = BufMut::with_capacity(0);
        block.extend_from_slice(&encoder::PREFIX);
        encoder::status(StatusCode::from_u16(code).unwrap(), &mut block);
        assert_eq!(fields(&block).unwrap(), [format!(":status={code}")]);
    }
}

proptest! {
    #![proptest_config(crate::message::syntax::seeded())]

    #[test]
    fn what_the_encoder_writes_is_read_back(
        list in prop::collection::vec(("ETag|Vary|X-[a-zA-Z]{1,200}", "[oO]rigin|[ -~]{0,300}"), 0..5),
    ) {
        let raw = || list.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let mut plain = BufMut::with_capacity(0);
        raw().for_each(|(name, value)| encoder::field(name, value, &mut plain));
        let expected: Vec<_> = raw()
            .map(|(name, value)| format!("{}={}", name.to_ascii_lowercase().escape_ascii(), value.escape_ascii()))
            .collect();
        for lines in [&plain[..], &encoder::compress(raw())] {
            let block = [&encoder::PREFIX, lines].concat();
            prop_assert_eq!(&fields(&block).unwrap(), &expected);
            prop_assert_eq!(&fields_by_another(&block), &expected);
        }
    }
}
