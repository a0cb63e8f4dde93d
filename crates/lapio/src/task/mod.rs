//! Tasks: futures that a loop runs side by side. They stay on their thread, and need not be `Send`.

mod join;
mod join_set;
mod local;

pub use crate::runtime::join_error::JoinError;
pub use crate::runtime::ready::Priority;
pub use join::JoinHandle;
pub use join_set::JoinSet;
pub use local::LocalKey;

use crate::Op;
use crate::runtime::current;
use crate::runtime::scheduler::{AtDrain, Site};
use lapio_driver::proactor::Request;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::mpsc;
use std::task::Poll;

/// Runs `future` as a task on this thread's loop.
///
/// Dropping the handle lets the task go on. If the task panics, the loop and other tasks go on too.
/// Tasks that are unfinished when [`run`](crate::run) ends are dropped.
///
/// # Panics
///
/// On a tokio thread that does not turn the loop, where the task would never run.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + 'static,
{
    spawn_as(Location::caller(), Priority::Normal, AtDrain::Drop, future)
}

/// As [`spawn`], at the given priority. The tasks that it spawns do not inherit that.
///
/// While a loop has a task that is not `Normal`, it times each poll, and looks at I/O, timers and
/// other threads' wake-ups whenever polls have taken 50 µs. Otherwise it does neither.
///
/// ```
/// use lapio::task::{Priority, spawn_with_priority, yield_now};
///
/// lapio::run(async {
///     let compaction = spawn_with_priority(Priority::Bulk, async {
///         for _segment in 0..100 {
///             yield_now().await; // where more urgent tasks get in
///         }
///     });
///     compaction.await
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn spawn_with_priority<F>(priority: Priority, future: F) -> JoinHandle<F::Output>
where
    F: Future + 'static,
{
    spawn_as(Location::caller(), priority, AtDrain::Drop, future)
}

#[inline]
pub(crate) fn spawn_as<F>(
    site: Site,
    priority: Priority,
    at_drain: AtDrain,
    future: F,
) -> JoinHandle<F::Output>
where
    F: Future + 'static,
{
    JoinHandle::new(future, |task, ending| {
        current::with(|runtime| {
            runtime.expect_turn_for(site);
            runtime.scheduler.insert(Some(task), Some(ending), at_drain, site, priority)
        })
    })
}

/// Changes the priority of the task that calls it, from its next wake-up on.
///
/// # Panics
///
/// Outside a task.
#[track_caller]
pub fn set_priority(priority: Priority) {
    let was_set = current::if_running(|runtime| runtime.scheduler.set_priority(priority));
    assert!(
        was_set == Some(true),
        "`set_priority` changes the task that calls it: call it in one, or use `spawn_with_priority`"
    );
}

/// Spawns a task with no join handle, which saves its memory. The key can abort it.
#[track_caller]
pub(crate) fn spawn_detached(
    future: impl Future<Output = ()> + 'static,
) -> lapio_driver::slots::Key {
    let site = Location::caller();
    current::with(|runtime| runtime.scheduler.spawn(Box::pin(future), None, AtDrain::Drop, site))
}

/// Starts `work` on a pool thread, for calls that block or compute for long.
///
/// At most 64 such calls run at once in the process, and the rest wait their turn. They hold up
/// neither files nor name lookups. Aborting the task stops `work` only if it has not begun.
#[track_caller]
pub fn spawn_blocking<T>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T>
where
    T: Send + 'static,
{
    let (sender, receiver) = mpsc::sync_channel(1);
    let work = move || {
        // The outer catch is for the destructor of a result that nobody wants.
        let run = || drop(sender.send(panic::catch_unwind(AssertUnwindSafe(work))));
        drop(panic::catch_unwind(AssertUnwindSafe(run)));
    };
    let request = Request::Compute { work: Some(Box::new(work)) };
    let finished = Op::start(|engine| Ok(engine.query(request)), drop);
    spawn(async move {
        finished.await.unwrap_or_else(|error| panic!("cannot run a blocking call: {error}"));
        receiver.try_recv().expect("it has run").unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

/// Lets the loop look at I/O and timers, and run other tasks, before this one goes on.
pub async fn yield_now() {
    let mut yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        current::with(|runtime| runtime.wake_next_turn(cx.waker()));
        Poll::Pending
    })
    .await
}
