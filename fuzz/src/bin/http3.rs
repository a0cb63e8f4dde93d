//! The bytes of an HTTP/3 stream, as a request and as a unidirectional one. They mean the same however
//! they are split, and a request that is accepted is the same one when written as HTTP/1.

#![no_main]

use std::time::Instant;

use bytes::Bytes;
use lapio_fuzz::check_as_http1;
use lapio_fuzz::message::Request;
use lapio_fuzz::proto::h3::{Error, Notice, Part, PeerStreams, RequestStream, decode_trailers};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&len, stream)) = input.split_first() else { return };
    let chunks = |len| stream.chunks(len).map(Bytes::copy_from_slice);
    let (short, whole) = (usize::from(len) + 1, usize::MAX);
    assert_eq!(request(chunks(short)), request(chunks(whole)));
    assert_eq!(notices(chunks(short)), notices(chunks(whole)));
});

/// The head and the trailers as text, and the body.
fn request(chunks: impl Iterator<Item = Bytes>) -> Result<(String, Vec<u8>), Error> {
    let (mut reader, mut request) = (RequestStream::default(), Request::default());
    let (mut text, mut body, mut declared) = (String::new(), Vec::new(), None);
    for mut chunk in chunks {
        while let Some(part) = reader.read(&mut chunk)? {
            match part {
                Part::Head(block) => {
                    let head = reader.decode_head(&block, &mut request, true)?;
                    check_as_http1(&request, head.opened);
                    declared = head.opened.body_len.filter(|_| head.opened.refusal.is_none());
                    text += &format!("{head:?} {} {:?}", request.target(), request.headers());
                }
                Part::Data(data) => body.extend_from_slice(&data),
                Part::Trailers(block) => text += &format!("{:?}", decode_trailers(&block)?),
            }
            assert!(!text.is_empty() && declared.is_none_or(|len| body.len() as u64 <= len));
        }
        assert!(chunk.is_empty());
    }
    reader.finish()?;
    assert!(declared.is_none_or(|len| body.len() as u64 == len));
    Ok((text, body))
}

fn notices(chunks: impl Iterator<Item = Bytes>) -> Result<Vec<Notice>, Error> {
    let now = Instant::now();
    let (mut peer, mut notices) = (PeerStreams::new(now), Vec::new());
    for mut chunk in chunks {
        while let Some(notice) = peer.read(2, &mut chunk, now)? {
            notices.push(notice);
            if notice == Notice::Unwanted {
                return Ok(notices);
            }
        }
        assert!(chunk.is_empty());
    }
    Ok(notices)
}
