//! Getting a task's output, or learning why there is none.

use super::scheduler::Body;
use crate::runtime::current;
use lapio_driver::slots::Key;
use std::any::Any;
use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::{error, fmt, io};

/// Awaits to a task's output. Dropping it lets the task run on.
pub struct JoinHandle<T> {
    task: Key,
    shared: Rc<Shared<T>>,
}

struct Shared<T> {
    result: Cell<Option<Result<T, JoinError>>>,
    joiner: Cell<Option<Waker>>,
    is_finished: Cell<bool>,
}

impl<T> Shared<T> {
    fn finish(&self, result: Result<T, JoinError>) {
        self.is_finished.set(true);
        if let Some(joiner) = self.joiner.take() {
            joiner.wake();
        }
        self.result.set(Some(result));
    }
}

/// The scheduler's view of a join handle, whatever the output's type.
pub(crate) trait Ending {
    fn fail(&self, error: JoinError);
}

impl<T> Ending for Shared<T> {
    fn fail(&self, error: JoinError) {
        self.finish(Err(error));
    }
}

pin_project_lite::pin_project! {
    /// Unlike an `async` block, this holds the future once rather than twice.
    struct Reporting<F: Future> {
        #[pin]
        future: F,
        shared: Rc<Shared<F::Output>>,
    }
}

impl<F: Future> Future for Reporting<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        this.shared.finish(Ok(ready!(this.future.poll(cx))));
        Poll::Ready(())
    }
}

impl<T> JoinHandle<T> {
    pub(super) fn new(
        future: impl Future<Output = T> + 'static,
        spawn: impl FnOnce(Body, Rc<dyn Ending>) -> Key,
    ) -> JoinHandle<T>
    where
        T: 'static,
    {
        let (result, joiner, is_finished) = Default::default();
        let shared = Rc::new(Shared { result, joiner, is_finished });
        let task = spawn(Box::pin(Reporting { future, shared: shared.clone() }), shared.clone());
        JoinHandle { task, shared }
    }

    /// Has the task dropped rather than polled again, unless it has finished. As with any drop,
    /// its sends and writes still complete, and what it had not received stays in its streams.
    pub fn abort(&self) {
        current::if_running(|runtime| runtime.scheduler.abort(self.task));
    }

    /// Whether the task has returned, panicked or been dropped.
    pub fn is_finished(&self) -> bool {
        self.shared.is_finished.get()
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.is_finished() {
            self.shared.joiner.set(Some(cx.waker().clone()));
            current::if_running(|runtime| runtime.expect_turn(cx.waker()));
            return Poll::Pending;
        }
        Poll::Ready(self.shared.result.take().expect("a JoinHandle returns its result once"))
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("is_finished", &self.is_finished()).finish()
    }
}

/// Why a task has no output: it panicked, or it was dropped unfinished.
pub struct JoinError {
    /// The lock only makes the error `Sync`.
    panic: Option<Box<Mutex<Box<dyn Any + Send>>>>,
}

impl JoinError {
    pub(crate) fn cancelled() -> JoinError {
        JoinError { panic: None }
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> JoinError {
        JoinError { panic: Some(Box::new(Mutex::new(payload))) }
    }

    /// Whether the task, or one of its destructors, panicked.
    pub fn is_panic(&self) -> bool {
        self.panic.is_some()
    }

    /// Whether the task was aborted, or dropped when the loop was drained.
    pub fn is_cancelled(&self) -> bool {
        self.panic.is_none()
    }

    /// What the task panicked with, for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    ///
    /// If it did not panic.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        let payload = self.panic.expect("the task was cancelled: check `is_panic` first");
        payload.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(payload) = &self.panic else { return f.write_str("the task was cancelled") };
        let payload = payload.lock().unwrap_or_else(PoisonError::into_inner);
        let literal = payload.downcast_ref::<&str>().copied();
        match literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str)) {
            Some(message) => write!(f, "the task panicked: {message}"),
            None => f.write_str("the task panicked"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl error::Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> io::Error {
        io::Error::other(error)
    }
}
