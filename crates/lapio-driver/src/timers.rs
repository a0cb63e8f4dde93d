//! Deadlines in a hierarchical timing wheel. The caller brings the clock, so a virtual one works
//! too.
//!
//! Time is counted in nanoseconds, and read as digits in base 64. A timer's bucket is given by the
//! highest digit in which its deadline differs from the wheel's `cursor`, so the buckets are in
//! order of time, and are wider the further off they are. When the cursor reaches one, its timers
//! are either due or move to narrower ones. Setting, moving and cancelling take constant time.

use crate::slots::{Key, Slots};
use std::cmp::Reverse;
use std::time::{Duration, Instant};

const DIGIT_BITS: u32 = 6;
const BASE: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;
/// In place of a bucket, for a timer that is in `Timers::due`.
const DUE: u16 = u16::MAX;
/// Stands for any deadline over 584 years after the origin.
const NEVER: u64 = u64::MAX;
/// A coalescing wheel asks to be woken this seldom, as far as its timers' slack allows. It is also
/// the most slack that a timer has, and the duration up to which it has none.
const SPACING: Duration = Duration::from_millis(1);
/// A timer's slack is the rest of its duration divided by this.
const SLACK_DIVISOR: u64 = 8;
/// An empty list that has room for more timers than this is freed.
const KEPT_ROOM: usize = 256;

struct Timer<T> {
    deadline: u64,
    /// Breaks ties, so that equal deadlines fire in the order they were set.
    serial: u64,
    slack: u32,
    position: u32,
    bucket: u16,
    value: T,
}

/// Its bounds are not updated when a timer leaves or is put off. At worst that causes one wake-up
/// with nothing due.
#[derive(Clone)]
struct Bucket {
    timers: Vec<Key>,
    first_deadline: u64,
    last_deadline: u64,
    /// The first time at which one of them has used up its slack.
    wake_by: u64,
}

impl Bucket {
    const EMPTY: Bucket =
        Bucket { timers: Vec::new(), first_deadline: NEVER, last_deadline: 0, wake_by: NEVER };
}

/// Values that fall due: never early, and in order of deadline.
pub struct Timers<T> {
    origin: Instant,
    spacing: u64,
    /// The time at the latest `pop_due`.
    now: u64,
    /// The time at which a timer last fired.
    fired_at: Option<u64>,
    cursor: u64,
    timers: Slots<Timer<T>>,
    /// Empty until the first timer is set.
    buckets: Vec<Bucket>,
    /// A bit for each bucket that has timers.
    occupied: [u64; LEVELS],
    /// Deadline, serial and key, with the next to fire at the end. Some may have been cancelled.
    due: Vec<(u64, u64, Key)>,
    serial: u64,
}

impl<T> Timers<T> {
    /// Timers that are exact. `origin` is the time now.
    pub fn new(origin: Instant) -> Self {
        Timers {
            origin,
            spacing: 0,
            fired_at: None,
            now: 0,
            cursor: 0,
            timers: Slots::default(),
            buckets: Vec::new(),
            occupied: [0; LEVELS],
            due: Vec::new(),
            serial: 0,
        }
    }

    /// Timers that may wait for later ones, so that one wake-up serves them all. That happens only
    /// to one that is due within 1 ms of the last to fire. It waits for at most 1 ms, and at most
    /// an eighth of the time by which its duration exceeds 1 ms.
    pub fn coalescing(origin: Instant) -> Self {
        Timers { spacing: SPACING.as_nanos() as u64, ..Timers::new(origin) }
    }

    /// Sets a timer.
    #[inline]
    pub fn insert(&mut self, deadline: Instant, value: T) -> Key {
        let (deadline, serial, slack) = self.stamp(deadline);
        let timer = Timer { deadline, serial, slack, position: 0, bucket: DUE, value };
        let key = self.timers.insert(timer);
        self.link(key);
        key
    }

    /// Moves a timer, and says whether it had yet to fire.
    #[inline]
    pub fn reset(&mut self, key: Key, deadline: Instant) -> bool {
        let (deadline, serial, slack) = self.stamp(deadline);
        let Some(timer) = self.timers.get_mut(key) else { return false };
        // A timer that is put off stays where it is, and moves when its bucket is reached.
        let stays = timer.bucket != DUE
            && deadline >= timer.deadline
            && deadline - timer.deadline >= u64::from(timer.slack.saturating_sub(slack));
        (timer.deadline, timer.serial, timer.slack) = (deadline, serial, slack);
        if !stays {
            let (bucket, position) = (timer.bucket, timer.position);
            self.unlink(bucket, position);
            self.link(key);
        }
        true
    }

