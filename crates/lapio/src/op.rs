//! `Op`: an operation that has already started.

use crate::engine::{Begun, Engine, Ticket};
use crate::runtime::current::{self, Runtime};
use crate::runtime::scheduler::AtDrain;
use lapio_driver::proactor::Outcome;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{fmt, io, mem};

/// An operation that has already started, and will produce an `io::Result<T>`.
///
/// It borrows nothing, so it can be stored, queued, or outlive the handle that it came from. Await
/// it, block on it with [`wait`](Op::wait), or give it a callback with
/// [`on_complete`](Op::on_complete).
///
/// # Dropping
///
/// | A dropped | Does this |
/// |---|---|
/// | receive or accept | leaves its bytes or its connection for the next one |
/// | send, write, sync or close | **still completes**, so it must not be retried |
/// | open or connect | is cancelled, and closes what it made |
/// | read or lookup | is cancelled |
#[must_use = "the operation has started, but its result is lost unless it is awaited"]
pub struct Op<T> {
    state: State<T>,
    /// Its ticket means something only to this thread's loop.
    not_send: PhantomData<*const ()>,
}

enum State<T> {
    Ready(io::Result<T>),
    Pending(Ticket, fn(Outcome) -> T),
    Returned,
}

impl<T> Op<T> {
    /// Runs `begin` on this thread's engine. `convert` gets the outcome once the engine is no
    /// longer borrowed.
    #[inline]
    pub(crate) fn start(
        begin: impl FnOnce(&mut Engine) -> io::Result<Begun>,
        convert: fn(Outcome) -> T,
    ) -> Op<T> {
        let begun = current::try_engine(|engine| {
            engine.operations += 1;
            begin(engine)
        });
        let state = match begun {
            Ok(Begun::Done(result)) => State::Ready(result.map(convert)),
            Ok(Begun::Pending(ticket)) => State::Pending(ticket, convert),
            Err(error) => State::Ready(Err(error)),
        };
        Op { state, not_send: PhantomData }
    }

    /// Blocks until the operation ends, turning this thread's loop meanwhile. It needs no set-up.
    ///
    /// ```
    /// let file = lapio::fs::File::open("Cargo.toml").wait()?;
    /// let (first, second) = (file.read_at(0, 1), file.read_at(1, 7)); // both under way
    /// assert_eq!(second.wait()?, b"package");
    /// assert_eq!(first.wait()?, b"[");
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Panics
    ///
    /// Inside a task or a callback, where it would stall the loop.
    #[track_caller]
    pub fn wait(mut self) -> io::Result<T> {
        current::assert_outside_loop("Op::wait", "use `.await` or `.on_complete(..)` instead");
        match Pin::new(&mut self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => current::with(|runtime| runtime.block_on(self)),
        }
    }

    /// Has this thread's loop call `callback` with the result: at a later turn, never in this call.
    ///
    /// When [`run`](crate::run) ends or [`drain`](crate::drain) is called, callbacks on receives,
    /// accepts and connects are dropped, like tasks. The others are waited for, and run, but a
    /// callback that they register is not. To finish a chain, use
    /// [`Proactor::run`](crate::proactor::Proactor::run).
    #[track_caller]
    pub fn on_complete(self, callback: impl FnOnce(io::Result<T>) + 'static)
    where
        T: 'static,
    {
        let at_drain = match self.state {
            State::Pending(Ticket::Receive(_) | Ticket::Connect(_) | Ticket::OpenEnded(_), _) => {
                AtDrain::Drop
            }
            _ => AtDrain::Finish,
        };
        let (task, site) = (Box::pin(async move { callback(self.await) }), Location::caller());
        current::with(|runtime| {
            runtime.expect_turn_for(site);
            runtime.scheduler.spawn(task, None, at_drain, site)
        });
    }

    #[inline]
    fn poll_on(&mut self, runtime: &Runtime, waker: &Waker) -> Poll<io::Result<T>> {
        if !runtime.has_budget() {
            runtime.wake_next_turn(waker);
            return Poll::Pending;
        }
        let result = match mem::replace(&mut self.state, State::Returned) {
            State::Ready(result) => result,
            State::Pending(ticket, convert) => {
                let Poll::Ready(result) = runtime.poll(ticket, waker) else {
                    self.state = State::Pending(ticket, convert);
                    return Poll::Pending;
                };
                result.map(convert)
            }
            State::Returned => panic!("an Op was polled after it had returned its result"),
        };
        runtime.spend_budget();
        Poll::Ready(result)
    }
}

impl<T> Future for Op<T> {
    type Output = io::Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        current::if_running(|runtime| self.poll_on(runtime, cx.waker())).unwrap_or_else(|| {
            match mem::replace(&mut self.state, State::Returned) {
                // A result that was known at the call needs no loop. It may say why none could start.
                State::Ready(result) => Poll::Ready(result),
                _ => Poll::Ready(Err(current::gone())),
            }
        })
    }
}

impl<T> futures_core::FusedFuture for Op<T> {
    fn is_terminated(&self) -> bool {
        matches!(self.state, State::Returned)
    }
}

impl<T> Unpin for Op<T> {}

impl<T> Drop for Op<T> {
    #[inline]
    fn drop(&mut self) {
        if let State::Pending(ticket, _) = self.state {
            current::tidy_up(|engine| engine.abandon(ticket));
        }
    }
}

impl<T> fmt::Debug for Op<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Op").finish_non_exhaustive()
    }
}

/// Makes the `convert` of [`Op::start`] from the one outcome that the request can have.
macro_rules! outcome {
    ($pattern:pat => $value:expr) => {
        |outcome| match outcome {
            $pattern => $value,
            _ => unreachable!("the request has one kind of outcome"),
        }
    };
}
pub(crate) use outcome;
