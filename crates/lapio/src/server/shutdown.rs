//! The token that stops a server.

use async_channel::{Receiver, Sender};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

/// Tells servers to stop accepting, and gives their connections until a deadline to finish.
///
/// Clones share the signal, and any thread may trigger it or wait for it. Dropping it does nothing.
#[derive(Clone, Debug)]
pub struct Shutdown(Arc<Signal>);

#[derive(Debug)]
struct Signal {
    grace: OnceLock<Duration>,
    /// Nothing is sent. Closing the channel wakes all who wait.
    channel: (Sender<()>, Receiver<()>),
}

impl Shutdown {
    /// A token that has not been triggered.
    pub fn new() -> Shutdown {
        Shutdown(Arc::new(Signal { grace: OnceLock::new(), channel: async_channel::bounded(1) }))
    }

    /// Starts the shutdown. Connections that last longer than `grace` are ended. Only the first
    /// call counts.
    pub fn trigger(&self, grace: Duration) {
        self.0.grace.get_or_init(|| grace);
        self.0.channel.0.close();
    }

    /// Whether the shutdown has started.
    pub fn is_triggered(&self) -> bool {
        self.0.grace.get().is_some()
    }

    /// Waits for the shutdown to start, so that a connection can end itself at a good moment.
    pub async fn triggered(&self) {
        let (mut closed, mut waiting) = (pin!(self.0.channel.1.recv()), None::<Waker>);
        // It is polled with whatever it is raced against, and the channel takes a lock each time.
        poll_fn(|cx| {
            if self.is_triggered() {
                return Poll::Ready(());
            }
            if waiting.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
                return Poll::Pending;
            }
            waiting = Some(cx.waker().clone());
            closed.as_mut().poll(cx).map(drop)
        })
        .await;
    }

    /// The time that connections were given, or zero before the shutdown.
    pub fn grace(&self) -> Duration {
        self.0.grace.get().copied().unwrap_or_default()
    }
}

impl Default for Shutdown {
    fn default() -> Shutdown {
        Shutdown::new()
    }
}
