//! rsyslog's two kinds of compression. With `stream:always` a whole connection is one zlib stream.
//! With `single` a message is `z` and a zlib stream of its own.

use flate2::{Decompress, DecompressError, FlushDecompress, Status};

/// Whether these start a zlib stream with the usual window, at any level.
pub fn is_header(first: u8, second: u8) -> bool {
    first == 0x78 && matches!(second, 0x01 | 0x5e | 0x9c | 0xda)
}

/// At most `limit` bytes of a message that was compressed by itself. `None` for any other.
pub fn unpack_message(message: &[u8], limit: usize) -> Option<Vec<u8>> {
    unpack_whole(message.strip_prefix(b"z")?, limit)
}

/// Apart, since its state would make every record's stack frame several pages long.
#[cold]
#[inline(never)]
fn unpack_whole(packed: &[u8], limit: usize) -> Option<Vec<u8>> {
    packed.first_chunk().filter(|&&[first, second]| is_header(first, second))?;
    // Text can start so too, and what is compressed is never text.
    str::from_utf8(packed).err()?;
    let (mut stream, mut text) = (Unpacker::new(), Vec::new());
    stream.feed(packed);
    // It need not reach the checksum, whose last bytes may have been trimmed as a line's end.
    stream.unpack(&mut text, limit).ok()?;
    (!text.is_empty()).then_some(text)
}

/// A zlib stream, or several in a row.
pub struct Unpacker {
    state: Decompress,
    packed: Vec<u8>,
    has_more: bool,
}

impl Unpacker {
    pub fn new() -> Unpacker {
        Unpacker { state: Decompress::new(true), packed: Vec::new(), has_more: false }
    }

    pub fn feed(&mut self, packed: &[u8]) {
        self.packed.extend(packed);
    }

    /// Whether the last `unpack` stopped at its limit. A stream can grow a thousandfold, so it is
    /// unpacked in steps.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// Fills `text`, up to `limit` bytes. After an error it has what came before the damage.
    pub fn unpack(&mut self, text: &mut Vec<u8>, limit: usize) -> Result<(), DecompressError> {
        let (mut used, mut piece) = (0, [0; 4096]);
        self.has_more = false;
        while text.len() < limit {
            let before = (self.state.total_in(), self.state.total_out());
            let room = piece.len().min(limit - text.len());
            let status = self.state.decompress(
                &self.packed[used..],
                &mut piece[..room],
                FlushDecompress::None,
            );
            let read = (self.state.total_in() - before.0) as usize;
            let made = (self.state.total_out() - before.1) as usize;
            used += read;
            text.extend(&piece[..made]);
            if status? == Status::StreamEnd {
                self.state.reset(true);
            } else if read + made == 0 {
                break;
            }
        }
        self.has_more = text.len() == limit;
        self.packed = self.packed.split_off(used);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::{Compression, write::ZlibEncoder};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::io::Write;

    fn packed(text: &[u8], level: u32) -> Vec<u8> {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(level));
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn only_a_compressed_message_is_unpacked_and_only_to_the_limit() {
        let message = [b"z", &packed(&[b'a'; 9000], 9)[..]].concat();
        assert_eq!(unpack_message(&message, 100), Some(vec![b'a'; 100]));
        assert_eq!(unpack_message(&message[..message.len() - 2], 9999), Some(vec![b'a'; 9000]));
        assert_eq!([unpack_message(b"zx^2 + 1", 99), unpack_message(b"zebra", 99)], [None, None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn streams_come_back_whole_however_they_are_read(
            texts in prop::collection::vec(("(a{1,200}|[ -~]){0,40}", 0..10u32), 1..4),
            read in 1..50usize,
            step in 1..5000usize,
        ) {
            let stream: Vec<u8> = texts.iter().flat_map(|(text, level)| packed(text.as_bytes(), *level)).collect();
            prop_assert!(is_header(stream[0], stream[1]));
            let (mut unpacker, mut all) = (Unpacker::new(), Vec::<u8>::new());
            for piece in stream.chunks(read) {
                unpacker.feed(piece);
                loop {
                    let mut text = Vec::new();
                    unpacker.unpack(&mut text, step).unwrap();
                    prop_assert!(text.len() <= step);
                    all.extend(text);
                    if !unpacker.has_more() {
                        break;
                    }
                }
            }
            prop_assert_eq!(all, texts.iter().flat_map(|(text, _)| text.bytes()).collect::<Vec<_>>());
        }
    }
}
