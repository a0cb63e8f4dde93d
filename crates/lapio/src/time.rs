//! Clocks and timers.
//!
//! A timer never fires early. One that is due within 1 ms of the last to fire may wait for later
//! ones, so that one wake-up serves them all: for at most 1 ms and an eighth of its duration. A
//! timer of 1 ms or less never waits, nor does any in the simulator.

pub(crate) use crate::engine::saturating_add;

use crate::engine::Alarm;
use crate::runtime::current;
use lapio_driver::slots::Key;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};
use std::{error, fmt, io};

/// The loop's monotonic clock, which its timers go by.
#[inline]
pub fn now() -> Instant {
    current::engine(|engine| engine.proactor.now())
}

/// The loop's calendar clock.
#[inline]
pub fn system_time() -> SystemTime {
    current::engine(|engine| engine.proactor.system_time())
}

/// Waits for `duration`, counted from this call.
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(saturating_add(now(), duration))
}

/// Waits until `deadline`. If that has passed, it waits for the loop's next turn.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Countdown::new(deadline).into_sleep()
}

/// The future of [`sleep`]. Dropping it cancels the timer.
#[derive(Debug)]
#[must_use = "a sleep delays nothing unless it is awaited"]
pub struct Sleep {
    countdown: Countdown,
    has_returned: bool,
    not_send: PhantomData<*const ()>,
}

impl Sleep {
    /// When it ends.
    pub fn deadline(&self) -> Instant {
        self.countdown.deadline
    }

    /// Moves the deadline, whether or not it has passed. A task that waits for it goes on waiting.
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        (self.countdown.deadline, self.has_returned) = (deadline, false);
        let moves = |&timer: &Key| current::engine(|engine| engine.timers.reset(timer, deadline));
        self.countdown.timer = self.countdown.timer.filter(moves);
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.countdown.poll(cx).map(|()| self.has_returned = true)
    }
}

impl futures_core::FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        self.has_returned
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.countdown.cancel();
    }
}

/// A sleep's state. It may be carried to other threads, but is used only on its loop's.
#[derive(Debug)]
pub(crate) struct Countdown {
    deadline: Instant,
    /// Set at the first poll. The key goes stale when the timer fires.
    pub timer: Option<Key>,
}

impl Countdown {
    #[inline]
    pub fn new(deadline: Instant) -> Countdown {
        Countdown { deadline, timer: None }
    }

    #[inline]
    pub fn into_sleep(self) -> Sleep {
        Sleep { countdown: self, has_returned: false, not_send: PhantomData }
    }

    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        current::with(|runtime| {
            let alarm = Alarm::Wake(runtime.scheduler.poller(cx.waker()).sleeper());
            let poll = runtime.engine(|engine| {
                match self.timer.map(|timer| engine.timers.get_mut(timer)) {
                    Some(Some(earlier)) => *earlier = alarm,
                    Some(None) => return Poll::Ready(()),
                    None => self.timer = Some(engine.timers.insert(self.deadline, alarm)),
                }
                Poll::Pending
            });
            if poll.is_pending() {
                runtime.expect_turn(cx.waker());
            }
            poll
        })
    }

    #[inline]
    pub fn cancel(&mut self) {
        if let Some(timer) = self.timer.take() {
            current::tidy_up(|engine| drop(engine.timers.remove(timer)));
        }
    }
}

/// Ticks every `period`, the first time at once.
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    interval_at(now(), period)
}

/// Ticks every `period`, the first time at `start`.
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    assert!(!period.is_zero(), "an interval needs a period above zero: to spin, use `yield_now`");
    Interval { sleep: sleep_until(start), period }
}

/// Ticks that do not drift: each is due a whole number of periods after the first. A task that is
/// late gets one tick, and those that it missed are skipped. Dropping it cancels the timer.
#[derive(Debug)]
pub struct Interval {
    sleep: Sleep,
    period: Duration,
}

impl Interval {
    /// Waits for the next tick, and gives the time when it was due. Dropping the future loses no
    /// tick.
    pub async fn tick(&mut self) -> Instant {
        (&mut self.sleep).await;
        let (due, now) = (self.sleep.deadline(), now());
        let into_period = now.saturating_duration_since(due).as_nanos() % self.period.as_nanos();
        let left = self.period - Duration::from_nanos(into_period as u64);
        self.sleep.reset(saturating_add(now, left));
        due
    }
}

/// Gives up on `future` after `duration`, counted from this call.
///
/// A receive that times out has lost nothing, and can simply be called again. **A send or a write
/// that times out is still carried out, and must not be repeated.** To give up on a peer that does
/// not read, use [`set_send_timeout`](crate::net::TcpStream::set_send_timeout).
#[inline]
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep(duration) }
}

/// Gives up on `future` at `deadline`. See [`timeout`].
#[inline]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep_until(deadline) }
}

pin_project_lite::pin_project! {
    /// The future of [`timeout`]. Dropping it drops the future inside.
    #[derive(Debug)]
    #[must_use = "a timeout limits nothing unless it is awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(this.sleep).poll(cx).map(|()| Err(Elapsed(()))),
        }
    }
}

/// A [`timeout`] ran out. It converts to an `io::Error` of kind `TimedOut`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed(());

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the deadline has passed")
    }
}

impl error::Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, elapsed)
    }
}
