//! A program's blocking `main`, as a task of its host's loop.

use super::running;
use crate::runtime::current;
use crate::runtime::scheduler::{AtDrain, Site};
use crate::runtime::sim_hooks;
use crate::task::{self, JoinHandle, Priority};
use crate::time;
use lapio_driver::proactor::sim::fiber::{Fiber, Main};
use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

/// A drain looks this soon whether it is done, and then ever less often.
const FIRST_LOOK: Duration = Duration::from_micros(100);

/// Starts `main` on the current host, which exits when it returns.
pub(super) fn spawn<T: 'static>(
    site: Site,
    main: Main<impl FnOnce() -> T + 'static>,
) -> JoinHandle<T> {
    let output = Rc::new(Cell::new(None));
    let slot = output.clone();
    let mut stack = Stack(Some(Fiber::new(main, move |returned| {
        slot.set(Some(returned));
        crate::drain();
    })));
    let program = async move {
        poll_fn(|cx| outside_task(|| stack.0.as_mut().expect("it is there").poll(cx))).await;
        running::current().note_exit();
        output.take().expect("it has returned")
    };
    task::spawn_as(site, Priority::Normal, AtDrain::Finish, program)
}

fn outside_task<R>(code: impl FnOnce() -> R) -> R {
    current::with(|runtime| runtime.with_budget(None, code))
}

/// Dropping it unwinds `main`, whose destructors may block, as they can in earnest.
struct Stack(Option<Fiber>);

impl Drop for Stack {
    fn drop(&mut self) {
        outside_task(|| self.0 = None);
    }
}

/// As a real drain, except that the loop is the simulator's to turn.
pub(super) fn drain() {
    current::with(|runtime| {
        runtime.set_draining(true);
        sim_hooks::block_on(runtime, async {
            let mut pause = FIRST_LOOK;
            while runtime.scheduler.task_count() > 1 || runtime.engine(|engine| engine.owes_work())
            {
                time::sleep(pause).await;
                pause += pause / 4;
            }
        });
        runtime.set_draining(false);
    });
}
