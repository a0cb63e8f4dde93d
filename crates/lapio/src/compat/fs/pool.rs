//! Blocking calls on the thread pool, as futures that any executor can poll.

use super::exit::ExitDelay;
use super::unflushed;
use futures_channel::oneshot;
use lapio_driver::os::std_file::{self, device_of};
use lapio_driver::threads::{self, Lane};
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

/// What a call is for, which decides what dropping its future does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// It is skipped if it has not begun.
    Query,
    /// It is made all the same, even if `main` returns meanwhile.
    Change,
}

/// A call that has been given to the pool.
#[derive(Debug)]
pub(super) struct Call<T>(oneshot::Receiver<io::Result<T>>);

struct Job<T, F> {
    work: F,
    reply: oneshot::Sender<io::Result<T>>,
    /// `Some` for a change.
    exit_delay: Option<ExitDelay>,
}

impl<T: Send, F: FnOnce() -> io::Result<T> + Send> threads::Job for Job<T, F> {
    fn run(self: Box<Self>) {
        if self.exit_delay.is_some() || !self.reply.is_canceled() {
            // `work` lets go of its file before the caller can go on to close it.
            let result = (self.work)();
            drop(self.reply.send(result));
        }
    }

    fn fail(self: Box<Self>, error: io::Error) {
        drop(self.reply.send(Err(error)));
    }
}

fn job<T, F>(effect: Effect, work: F) -> (Box<Job<T, F>>, Call<T>) {
    let (reply, call) = Call::channel();
    let exit_delay = (effect == Effect::Change).then(ExitDelay::new);
    (Box::new(Job { work, reply, exit_delay }), call)
}

pub(super) fn start<T: Send + 'static>(
    effect: Effect,
    lane: Lane,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Call<T> {
    let (job, call) = job(effect, work);
    threads::run(lane, job);
    call
}

/// Starts `work` in a `lane` of the device that `path` is on, after the unflushed writes to it.
pub(super) fn on_path<T: Send + 'static>(
    effect: Effect,
    lane: fn(u64) -> Lane,
    path: &Path,
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> Call<T> {
    let (lane, owned) = (lane(device_of(path)), path.to_owned());
    let (job, call) = job(effect, || work(owned));
    unflushed::after(&[path], move || _ = threads::run(lane, job));
    call
}

/// As `on_path`, for a change that involves two.
pub(super) fn on_paths<T: Send + 'static>(
    lane: Lane,
    paths: [&Path; 2],
    work: fn(PathBuf, PathBuf) -> io::Result<T>,
) -> Call<T> {
    let [first, second] = paths.map(Path::to_owned);
    let (job, call) = job(Effect::Change, move || work(first, second));
    unflushed::after(&paths, move || _ = threads::run(lane, job));
    call
}

/// As `on_path`, for work that opens it. If it turns out to be a pipe, whose other end may never
/// come, the work moves out of the disk's lane.
pub(super) fn opening<T: Send + 'static>(
    effect: Effect,
    lane: fn(u64) -> Lane,
    path: &Path,
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> Call<T> {
    let (lane, looked_at, opened) = (lane(device_of(path)), path.to_owned(), path.to_owned());
    let (job, call) = job(effect, || work(opened));
    let look = move || match std_file::is_stream(&looked_at) {
        true => _ = threads::run(Lane::Stream, job),
        false => threads::Job::run(job),
    };
    unflushed::after(&[path], move || threads::run_detached(lane, look));
    call
}

impl<T> Call<T> {
    pub fn channel() -> (oneshot::Sender<io::Result<T>>, Call<T>) {
        let (reply, call) = oneshot::channel();
        (reply, Call(call))
    }
}

impl<T> Future for Call<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let no_thread = |_| Err(io::Error::other("cannot start a thread for a file operation"));
        Pin::new(&mut self.0).poll(cx).map(|reply| reply.unwrap_or_else(no_thread))
    }
}