    /// Cancels a timer, unless it has fired.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let timer = self.timers.remove(key)?;
        self.unlink(timer.bucket, timer.position);
        Some(timer.value)
    }

    /// A timer's value, unless it has fired.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.timers.get_mut(key).map(|timer| &mut timer.value)
    }

    /// When to call `pop_due`. For exact timers of which none has been cancelled or reset, that is
    /// the earliest deadline. Otherwise it may be sooner, or later by that timer's slack.
    pub fn next_deadline(&self) -> Option<Instant> {
        let first = self.due.last().map(|&(deadline, ..)| deadline);
        let next = first.or_else(|| self.next_wake_up()).filter(|&next| next != NEVER)?;
        (!self.is_empty()).then(|| self.origin + Duration::from_nanos(next))
    }

    fn next_wake_up(&self) -> Option<u64> {
        let mut buckets = self.occupied_buckets().map(|index| &self.buckets[index]).peekable();
        let spaced = self.fired_at.map_or(0, |fired_at| fired_at.saturating_add(self.spacing));
        let (mut wake_by, mut last_deadline) = (spaced.max(buckets.peek()?.first_deadline), 0);
        while let Some(bucket) = buckets.next_if(|bucket| bucket.first_deadline <= wake_by) {
            wake_by = wake_by.min(bucket.wake_by);
            last_deadline = last_deadline.max(bucket.last_deadline);
        }
        // Waiting past the last deadline within reach would serve no more timers.
        Some(wake_by.min(last_deadline))
    }

    /// Takes the earliest timer whose deadline is not after `now`, which never goes back.
    pub fn pop_due(&mut self, now: Instant) -> Option<T> {
        self.now = self.nanoseconds(now).clamp(self.now, NEVER - 1);
        loop {
            while let Some((.., key)) = self.due.pop() {
                if self.timers.get(key).is_some_and(|timer| timer.bucket == DUE) {
                    self.fired_at = Some(self.now);
                    return self.remove(key);
                }
            }
            empty(&mut self.due);
            let first = self.occupied_buckets().next();
            if first.is_some_and(|first| self.buckets[first].first_deadline <= self.now) {
                self.advance();
            } else {
                if first.is_none() {
                    self.cursor = self.now;
                }
                return None;
            }
        }
    }

    /// How many timers are set.
    pub fn len(&self) -> usize {
        self.timers.len()
    }

    /// Whether no timer is set.
    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    #[inline]
    fn nanoseconds(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.origin).as_nanos().try_into().unwrap_or(NEVER)
    }

    /// The deadline, serial and slack of a timer that is set now.
    #[inline]
    fn stamp(&mut self, deadline: Instant) -> (u64, u64, u32) {
        let deadline = self.nanoseconds(deadline);
        let beyond_exact = deadline.saturating_sub(self.now).saturating_sub(self.spacing);
        let slack = (beyond_exact / SLACK_DIVISOR).min(self.spacing);
        self.serial += 1;
        (deadline, self.serial, slack as u32)
    }

    /// Moves the cursor to `now`, and empties the buckets that it reaches.
    fn advance(&mut self) {
        let reached = bucket_of(self.now, self.cursor);
        self.cursor = self.now;
        // Timers move to any level, so all that are to move are set aside first.
        let mut moving = Vec::new();
        for index in self.occupied_buckets().take_while(|&index| index <= reached) {
            moving.append(&mut self.buckets[index].timers);
            self.vacate(index);
        }
        for key in moving {
            match &mut self.timers[key] {
                timer if timer.deadline <= self.now => {
                    timer.bucket = DUE;
                    self.due.push((timer.deadline, timer.serial, key));
                }
                _ => self.link(key),
            }
        }
        self.due.sort_unstable_by_key(|&(deadline, serial, _)| Reverse((deadline, serial)));
    }

    #[inline]
    fn link(&mut self, key: Key) {
        if self.buckets.is_empty() {
            self.buckets.resize(LEVELS * BASE, Bucket::EMPTY);
        }
        let timer = &mut self.timers[key];
        let index = bucket_of(timer.deadline, self.cursor);
        let bucket = &mut self.buckets[index];
        (timer.bucket, timer.position) = (index as u16, bucket.timers.len() as u32);
        bucket.timers.push(key);
        bucket.first_deadline = bucket.first_deadline.min(timer.deadline);
        bucket.last_deadline = bucket.last_deadline.max(timer.deadline);
        bucket.wake_by = bucket.wake_by.min(timer.deadline.saturating_add(timer.slack.into()));
        self.occupied[index / BASE] |= 1 << (index % BASE);
    }

    #[inline]
    fn unlink(&mut self, bucket: u16, position: u32) {
        if bucket == DUE {
            return;
        }
        let timers = &mut self.buckets[usize::from(bucket)].timers;
        timers.swap_remove(position as usize);
        if let Some(&moved) = timers.get(position as usize) {
            self.timers[moved].position = position;
        } else if timers.is_empty() {
            self.vacate(bucket.into());
        }
    }

    #[inline]
    fn vacate(&mut self, index: usize) {
        let bucket = &mut self.buckets[index];
        *bucket = Bucket { timers: std::mem::take(&mut bucket.timers), ..Bucket::EMPTY };
        empty(&mut bucket.timers);
        self.occupied[index / BASE] &= !(1 << (index % BASE));
    }

    /// In order of time. It is as things stood at the call.
    #[inline]
    fn occupied_buckets(&self) -> impl Iterator<Item = usize> + use<T> {
        let (mut left, mut level) = (self.occupied, 0);
        std::iter::from_fn(move || {
            level += left[level..].iter().position(|&bits| bits != 0)?;
            let digit = left[level].trailing_zeros() as usize;
            left[level] &= !(1 << digit);
            Some(level * BASE + digit)
        })
    }
}

