//! Decides when a loop lets others have its core before it goes to sleep.
//!
//! A loop that shares a core with its peer preempts that peer for each message, and the two spend a
//! third of their time switching. If it yields first, the peer sends a batch. But with a core of its
//! own that is a wasted call, and beside a program that only computes it is a long wait. So a loop
//! that is woken very often tries it for a moment, and goes on only if the process's rate of
//! completions rises. Then the same peers are served more often, so their mean delay has fallen.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// With fewer requests in flight, there is no batch to be had.
pub(super) const CROWD: usize = 8;
/// How long the rate is measured for: without yielding, and with.
const WINDOWS: [Duration; 2] = [Duration::from_millis(4), Duration::from_millis(8)];
/// A window that took longer has had a lull in it, and says nothing.
const LULL: Duration = Duration::from_millis(24);
/// A trial needs this many waits a second, and fewer than this many completions for each.
const BUSY: (f32, u64) = (10_000.0, 3);
/// How much faster the process must be for it.
const GAIN: f32 = 1.1;
/// The pause after a trial that has failed. It doubles with each, and halves with each success.
const PAUSES: (Duration, Duration) = (Duration::from_millis(4), Duration::from_secs(4));
/// After this many windows, the rate without yielding is measured again.
const LEASE: u8 = 16;
/// Completions are added to the process's count, and the clock is read, once in so many.
const STRIDE: u64 = 16;

/// Of all loops, since the peer's time may go to another than the one that yields.
pub(super) static COMPLETIONS: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub(super) struct Courtesy {
    completions: u64,
    waits: u64,
    /// When the window began, and the process's count then.
    since: Option<(Instant, u64)>,
    state: State,
    pause: Duration,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Ready,
    Paused(Instant),
    Yielding {
        rate_before: f32,
        windows_left: u8,
    },
}

impl Courtesy {
    #[inline]
    pub fn note_completion(&mut self, all: &AtomicU64) {
        self.completions += 1;
        if self.completions.is_multiple_of(STRIDE) {
            all.fetch_add(STRIDE, Relaxed);
        }
    }

    /// Notes that the loop has run out of work, and says whether it is to yield.
    #[inline]
    pub fn yields(&mut self, all: &AtomicU64, clock: impl FnOnce() -> Instant) -> bool {
        self.waits += 1;
        if self.is_yielding() || self.waits.is_multiple_of(STRIDE) {
            self.judge(all, clock());
        }
        self.is_yielding()
    }

    fn is_yielding(&self) -> bool {
        matches!(self.state, State::Yielding { .. })
    }

    fn judge(&mut self, all: &AtomicU64, now: Instant) {
        let (since, before) = *self.since.get_or_insert_with(|| (now, all.load(Relaxed)));
        let taken = now - since;
        if taken < WINDOWS[usize::from(self.is_yielding())] {
            return;
        }
        let (count, seconds) = (all.load(Relaxed), taken.as_secs_f32());
        let rate = (count - before) as f32 / seconds;
        let is_busy =
            self.waits as f32 / seconds >= BUSY.0 && self.completions < BUSY.1 * self.waits;
        (self.since, self.completions, self.waits) = (Some((now, count)), 0, 0);
        self.state = match self.state {
            State::Yielding { windows_left: 0, .. } => State::Ready,
            State::Yielding { rate_before, .. } if taken < LULL && rate < GAIN * rate_before => {
                self.pause = (2 * self.pause).clamp(PAUSES.0, PAUSES.1);
                State::Paused(now + self.pause)
            }
            State::Yielding { rate_before, windows_left } => {
                self.pause /= if taken < LULL { 2 } else { 1 };
                State::Yielding { rate_before, windows_left: windows_left - 1 }
            }
            State::Paused(until) if now < until => self.state,
            _ if is_busy && taken < LULL => {
                State::Yielding { rate_before: rate, windows_left: LEASE }
            }
            _ => State::Ready,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of half a minute that is spent yielding, if a plain wait brings one completion in
    /// `plain` µs, and one after a yield brings `batch` in `courteous` µs.
    fn share_yielding(plain: u64, batch: usize, courteous: u64) -> f64 {
        let (mut courtesy, all, start) = (Courtesy::default(), AtomicU64::new(0), Instant::now());
        let (mut micros, mut yielding) = (0, 0);
        while micros < 30_000_000 {
            let yields = courtesy.yields(&all, || start + Duration::from_micros(micros));
            micros += if yields { courteous } else { plain };
            yielding += if yields { courteous } else { 0 };
            (0..if yields { batch } else { 1 }).for_each(|_| courtesy.note_completion(&all));
        }
        yielding as f64 / micros as f64
    }

    #[test]
    fn a_loop_yields_only_while_that_raises_the_rate() {
        assert!(share_yielding(15, 16, 160) > 0.95, "peers on the same core");
        assert!(share_yielding(15, 1, 16) < 0.01, "a core of its own");
        assert!(share_yielding(20, 150, 3000) < 0.01, "paced peers, and a program that computes");
        assert_eq!(share_yielding(200, 4, 200), 0.0, "a moderate rate");
    }
}
