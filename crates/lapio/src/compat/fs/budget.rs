//! Makes a task yield when its calls keep finishing at once, so that timers and other tasks get
//! their turn on any executor.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

/// What a thread does between yields: it copies this many bytes, or makes 128 small calls.
const BUDGET: usize = 1 << 20;
const COST_OF_A_CALL: usize = BUDGET / 128;

thread_local! {
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

/// Pays for one call, or yields first.
#[inline]
pub(super) fn poll_proceed(cx: &mut Context<'_>) -> Poll<()> {
    if SPENT.get() < BUDGET {
        spend(COST_OF_A_CALL);
        return Poll::Ready(());
    }
    SPENT.set(0);
    // On tokio this has the task woken after a look at timers and sockets, and elsewhere at once.
    pin!(tokio::task::yield_now()).poll(cx)
}

pub(super) async fn proceed() {
    poll_fn(poll_proceed).await;
}

/// Pays for `bytes` that were copied.
#[inline]
pub(super) fn spend(bytes: usize) {
    SPENT.set(SPENT.get().saturating_add(bytes));
}
