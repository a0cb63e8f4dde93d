//! `ReadAhead`.

use super::File;
use crate::{Buf, Op};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::{Bound, Range, RangeBounds};

/// The most reads that one reader keeps in flight.
const MAX_DEPTH: usize = 1024;
/// The last read of a range is rounded up to this, as direct I/O needs.
const PAGE: u64 = 4096;

/// The offsets in `range`, however its ends were written.
pub(crate) fn offsets(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

/// Reads a file in order, with several reads in flight ahead of the caller. It comes from
/// [`File::read_ahead`], and dropping it cancels them.
///
/// In a task, await [`read`](Self::read). Outside one it is an iterator, which blocks.
///
/// ```
/// let file = lapio::fs::File::open("Cargo.toml").wait()?;
/// let mut lines = 0;
/// for chunk in file.read_ahead(.., 256 << 10, 8) {
///     lines += chunk?.iter().filter(|&&byte| byte == b'\n').count(); // while the disk works on
/// }
/// assert!(lines > 0);
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
#[must_use = "the reads have started, but nothing is returned unless it is read"]
pub struct ReadAhead {
    file: File,
    /// Oldest first, each with the number of its bytes that are within the range.
    reads: VecDeque<(Op<Buf>, usize)>,
    /// Where the next read starts.
    offset: u64,
    end: u64,
    chunk: usize,
    error: Option<io::Error>,
    /// The iterator has given the error, and so has ended.
    reported: bool,
}

impl ReadAhead {
    pub(super) fn new(
        file: File,
        range: impl RangeBounds<u64>,
        chunk: usize,
        depth: usize,
    ) -> Self {
        let Range { start: offset, end } = offsets(range);
        let error = (chunk == 0 || !(1..=MAX_DEPTH).contains(&depth)).then(|| {
            let message = format!(
                "cannot read {depth} chunks of {chunk} bytes ahead: a chunk must not be empty, \
                 and the depth must be 1 to {MAX_DEPTH}"
            );
            io::Error::new(ErrorKind::InvalidInput, message)
        });
        let reads = VecDeque::new();
        let mut reader = ReadAhead { file, reads, offset, end, chunk, error, reported: false };
        if reader.error.is_none() {
            (0..depth).for_each(|_| reader.start_next());
        }
        reader
    }

    /// The next chunk. Only the last is short, and after it they are empty. An error sticks.
    ///
    /// Dropping the future loses nothing: its chunk is the next call's.
    pub async fn read(&mut self) -> io::Result<Buf> {
        let Some((read, _)) = self.reads.front_mut() else { return self.ending() };
        let result = read.await;
        let (_, wanted) = self.reads.pop_front().expect("it was just awaited");
        self.advance(result, wanted)
    }

    fn start_next(&mut self) {
        let left = self.end.saturating_sub(self.offset);
        if left > 0 {
            let wanted = left.min(self.chunk as u64);
            let len =
                wanted.checked_next_multiple_of(PAGE).unwrap_or(wanted).min(self.chunk as u64);
            self.reads.push_back((self.file.read_at(self.offset, len as usize), wanted as usize));
            self.offset += wanted;
        }
    }

    fn advance(&mut self, result: io::Result<Buf>, wanted: usize) -> io::Result<Buf> {
        match result {
            Ok(mut chunk) if chunk.len() >= wanted => {
                self.start_next();
                chunk.truncate(wanted);
                Ok(chunk)
            }
            // If the file is growing, later reads may have bytes, but with a gap before them.
            Ok(last) => {
                self.reads.clear();
                Ok(last)
            }
            Err(error) => {
                self.reads.clear();
                self.error = Some(error);
                self.ending()
            }
        }
    }

    fn ending(&self) -> io::Result<Buf> {
        self.error.as_ref().map_or(Ok(Buf::new()), |error| Err(crate::engine::duplicate(error)))
    }
}

/// Blocks for each chunk, as [`Op::wait`] does, and so panics inside a task. It ends after the last
/// chunk, or after an error.
impl Iterator for ReadAhead {
    type Item = io::Result<Buf>;

    #[track_caller]
    fn next(&mut self) -> Option<io::Result<Buf>> {
        let instead = "use `.read().await` instead";
        crate::runtime::current::assert_outside_loop("ReadAhead::next", instead);
        let result = match self.reads.pop_front() {
            Some((read, wanted)) => self.advance(read.wait(), wanted),
            None => self.ending(),
        };
        match result {
            Ok(chunk) if chunk.is_empty() => None,
            Err(_) if std::mem::replace(&mut self.reported, true) => None,
            result => Some(result),
        }
    }
}
