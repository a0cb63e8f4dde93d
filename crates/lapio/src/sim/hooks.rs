//! Where the simulator reaches into a loop. `absent.rs` stands in without the `sim` feature.

use crate::engine::Engine;
use crate::runtime::current::Runtime;
use crate::sim::running;
use crate::task::JoinError;
use crate::task::scheduler::Site;
use lapio_driver::proactor::sim::{Random, process};
use lapio_driver::slots::Key;
use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::rc::Rc;

/// The loop of the simulated host whose code is running. It takes the place of the thread's own.
#[inline]
pub(crate) fn host_loop() -> Option<Rc<Runtime>> {
    running::current_loop()
}

/// A loop survives a task's panic, but a failed assertion there must not go unnoticed.
pub(crate) fn task_panicked(site: Site, panic: &JoinError) {
    running::if_any(|run| run.fail(format!("{panic} (on {}, spawned at {site})", run.host_name())));
}

pub(crate) fn buggify(name: &'static str, chance: f64) -> bool {
    running::if_any(|run| run.buggify(name, chance)).unwrap_or(false)
}

pub(crate) fn sometimes(name: &'static str, condition: bool) {
    running::if_any(|run| run.sometimes(name, condition));
}

/// A scenario can carry a socket or a file from one loop to another. Each simulated loop has keys of
/// its own, so that this panics and does not reach whatever has the same key there.
pub(crate) fn first_generation() -> NonZeroU32 {
    let boots = running::if_any(|run| run.boots.get()).unwrap_or(0);
    NonZeroU32::MIN | boots << 20
}

/// Picks among ready tasks: by the seed on the `sim` backend, and the oldest on any other.
#[derive(Default)]
pub(crate) struct TaskOrder(Option<Random>);

impl TaskOrder {
    pub fn of(engine: &mut Engine) -> TaskOrder {
        TaskOrder(engine.proactor.task_order())
    }

    #[inline]
    pub fn next(&mut self, ready: &mut VecDeque<Key>) -> Option<Key> {
        match &mut self.0 {
            Some(random) => {
                process::begin_poll();
                ready.swap_remove_front(random.index(ready.len()))
            }
            None => ready.pop_front(),
        }
    }
}
