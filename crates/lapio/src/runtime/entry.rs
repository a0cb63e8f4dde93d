//! The ways into the loop: `run`, `drain`, `batch` and `defer`.

use super::current::{self, Batching, Runtime};
use super::sim_hooks;
use std::panic::{self, AssertUnwindSafe, Location};
use std::time::Duration;

/// How long `drain` waits for cancelled requests. Any that take longer end at a later turn.
const CANCEL_WAIT: Duration = Duration::from_millis(250);

/// Runs `future` on this thread's loop, then [`drain`]s the loop.
///
/// The loop belongs to the thread, so sockets, files and operations outlive the call.
///
/// ```
/// let answer = lapio::run(async { lapio::spawn(async { 6 * 7 }).await });
/// assert_eq!(answer.unwrap(), 42);
/// ```
///
/// # Panics
///
/// Inside a task or a callback. If `LAPIO_BACKEND` names a backend that cannot start
/// ([`Builder::init`](crate::runtime::Builder::init) gives that as an error). If `future` panics,
/// once the loop is drained.
#[track_caller]
pub fn run<F: Future>(future: F) -> F::Output {
    current::assert_outside_loop("lapio::run", "`.await` the future, or `lapio::spawn` it");
    let site = Location::caller();
    current::with(|runtime| {
        let result = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on_at(site, future)));
        finish(runtime);
        result.unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

/// Finishes what this thread has sent and written.
///
/// A thread's end does that too, and so does its call to `process::exit`, but they run no callbacks.
/// Nothing does it for another thread that is still running when the process ends.
///
/// It drops the thread's tasks, waits for writes, queued sends and lingering streams, and cancels
/// what those tasks had in flight. A stream whose peer takes nothing is reset after its
/// [linger](crate::net::TcpStream::set_linger). Operations that are still held stay valid.
///
/// # Panics
///
/// Inside a task or a callback.
#[track_caller]
pub fn drain() {
    current::assert_outside_loop("lapio::drain", "`lapio::run` drains by itself when it ends");
    current::if_running(finish);
}

fn finish(runtime: &Runtime) {
    if sim_hooks::host_loop().is_some() {
        return sim_hooks::drain();
    }
    // The host's own tasks stand still, or they could keep the loop from ever being done.
    let host = runtime.host.borrow().clone();
    match host {
        Some(host) => host.enter(&mut || finish_in_context(runtime)),
        None => finish_in_context(runtime),
    }
}

fn finish_in_context(runtime: &Runtime) {
    let _unbatched = Batching::set(false);
    runtime.set_draining(true);
    // Other threads may be waiting to hear what became of their mail.
    runtime.as_task(|| runtime.scheduler.read_mail());
    while runtime.scheduler.task_count() > 0 || runtime.engine(|engine| engine.owes_work()) {
        runtime.turn(None, None);
    }
    // The streams that closed last have left completions behind.
    runtime.turn(Some(Duration::ZERO), None);
    let now = || runtime.engine(|engine| engine.proactor.now());
    let deadline = now() + CANCEL_WAIT;
    while runtime.engine(|engine| engine.has_abandoned_requests())
        && let Some(left) = deadline.checked_duration_since(now())
        && !left.is_zero()
    {
        runtime.turn(Some(left), None);
    }
    runtime.set_draining(false);
    runtime.engine(|engine| runtime.publish_metrics(engine));
}

/// Holds back the operations that `calls` starts until it returns. They then reach the kernel
/// together: each stream's sends share a system call, and on io_uring so do those to many streams.
///
/// ```
/// # fn reply(stream: &lapio::net::TcpStream, head: lapio::Buf, body: lapio::Buf) -> lapio::Op<()> {
/// lapio::batch(|| {
///     drop(stream.send(head)); // if this fails, so does the next
///     stream.send(body)
/// })
/// # }
/// ```
///
/// Batches nest, and the outermost one submits. Waiting inside one submits what it holds so far.
pub fn batch<R>(calls: impl FnOnce() -> R) -> R {
    let _batching = Batching::set(true);
    calls()
}

/// As [`batch`], but the operations wait until the other tasks that are ready have run, and then
/// reach the kernel together with any that those have deferred.
///
/// It saves a busy loop CPU where each task runs a good deal of code for each send, as in an HTTP
/// server. An echo server gains nothing. Drop a deferred send rather than await it, and use
/// `queued_bytes` to notice a peer that falls behind.
///
/// ```
/// # use lapio::{Buf, net::TcpStream};
/// async fn reply(stream: &TcpStream, answer: Buf) -> std::io::Result<()> {
///     if stream.queued_bytes() > 0 {
///         return stream.send(answer).await;
///     }
///     lapio::defer(|| drop(stream.send(answer))); // if this fails, so does the next
///     Ok(())
/// }
/// ```
///
/// A stream's later sends stay behind a deferred one. They all start before the loop next waits, and
/// sooner once 32 are held, or one is added half a millisecond after the first, or by a task that has
/// none ready behind it. Outside a task, or inside a batch, this is the same as `batch`.
#[inline]
pub fn defer<R>(calls: impl FnOnce() -> R) -> R {
    let batching = Batching::set(true);
    let result = calls();
    batching.defer();
    result
}
