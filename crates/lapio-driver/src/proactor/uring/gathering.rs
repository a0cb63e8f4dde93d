//! Decides when a loop waits for several completions rather than for one.
//!
//! A short connection wakes its loop three times: to be accepted, for its request and for its end.
//! In a storm of them, falling asleep and being woken is a quarter of the work, and costs the
//! waking core too. So the loop then lets completions gather for a moment. It never does for
//! connections that stay open, since under load those fill a batch by themselves.

use std::time::{Duration, Instant};

/// A gathering wait ends with this many completions, or after this long.
pub(super) const BATCH: usize = 16;
pub(super) const LONGEST_WAIT: Duration = Duration::from_micros(100);
/// A storm is this many accepts within this time, which is 5,000 a second.
const STORM: (u32, Duration) = (16, Duration::from_micros(3200));

#[derive(Default)]
pub(super) struct Gathering {
    /// Accepts since `counted_from`. The clock is read only when they reach a storm's number.
    accepts: u32,
    counted_from: Option<Instant>,
    storm_until: Option<Instant>,
}

impl Gathering {
    pub fn note_accept(&mut self, clock: impl FnOnce() -> Instant) {
        self.accepts += 1;
        if self.accepts == STORM.0 {
            let now = clock();
            let is_storm = self.counted_from.is_some_and(|from| now - from <= STORM.1);
            let storm_until = is_storm.then(|| now + STORM.1);
            *self = Gathering { accepts: 0, counted_from: Some(now), storm_until };
        }
    }

    /// With few requests `in_flight`, their peers may each be waiting for us, and no batch would come.
    #[inline]
    pub fn is_due(&mut self, in_flight: usize, clock: impl FnOnce() -> Instant) -> bool {
        self.storm_until.take_if(|until| *until <= clock());
        self.storm_until.is_some() && in_flight >= BATCH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The state after 100 accepts that are `gap` apart, and the time of the last.
    fn after_accepts(gap: Duration) -> (Gathering, Instant) {
        let (mut gathering, mut now) = (Gathering::default(), Instant::now());
        for _ in 0..100 {
            now += gap;
            gathering.note_accept(|| now);
        }
        (gathering, now)
    }

    #[test]
    fn a_storm_of_many_clients_is_gathered_until_it_ends() {
        let (mut gathering, now) = after_accepts(Duration::from_micros(100));
        assert!(gathering.is_due(BATCH, || now));
        assert!(!gathering.is_due(BATCH - 1, || now), "a few clients would only be held up");
        assert!(!gathering.is_due(1000, || now + STORM.1));
    }

    #[test]
    fn a_moderate_rate_is_never_gathered_and_costs_no_look_at_the_clock() {
        let (mut gathering, _) = after_accepts(Duration::from_micros(250));
        assert!(!gathering.is_due(1000, || unreachable!()));
    }
}
