//! Finds the bytes of an HTTP/1 body, and where it ends.
//!
//! Chunks are read strictly, with CRLF alone as the end of a line. Where two programs disagree about
//! the end of a body, one request can be read as two.

use lapio::{Buf, BufMut};

use crate::limits;
use crate::message::BodyFault::{self, Malformed};
use crate::message::Headers;
use crate::message::syntax::{is_token, is_value, split_once};

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// How the end of a body is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunked,
    /// Only a response can end this way.
    UntilClose,
}

pub fn write_chunk_size(len: usize, out: &mut BufMut) {
    // Each event of a stream has one, and `write!` takes several times as long.
    for digit in (0..=len.max(1).ilog2() / 4).rev() {
        out.extend_from_slice(&[b"0123456789abcdef"[len >> (4 * digit) & 15]]);
    }
    out.extend_from_slice(b"\r\n");
}

pub fn write_last_chunk(trailers: Option<&Headers>, out: &mut BufMut) {
    let (size, end) = LAST_CHUNK.split_at(3);
    let lines = trailers.into_iter().flat_map(Headers::lines);
    [size].into_iter().chain(lines).chain([end]).for_each(|part| out.extend_from_slice(part));
}

pub struct BodyDecoder {
    state: State,
    /// Bytes of chunk extensions and trailers so far.
    metadata: usize,
    trailers: Headers,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// This many bytes end the body.
    Last(u64),
    Endless,
    Size,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl BodyDecoder {
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Length(len) => State::Last(len),
            Framing::Chunked => State::Size,
            Framing::UntilClose => State::Endless,
        };
        BodyDecoder { state, metadata: 0, trailers: Headers::new() }
    }

    /// The bytes that are still to come, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        if let State::Last(left) = self.state { Some(left) } else { None }
    }

    /// Counts bytes of a body with a length that have gone past without being decoded.
    pub fn skip(&mut self, count: u64) {
        self.state = State::Last(self.remaining().expect("it has a length") - count);
    }

    pub fn is_finished(&self) -> bool {
        self.state == State::Last(0)
    }

    /// Once it is finished, the trailers, if there were any.
    pub fn take_trailers(&mut self) -> Option<Headers> {
        Some(std::mem::take(&mut self.trailers)).filter(|trailers| !trailers.is_empty())
    }

    /// Takes the next bytes of the body from `input`. `None` if it is finished, or needs more input.
    pub fn decode(&mut self, input: &mut Buf) -> Result<Option<Buf>, BodyFault> {
        while !input.is_empty() {
            let mut take = |left: u64| input.split_to(left.min(input.len() as u64) as usize);
            match self.state {
                State::Last(0) => break,
                State::Endless => return Ok(Some(take(u64::MAX))),
                State::Last(left) => {
                    let data = take(left);
                    self.state = State::Last(left - data.len() as u64);
                    return Ok(Some(data));
                }
                State::Chunk(left) => {
                    let data = take(left);
                    let left = left - data.len() as u64;
                    self.state = if left == 0 { State::ChunkEnd } else { State::Chunk(left) };
                    return Ok(Some(data));
                }
                State::Size | State::ChunkEnd | State::Trailers => {
                    let Some(line) = first_line(input)? else { break };
                    self.state = self.after(line)?;
                    input.advance(line.len() + 2);
                }
            }
        }
        Ok(None)
    }

    fn after(&mut self, line: &[u8]) -> Result<State, BodyFault> {
        let (next, metadata) = match (self.state, line) {
            (State::ChunkEnd, []) => (State::Size, 0),
            (State::ChunkEnd, _) => return Err(Malformed("a chunk is longer than its size")),
            (State::Trailers, []) => (State::Last(0), 0),
            (State::Trailers, _) => {
                let trailer = split_once(line, b':').filter(|(name, _)| is_token(name));
                let (name, value) = trailer.ok_or(Malformed("a trailer is not a header"))?;
                self.trailers.push_checked(name, value.trim_ascii());
                (State::Trailers, line.len())
            }
            _ => match chunk_size(line).ok_or(Malformed("a chunk has no size"))? {
                (0, extensions) => (State::Trailers, extensions),
                (size, extensions) => (State::Chunk(size), extensions),
            },
        };
        self.metadata += metadata;
        if self.metadata > limits::CHUNK_METADATA_BYTES {
            return Err(Malformed("its chunk extensions and trailers are too long"));
        }
        Ok(next)
    }
}

