//! `Lines`.

use super::{File, ReadAhead};
use crate::Buf;
use std::io::{self, ErrorKind};
use std::mem;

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
        let splitter = Splitter { max_len, ..Splitter::default() };
        Lines { chunks: self.read_ahead(.., CHUNK, DEPTH), splitter }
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
pub struct Lines {
    chunks: ReadAhead,
    splitter: Splitter,
}

impl Lines {
    /// The next line, or `None` after the last. Dropping the future loses nothing.
    pub async fn next_line(&mut self) -> io::Result<Option<String>> {
        while self.splitter.needs_input() {
            self.splitter.feed(self.chunks.read().await)?;
        }
        self.splitter.next_line().transpose()
    }
}

/// Blocks for each chunk, as [`Op::wait`](crate::Op::wait) does, and so panics inside a task.
impl Iterator for Lines {
    type Item = io::Result<String>;

    #[track_caller]
    fn next(&mut self) -> Option<io::Result<String>> {
        let instead = "use `.next_line().await` instead";
        crate::runtime::current::assert_outside_loop("Lines::next", instead);
        while self.splitter.needs_input() {
            if let Err(error) = self.splitter.feed(self.chunks.next().unwrap_or(Ok(Buf::new()))) {
                return Some(Err(error));
            }
        }
        self.splitter.next_line()
    }
}

/// Cuts chunks into lines, with no I/O.
#[derive(Debug, Default)]
struct Splitter {
    max_len: usize,
    /// What has not been looked at.
    chunk: Buf,
    /// The line so far, cut off once it is sure to be too long.
    line: Vec<u8>,
    /// `line` has met its `\n`.
    is_whole: bool,
    has_ended: bool,
    lines_given: u64,
}

impl Splitter {
    /// Takes the next chunk, which is empty at the end of the file.
    fn feed(&mut self, chunk: io::Result<Buf>) -> io::Result<()> {
        self.has_ended = chunk.as_ref().map_or(true, |chunk| chunk.is_empty());
        self.chunk = chunk.inspect_err(|_| self.line.clear())?;
        Ok(())
    }

    /// Moves on to the end of the line, and says whether the chunk ended first.
    fn needs_input(&mut self) -> bool {
        let end = memchr::memchr(b'\n', &self.chunk);
        let len = end.unwrap_or(self.chunk.len());
        let kept = self.max_len.saturating_add(BYTE_ORDER_MARK.len() + "\r".len() + 1);
        self.line.extend_from_slice(&self.chunk[..len.min(kept - self.line.len())]);
        self.chunk.advance(end.map_or(len, |end| end + 1));
        self.is_whole = end.is_some();
        !self.is_whole && !self.has_ended
    }

    fn next_line(&mut self) -> Option<io::Result<String>> {
        let mut line = mem::take(&mut self.line);
        if self.lines_given == 0 && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        if !self.is_whole && line.is_empty() {
            return None;
        }
        line.pop_if(|last| self.is_whole && *last == b'\r');
        self.lines_given += 1;
        let refusal = |why| {
            io::Error::new(ErrorKind::InvalidData, format!("line {} {why}", self.lines_given))
        };
        Some(match line.len() > self.max_len {
            true => Err(refusal(format!("has more than {} bytes", self.max_len))),
            false => String::from_utf8(line).map_err(|e| refusal(format!("is not UTF-8: {e}"))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
            let mut chunks = bytes.chunks(chunk).map(Buf::copy_from_slice);
            let mut splitter = Splitter { max_len, ..Splitter::default() };
            let found = std::iter::from_fn(|| {
                while splitter.needs_input() {
                    splitter.feed(Ok(chunks.next().unwrap_or_default())).unwrap();
                }
                splitter.next_line().map(Result::ok)
            });
            let expected = text.lines().map(|line| (line.len() <= max_len).then(|| line.to_owned()));
            prop_assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }
    }
}
