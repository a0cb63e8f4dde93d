//! Threads that compute for loops.

use crate::Buf;
use crate::net::TcpStream;
use crate::runtime::{Backend, current};
use crate::task::JoinError;
use async_channel::{Receiver, Sender};
use futures_channel::oneshot;
use futures_lite::future;
use lapio_driver::threads::{self, Lane};
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, thread};

/// Requests of one connection that may be read ahead of its replies, so that a client that never
/// reads holds only so much of the queue.
const READ_AHEAD: usize = 16;

/// Holds one `()` for each job that has not begun.
type Waiting = (Sender<()>, Receiver<()>);

/// A fixed number of threads behind a bounded queue: the loop reads, a worker computes, and the
/// loop writes.
///
/// They are a share of the process's one pool, which has 512 at most, and which starts a thread when
/// there is work for it. Clones have the same share, and may be used on any loop. What is queued
/// is finished even when the last is dropped.
///
/// ```
/// # use lapio::{net::TcpStream, server::Workers};
/// async fn shout(workers: &Workers, stream: &TcpStream) -> std::io::Result<()> {
///     let next_line = async || Ok(stream.recv_until("\n", 1024).await.ok());
///     workers.answer(stream, next_line, |line| line.to_ascii_uppercase()).await
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Workers {
    lane: Lane,
    waiting: Arc<Waiting>,
}

impl Workers {
    /// Sets aside `threads` threads, for which `queue` jobs may wait. Neither may be zero.
    pub fn new(threads: usize, queue: usize) -> io::Result<Workers> {
        if threads == 0 || queue == 0 {
            let message = "workers need at least one thread, and a queue of at least one job";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let backend = current::if_running(|runtime| runtime.engine(|e| e.proactor.kind()));
        if backend == Some(Backend::Sim) {
            let message = "the simulator cannot control worker threads: use `spawn_blocking`";
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Workers { lane: Lane::own(threads), waiting: Arc::new(async_channel::bounded(queue)) })
    }

    /// Queues `work`, waiting for room if need be. That wait is the back-pressure.
    pub async fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Computation<T> {
        self.waiting.0.send(()).await.expect("`self` has the receiver");
        self.start(work)
    }

    /// Queues `work`, or fails at once with `QuotaExceeded` if the queue is full.
    pub fn try_submit<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Computation<T>> {
        let full = |_| io::Error::new(ErrorKind::QuotaExceeded, "the workers' queue is full");
        self.waiting.0.try_send(()).map(|()| self.start(work)).map_err(full)
    }

    /// Hands over `work`, whose place in the queue has been taken.
    fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Computation<T> {
        let ((sender, receiver), place) = (oneshot::channel(), Place(self.waiting.clone()));
        let job = move || {
            drop(place);
            if !sender.is_canceled() {
                drop(sender.send(panic::catch_unwind(AssertUnwindSafe(work))));
            }
        };
        // The job catches its own panic. This is for its destructors'.
        threads::run_detached(self.lane, || drop(panic::catch_unwind(AssertUnwindSafe(job))));
        Computation(AssertUnwindSafe(receiver))
    }

    /// Answers requests until `next_request` gives `None`. Up to 16 are computed at once, and their
    /// replies are sent in the order of the requests.
    ///
    /// If `next_request` fails, the requests before it are still answered. If `compute` panics or a
    /// send fails, no later one is.
    pub async fn answer<Request, Reply>(
        &self,
        stream: &TcpStream,
        mut next_request: impl AsyncFnMut() -> io::Result<Option<Request>>,
        compute: impl Fn(Request) -> Reply + Send + Sync + 'static,
    ) -> io::Result<()>
    where
        Request: Send + 'static,
        Reply: Into<Buf> + Send + 'static,
    {
        let compute = Arc::new(compute);
        // The writer holds one, and the reader one more.
        let (to_writer, in_order) = async_channel::bounded(READ_AHEAD - 2);
        let read = async move {
            while let Some(request) = next_request().await.transpose() {
                let (compute, failed) = (compute.clone(), request.is_err());
                let reply = match request {
                    Ok(request) => Ok(self.submit(move || compute(request)).await),
                    Err(error) => Err(error),
                };
                if to_writer.send(reply).await.is_err() || failed {
                    break;
                }
            }
            Ok(())
        };
        let write = async {
            while let Ok(reply) = in_order.recv().await {
                stream.send(reply?.await?).await?;
            }
            Ok(())
        };
        future::try_zip(read, write).await.map(drop)
    }
}

/// A job's place in the queue, given back on drop.
struct Place(Arc<Waiting>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.1.try_recv().expect("it was taken");
    }
}

/// Work given to [`Workers`]. It awaits to the result, or to the panic.
///
/// Dropping it skips the work if that has not begun.
#[must_use = "dropping a computation skips its work"]
pub struct Computation<T>(AssertUnwindSafe<oneshot::Receiver<thread::Result<T>>>);

impl<T> Future for Computation<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = std::task::ready!(Pin::new(&mut self.0.0).poll(cx));
        // The job was dropped only if not one thread could be started.
        Poll::Ready(
            result.map_or(Err(JoinError::cancelled()), |ran| ran.map_err(JoinError::panicked)),
        )
    }
}

impl<T> fmt::Debug for Computation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Computation").finish_non_exhaustive()
    }
}
