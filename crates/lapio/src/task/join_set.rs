//! `JoinSet`.

use super::{JoinError, JoinHandle};
use lapio_driver::slots::{Key, Slots};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::{fmt, panic};

/// Tasks whose outputs are taken in the order that they finish. Dropping it aborts them.
///
/// ```
/// let total = lapio::run(async {
///     let mut squares = lapio::task::JoinSet::new();
///     for number in 1..=3 {
///         squares.spawn(async move { number * number });
///     }
///     let mut total = 0;
///     while let Some(square) = squares.join_next().await {
///         total += square?;
///     }
///     std::io::Result::Ok(total)
/// })?;
/// assert_eq!(total, 14);
/// # std::io::Result::Ok(())
/// ```
pub struct JoinSet<T> {
    tasks: Slots<JoinHandle<T>>,
    finished: Arc<Finished>,
}

/// The lock is only there because a waker must be `Send`.
#[derive(Default)]
struct Finished(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Key>,
    joiner: Option<Waker>,
}

impl Finished {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Woken when its task finishes, so that joining never has to look at those that have not.
struct Member {
    task: Key,
    finished: Arc<Finished>,
}

impl Wake for Member {
    fn wake(self: Arc<Self>) {
        let mut queue = self.finished.lock();
        queue.tasks.push_back(self.task);
        let joiner = queue.joiner.take();
        drop(queue);
        if let Some(joiner) = joiner {
            joiner.wake();
        }
    }
}

impl<T> JoinSet<T> {
    /// An empty set.
    pub fn new() -> JoinSet<T> {
        JoinSet { tasks: Slots::default(), finished: Arc::default() }
    }

    /// How many tasks have yet to be joined, finished or not.
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Whether every task has been joined.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// [Spawns](super::spawn) a task into the set.
    #[track_caller]
    pub fn spawn(&mut self, future: impl Future<Output = T> + 'static) {
        self.insert(super::spawn(future));
    }

    /// [Starts blocking work](super::spawn_blocking) as a task in the set.
    #[track_caller]
    pub fn spawn_blocking(&mut self, work: impl FnOnce() -> T + Send + 'static)
    where
        T: Send + 'static,
    {
        self.insert(super::spawn_blocking(work));
    }

    /// Adds a task that was spawned some other way, such as with a priority.
    pub fn insert(&mut self, handle: JoinHandle<T>) {
        let task = self.tasks.insert(handle);
        let waker = Waker::from(Arc::new(Member { task, finished: self.finished.clone() }));
        let handle = &mut self.tasks[task];
        match handle.is_finished() {
            true => waker.wake(),
            false => drop(Pin::new(handle).poll(&mut Context::from_waker(&waker))),
        }
    }

    /// The output of the next task to finish, or `None` if the set is empty. Dropping the future
    /// loses no output.
    pub async fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        std::future::poll_fn(|cx| self.poll_join_next(cx)).await
    }

    /// The output of a task that has already finished.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        let task = self.finished.lock().tasks.pop_front()?;
        let mut handle = self.tasks.remove(task).expect("a task finishes once");
        match Pin::new(&mut handle).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => unreachable!("it has finished"),
        }
    }

    /// As [`join_next`](Self::join_next), for a future or a stream of one's own.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        let result = self.try_join_next();
        if result.is_some() || self.is_empty() {
            return Poll::Ready(result);
        }
        self.finished.lock().joiner = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Every task's output, in the order that they finish.
    ///
    /// # Panics
    ///
    /// If a task panics or is aborted. The others are then aborted.
    pub async fn join_all(mut self) -> Vec<T> {
        let mut outputs = Vec::with_capacity(self.len());
        while let Some(result) = self.join_next().await {
            match result {
                Ok(output) => outputs.push(output),
                Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
                Err(error) => panic!("{error}"),
            }
        }
        outputs
    }

    /// [Aborts](JoinHandle::abort) every task. They stay in the set until they are joined.
    pub fn abort_all(&mut self) {
        self.tasks.iter().for_each(|(_, handle)| handle.abort());
    }

    /// Aborts every task, and waits until all have been dropped.
    pub async fn shutdown(&mut self) {
        self.abort_all();
        while self.join_next().await.is_some() {}
    }

    /// Empties the set, and lets its tasks run on.
    pub fn detach_all(&mut self) {
        (self.tasks, self.finished) = Default::default();
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> JoinSet<T> {
        JoinSet::new()
    }
}

impl<F: Future + 'static> FromIterator<F> for JoinSet<F::Output> {
    #[track_caller]
    fn from_iter<I: IntoIterator<Item = F>>(futures: I) -> Self {
        let mut set = JoinSet::new();
        for future in futures {
            set.spawn(future);
        }
        set
    }
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        self.abort_all();
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinSet").field("len", &self.len()).finish()
    }
}
