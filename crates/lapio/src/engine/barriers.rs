//! The order among one file's changes and its *barriers*: syncs, the close, and the like.
//!
//! Changes start at once. A barrier starts when the changes and the barriers called before it have
//! ended. That also keeps two syncs from running together, when the kernel would tell only one of
//! them of a failure.
//!
//! Syncs that wait side by side form a *group*, which one call to the kernel answers. It is made
//! after the last of them was called, and after all their changes have ended.

use std::collections::VecDeque;

/// The number of the first barrier that is called after a change. It wraps.
#[derive(Clone, Copy)]
pub(super) struct Epoch(u32);

struct Barrier<T> {
    /// Of the changes called between the barrier before and this one.
    unfinished: usize,
    is_sync: bool,
    value: T,
}

pub(super) struct Barriers<T> {
    /// Those that have not been answered, oldest first.
    queue: VecDeque<Barrier<T>>,
    /// The number of `queue[0]`.
    first: u32,
    /// Unfinished changes that were called after the last barrier.
    latest: usize,
    /// How many barriers at the front the next answer is for. Zero until the first is ready.
    group: usize,
    /// The changes that the group still waits for.
    group_unfinished: usize,
    has_started: bool,
}

impl<T> Barriers<T> {
    pub fn new() -> Self {
        let queue = VecDeque::new();
        Barriers { queue, first: 0, latest: 0, group: 0, group_unfinished: 0, has_started: false }
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Whether no change and no barrier is unfinished.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.latest == 0
    }

    pub fn begin_change(&mut self) -> Epoch {
        self.latest += 1;
        Epoch(self.first.wrapping_add(self.queue.len() as u32))
    }

    pub fn end_change(&mut self, epoch: Epoch) {
        let index = epoch.0.wrapping_sub(self.first) as usize;
        assert!(index <= self.queue.len(), "a barrier was answered before one of its changes");
        if index < self.group {
            assert!(!self.has_started, "a barrier started before one of its changes had ended");
            self.group_unfinished -= 1;
        }
        *self.queue.get_mut(index).map_or(&mut self.latest, |next| &mut next.unfinished) -= 1;
    }

    pub fn push(&mut self, value: T, is_sync: bool) {
        let unfinished = std::mem::take(&mut self.latest);
        self.queue.push_back(Barrier { unfinished, is_sync, value });
    }

    /// The group to start now, if there is one.
    ///
    /// With `gathers`, a sync that is ready also takes in the syncs behind it whose changes are
    /// still under way, and waits for those. It does that once, so later calls cannot keep it
    /// waiting.
    pub fn start(&mut self, gathers: bool) -> Option<impl Iterator<Item = &mut T>> {
        if self.group == 0 && self.queue.front()?.unfinished == 0 {
            let joins = |next: &&Barrier<T>| next.is_sync && (gathers || next.unfinished == 0);
            self.group = self.queue.iter().take_while(joins).count().max(1);
            self.group_unfinished = self.queue.range(..self.group).map(|it| it.unfinished).sum();
        }
        if self.group == 0 || self.group_unfinished > 0 || self.has_started {
            return None;
        }
        self.has_started = true;
        Some(self.queue.range_mut(..self.group).map(|barrier| {
            assert_eq!(
                barrier.unfinished, 0,
                "a barrier starts before one of its changes has ended"
            );
            &mut barrier.value
        }))
    }

    /// Takes out the next of the group that started, now that its answer has come.
    pub fn pop_answered(&mut self) -> Option<T> {
        if !self.has_started {
            return None;
        }
        self.group -= 1;
        self.has_started = self.group > 0;
        self.first = self.first.wrapping_add(1);
        self.queue.pop_front().map(|barrier| barrier.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_barrier_starts_once_and_after_all_that_was_called_before_it(
            steps in prop::collection::vec((0..8u8, any::<Index>(), any::<bool>()), 0..200),
        ) {
            let mut barriers = Barriers { first: u32::MAX - 5, ..Barriers::new() };
            let (mut changes, mut waiting, mut running) = (Vec::new(), VecDeque::new(), Vec::new());
            let endings = steps.iter().flat_map(|&(_, which, gathers)| [4, 7].map(|kind| (kind, which, gathers)));
            for (time, (kind, which, gathers)) in steps.iter().copied().chain(endings).enumerate() {
                match kind {
                    0 | 1 => changes.push((time, barriers.begin_change())),
                    2 | 3 => {
                        let is_sync = which.index(5) > 0;
                        barriers.push((time, is_sync), is_sync);
                        waiting.push_back((time, is_sync));
                    }
                    4..7 if changes.is_empty() => {}
                    4..7 => barriers.end_change(changes.remove(which.index(changes.len())).1),
                    _ => {
                        let answered = Vec::from_iter(std::iter::from_fn(|| barriers.pop_answered()));
                        prop_assert_eq!(answered, std::mem::take(&mut running));
                    }
                }
                let is_ready = |called| changes.iter().all(|&(changed, _)| changed > called);
                if let Some(group) = barriers.start(gathers) {
                    prop_assert!(running.is_empty());
                    running.extend(group.map(|barrier| *barrier));
                    prop_assert!(running.iter().all(|&(called, _)| is_ready(called)));
                    prop_assert!(running.len() == 1 || running.iter().all(|&(_, is_sync)| is_sync));
                    prop_assert!(waiting.drain(..running.len()).eq(running.iter().copied()));
                }
                // Nothing waits without a cause.
                prop_assert!(waiting.is_empty() || !running.is_empty() || !changes.is_empty());
            }
            prop_assert!(barriers.is_idle());
        }
    }
}
