//! Blocking calls on the thread pool, as futures that any executor can poll.

use super::exit::ExitDelay;
use super::tether::Tether;
use super::unflushed;
use super::writes::Writes;
use futures_channel::oneshot;
use lapio_driver::os::std_file::{self, device_of};
use lapio_driver::threads::{self, Lane};
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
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
pub(super) struct Call<T> {
    reply: oneshot::Receiver<io::Result<T>>,
    /// A query that nobody waits for holds up no runtime.
    _tether: Tether,
}

struct Job<T, F> {
    work: F,
    reply: oneshot::Sender<io::Result<T>>,
    /// `Some` for a change.
    exit_delay: Option<ExitDelay>,
    _tether: Tether,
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
    let ((reply, mut call), _tether) = (Call::channel(), Tether::new());
    let exit_delay = (effect == Effect::Change).then(ExitDelay::new);
    if effect == Effect::Query {
        call._tether = _tether.clone();
    }
    (Box::new(Job { work, reply, exit_delay, _tether }), call)
}

pub(super) fn start<T: Send + 'static>(
    effect: Effect,
    lane: Lane,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Call<T> {
    after(&[], effect, lane, work)
}

/// Starts `work` once the writes that `earlier` have now are done.
pub(super) fn after<T: Send + 'static>(
    earlier: &[Arc<Writes>],
    effect: Effect,
    lane: Lane,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Call<T> {
    let (job, call) = job(effect, work);
    unflushed::after(earlier, move || _ = threads::run(lane, job));
    call
}

/// Runs `job` after the unflushed writes to the files that `paths` lead to. Only a pool thread can
/// tell which those are.
fn run_after_writes(lane: Lane, paths: &[&Path], job: Box<dyn threads::Job>) {
    if unflushed::are_none() {
        threads::run(lane, job);
        return;
    }
    let paths: Vec<PathBuf> = paths.iter().map(PathBuf::from).collect();
    threads::run_detached(lane, move || {
        let writes_to = |path: &PathBuf| unflushed::writes_to(std_file::id_of(path));
        match &paths.iter().flat_map(writes_to).collect::<Vec<_>>()[..] {
            [] => job.run(),
            earlier => unflushed::after(earlier, move || _ = threads::run(lane, job)),
        }
    });
}

/// Starts `work` in a `lane` of the device that `path` is on, after the unflushed writes to it.
pub(super) fn on_path<T: Send + 'static>(
    effect: Effect,
    lane: fn(u64) -> Lane,
    path: &Path,
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> Call<T> {
    let owned = path.to_owned();
    let (job, call) = job(effect, || work(owned));
    run_after_writes(lane(device_of(path)), &[path], job);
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
    run_after_writes(lane, &paths, job);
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
    let (looked_at, opened) = (path.to_owned(), path.to_owned());
    let (job, call) = job(effect, || work(opened));
    let look = move || match std_file::is_stream(&looked_at) {
        true => _ = threads::run(Lane::Stream, job),
        false => threads::Job::run(job),
    };
    run_after_writes(lane(device_of(path)), &[path], Box::new(look));
    call
}

impl<T> Call<T> {
    pub fn channel() -> (oneshot::Sender<io::Result<T>>, Call<T>) {
        let (sender, reply) = oneshot::channel();
        (sender, Call { reply, _tether: Tether::default() })
    }
}

impl<T> Future for Call<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let no_thread = |_| Err(io::Error::other("cannot start a thread for a file operation"));
        Pin::new(&mut self.reply).poll(cx).map(|reply| reply.unwrap_or_else(no_thread))
    }
}
