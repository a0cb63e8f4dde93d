//! Reading lines and length-prefixed frames from a stream, a pipe or a file.
//!
//! ```
//! use lapio::framing::{FrameReader, Prefix};
//!
//! lapio::run(async {
//!     let (input, output) = lapio::pipe::new()?;
//!     output.send("HELLO\r\n\0\x05world").await?;
//!     let mut reader = FrameReader::new(input, 4096);
//!     assert_eq!(reader.line().await?, Some(&b"HELLO"[..]));
//!     assert_eq!(reader.frame(Prefix::U16Be).await?, Some(&b"world"[..]));
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```

use crate::Buf;
use lapio_driver::buf::{RECV_BLOCK, compact, join};
use std::io::{self, ErrorKind};
use std::{error, fmt, mem};

/// What a [`FrameReader`] reads: a TCP, Unix or TLS stream, a pipe, standard input, or a file's
/// [`ReadAhead`](crate::fs::ReadAhead).
#[expect(private_bounds, reason = "it is sealed")]
pub trait Source: Chunks {}

pub(crate) trait Chunks {
    /// Whether it has a use for `put_back`, and for a length in `next`.
    const TAKES_BACK: bool = false;

    /// The next `len` bytes, or with `None` any number, which is none only at the end. Dropping the
    /// future loses nothing.
    async fn next(&mut self, len: Option<usize>) -> io::Result<Buf>;

    fn put_back(&mut self, _: Buf) {}
}

/// How a frame gives its length, which does not count the prefix itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefix {
    /// Two bytes, big-endian, as in DNS over TCP.
    U16Be,
    /// Four bytes, big-endian.
    U32Be,
    /// Four bytes, little-endian.
    U32Le,
}

impl Prefix {
    #[inline]
    fn size(self) -> usize {
        if self == Prefix::U16Be { 2 } else { 4 }
    }

    /// The length at the start of `bytes`, if they are enough.
    #[inline]
    fn decode(self, bytes: &[u8]) -> Option<usize> {
        Some(match self {
            Prefix::U16Be => u16::from_be_bytes(*bytes.first_chunk()?).into(),
            Prefix::U32Be => u32::from_be_bytes(*bytes.first_chunk()?) as usize,
            Prefix::U32Le => u32::from_le_bytes(*bytes.first_chunk()?) as usize,
        })
    }
}

/// Lends lines and frames straight from the buffers that they arrived in.
///
/// Dropping any of its futures loses nothing, so they suit `timeout` and `select!`. Dropping the
/// reader gives what it has not returned back to the stream. **Drop it before the stream starts TLS**,
/// is relayed or is detached: bytes that it still held would pass for ones that came encrypted, or be
/// left behind. While it waits for the start of a message it holds no buffer.
#[derive(Debug)]
pub struct FrameReader<S: Source> {
    source: S,
    max_len: usize,
    /// From `start` on, what has not been consumed.
    bytes: Buf,
    start: usize,
    /// What follows `bytes`. Only as much of it is copied over as completes a message.
    ahead: Buf,
    /// How many of the unconsumed bytes are known to hold no `\n`.
    searched: usize,
    /// It is within a line that has been refused.
    is_skipping: bool,
}

impl<S: Source> FrameReader<S> {
    /// Reads lines and frames of at most `max_len` bytes, not counting their endings or prefixes.
    pub fn new(source: S, max_len: usize) -> FrameReader<S> {
        let (bytes, ahead) = Default::default();
        FrameReader { source, max_len, bytes, start: 0, ahead, searched: 0, is_skipping: false }
    }

    /// What it reads from, to send on. A receive from it would skip what the reader holds.
    pub fn get_ref(&self) -> &S {
        &self.source
    }

    /// The next line, without its `\n` or `\r\n`, or `None` at the end. The last needs neither.
    ///
    /// One that is too long is `InvalidData`, as soon as that is certain, and the next call gives the
    /// line after it.
    #[inline]
    pub async fn line(&mut self) -> io::Result<Option<&[u8]>> {
        let (len, with_ending) = loop {
            if let Some(found) = self.find_line()? {
                break found;
            }
            let rest_of_line = |more: &[u8]| memchr::memchr(b'\n', more).map(|at| at + 1);
            if !self.read_more(rest_of_line).await? {
                match self.buffered().len() {
                    0 => return Ok(None),
                    len => break (len, len),
                }
            }
        };
        let max_len = self.max_len;
        let line = &self.take(with_ending)[..len];
        if len > max_len { Err(too_long("a line", max_len)) } else { Ok(Some(line)) }
    }

    /// The length of the next line without its ending and with it, if all of it is here.
    #[inline]
    fn find_line(&mut self) -> io::Result<Option<(usize, usize)>> {
        loop {
            let rest = self.buffered();
            let end = memchr::memchr(b'\n', &rest[self.searched..]).map(|at| self.searched + at);
            let len = end.unwrap_or(rest.len());
            let content = len - usize::from(rest[..len].ends_with(b"\r"));
            match (end, self.is_skipping) {
                (Some(_), false) => return Ok(Some((content, len + 1))),
                (Some(_), true) => {
                    self.consume(len + 1);
                    self.is_skipping = false;
                    continue;
                }
                (None, true) => self.consume(len),
                (None, false) if content > self.max_len => {
                    self.is_skipping = true;
                    return Err(too_long("a line", self.max_len));
                }
                (None, false) => self.searched = len,
            }
            return Ok(None);
        }
    }

    /// The next frame, without its prefix, or `None` if the input ends between frames.
    ///
    /// One that is too long is `InvalidData`, and one that is cut short is `UnexpectedEof`. Neither
    /// is consumed. Memory is taken as a frame arrives, not on the word of its prefix.
    #[inline]
    pub async fn frame(&mut self, prefix: Prefix) -> io::Result<Option<&[u8]>> {
        loop {
            let needed = match prefix.decode(self.buffered()) {
                Some(len) if len > self.max_len => {
                    return Err(too_long(format!("a frame of {len} bytes"), self.max_len));
                }
                len => len.unwrap_or(0).saturating_add(prefix.size()),
            };
            if self.buffered().len() >= needed {
                return Ok(Some(&self.take(needed)[prefix.size()..]));
            }
            if !self.read_towards(needed).await? {
                return if self.buffered().is_empty() { Ok(None) } else { Err(self.cut_short()) };
            }
        }
    }

    /// The next `len` bytes, such as a body whose length a line gave. It fails as
    /// [`frame`](Self::frame) does, and with `UnexpectedEof` at any end.
    #[inline]
    pub async fn exact(&mut self, len: usize) -> io::Result<&[u8]> {
        if len > self.max_len {
            return Err(too_long(format!("a frame of {len} bytes"), self.max_len));
        }
        while self.buffered().len() < len {
            if !self.read_towards(len).await? {
                return Err(self.cut_short());
            }
        }
        Ok(self.take(len))
    }

    /// For any other framing: adds to what is [`buffered`](Self::buffered), or gives `false` at the
    /// end. It is `InvalidData` if more than the limit is buffered already.
    pub async fn fill(&mut self) -> io::Result<bool> {
        if self.buffered().len() > self.max_len {
            return Err(too_long("a message", self.max_len));
        }
        self.read_more(|_| None).await
    }

    /// The next bytes, as far as they can be lent without a call to [`fill`](Self::fill).
    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Moves past the first `count` of the [`buffered`](Self::buffered) bytes.
    ///
    /// # Panics
    ///
    /// If there are fewer.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.take(count);
    }

    #[inline]
    fn take(&mut self, count: usize) -> &[u8] {
        let taken = &self.bytes[self.start..][..count];
        (self.start, self.searched) = (self.start + count, 0);
        taken
    }

    fn take_buffered(&mut self) -> Buf {
        self.bytes.advance(mem::take(&mut self.start));
        mem::take(&mut self.bytes)
    }

    /// Adds to what is buffered, which is less than `len`, unless the input has ended.
    async fn read_towards(&mut self, len: usize) -> io::Result<bool> {
        let missing = len - self.buffered().len();
        if S::TAKES_BACK && missing > RECV_BLOCK && self.ahead.is_empty() {
            // A stream can read a long message into one block, with no copy.
            self.give_back();
            self.bytes = self.source.next(Some(len)).await?;
            return Ok(true);
        }
        self.read_more(|_| Some(missing)).await
    }

    /// Adds to what is buffered, unless the input has ended. `needed` says how many of the new bytes
    /// complete the message.
    pub(crate) async fn read_more(
        &mut self,
        needed: impl FnOnce(&[u8]) -> Option<usize>,
    ) -> io::Result<bool> {
        self.bytes = compact(self.take_buffered());
        if self.ahead.is_empty() {
            self.ahead = self.source.next(None).await?;
        }
        let len = self.ahead.len();
        let count = if self.bytes.is_empty() { len } else { needed(&self.ahead).unwrap_or(len) };
        self.bytes = join(mem::take(&mut self.bytes), self.ahead.split_to(count.min(len)));
        Ok(len > 0)
    }

    fn give_back(&mut self) {
        let unconsumed = join(self.take_buffered(), mem::take(&mut self.ahead));
        self.searched = 0;
        if !unconsumed.is_empty() {
            self.source.put_back(unconsumed);
        }
    }

    fn cut_short(&self) -> io::Error {
        let message = format!("the input ended {} bytes into a frame", self.buffered().len());
        io::Error::new(ErrorKind::UnexpectedEof, message)
    }
}

impl<S: Source> Drop for FrameReader<S> {
    fn drop(&mut self) {
        if S::TAKES_BACK {
            self.give_back();
        }
    }
}

/// Tells the reader's own refusal from an error of its source.
#[derive(Debug)]
pub(crate) struct TooLong(String);

impl fmt::Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for TooLong {}

#[cold]
fn too_long(what: impl fmt::Display, max_len: usize) -> io::Error {
    let message = format!("{what} is over the reader's limit of {max_len} bytes");
    io::Error::new(ErrorKind::InvalidData, TooLong(message))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Bytes in chunks of one size. Every other call waits, as if to be cancelled.
    #[derive(Debug)]
    pub struct Trickle {
        bytes: Buf,
        chunk: usize,
        waits: bool,
    }

    impl Trickle {
        pub fn new(bytes: &[u8], chunk: usize) -> Trickle {
            Trickle { bytes: Buf::copy_from_slice(bytes), chunk, waits: false }
        }
    }

    impl Source for Trickle {}

    impl Chunks for Trickle {
        async fn next(&mut self, _: Option<usize>) -> io::Result<Buf> {
            self.waits = !self.waits;
            if self.waits {
                std::future::pending::<()>().await;
            }
            Ok(self.bytes.split_to(self.chunk.min(self.bytes.len())))
        }
    }

    /// Starts `read` again and again, dropping it whenever it waits.
    pub fn retrying<T>(mut read: impl AsyncFnMut() -> T) -> T {
        std::iter::repeat_with(|| read().now_or_never()).flatten().next().unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_are_those_of_std(text in "[a\r\n]{0,40}", chunk in 1..9usize, max in 0..6usize) {
            let mut reader = FrameReader::new(Trickle::new(text.as_bytes(), chunk), max);
            let mut next = async || reader.line().await.map(|line| line.map(<[u8]>::to_vec));
            let found = std::iter::from_fn(|| retrying(&mut next).transpose().map(Result::ok));
            let expected = text.lines().map(|line| (line.len() <= max).then(|| line.into()));
            prop_assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }

        #[test]
        fn mixed_messages_come_whole(
            messages in prop::collection::vec(("[a-z]{0,20}", 0..5u8), 0..12),
            chunk in 1..30usize,
        ) {
            let encode = |(text, kind): &(String, u8)| match kind {
                0 => [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat(),
                1 => [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat(),
                2 => [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat(),
                3 => format!("{text}\r\n").into(),
                _ => text.clone().into(),
            };
            let bytes: Vec<u8> = messages.iter().flat_map(encode).collect();
            let mut reader = FrameReader::new(Trickle::new(&bytes, chunk), 20);
            for (text, kind) in &messages {
                let found = retrying(async || match kind {
                    0 => reader.frame(Prefix::U16Be).await.unwrap().unwrap().to_vec(),
                    1 => reader.frame(Prefix::U32Be).await.unwrap().unwrap().to_vec(),
                    2 => reader.frame(Prefix::U32Le).await.unwrap().unwrap().to_vec(),
                    3 => reader.line().await.unwrap().unwrap().to_vec(),
                    _ => reader.exact(text.len()).await.unwrap().to_vec(),
                });
                prop_assert_eq!(found, text.as_bytes());
            }
            prop_assert!(retrying(async || reader.frame(Prefix::U32Be).await.unwrap().is_none()));
        }
    }
}
