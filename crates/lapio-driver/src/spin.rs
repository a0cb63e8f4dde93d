//! Spinning for a moment before going to sleep, for as long as that costs less CPU than it saves.
//!
//! Putting a thread to sleep and waking it takes several microseconds, and tens in a virtual
//! machine. Most of what one thread asks of another, such as a write to the page cache, takes less.
//! So a thread that has just handed something over keeps an account: a spin earns the cost of the
//! sleep that it avoided, less its own length. With no credit left, the thread just sleeps.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// What a sleep is taken to cost, in the CPU of the sleeper and its waker.
const SLEEP_COST: Duration = Duration::from_micros(8);
/// Long enough for the other thread to wake up, or two that both sleep would never get to spin.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
/// The most that is wasted when answers stop being quick. It has been saved before.
const MOST_CREDIT: Duration = Duration::from_millis(1);
/// A spin pays only if the other thread spins too. So threads with no credit all try again at the
/// same time: in the first `TRIAL` of each `TRIAL_PERIOD`.
const TRIAL: Duration = Duration::from_micros(64);
const TRIAL_PERIOD: Duration = Duration::from_millis(8);

thread_local! {
    static EXPECTS_ANSWER: Cell<bool> = const { Cell::new(false) };
}

/// Notes that this thread has given another something to do.
#[inline]
pub(crate) fn expect_answer() {
    EXPECTS_ANSWER.set(true);
}

/// Whether it has, since this was last asked.
#[inline]
pub(crate) fn take_expectation() -> bool {
    EXPECTS_ANSWER.replace(false)
}

/// An account.
#[derive(Default)]
pub(crate) struct Spinner {
    credit: Duration,
}

impl Spinner {
    pub const NEW: Spinner = Spinner { credit: Duration::ZERO };

    /// Calls `is_ready` until it is true, if that is likely to pay, and for no longer than `limit`.
    /// If the thread must sleep after all, the error is the time that was spent.
    pub fn spin(
        &mut self,
        limit: Option<Duration>,
        mut is_ready: impl FnMut() -> bool,
    ) -> Result<(), Duration> {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        let start = Instant::now();
        if !self.is_willing(|| start.saturating_duration_since(*ORIGIN)) {
            return Err(Duration::ZERO);
        }
        let limit = limit.map_or(LONGEST_SPIN, |limit| limit.min(LONGEST_SPIN));
        let mut spent = Duration::ZERO;
        while !is_ready() {
            spent = start.elapsed();
            if spent >= limit {
                self.book(Duration::ZERO, spent);
                return Err(spent);
            }
            std::hint::spin_loop();
        }
        self.book(SLEEP_COST, spent);
        Ok(())
    }

    fn is_willing(&self, clock: impl FnOnce() -> Duration) -> bool {
        !self.credit.is_zero() || clock().as_nanos() % TRIAL_PERIOD.as_nanos() < TRIAL.as_nanos()
    }

    fn book(&mut self, saved: Duration, spent: Duration) {
        self.credit = (self.credit + saved).saturating_sub(spent).min(MOST_CREDIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has answers take `delay` for one second, and gives the share of the waits that spun.
    fn share_spun(spinner: &mut Spinner, delay: Duration) -> f64 {
        let clocks = (0..1_000_000).step_by(37).map(Duration::from_micros);
        let (mut spun, mut waits) = (0.0, 0.0);
        for clock in clocks {
            waits += 1.0;
            if spinner.is_willing(|| clock) {
                let saved = if delay < LONGEST_SPIN { SLEEP_COST } else { Duration::ZERO };
                spinner.book(saved, delay.min(LONGEST_SPIN));
                spun += 1.0;
            }
        }
        spun / waits
    }

    #[test]
    fn thread_spins_only_while_answers_come_sooner_than_a_sleep_would_cost() {
        let mut spinner = Spinner::default();
        for slow in [SLEEP_COST * 2, Duration::from_secs(1)] {
            assert!(share_spun(&mut spinner, SLEEP_COST / 2) > 0.99);
            assert!(share_spun(&mut spinner, slow) < 0.02);
        }
    }

    #[test]
    fn spin_for_what_never_comes_ends_and_uses_up_credit() {
        let mut spinner = Spinner { credit: LONGEST_SPIN };
        assert!(spinner.spin(None, || false).is_err());
        assert!(spinner.credit.is_zero());
    }
}
