//! Deadlines in a heap. The caller brings the clock, so a virtual one works too.

use crate::slots::{Key, Slots};
use std::time::Instant;

/// Four children keep the heap shallow and each sift step within two cache lines.
const FAN_OUT: usize = 4;

#[derive(Clone, Copy)]
struct Node {
    deadline: Instant,
    /// Breaks ties, so that equal deadlines fire in the order they were set.
    serial: u64,
    key: Key,
}

impl Node {
    #[inline]
    fn precedes(&self, other: &Node) -> bool {
        (self.deadline, self.serial) < (other.deadline, other.serial)
    }
}

struct Timer<T> {
    position: usize,
    value: T,
}

/// Values that fall due. Removing a timer frees its memory at once.
pub struct Timers<T> {
    heap: Vec<Node>,
    timers: Slots<Timer<T>>,
    serial: u64,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Timers { heap: Vec::new(), timers: Slots::default(), serial: 0 }
    }
}

impl<T> Timers<T> {
    /// Sets a timer.
    pub fn insert(&mut self, deadline: Instant, value: T) -> Key {
        let position = self.heap.len();
        let key = self.timers.insert(Timer { position, value });
        self.serial += 1;
        let node = Node { deadline, serial: self.serial, key };
        self.heap.push(node);
        if self.displaced_by(&node, position).is_some() {
            self.sift(position);
        }
        key
    }

    /// Cancels a timer, unless it has fired.
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let Timer { position, value } = self.timers.remove(key)?;
        self.heap.swap_remove(position);
        if position < self.heap.len() {
            self.sift(position);
        }
        Some(value)
    }

    /// A timer's value, unless it has fired.
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.timers.get_mut(key).map(|timer| &mut timer.value)
    }

    /// The earliest deadline.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.heap.first().map(|node| node.deadline)
    }

    /// Takes the earliest timer whose deadline is not after `now`.
    pub fn pop_due(&mut self, now: Instant) -> Option<T> {
        let key = self.heap.first().filter(|node| node.deadline <= now)?.key;
        self.remove(key)
    }

    /// How many timers are set.
    pub fn len(&self) -> usize {
        self.heap.len()
    }

    /// Whether no timer is set.
    pub fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }

    /// Moves the node at `position` up or down to where it belongs.
    fn sift(&mut self, mut position: usize) {
        let node = self.heap[position];
        while let Some(next) = self.displaced_by(&node, position) {
            self.place(self.heap[next], position);
            position = next;
        }
        self.place(node, position);
    }

    /// The parent or child that must trade places with `node`, were it at `position`.
    #[inline]
    fn displaced_by(&self, node: &Node, position: usize) -> Option<usize> {
        let parent = position.checked_sub(1).map(|above| above / FAN_OUT);
        parent.filter(|&parent| node.precedes(&self.heap[parent])).or_else(|| {
            let first = position * FAN_OUT + 1;
            (first..self.heap.len().min(first + FAN_OUT))
                .reduce(|a, b| if self.heap[b].precedes(&self.heap[a]) { b } else { a })
                .filter(|&child| self.heap[child].precedes(node))
        })
    }

    fn place(&mut self, node: Node, position: usize) {
        self.heap[position] = node;
        self.timers[node.key].position = position;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::time::Duration;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn fires_what_is_due_by_deadline_then_age(
            steps in prop::collection::vec((0..50u64, any::<Option<prop::sample::Index>>()), 0..200),
            now in 0..50u64,
        ) {
            let origin = Instant::now();
            let at = |ms| origin + Duration::from_millis(ms);
            let (mut timers, mut model) = (Timers::default(), Vec::new());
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
            prop_assert_eq!(timers.next_deadline(), model.get(due.len()).map(|t| at(t.0)));
            prop_assert_eq!(fired, due);
        }
    }
}
