//! The Proactor pattern: start an operation, and have a completion handler called with its result.
//!
//! Every operation of [`net`](crate::net) and [`fs`](crate::fs) takes a handler through
//! [`Op::on_complete`](crate::Op::on_complete), and the forms that take a
//! [`BufMut`](crate::BufMut) work on your own buffer and give it back. This module turns the loop.
//! It is the loop that [`run`](crate::run) turns, with the same promises, so the styles can be mixed.
//!
//! ```
//! use lapio::{BufMut, fs::File, proactor::Proactor};
//!
//! let proactor = Proactor::new()?;
//! File::open("Cargo.toml").on_complete(|file| {
//!     file.unwrap().read_into_at(0, BufMut::with_capacity(9)).on_complete(|buffer| {
//!         assert_eq!(&buffer.unwrap()[..], b"[package]");
//!     });
//! });
//! proactor.run(); // until no handler is left
//! # std::io::Result::Ok(())
//! ```

use crate::runtime::{current, sim_hooks};
use crate::task::{self, JoinHandle};
use lapio_driver::proactor::{LoopDescriptor, Trigger};
use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::time::Duration;

/// Completions that may be waiting at one port.
const PORT_QUEUE: usize = 4096;
/// Completions that a port handles before I/O gets a turn.
const PORT_BURST: usize = 128;

/// This thread's loop, for programs with no futures.
///
/// Clones share the request to [`stop`](Self::stop). Dropping it does nothing: the loop is the
/// thread's.
#[derive(Clone, Debug)]
pub struct Proactor {
    stopping: Rc<Cell<bool>>,
}

impl Proactor {
    /// Starts this thread's loop, unless it has started.
    pub fn new() -> io::Result<Proactor> {
        current::try_engine(|_| Ok(()))?;
        current::with(|runtime| runtime.hang_detector.is_turned_by_hand.set(true));
        Ok(Proactor { stopping: Rc::default() })
    }

    /// One turn: waits at most `timeout` for completions, and calls their handlers. It may return
    /// sooner, having called none.
    ///
    /// # Panics
    ///
    /// Inside a handler or a task.
    #[track_caller]
    pub fn handle_events(&self, timeout: Option<Duration>) {
        current::assert_outside_loop("Proactor::handle_events", "return, and the loop goes on");
        let _unbatched = current::Batching::set(false);
        assert!(!sim_hooks::is_in_main(), "a `Proactor` cannot be simulated: use `lapio::run`");
        current::with(|runtime| runtime.drive_once(timeout, None));
    }

    /// For driving this loop from another event loop, such as a GUI's: a descriptor that becomes
    /// readable when there are events to handle. On Windows it is a handle that becomes signalled.
    ///
    /// The other loop watches it, level-triggered, and never reads it. It asks for the
    /// [`timeout`](Self::timeout) before each wait, and afterwards calls
    /// `handle_events(Some(Duration::ZERO))`. `examples/foreign_loop.rs` does so.
    ///
    /// `poll` and `select` have no descriptor, so this moves their loops to `epoll` or `kqueue`. In the
    /// simulator it fails.
    pub fn descriptor(&self) -> io::Result<LoopDescriptor> {
        current::try_engine(|engine| engine.proactor.descriptor())
    }

    /// How long another event loop may wait for the [`descriptor`](Self::descriptor). `None` is no
    /// limit.
    ///
    /// It must be the last call to lapio before each such wait: it is what hands queued operations to
    /// the kernel, and has the descriptor report them.
    pub fn timeout(&self) -> Option<Duration> {
        current::with(|runtime| runtime.prepare_to_sleep(Trigger::Level))
    }

    /// Handles events until no handler is waiting or [`stop`](Self::stop) is called, and then
    /// [drains](crate::drain) the loop.
    ///
    /// # Panics
    ///
    /// Inside a handler or a task.
    #[track_caller]
    pub fn run(&self) {
        current::assert_outside_loop("Proactor::run", "return, and the loop goes on");
        while !self.stopping.take() && current::with(|runtime| runtime.scheduler.task_count()) > 0 {
            self.handle_events(None);
        }
        crate::drain();
    }

    /// Makes [`run`](Self::run) return at the end of this turn.
    pub fn stop(&self) {
        self.stopping.set(true);
    }

    /// Calls `handler` once `delay` has passed, unless the result is
    /// [aborted](JoinHandle::abort) first. Dropping the result does not cancel it.
    #[track_caller]
    pub fn after(&self, delay: Duration, handler: impl FnOnce() + 'static) -> JoinHandle<()> {
        let sleep = crate::time::sleep(delay);
        task::spawn(async {
            sleep.await;
            handler();
        })
    }

    /// Makes a port through which any thread can have `handler` called on this one, as with
    /// Windows' `PostQueuedCompletionStatus`. The handler counts as waiting until every clone of
    /// the port is dropped.
    ///
    /// ```
    /// let proactor = lapio::proactor::Proactor::new()?;
    /// let port = proactor.completion_port(|sum: u64| assert_eq!(sum, 5050));
    /// std::thread::spawn(move || port.post((1..=100).sum()));
    /// proactor.run();
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn completion_port<T: 'static>(
        &self,
        mut handler: impl FnMut(T) + 'static,
    ) -> CompletionPort<T> {
        let (queue, posted) = async_channel::bounded(PORT_QUEUE);
        task::spawn(async move {
            loop {
                for _ in 0..PORT_BURST {
                    let Ok(completion) = posted.recv().await else { return };
                    // The panic hook reports it, and later completions are still handled.
                    drop(panic::catch_unwind(AssertUnwindSafe(|| handler(completion))));
                }
                task::yield_now().await;
            }
        });
        CompletionPort { queue }
    }
}

/// Posts completions to a handler on a [`Proactor`]'s thread. It may be cloned and sent.
#[derive(Debug)]
pub struct CompletionPort<T> {
    queue: async_channel::Sender<T>,
}

impl<T> CompletionPort<T> {
    /// Has the handler called with `completion`, after those posted before it. It never waits.
    ///
    /// # Errors
    ///
    /// The completion comes back in the error if 4,096 are waiting, or if the loop has been drained.
    pub fn post(&self, completion: T) -> Result<(), PostError<T>> {
        self.queue.try_send(completion).map_err(|refusal| PostError {
            is_full: refusal.is_full(),
            completion: refusal.into_inner(),
        })
    }
}

impl<T> Clone for CompletionPort<T> {
    fn clone(&self) -> Self {
        CompletionPort { queue: self.queue.clone() }
    }
}

/// A completion that could not be posted.
pub struct PostError<T> {
    completion: T,
    is_full: bool,
}

impl<T> PostError<T> {
    /// Whether the port's queue was full, which passes. Otherwise the handler is gone.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// The completion.
    pub fn into_inner(self) -> T {
        self.completion
    }
}

impl<T> std::fmt::Display for PostError<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.is_full {
            true => write!(f, "{PORT_QUEUE} completions are already waiting at the port"),
            false => f.write_str("the port's handler is gone: its loop was drained or has ended"),
        }
    }
}

impl<T> std::fmt::Debug for PostError<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PostError({self})")
    }
}

impl<T> std::error::Error for PostError<T> {}

impl<T> From<PostError<T>> for io::Error {
    fn from(error: PostError<T>) -> io::Error {
        let kind = if error.is_full { ErrorKind::QuotaExceeded } else { ErrorKind::NotConnected };
        io::Error::new(kind, error.to_string())
    }
}
