//! Reading a file by lines or by frames.

use super::{File, ReadAhead};
use crate::Buf;
use crate::framing::{Chunks, FrameReader, Source, TooLong};
use std::io::{self, ErrorKind};

/// How the file is read ahead.
const CHUNK: usize = 128 << 10;
const DEPTH: usize = 4;
/// What some editors put before UTF-8 text.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

impl File {
    /// The file's lines, each of at most `max_len` bytes. Reading ahead starts now.
    ///
    /// ```
    /// let file = lapio::fs::File::open("Cargo.toml").wait()?;
    /// assert_eq!(file.lines(4096).next().unwrap()?, "[package]");
    /// # std::io::Result::Ok(())
    /// ```
    pub fn lines(&self, max_len: usize) -> Lines {
        Lines(Text::new(self.read_ahead(.., CHUNK, DEPTH), max_len))
    }

    /// Lends the file's lines or frames as bytes, each of at most `max_len`. Reading ahead starts now.
    pub fn frames(&self, max_len: usize) -> FrameReader<ReadAhead> {
        FrameReader::new(self.read_ahead(.., CHUNK, DEPTH), max_len)
    }
}

impl Source for ReadAhead {}

impl Chunks for ReadAhead {
    async fn next(&mut self, _: Option<usize>) -> io::Result<Buf> {
        self.read().await
    }
}

/// The lines of a text file, from [`File::lines`], without their `\n` or `\r\n`. The last needs
/// neither, and a byte order mark before the first is dropped.
///
/// A line that is too long, or is not UTF-8, is an `InvalidData` error that gives its number, and the
/// next call gives the next line. After any other error there are no more.
///
/// In a task, await [`next_line`](Self::next_line). Outside one it is an iterator, which blocks.
#[derive(Debug)]
#[must_use = "the reads have started, but nothing is returned unless it is read"]
pub struct Lines(Text<ReadAhead>);

impl Lines {
    /// The next line, or `None` after the last. Dropping the future loses nothing.
    pub async fn next_line(&mut self) -> io::Result<Option<String>> {
        self.0.next_line().await
    }
}

/// Blocks for each chunk, as [`Op::wait`](crate::Op::wait) does, and so panics inside a task.
impl Iterator for Lines {
    type Item = io::Result<String>;

    #[track_caller]
    fn next(&mut self) -> Option<io::Result<String>> {
        let instead = "use `.next_line().await` instead";
        crate::runtime::current::assert_outside_loop("Lines::next", instead);
        crate::op::block_on(self.next_line()).transpose()
    }
}

/// Numbers a reader's lines, and makes strings of them.
#[derive(Debug)]
struct Text<S: Source> {
    reader: FrameReader<S>,
    max_len: usize,
    lines_given: u64,
    is_past_mark: bool,
    has_failed: bool,
}

impl<S: Source> Text<S> {
    fn new(source: S, max_len: usize) -> Text<S> {
        let reader = FrameReader::new(source, max_len);
        Text { reader, max_len, lines_given: 0, is_past_mark: false, has_failed: false }
    }

    async fn next_line(&mut self) -> io::Result<Option<String>> {
        if self.has_failed {
            return Ok(None);
        }
        if !self.is_past_mark {
            self.skip_mark().await.inspect_err(|_| self.has_failed = true)?;
        }
        let line = match self.reader.line().await {
            Ok(None) => return Ok(None),
            Ok(Some(line)) => str::from_utf8(line).map_err(|e| format!("is not UTF-8: {e}")),
            Err(error) if error.get_ref().is_some_and(|cause| cause.is::<TooLong>()) => {
                Err(format!("has more than {} bytes", self.max_len))
            }
            Err(error) => {
                self.has_failed = true;
                return Err(error);
            }
        };
        self.lines_given += 1;
        line.map(|line| Some(line.to_owned())).map_err(|why| {
            io::Error::new(ErrorKind::InvalidData, format!("line {} {why}", self.lines_given))
        })
    }

    async fn skip_mark(&mut self) -> io::Result<()> {
        let reader = &mut self.reader;
        while reader.buffered().len() < BYTE_ORDER_MARK.len() && reader.read_more(|_| None).await? {
        }
        if reader.buffered().starts_with(BYTE_ORDER_MARK) {
            reader.consume(BYTE_ORDER_MARK.len());
        }
        self.is_past_mark = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framing::tests::{Trickle, retrying};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_are_those_of_std_wherever_the_chunks_end(
            text in "[aé\r\n]{0,40}",
            has_mark: bool,
            chunk in 1..9usize,
            max_len in 0..9usize,
        ) {
            let bytes = [if has_mark { BYTE_ORDER_MARK } else { b"" }, text.as_bytes()].concat();
            let mut lines = Text::new(Trickle::new(&bytes, chunk), max_len);
            let found = std::iter::from_fn(|| {
                retrying(async || lines.next_line().await).transpose().map(Result::ok)
            });
            let expected = text.lines().map(|line| (line.len() <= max_len).then(|| line.to_owned()));
            prop_assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }
    }
}
