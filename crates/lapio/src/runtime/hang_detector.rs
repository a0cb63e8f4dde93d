//! Telling a program that it waits for lapio on a loop that nobody turns.
//!
//! That is what awaiting an operation under another executor comes to. It compiles, and would hang
//! in silence.

use super::scheduler::Site;
use std::cell::Cell;
use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::task::Waker;
use std::thread;
use std::time::Duration;

/// A program that polls by hand turns the loop within this time, and is told nothing.
const PATIENCE: Duration = Duration::from_millis(500);

const WAY_OUT: &str = "do that inside `lapio::run`, and reach its thread with \
    `lapio::runtime::Handle::spawn`. To share a thread with tokio, see `Builder::host_tokio` and \
    `lapio::compat::attach_to_tokio`";

#[derive(Default)]
pub(crate) struct HangDetector {
    /// The program has a `Proactor`, and so may turn the loop whenever it likes.
    pub is_turned_by_hand: Cell<bool>,
    /// Where the first task was spawned that has had no turn.
    unstarted: Cell<Option<Site>>,
    was_watched: Cell<bool>,
    /// Dropping it calls the message off.
    watch: Cell<Option<Sender<()>>>,
}

impl HangDetector {
    #[inline]
    pub fn note_turn(&self) {
        drop(self.watch.take());
        self.unstarted.set(None);
    }

    /// A task or a callback was added from outside the loop.
    #[cold]
    pub fn note_spawn(&self, site: Site) {
        assert!(
            self.is_turned_by_hand.get() || !(is_under_tokio() && is_being_polled()),
            "lapio was given a task on tokio, which never turns lapio's loop, at {site}: {WAY_OUT}"
        );
        self.unstarted.set(self.unstarted.get().or(Some(site)));
    }

    /// The thread is exiting.
    pub fn note_end(&self) {
        if let Some(site) = self.unstarted.take() {
            let what = "never ran, since nothing turned its thread's loop";
            drop(writeln!(io::stderr(), "lapio: the task from {site} {what}: {WAY_OUT}"));
        }
    }

    /// A future that was polled outside the loop needs a turn before it can wake `waker`.
    #[cold]
    pub fn note_wait(&self, waker: &Waker) {
        // Whoever polls with `Waker::noop` is only taking a look, and does not wait to be woken.
        if waker.data().is_null() {
            return;
        }
        assert!(
            self.is_turned_by_hand.get() || !is_under_tokio(),
            "a lapio future was awaited on tokio, which never turns lapio's loop: {WAY_OUT}"
        );
        if self.was_watched.replace(true) {
            return;
        }
        let (watch, turned) = mpsc::channel();
        self.watch.set(Some(watch));
        let tell = move || {
            if turned.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                let what = "a future is waiting, but nothing turns its thread's loop";
                drop(writeln!(io::stderr(), "lapio: {what}: {WAY_OUT}"));
            }
        };
        // It is only advice.
        drop(thread::Builder::new().name("lapio-watch".into()).spawn(tell));
    }
}

fn is_under_tokio() -> bool {
    #[cfg(feature = "tokio")]
    return tokio::runtime::Handle::try_current().is_ok();
    // Without the feature, only the names of its threads give it away.
    #[cfg(not(feature = "tokio"))]
    thread::current().name().is_some_and(|name| name.starts_with("tokio-r"))
}

/// A thread that has only entered tokio's context, or is making a blocking call for it, may well go
/// on to turn the loop. Unlike a future that tokio is polling, it has no budget to run out of.
fn is_being_polled() -> bool {
    #[cfg(feature = "tokio")]
    {
        use std::task::{Context, Poll};
        use tokio::task::coop::poll_proceed;
        let cx = &mut Context::from_waker(Waker::noop());
        // Dropping this gives the budget back.
        let _before = poll_proceed(cx);
        (0..u8::MAX).any(|_| poll_proceed(cx).map(|spent| spent.made_progress()) == Poll::Pending)
    }
    #[cfg(not(feature = "tokio"))]
    true
}
