//! Marks in a program's own code, which help a search in the simulator.
//!
//! They need no feature, so they can stay in what you ship. Outside a simulation, and in a blocking
//! call, they do nothing. Without the `sim` feature they compile to nothing.
//!
//! ```
//! use lapio::testing::{buggify, sometimes};
//!
//! fn batch_size(waiting: usize) -> usize {
//!     let limit = if buggify("tiny batch", 0.25) { 1 } else { 1000 };
//!     sometimes("a batch is cut short", waiting > limit);
//!     waiting.min(limit)
//! }
//! assert_eq!(batch_size(10), 10);
//! ```

use crate::runtime::sim_hooks;

/// Whether to misbehave here, in a way that the rest of the program should survive: to fail, to
/// wait, to take the rare path.
///
/// Half of all seeds arm the point `name`. In those, each call is true with that `chance`, from 0
/// to 1, and counts as a fault in the story of a failure. That is so whatever the `Faults`, until
/// `sim::set_buggify(false)`.
#[inline]
pub fn buggify(name: &'static str, chance: f64) -> bool {
    sim_hooks::buggify(name, chance)
}

/// Says that `condition` must hold here in some seed, or the search has not tested this case.
///
/// `Simulator::check` prints in how many seeds it did, and fails if that is none. It cannot know of
/// a call that no seed comes to, unless the name is given to `Simulator::must_reach`. `LAPIO_SEED`
/// turns this check off.
#[inline]
pub fn sometimes(name: &'static str, condition: bool) {
    sim_hooks::sometimes(name, condition);
}
