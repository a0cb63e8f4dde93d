//! hyper's executor, timer and I/O traits.

use super::Io;
use super::home::Home;
use crate::time::{self, Countdown};
use futures_channel::oneshot;
use hyper::rt::{self, ReadBufCursor};
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::sync::{LazyLock, mpsc};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

/// Runs hyper's background tasks on one loop, whichever thread asks. A task that the loop cannot
/// take, as for [`Handle::spawn`](crate::runtime::Handle::spawn), is dropped with a warning.
#[derive(Clone)]
pub struct Executor(Home);

impl Executor {
    /// An executor for this thread's loop.
    pub fn current() -> Executor {
        Executor(Home::current())
    }
}

impl<F: Future + Send + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        if self.0.if_here(|_| ()).is_some() {
            return drop(crate::spawn(future));
        }
        let task = async { drop(future.await) };
        if let Err(error) = self.0.0.spawn(Box::new(|| (Box::pin(task), None)), Location::caller())
        {
            tracing::warn!("cannot run a task of hyper's: {error}");
        }
    }
}

/// An [`Executor`] for services that are not `Send`. It stays on its thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalExecutor(PhantomData<*const ()>);

impl<F: Future + 'static> rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        crate::spawn(future);
    }
}

/// Gives hyper the timers of one loop, whichever thread asks.
#[derive(Clone)]
pub struct Timer(Home);

impl Timer {
    /// A timer for this thread's loop.
    pub fn current() -> Timer {
        Timer(Home::current())
    }
}

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        self.sleep_until(time::saturating_add(self.now(), duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        let state = State::Local(Countdown::new(deadline));
        Box::pin(Sleep { home: self.0.clone(), deadline, state })
    }

    fn now(&self) -> Instant {
        // Asking lapio on another thread would start a loop there.
        self.0.if_here(|_| time::now()).unwrap_or_else(Instant::now)
    }
}

struct Sleep {
    home: Home,
    deadline: Instant,
    state: State,
}

enum State {
    Local(Countdown),
    Relayed(oneshot::Receiver<()>),
    Ended,
}

impl rt::Sleep for Sleep {}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Sleep { home, deadline, state } = self.get_mut();
        if let State::Local(countdown) = state
            && let Some(poll) = home.if_here(|_| countdown.poll(cx))
        {
            return poll;
        }
        let mut receiver = match mem::replace(state, State::Ended) {
            State::Local(countdown) => home.relay(|| countdown.into_sleep()),
            State::Relayed(receiver) => receiver,
            State::Ended => return Poll::Ready(()),
        };
        loop {
            match Pin::new(&mut receiver).poll(cx) {
                Poll::Ready(Ok(())) => return Poll::Ready(()),
                Poll::Ready(Err(_stopped)) => {
                    let deadline = *deadline;
                    receiver = spare_loop().relay(move || time::sleep_until(deadline));
                }
                Poll::Pending => break,
            }
        }
        *state = State::Relayed(receiver);
        Poll::Pending
    }
}

/// A loop that never stops, for the sleeps whose own loop has.
fn spare_loop() -> &'static Home {
    static SPARE: LazyLock<Home> = LazyLock::new(|| {
        let (sender, home) = mpsc::channel();
        thread::spawn(move || {
            drop(sender.send(Home::current()));
            crate::run(std::future::pending::<()>());
        });
        home.recv().expect("a loop can start, since one has before")
    });
    &SPARE
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let State::Local(mut countdown) = mem::replace(&mut self.state, State::Ended)
            && countdown.timer.is_some()
        {
            self.home.tidy_up(false, move || countdown.cancel());
        }
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").finish_non_exhaustive()
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

impl rt::Read for Io {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll_read_with(cx, buf.remaining(), |data| buf.put_slice(data)).map_ok(drop)
    }
}

impl rt::Write for Io {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(cx, &[IoSlice::new(buf)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(cx, bufs)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_sent(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_shut(cx)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }
}
