//! Getting a task's output, or learning why there is none.

use crate::runtime::scheduler::{Body, Ending};
use crate::runtime::{JoinError, current};
use lapio_driver::slots::Key;
use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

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
