//! `Op`: an operation that has already started.

use crate::Buf;
use crate::engine::{Begun, Engine, Sent, Ticket, Want};
use crate::runtime::current::{self, Runtime};
use crate::runtime::scheduler::AtDrain;
use lapio_driver::proactor::Outcome;
use lapio_driver::slots::Key;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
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
    /// Many short receives can be served from one read, so they skip the large `Outcome`.
    Receiving(Key, fn(Key, &Waker) -> Poll<io::Result<T>>),
    Returned,
}

impl<T> Op<T> {
    /// Runs `begin` on this thread's engine. `convert` gets the outcome once the engine is no
    /// longer borrowed.
    #[inline(always)]
    pub(crate) fn start(
        begin: impl FnOnce(&mut Engine) -> io::Result<Begun>,
        convert: fn(Outcome) -> T,
    ) -> Op<T> {
        // An outcome is large, and would be copied at each step on its way out of the engine.
        let mut outcome = None;
        let ticket = current::try_engine(|engine| {
            engine.operations += 1;
            match begin(engine)? {
                Begun::Pending(ticket) => return Ok(Some(ticket)),
                Begun::Done(Ok(Outcome::Done)) => {}
                Begun::Done(result) => outcome = Some(result?),
            }
            Ok(None)
        });
        let state = match (ticket, outcome) {
            (Ok(Some(ticket)), _) => State::Pending(ticket, convert),
            (Ok(None), None) => State::Ready(Ok(convert(Outcome::Done))),
            (Ok(None), Some(outcome)) => State::Ready(Ok(convert(outcome))),
            (Err(error), _) => State::Ready(Err(error)),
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
    pub fn wait(self) -> io::Result<T> {
        current::assert_outside_loop("Op::wait", "use `.await` or `.on_complete(..)` instead");
        block_on(self)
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
        let at_drain = match self.ticket() {
            Some(Ticket::Receive(_) | Ticket::Connect(_) | Ticket::OpenEnded(_)) => AtDrain::Drop,
            _ => AtDrain::Finish,
        };
        let (task, site) = (Box::pin(async move { callback(self.await) }), Location::caller());
        current::with(|runtime| {
            runtime.expect_turn_for(site);
            runtime.scheduler.spawn(task, None, at_drain, site)
        });
    }

    #[inline]
    fn ticket(&self) -> Option<Ticket> {
        match self.state {
            State::Pending(ticket, _) => Some(ticket),
            State::Receiving(receiver, _) => Some(Ticket::Receive(receiver)),
            State::Ready(_) | State::Returned => None,
        }
    }
}

impl Op<Buf> {
    /// Starts a receive of a stream's bytes.
    #[inline(always)]
    pub(crate) fn receive(stream: Key, mut want: Want) -> Op<Buf> {
        let state = match add_receiver(stream, &mut want) {
            Ok(receiver) => State::Receiving(receiver, poll_bytes),
            Err(error) => State::Ready(Err(error)),
        };
        Op { state, not_send: PhantomData }
    }
}

impl Op<()> {
    /// Starts a send on a stream.
    #[inline(always)]
    pub(crate) fn send(stream: Key, mut data: Buf) -> Op<()> {
        let state = match begin_send(stream, &mut data) {
            Ok(Some(waiter)) => State::Pending(Ticket::Work(waiter), drop),
            done => State::Ready(done.map(drop)),
        };
        Op { state, not_send: PhantomData }
    }
}

#[inline(never)]
fn begin_send(stream: Key, data: &mut Buf) -> Sent {
    let begin = |runtime: &Runtime| {
        runtime.engine(|engine| {
            engine.operations += 1;
            let sent = if engine.may_coalesce(stream, data.len()) && runtime.is_in_task() {
                engine.coalesce(stream, data);
                Ok(None)
            } else {
                engine.begin_send(stream, data)
            };
            // Dropped here, a panic of its owner is caught, as it would be had the send been queued.
            *data = Buf::new();
            sent
        })
    };
    current::if_running(begin).unwrap_or_else(|| Err(current::gone()))
}

#[inline(never)]
fn add_receiver(stream: Key, want: &mut Want) -> io::Result<Key> {
    let add = |engine: &mut Engine| {
        engine.operations += 1;
        engine.add_receiver(stream, want)
    };
    current::if_running(|runtime| runtime.engine(add)).unwrap_or_else(|| Err(current::gone()))
}

fn poll_bytes(receiver: Key, waker: &Waker) -> Poll<io::Result<Buf>> {
    let mut buffered = Poll::Pending;
    current::if_running(|runtime| {
        if runtime.has_budget() {
            runtime.engine(|engine| engine.receive_buffered(receiver, &mut buffered));
        }
        if buffered.is_ready() {
            runtime.spend_budget();
        }
    });
    if buffered.is_pending() {
        let convert = outcome!(Outcome::Data(data) => data);
        buffered = poll_ticket(Ticket::Receive(receiver), waker, convert);
    }
    buffered
}

#[inline(never)]
fn poll_ticket<T>(
    ticket: Ticket,
    waker: &Waker,
    convert: impl FnOnce(Outcome) -> T,
) -> Poll<io::Result<T>> {
    let poll = |runtime: &Runtime| {
        ready!(poll_budget(runtime, waker));
        let result = ready!(runtime.poll(ticket, waker));
        runtime.spend_budget();
        Poll::Ready(result.map(convert))
    };
    current::if_running(poll).unwrap_or_else(|| Poll::Ready(Err(current::gone())))
}

/// Makes a task yield whose operations keep completing at once.
#[inline]
fn poll_budget(runtime: &Runtime, waker: &Waker) -> Poll<()> {
    if runtime.has_budget() {
        return Poll::Ready(());
    }
    runtime.wake_next_turn(waker);
    Poll::Pending
}

/// Turns the loop until `future` is done, or not at all if it is done at once.
#[inline]
#[track_caller]
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => current::with(|runtime| runtime.block_on(future)),
    }
}

impl<T> Future for Op<T> {
    type Output = io::Result<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let result = match self.state {
            State::Pending(ticket, convert) => ready!(poll_ticket(ticket, cx.waker(), convert)),
            State::Receiving(receiver, poll) => ready!(poll(receiver, cx.waker())),
            State::Ready(_) => {
                // A result that was known at the call needs no loop. It may say why none could start.
                let spend = |it: &Runtime| poll_budget(it, cx.waker()).map(|()| it.spend_budget());
                ready!(current::if_running(spend).unwrap_or(Poll::Ready(())));
                let State::Ready(result) = mem::replace(&mut self.state, State::Returned) else {
                    unreachable!()
                };
                return Poll::Ready(result);
            }
            State::Returned => panic!("an Op was polled after it had returned its result"),
        };
        self.state = State::Returned;
        Poll::Ready(result)
    }
}

impl<T> futures_core::FusedFuture for Op<T> {
    fn is_terminated(&self) -> bool {
        matches!(self.state, State::Returned)
    }
}

impl<T> Unpin for Op<T> {}

impl<T> Drop for Op<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket() {
            abandon(ticket);
        }
    }
}

#[inline(never)]
fn abandon(ticket: Ticket) {
    current::tidy_up(|engine| engine.abandon(ticket));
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
