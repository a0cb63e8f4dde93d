//! The tasks that are ready, and which priority's turn it is.
//!
//! This is start-time fair queueing. Each priority has a tag, which grows by the time that its
//! tasks take, divided by its weight, and the lowest tag goes next. Time is shared rather than
//! polls, because bulk work has the longest polls.

use crate::runtime::sim_hooks::TaskOrder;
use lapio_driver::slots::Key;
use std::collections::VecDeque;
use std::time::Duration;

/// A poll counts as at least this, so that shares hold on a clock that is coarse or virtual...
pub(super) const SHORTEST_POLL: Duration = Duration::from_micros(1);
/// ...and as at most this, so that one stall does not shut a priority out for long.
const LONGEST_POLL: Duration = Duration::from_millis(10);

/// A task's claim on its loop's time.
///
/// Tasks of one priority take turns. Priorities that all have tasks ready share the time by
/// [weight](crate::runtime::Builder::priority_weights), so none is starved, and a priority that
/// has used less than its share goes first. Nothing interrupts a poll: an urgent task waits for the
/// running one to yield.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Priority {
    /// Short work that someone is waiting for. Its weight is 16.
    Urgent,
    /// What a task has unless it is given another. Its weight is 4.
    #[default]
    Normal,
    /// Work that can wait. Its weight is 1.
    Bulk,
}

const PRIORITIES: [Priority; 3] = [Priority::Urgent, Priority::Normal, Priority::Bulk];

/// By priority, most urgent first. None is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Weights(pub [u8; 3]);

impl Default for Weights {
    fn default() -> Weights {
        Weights([16, 4, 1])
    }
}

#[derive(Default)]
pub(super) struct Ready {
    queues: [VecDeque<Key>; 3],
    weights: Weights,
    order: TaskOrder,
    tags: [u64; 3],
    /// The tag that the latest poll started at. A priority saves nothing up while it is idle.
    floor: u64,
}

impl Ready {
    pub fn new(weights: Weights, order: TaskOrder) -> Ready {
        Ready { weights, order, ..Ready::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    #[inline]
    pub fn push(&mut self, task: Key, priority: Priority) {
        self.queues[priority as usize].push_back(task);
    }

    /// The next task, and the priority to [`charge`](Self::charge) for it.
    #[inline]
    pub fn pop(&mut self) -> Option<(Key, Priority)> {
        let is_waiting = |&priority: &Priority| !self.queues[priority as usize].is_empty();
        let priority = match is_waiting(&Priority::Urgent) || is_waiting(&Priority::Bulk) {
            // The first of equals wins, and that is the most urgent.
            true => PRIORITIES.into_iter().filter(is_waiting).min_by_key(|&p| self.tag(p))?,
            false => Priority::Normal,
        };
        Some((self.order.next(&mut self.queues[priority as usize])?, priority))
    }

    pub fn charge(&mut self, priority: Priority, poll: Duration) {
        let nanos = poll.clamp(SHORTEST_POLL, LONGEST_POLL).as_nanos() as u64;
        self.floor = self.tag(priority);
        self.tags[priority as usize] =
            self.floor + nanos / u64::from(self.weights.0[priority as usize]);
    }

    fn tag(&self, priority: Priority) -> u64 {
        self.tags[priority as usize].max(self.floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use lapio_driver::slots::Slots;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Runs one task of each of `busy` for `polls` polls in all, and gives each priority's time.
    fn saturate(ready: &mut Ready, busy: &[Priority], micros: [u64; 3], polls: usize) -> [u64; 3] {
        let (task, mut used) = (Slots::default().insert(()), [0; 3]);
        busy.iter().for_each(|&priority| ready.push(task, priority));
        for _ in 0..polls {
            let (_, priority) = ready.pop().unwrap();
            used[priority as usize] += micros[priority as usize];
            ready.charge(priority, Duration::from_micros(micros[priority as usize]));
            ready.push(task, priority);
        }
        while ready.pop().is_some() {}
        used
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default()
        })]

        #[test]
        fn time_is_shared_by_weight_whatever_the_polls_take(
            weights in prop::array::uniform3(1..=32u8),
            micros in prop::array::uniform3(20..200u64),
        ) {
            let used = saturate(&mut Ready::new(Weights(weights), TaskOrder::default()), &PRIORITIES, micros, 2000);
            let share = |p: usize| used[p] as f64 / f64::from(weights[p]);
            for (a, b) in [(0, 1), (1, 2), (0, 2)] {
                // Within one poll, and the rounding of each to a nanosecond.
                prop_assert!((share(a) - share(b)).abs() <= 202.0, "{used:?}");
            }
        }
    }

    #[test]
    fn an_idle_priority_saves_nothing_up() {
        let mut ready = Ready::default();
        saturate(&mut ready, &[Priority::Urgent], [100; 3], 10_000);
        let used = saturate(&mut ready, &[Priority::Urgent, Priority::Bulk], [100; 3], 170);
        assert_eq!(used, [16_000, 0, 1_000]);
    }

    #[test]
    fn a_stall_shuts_its_priority_out_for_a_bounded_time() {
        let mut ready = Ready::default();
        ready.charge(Priority::Bulk, Duration::from_secs(60));
        let used = saturate(&mut ready, &[Priority::Urgent, Priority::Bulk], [1000; 3], 170);
        assert!(used[Priority::Bulk as usize] > 0);
    }
}
