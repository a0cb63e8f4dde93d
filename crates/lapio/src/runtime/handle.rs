//! Reaching a loop from another thread.

use super::JoinError;
use super::scheduler::Ending;
use super::{Metrics, current};
use crate::runtime::mail::Post;
use futures_channel::oneshot;
use std::cell::Cell;
use std::panic::Location;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

/// A way to start work on one loop from any thread.
///
/// It does not keep the loop turning: work that is sent while the thread is outside
/// [`run`](crate::run) waits until the loop next turns. Dropping it does nothing.
#[derive(Clone)]
pub struct Handle {
    post: Arc<Post>,
}

impl Handle {
    /// A handle to this thread's loop.
    pub fn current() -> Handle {
        Handle { post: current::with(|runtime| runtime.scheduler.post().clone()) }
    }

    /// Has the loop call `make`, and run the future that it returns as a task. Only `make` crosses
    /// threads, so the future need not be `Send`.
    ///
    /// ```
    /// let handle = lapio::runtime::Handle::current();
    /// let sender = std::thread::spawn(move || handle.spawn(|| async { 6 * 7 }));
    /// let answer = sender.join().unwrap()?;
    /// assert_eq!(lapio::run(answer)?, 42);
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the loop's thread has exited, or 65,536 calls are already waiting for it.
    #[track_caller]
    pub fn spawn<F>(
        &self,
        make: impl FnOnce() -> F + Send + 'static,
    ) -> io::Result<RemoteJoinHandle<F::Output>>
    where
        F: Future<Output: Send> + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let boxed = move || {
            let reply = Rc::new(Reply(Cell::new(Some(sender))));
            let ending: Rc<dyn Ending> = reply.clone();
            // `make` runs as part of the task, where its panic is caught.
            (Box::pin(async move { reply.send(Ok(make().await)) }) as _, Some(ending))
        };
        self.post.spawn(Box::new(boxed), Location::caller())?;
        Ok(RemoteJoinHandle(receiver))
    }

    /// The loop's counters as of the start of its latest turn. This neither wakes the loop nor
    /// waits for it. The counters are read one by one, so they may be from different turns.
    pub fn metrics(&self) -> Metrics {
        self.post.metrics.load()
    }
}

struct Reply<T>(Cell<Option<oneshot::Sender<Result<T, JoinError>>>>);

impl<T> Reply<T> {
    fn send(&self, result: Result<T, JoinError>) {
        if let Some(sender) = self.0.take() {
            drop(sender.send(result));
        }
    }
}

impl<T> Ending for Reply<T> {
    fn fail(&self, error: JoinError) {
        self.send(Err(error));
    }
}

/// Awaits, on any thread and any runtime, to the output of [`Handle::spawn`]. Dropping it
/// lets the task run on.
#[derive(Debug)]
pub struct RemoteJoinHandle<T>(oneshot::Receiver<Result<T, JoinError>>);

impl<T> Future for RemoteJoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|sent| sent.unwrap_or(Err(JoinError::cancelled())))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