/// A deadline that has passed goes in the first bucket that there can be.
#[inline]
fn bucket_of(deadline: u64, cursor: u64) -> usize {
    let deadline = deadline.max(cursor);
    let level = ((deadline ^ cursor) | 1).ilog2() / DIGIT_BITS;
    level as usize * BASE + (deadline >> (level * DIGIT_BITS)) as usize % BASE
}

#[inline]
fn empty<T>(list: &mut Vec<T>) {
    if list.capacity() > KEPT_ROOM { *list = Vec::new() } else { list.clear() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    #[derive(Clone, Debug)]
    enum Step {
        Set(u64),
        SetInThePast(u64),
        Reset(Index, u64),
        Cancel(Index),
        Wait(u64),
        SleepUntilTold,
    }

    fn step() -> impl Strategy<Value = Step> {
        // From nanoseconds to days, with many ties.
        let span = || (0..8u64, 0..45u32).prop_map(|(digits, shift)| digits << shift);
        prop_oneof![
            4 => span().prop_map(Step::Set),
            1 => span().prop_map(Step::SetInThePast),
            2 => (any::<Index>(), span()).prop_map(|(which, span)| Step::Reset(which, span)),
            1 => any::<Index>().prop_map(Step::Cancel),
            1 => span().prop_map(Step::Wait),
            2 => Just(Step::SleepUntilTold),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn fires_what_is_due_by_deadline_then_age(
            steps in prop::collection::vec((0..50u64, any::<Option<Index>>()), 0..200),
            now in 0..50u64,
        ) {
            let origin = Instant::now();
            let at = |ms| origin + Duration::from_millis(ms);
            let (mut timers, mut model) = (Timers::new(origin), Vec::new());
            for (id, (ms, cancel)) in steps.into_iter().enumerate() {
                model.push((ms, id, timers.insert(at(ms), id)));
                if let Some(victim) = cancel {
                    let (_, id, key) = model.remove(victim.index(model.len()));
                    prop_assert_eq!(timers.remove(key), Some(id));
                }
            }
            model.sort_by_key(|&(ms, id, _)| (ms, id));
            let due: Vec<_> = model.iter().filter(|t| t.0 <= now).map(|t| t.1).collect();
            let fired: Vec<_> = std::iter::from_fn(|| timers.pop_due(at(now))).collect();
            prop_assert_eq!(&fired, &due);
            // A cancelled timer may leave a wake-up behind, but the next that fires is exact.
            let next = std::iter::from_fn(|| timers.next_deadline().map(|t| (t, timers.pop_due(t))))
                .find_map(|(time, fired)| fired.map(|_| time));
            prop_assert_eq!(next, model.get(due.len()).map(|t| at(t.0)));
        }

        #[test]
        fn no_timer_is_early_or_later_than_its_slack(steps in prop::collection::vec(step(), 0..300)) {
            let origin = Instant::now();
            let at = |nanoseconds| origin + Duration::from_nanos(nanoseconds);
            let (mut timers, mut now) = (Timers::coalescing(origin), 0u64);
            // Deadline, age, when its slack ends, value, key.
            let mut model: Vec<(u64, usize, u64, usize, Key)> = Vec::new();
            for (age, step) in steps.into_iter().enumerate() {
                let latest = move |span: u64| now + span + (span.saturating_sub(1_000_000) / 8).min(1_000_000);
                match step {
                    Step::Set(span) => {
                        let key = timers.insert(at(now + span), age);
                        model.push((now + span, age, latest(span), age, key));
                    }
                    Step::SetInThePast(span) => {
                        let past = now.saturating_sub(span);
                        model.push((past, age, past, age, timers.insert(at(past), age)));
                    }
                    Step::Reset(which, span) if !model.is_empty() => {
                        let timer = which.get_mut(&mut model);
                        prop_assert!(timers.reset(timer.4, at(now + span)));
                        (timer.0, timer.1, timer.2) = (now + span, age, latest(span));
                    }
                    Step::Cancel(which) if !model.is_empty() => {
                        let (.., value, key) = model.remove(which.index(model.len()));
                        prop_assert_eq!(timers.remove(key), Some(value));
                    }
                    Step::Reset(..) | Step::Cancel(_) => {}
                    Step::Wait(_) | Step::SleepUntilTold => {
                        now = match (step, timers.next_deadline()) {
                            (Step::Wait(span), _) => now + span,
                            (_, told) => now.max(told.map_or(0, |t| timers.nanoseconds(t))),
                        };
                        model.sort_by_key(|timer| (timer.0, timer.1));
                        let due = model.partition_point(|timer| timer.0 <= now);
                        let due: Vec<_> = model.drain(..due).map(|timer| timer.3).collect();
                        let fired = Vec::from_iter(std::iter::from_fn(|| timers.pop_due(at(now))));
                        prop_assert_eq!(fired, due);
                        prop_assert!(timers.next_deadline().is_none_or(|next| next > at(now)));
                    }
                }
                let (next, limit) = (timers.next_deadline(), model.iter().map(|t| at(t.2)).min());
                prop_assert!(next.is_some() == limit.is_some() && next <= limit);
                prop_assert_eq!(timers.len(), model.len());
            }
        }
    }

    /// The times at which a loop wakes for timers that are due at `deadlines`.
    fn wake_ups(deadlines: impl IntoIterator<Item = Duration>) -> Vec<Duration> {
        let origin = Instant::now();
        let (mut timers, mut woken) = (Timers::coalescing(origin), Vec::new());
        deadlines.into_iter().for_each(|deadline| _ = timers.insert(origin + deadline, ()));
        while let Some(now) = timers.next_deadline() {
            while timers.pop_due(now).is_some() {}
            woken.push(now - origin);
        }
        woken
    }

    #[test]
    fn crowded_timers_share_wake_ups_and_sparse_or_short_ones_are_exact() {
        let micros =
            |range: std::ops::Range<u64>, step| range.step_by(step).map(Duration::from_micros);
        assert_eq!(wake_ups(micros(10_000..20_000, 1)).len(), 11);
        for exact in [micros(0..1000, 7), micros(0..90_000, 1000)] {
            assert!(wake_ups(exact.clone()).into_iter().eq(exact));
        }
    }

    #[test]
    fn deadline_beyond_the_wheel_never_comes() {
        let (origin, year) = (Instant::now(), Duration::from_secs(365 * 24 * 3600));
        let mut timers = Timers::coalescing(origin);
        timers.insert(origin + 1000 * year, ());
        assert_eq!((timers.next_deadline(), timers.pop_due(origin + 999 * year)), (None, None));
    }
}
