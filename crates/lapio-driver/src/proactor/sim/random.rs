//! The source of every decision. It is written out here, since a library may change its numbers
//! in any release, and with them what a recorded seed means.

use super::limits::Span;
use std::time::Duration;

/// SplitMix64.
#[derive(Clone, Copy)]
pub struct Random(u64);

impl Random {
    /// The sequence that belongs to `seed`.
    pub fn new(seed: u64) -> Random {
        Random(seed)
    }

    /// A sequence of `seed` for one purpose, which no draw for another purpose moves.
    pub(super) fn of(seed: u64, purpose: &str, number: u64) -> Random {
        let parts = purpose.bytes().map(u64::from).chain([number]);
        parts.fold(Random(seed).split(), |mut random, part| Random(random.next() ^ part))
    }

    pub(super) fn split(&mut self) -> Random {
        Random(self.next())
    }

    pub(super) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ (mixed >> 31)
    }

    pub(super) fn below(&mut self, limit: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(limit)) >> 64) as u64
    }

    /// A position among `len` things.
    pub fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        ((self.next() >> 11) as f64) < probability * (1u64 << 53) as f64
    }

    pub(super) fn coin(&mut self) -> bool {
        self.below(2) == 0
    }

    pub(super) fn within(&mut self, (least, most): Span) -> Duration {
        least + Duration::from_nanos(self.below((most - least).as_nanos() as u64))
    }

    /// How much of `len` bytes a transfer moves: mostly all, and always at least one. Very short
    /// ones get a share of their own, since that is where parsers break.
    pub(super) fn part(&mut self, len: usize) -> usize {
        let count = match self.below(8) {
            0 => 1 + self.index(8),
            1 => 1 + self.index(len),
            _ => len,
        };
        count.min(len)
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.index(last + 1)));
    }
}
