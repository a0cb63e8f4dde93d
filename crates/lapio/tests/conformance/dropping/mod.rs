//! Promise 4: dropping loses nothing. Each of its clauses has a module.

mod closing;
mod ending;
pub mod errors;
pub mod exiting;
mod receives;
mod sends;

use crate::harness::Case;

pub fn cases() -> Vec<Case> {
    [
        receives::cases(),
        sends::cases(),
        errors::cases(),
        exiting::cases(),
        closing::cases(),
        ending::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
