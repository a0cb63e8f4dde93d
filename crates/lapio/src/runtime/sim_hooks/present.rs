//! Where the simulator reaches into a loop. `absent.rs` stands in without the `sim` feature.

use crate::engine::Engine;
use crate::runtime::JoinError;
use crate::runtime::current::Runtime;
use crate::runtime::scheduler::Site;
use lapio_driver::proactor::sim::{Random, fiber, process};
use lapio_driver::slots::Key;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

/// A simulation, as its loops see it.
#[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only tokio needs some of it"))]
pub(crate) trait Simulation {
    fn task_panicked(&self, site: Site, panic: &JoinError);
    fn buggify(&self, name: &'static str, chance: f64) -> bool;
    fn sometimes(&self, name: &'static str, condition: bool);
    fn fail(&self, reason: &str);
    /// While it is on, a panic fails the run even though something catches it.
    fn fail_on_panic(&self, is_on: bool);
    fn random(&self, limit: usize) -> usize;
    /// `lapio::drain`, for a program's `main`.
    fn drain(&self);
    /// How many loops it has started.
    fn boots(&self) -> u32;
}

thread_local! {
    pub(crate) static SIMULATION: RefCell<Option<Rc<dyn Simulation>>> = const { RefCell::new(None) };
    /// The loop of the simulated host whose code is running. It takes the place of the thread's own.
    pub(crate) static LOOP: RefCell<Option<Rc<Runtime>>> = const { RefCell::new(None) };
}

fn simulation() -> Option<Rc<dyn Simulation>> {
    SIMULATION.try_with(|simulation| simulation.borrow().clone()).ok().flatten()
}

#[inline]
pub(crate) fn host_loop() -> Option<Rc<Runtime>> {
    LOOP.try_with(|runtime| runtime.borrow().clone()).ok().flatten()
}

/// A loop survives a task's panic, but a failed assertion there must not go unnoticed.
pub(crate) fn task_panicked(site: Site, panic: &JoinError) {
    simulation().inspect(|it| it.task_panicked(site, panic));
}

pub(crate) fn buggify(name: &'static str, chance: f64) -> bool {
    simulation().is_some_and(|it| it.buggify(name, chance))
}

pub(crate) fn sometimes(name: &'static str, condition: bool) {
    simulation().inspect(|it| it.sometimes(name, condition));
}

#[cfg(feature = "tokio")]
pub(crate) fn fail(reason: &str) {
    simulation().inspect(|it| it.fail(reason));
}

#[cfg(feature = "tokio")]
pub(crate) fn fail_on_panic(is_on: bool) {
    simulation().inspect(|it| it.fail_on_panic(is_on));
}

/// A number below `limit`.
pub(crate) fn random(limit: usize) -> usize {
    simulation().map_or(0, |it| it.random(limit))
}

/// Whether this is the code of a simulated `main`, which is a task that may block.
#[inline]
pub(crate) fn is_in_main() -> bool {
    fiber::is_inside() && host_loop().is_some_and(|runtime| !runtime.is_in_task())
}

/// Has that task await `future`.
pub(crate) fn block_on<F: Future>(runtime: &Runtime, future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), fiber::waker());
    // The loop may have been given a host, which is in place from its next turn on.
    runtime.as_task(|| runtime.wake_next_turn(&waker));
    loop {
        fiber::suspend();
        let poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
        if let Poll::Ready(output) = runtime.as_task(poll) {
            return output;
        }
    }
}

/// A `main` that is being unwound, since its host has stopped, has nothing to finish.
pub(crate) fn drain() {
    simulation().filter(|_| is_in_main()).inspect(|it| it.drain());
}

/// A scenario can carry a socket or a file from one loop to another. Each simulated loop has keys of
/// its own, so that this panics and does not reach whatever has the same key there.
pub(crate) fn first_generation() -> NonZeroU32 {
    let boots = simulation().map_or(0, |it| it.boots());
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
