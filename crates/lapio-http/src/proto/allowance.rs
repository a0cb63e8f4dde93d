//! Ends a connection whose client makes the server work, and pays next to nothing for it.

use std::time::Instant;

use crate::limits::http2::{
    BYTES_PER_OVERHEAD_FRAME as FRAME, OVERHEAD_FRAMES, OVERHEAD_FRAMES_A_SECOND, RESET_WINDOW,
    RESETS,
};

const FULL: u32 = OVERHEAD_FRAMES * FRAME;

/// What the client has done too much of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess(pub &'static str);

pub struct Allowance {
    /// What may still be spent on overhead, in the bytes of data that would earn it.
    credit: u32,
    refilled: Instant,
    resets: u32,
    resets_since: Instant,
}

impl Allowance {
    pub fn new(now: Instant) -> Self {
        Allowance { credit: FULL, refilled: now, resets: 0, resets_since: now }
    }

    /// A client that gives up no more requests than it sees through is only impatient.
    #[inline]
    pub fn count_completed(&mut self) {
        self.resets = self.resets.saturating_sub(1);
    }

    /// Counts a stream that the client reset before its answer, or made the server reset.
    pub fn count_reset(&mut self, now: Instant) -> Result<(), Excess> {
        if now >= self.resets_since + RESET_WINDOW {
            (self.resets, self.resets_since) = (0, now);
        }
        self.resets += 1;
        if self.resets > RESETS { Err(Excess("too many streams were reset")) } else { Ok(()) }
    }

    /// Counts a frame that carries no request and no data.
    pub fn count_overhead(&mut self, now: Instant) -> Result<(), Excess> {
        self.count_long_overhead(0, now)
    }

    /// The same for one with `len` bytes of payload, where the protocol sets no limit on that.
    pub fn count_long_overhead(&mut self, len: u64, now: Instant) -> Result<(), Excess> {
        let seconds = now.saturating_duration_since(self.refilled).as_secs();
        if seconds > 0 {
            self.refilled = now;
            self.earn(seconds.saturating_mul((OVERHEAD_FRAMES_A_SECOND * FRAME).into()));
        }
        let left = u32::try_from(len).ok().and_then(|len| self.credit.checked_sub(len.max(FRAME)));
        self.credit = left.ok_or(Excess("too many frames carry no request and no data"))?;
        Ok(())
    }

    /// A client may well follow each request with priorities and window updates.
    #[inline]
    pub fn count_request(&mut self) {
        self.earn((4 * FRAME).into());
    }

    /// Counts data in either direction. However little it is, it may be answered with an update of
    /// each window, unless it is little because the client keeps a window small.
    #[inline]
    pub fn count_data(&mut self, len: usize, has_filled_window: bool) {
        self.earn((len as u64).max(if has_filled_window { 0 } else { (2 * FRAME).into() }));
    }

    #[inline]
    fn earn(&mut self, bytes: u64) {
        self.credit = bytes.saturating_add(self.credit.into()).min(FULL.into()) as u32;
    }
}
