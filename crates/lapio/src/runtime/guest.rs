//! A loop that sleeps in another event loop's wait, its host's, rather than in its own.
//!
//! The host watches one descriptor, asks how long it may sleep, and has the loop turn without waiting.

use super::current::Runtime;
use lapio_driver::proactor::Trigger;
use std::cell::Cell;
use std::fmt::Debug;
use std::io;
use std::panic::RefUnwindSafe;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

/// The setting that gives a loop a [`Host`].
pub(crate) trait HostSetting: Debug + Send + Sync + RefUnwindSafe {
    fn start(&self, runtime: &Runtime) -> io::Result<Rc<dyn Host>>;
}

/// Another library's runtime, within which a loop runs its tasks.
pub(crate) trait Host {
    /// Runs `code` with the library's thread-local state in place, and none of its tasks.
    fn enter(&self, code: &mut dyn FnMut());

    /// Calls `turn` until it returns false, and waits at most `limit` each time. `turn` is told how
    /// much of that waiting is left to it.
    fn drive(&self, _runtime: &Runtime, limit: Option<Duration>, turn: Turn<'_>) {
        self.enter(&mut || while turn(limit) {});
    }

    /// Whether it has been given work from outside, which the simulator cannot see for itself.
    #[cfg(feature = "sim")]
    fn has_mail(&self) -> bool {
        false
    }
}

pub(crate) type Turn<'a> = &'a mut dyn FnMut(Option<Duration>) -> bool;

/// What a loop knows of a host whose tasks share its thread.
#[derive(Default)]
pub(crate) struct Guest {
    is_asleep: Cell<bool>,
    waker: Cell<Option<Waker>>,
    /// Whether the host still lets its own resources be used before it has had its turn.
    pub has_budget: Cell<Option<fn() -> bool>>,
}

#[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only tokio's tasks share a thread"))]
impl Guest {
    /// `waker` is to be woken as soon as one of the host's tasks uses the loop, since what the loop
    /// has said about its sleep may then no longer hold.
    pub fn fall_asleep(&self, waker: &Waker) {
        self.waker.set(Some(waker.clone()));
        self.is_asleep.set(true);
    }

    pub fn wake_up(&self) -> Option<Waker> {
        self.is_asleep.set(false);
        self.waker.take()
    }

    #[inline]
    pub fn note_use(&self) {
        if self.is_asleep.get() {
            self.rouse();
        }
    }

    #[cold]
    fn rouse(&self) {
        self.wake_up().into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub fn must_yield(&self) -> bool {
        self.has_budget.get().is_some_and(|has_budget| !has_budget())
    }
}

impl Runtime {
    /// How long a host may sleep, unless the loop's descriptor becomes ready. `None` is no limit.
    pub fn prepare_to_sleep(&self, trigger: Trigger) -> Option<Duration> {
        let timeout = self.engine(|engine| {
            self.publish_metrics(engine);
            self.is_resting.set(true);
            match self.scheduler.ready_count() {
                0 => engine.prepare_to_sleep(trigger),
                _ => Some(Duration::ZERO),
            }
        });
        // The engine may have woken some.
        if self.scheduler.ready_count() > 0 { Some(Duration::ZERO) } else { timeout }
    }
}
