//! A host's two clocks, which need not agree with any other host's.

use super::world::{HostId, World};
use super::{limits, process};
use std::time::{Duration, Instant};

/// The rate of a clock that keeps true time. A rate is a whole number, so that no reading depends
/// on how a processor rounds.
pub(super) const TRUE_RATE: u64 = 1_000_000;

pub(super) struct Clock {
    /// The true time when it was last set.
    set_at: Instant,
    /// What it showed then: the monotonic clock, and the calendar's time from the Unix epoch.
    instant: Instant,
    date: Duration,
    rate: u64,
}

fn scale(span: Duration, times: u64, over: u64) -> Duration {
    if times == over {
        return span;
    }
    let nanos = (span.as_nanos() * u128::from(times)).div_ceil(over.into());
    Duration::from_nanos_u128(nanos.min(Duration::MAX.as_nanos()))
}

impl Clock {
    pub fn new(origin: Instant) -> Clock {
        Clock { set_at: origin, instant: origin, date: limits::CALENDAR, rate: TRUE_RATE }
    }

    fn read(&self, now: Instant) -> (Instant, Duration) {
        let passed = scale(now - self.set_at, self.rate, TRUE_RATE);
        (self.instant + passed, self.date + passed)
    }

    /// The true time that passes while this clock moves on by `span`.
    pub fn true_span(&self, span: Duration) -> Duration {
        scale(span, TRUE_RATE, self.rate)
    }
}

impl World {
    /// The true time for a host's code, which is ahead of the world's if that code has slept.
    fn true_time(&self, host: HostId) -> Instant {
        self.now.max(self.hosts[host].busy_until)
    }

    /// A host's monotonic clock, and its calendar's time from the Unix epoch.
    pub fn clocks(&self, host: HostId) -> (Instant, Duration) {
        let (instant, date) = self.hosts[host].clock.read(self.true_time(host));
        let spent = if host == self.running { process::spent() } else { Duration::ZERO };
        (instant + spent, date + spent)
    }

    /// The calendar clock as a file's metadata has it.
    pub fn timestamp(&self, host: HostId) -> i64 {
        i64::try_from(self.clocks(host).1.as_nanos()).unwrap_or(i64::MAX)
    }

    /// Has `std` show `host`'s clocks. The host that ran before gets no turn until the time that it
    /// spent has passed for all.
    pub fn enter(&mut self, host: HostId) {
        let (before, spent) = (std::mem::replace(&mut self.running, host), process::take_spent());
        self.hosts[before].busy_until =
            self.true_time(before) + self.hosts[before].clock.true_span(spent);
        let (instant, date) = self.clocks(host);
        process::set_clocks(instant - self.origin, date);
    }

    /// Changes what is given, from now on. The monotonic clock never jumps.
    pub fn set_clock(&mut self, host: HostId, date: Option<Duration>, rate: Option<u64>) {
        self.enter(self.running);
        let (set_at, (instant, old_date)) = (self.true_time(host), self.clocks(host));
        let clock = &mut self.hosts[host].clock;
        let (date, rate) = (date.unwrap_or(old_date), rate.unwrap_or(clock.rate));
        *clock = Clock { set_at, instant, date, rate };
        // Its next timer is due at another true time now.
        self.hosts[host].next_turn = Some(self.now);
        self.enter(self.running);
    }
}
