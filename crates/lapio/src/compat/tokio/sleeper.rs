//! A loop's sleep between two turns, as a future on tokio.

use super::os::Doorbell;
use crate::engine::saturating_add;
use crate::runtime::current::{self, Runtime};
use lapio_driver::proactor::Trigger;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::{Instant, Sleep};

/// A deadline is worked out from two readings of the clock, so the same one varies by about this.
const JITTER: Duration = Duration::from_micros(100);

pub(super) struct Sleeper {
    doorbell: Doorbell,
    timer: Pin<Box<Sleep>>,
}

impl Sleeper {
    /// It must be called in a runtime's context.
    pub fn new(runtime: &Runtime) -> io::Result<Sleeper> {
        let doorbell = Doorbell::new(runtime.engine(|engine| engine.proactor.descriptor())?)?;
        Ok(Sleeper { doorbell, timer: Box::pin(tokio::time::sleep(Duration::ZERO)) })
    }

    /// Lets tokio run until the loop may have something to do. It yields even if that is at once.
    pub async fn sleep(&mut self, limit: Option<Duration>) {
        let mut has_slept = false;
        poll_fn(|cx| {
            current::with(|runtime| {
                drop(runtime.scheduler.guest.wake_up());
                runtime.share_thread(true);
                if std::mem::replace(&mut has_slept, true) {
                    return Poll::Ready(());
                }
                // First, so that whatever comes after the loop's last look rings it.
                self.doorbell.listen(cx);
                let timeout =
                    runtime.prepare_to_sleep(Trigger::Edge).into_iter().chain(limit).min();
                match timeout.is_some_and(|timeout| self.is_over(timeout, cx)) {
                    true => cx.waker().wake_by_ref(),
                    false => runtime.scheduler.guest.fall_asleep(cx.waker()),
                }
                Poll::Pending
            })
        })
        .await;
    }

    /// A timer that is set for too early is left so: that costs one turn, and not a reset at each.
    fn is_over(&mut self, timeout: Duration, cx: &mut Context<'_>) -> bool {
        if timeout.is_zero() {
            return true;
        }
        let now = Instant::now();
        let (wanted, set): (Instant, _) =
            (saturating_add(now.into_std(), timeout).into(), self.timer.deadline());
        if set <= now || set > wanted + JITTER {
            self.timer.as_mut().reset(wanted);
        }
        self.timer.as_mut().poll(cx).is_ready()
    }
}
