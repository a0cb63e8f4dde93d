//! Keeps the kernel reading ahead of a caller who reads in order. The bytes go to the page cache, so
//! there is no copy here to go stale or to be thrown away at a seek.

use lapio_driver::os::std_file::{PREFETCH, StdFile};
use lapio_driver::threads;
use std::io::SeekFrom;
use std::sync::Arc;

/// A reader may be this many times as far ahead as it has come, which bounds the waste if it stops.
const GROWTH: u64 = 8;
/// The kernel's own reading ahead does as well as a window smaller than this.
const LEAST: u64 = 256 << 10;

/// It starts afresh at each seek and each write.
#[derive(Default)]
pub(super) struct Prefetch {
    /// Bytes that have been read in a row.
    run: u64,
    /// Bytes past the position that have been asked for.
    ahead: u64,
    /// One of the reads had to wait for the disk.
    has_missed: bool,
    /// The offset that the reader will stop at, if it has said.
    pub end: Option<u64>,
}

impl Prefetch {
    /// Notes that `count` bytes were read.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.run += count as u64;
        self.ahead = self.ahead.saturating_sub(count as u64);
    }

    /// Notes that the read of the next `len` bytes is about to wait for the disk.
    pub fn missed(&mut self, file: &Arc<StdFile>, len: usize) {
        self.has_missed = true;
        self.top_up(file, len);
    }

    /// Asks for more if a quarter of the window has been read. No read may be under way.
    #[inline]
    pub fn top_up(&mut self, file: &Arc<StdFile>, at_least: usize) {
        let window = self.run.saturating_mul(GROWTH).min(PREFETCH).max(at_least as u64);
        if !self.has_missed || window < LEAST || self.ahead > window / 4 * 3 {
            return;
        }
        let Some(Ok(position)) = file.seek_cached(SeekFrom::Current(0)) else { return };
        let range = position + self.ahead..(position + window).min(self.end.unwrap_or(u64::MAX));
        self.ahead = window;
        if !range.is_empty() {
            let (lane, file) = (file.data_lane(), Arc::downgrade(file));
            threads::run_detached(lane, move || file.upgrade().map_or((), |f| f.prefetch(range)));
        }
    }
}
