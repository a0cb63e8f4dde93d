//! The loop's hooks for the simulator, as they are without the `sim` feature: nothing at all.

use crate::engine::Engine;
use crate::runtime::JoinError;
use crate::runtime::current::Runtime;
use crate::runtime::scheduler::Site;
use lapio_driver::slots::Key;
use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::rc::Rc;

#[inline(always)]
pub(crate) fn host_loop() -> Option<Rc<Runtime>> {
    None
}

#[inline(always)]
pub(crate) fn task_panicked(_: Site, _: &JoinError) {}

#[inline(always)]
pub(crate) fn buggify(_: &'static str, _: f64) -> bool {
    false
}

#[inline(always)]
pub(crate) fn sometimes(_: &'static str, _: bool) {}

pub(crate) fn random(_: usize) -> usize {
    0
}

#[inline(always)]
pub(crate) fn is_in_main() -> bool {
    false
}

pub(crate) fn block_on<F: Future>(_: &Runtime, _: F) -> F::Output {
    unreachable!("there is no simulated `main`")
}

pub(crate) fn drain() {}

#[inline(always)]
pub(crate) fn first_generation() -> NonZeroU32 {
    NonZeroU32::MIN
}

#[derive(Default)]
pub(crate) struct TaskOrder(());

impl TaskOrder {
    pub fn of(_: &mut Engine) -> TaskOrder {
        TaskOrder(())
    }

    #[inline(always)]
    pub fn next(&mut self, ready: &mut VecDeque<Key>) -> Option<Key> {
        ready.pop_front()
    }
}