/// The first line without its CRLF, once it is whole.
fn first_line(input: &[u8]) -> Result<Option<&[u8]>, BodyFault> {
    let allowed = &input[..input.len().min(limits::CHUNK_LINE_BYTES)];
    match split_once(allowed, b'\n') {
        Some(([line @ .., b'\r'], _)) if is_value(line) => Ok(Some(line)),
        Some(_) => Err(Malformed("a line between chunks does not end in CRLF")),
        None if allowed.len() < limits::CHUNK_LINE_BYTES => Ok(None),
        None => Err(Malformed("a line between chunks is too long")),
    }
}

/// The size that a line gives, and the length of its extensions.
fn chunk_size(line: &[u8]) -> Option<(u64, usize)> {
    let (digits, rest) = line.split_at(line.iter().take_while(|it| it.is_ascii_hexdigit()).count());
    let is_sound = digits.len() <= 16 && matches!(rest.trim_ascii_start(), [] | [b';', ..]);
    let size = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    is_sound.then_some((size, rest.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::buffers::join;

    /// The body and what follows it, if it ends, when the input comes `step` bytes at a time.
    fn decode(input: &[u8], step: usize) -> Result<Option<(Vec<u8>, Buf)>, BodyFault> {
        let (mut decoder, mut body) = (BodyDecoder::new(Framing::Chunked), Vec::new());
        let mut unread = Buf::new();
        for piece in input.chunks(step) {
            unread = join(unread, Buf::copy_from_slice(piece));
            while let Some(data) = decoder.decode(&mut unread)? {
                body.extend_from_slice(&data);
            }
        }
        Ok(decoder.is_finished().then_some((body, unread)))
    }

    #[test]
    fn chunks_that_could_be_read_in_two_ways_are_refused() {
        let long_line = format!("1;{}\r\n", "x".repeat(limits::CHUNK_LINE_BYTES));
        let many_extensions = format!("1;{}\r\na\r\n", "x".repeat(1000)).repeat(33);
        let many_trailers =
            format!("0\r\n{}", "a: 45678\r\n".repeat(limits::CHUNK_METADATA_BYTES / 7));
        for input in [
            "1\na\r\n0\r\n\r\n",
            "1\r\na\n0\r\n\r\n",
            "1\r\nab\r\n0\r\n\r\n",
            "1;a\rb\r\na\r\n0\r\n\r\n",
            "+1\r\na\r\n",
            " 1\r\na\r\n",
            "0x1\r\na\r\n",
            "1 1\r\na\r\n",
            "\r\n",
            "10000000000000001\r\na\r\n",
            "0\r\nGET / HTTP/1.1\r\n\r\n",
            "0\r\n\n",
            &long_line,
            &many_extensions,
            &many_trailers,
        ] {
            for step in [1, usize::MAX] {
                assert!(decode(input.as_bytes(), step).is_err(), "{input:.40?}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn a_body_is_the_same_however_it_is_chunked_and_split(
            chunks in prop::collection::vec(("0{0,3}", "[\r\n0a]{1,40}", "( ?;a=\"b c\")?"), 0..6),
            trailers in "(X-a: b\r\n){0,2}",
            step in 1..50_usize,
        ) {
            let mut input = String::new();
            for (zeros, data, extension) in &chunks {
                input += &format!("{zeros}{:X}{extension}\r\n{data}\r\n", data.len());
            }
            input += &format!("0\r\n{trailers}\r\n");
            prop_assert_eq!(decode(&input.as_bytes()[..input.len() - 1], step), Ok(None));
            let body: String = chunks.iter().map(|(_, data, _)| &data[..]).collect();
            let expected = (body.into_bytes(), Buf::from("GET"));
            prop_assert_eq!(decode((input + "GET").as_bytes(), step), Ok(Some(expected)));
        }
    }
}
