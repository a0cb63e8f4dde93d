//! A connection that another protocol has taken over, when the server stops.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use lapio::time;

use super::waiting::Waits;
use crate::limits::UPGRADED_IDLE;

/// Runs `protocol` to its end, or until the server is stopping and it has nothing to do. The
/// protocol is unknown here, so it counts as idle when nothing wakes it.
pub async fn run_upgraded(mut protocol: LocalBoxFuture<'static, ()>, waits: &Waits) {
    if waits.busy.ticket().or(&mut protocol).await.is_some() {
        return;
    }
    // With another process serving, nobody waits for this one to end.
    if waits.is_handing_over() {
        return protocol.await;
    }
    let mut idle = time::sleep(UPGRADED_IDLE);
    poll_fn(|cx| {
        if protocol.poll_unpin(cx).is_ready() || idle.poll_unpin(cx).is_ready() {
            return Poll::Ready(());
        }
        idle = time::sleep(UPGRADED_IDLE);
        idle.poll_unpin(cx)
    })
    .await;
}
