//! Using a loop from a value that may be on any thread.

use crate::Op;
use crate::engine::{Begun, Engine, Ticket};
use crate::runtime::current::{self, Runtime};
use crate::runtime::mail::{Mail, Post};
use futures_channel::oneshot;
use lapio_driver::proactor::Outcome;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// The loop that a value was made on.
#[derive(Clone)]
pub(super) struct Home(pub Arc<Post>);

impl Home {
    pub fn current() -> Home {
        Home(current::with(|runtime| runtime.scheduler.post().clone()))
    }

    /// Runs `action` if this is the home thread.
    #[inline]
    pub fn if_here<R>(&self, action: impl FnOnce(&Runtime) -> R) -> Option<R> {
        current::if_running(|runtime| {
            Arc::ptr_eq(runtime.scheduler.post(), &self.0).then(|| action(runtime))
        })
        .flatten()
    }

    /// Has the home loop make `call`, after those posted before it, or drops it if the loop has
    /// ended. A value has at most three calls in the post, so they need no limit of their own.
    fn post(&self, call: impl FnOnce() + Send + 'static) {
        drop(self.0.mailbox.post(Mail::Call(Box::new(call))));
    }

    /// Makes a destructor's `call` at home: now, if that is possible. `has_posted` says that the
    /// value may have calls in the post, which must come first.
    #[inline]
    pub fn tidy_up(&self, has_posted: bool, call: impl FnOnce() + Send + 'static) {
        let can_call = self.if_here(|runtime| {
            // The engine may be dropping a waker or a request that owns the value.
            let mut is_free = false;
            current::tidy_up_unless_inside(|_| is_free = true);
            is_free && (!has_posted || runtime.scheduler.read_mail())
        });
        if can_call == Some(true) { call() } else { self.post(call) }
    }

    /// Has the home loop run the future that `start` makes, for as long as its output is wanted.
    /// The receiver is cancelled if the loop drops its tasks first.
    pub fn relay<F>(
        &self,
        start: impl FnOnce() -> F + Send + 'static,
    ) -> oneshot::Receiver<F::Output>
    where
        F: Future<Output: Send> + Unpin + 'static,
    {
        let (mut sender, receiver) = oneshot::channel();
        self.post(move || {
            let mut future = start();
            crate::spawn(async move {
                // Cancellation comes first, so that an unwanted receive takes no bytes.
                let output = poll_fn(|cx| match sender.poll_canceled(cx) {
                    Poll::Ready(()) => Poll::Ready(None),
                    Poll::Pending => Pin::new(&mut future).poll(cx).map(Some),
                });
                if let Some(output) = output.await {
                    drop(sender.send(output));
                }
            });
        });
        receiver
    }
}

/// An [`Op`] that is `Send`. It must be given to [`abandon`](Self::abandon) rather than dropped.
#[derive(Default)]
pub(super) enum SendableOp {
    #[default]
    Idle,
    /// The home engine has it, and so far only the home thread has asked for it.
    Local(Ticket),
    /// A task at home awaits it.
    Relayed(oneshot::Receiver<io::Result<Outcome>>),
}

impl SendableOp {
    pub fn is_idle(&self) -> bool {
        matches!(self, SendableOp::Idle)
    }

    /// Starts an operation, and gives its result if it has one already.
    #[inline]
    pub fn start(
        &mut self,
        home: &Home,
        begin: impl FnOnce(&mut Engine) -> Begun + Send + 'static,
    ) -> Option<io::Result<Outcome>> {
        if home.if_here(|_| ()).is_none() {
            *self = SendableOp::relayed(home, begin);
            return None;
        }
        let begun = current::engine(|engine| {
            engine.operations += 1;
            begin(engine)
        });
        match begun {
            Begun::Done(result) => return Some(result),
            Begun::Pending(ticket) => *self = SendableOp::Local(ticket),
        }
        None
    }

    #[cold]
    fn relayed(
        home: &Home,
        begin: impl FnOnce(&mut Engine) -> Begun + Send + 'static,
    ) -> SendableOp {
        SendableOp::Relayed(home.relay(|| Op::start(|engine| Ok(begin(engine)), |outcome| outcome)))
    }

    /// The operation's result, after which it is idle. While idle, it is `Done`.
    #[inline]
    pub fn poll(&mut self, home: &Home, cx: &mut Context<'_>) -> Poll<io::Result<Outcome>> {
        let result = match self {
            SendableOp::Idle => return Poll::Ready(Ok(Outcome::Done)),
            &mut SendableOp::Local(ticket) => {
                match home.if_here(|runtime| runtime.poll(ticket, cx.waker())) {
                    Some(poll) => ready!(poll),
                    None => {
                        *self = SendableOp::relayed(home, move |_| Begun::Pending(ticket));
                        return self.poll(home, cx);
                    }
                }
            }
            SendableOp::Relayed(receiver) => {
                ready!(Pin::new(receiver).poll(cx)).unwrap_or_else(|_| {
                    let message = "the stream's loop has stopped: keep its `lapio::run` going";
                    Err(io::Error::new(io::ErrorKind::NotConnected, message))
                })
            }
        };
        *self = SendableOp::Idle;
        Poll::Ready(result)
    }

    /// Drops the operation, at home. It gives back an outcome that was on its way.
    pub fn abandon(self) -> Option<Outcome> {
        match self {
            SendableOp::Idle => {}
            SendableOp::Local(ticket) => current::tidy_up(|engine| engine.abandon(ticket)),
            SendableOp::Relayed(mut receiver) => return receiver.try_recv().ok()??.ok(),
        }
        None
    }
}
