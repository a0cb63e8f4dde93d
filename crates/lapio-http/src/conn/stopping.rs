//! Ends what would otherwise sit idle through all of a stop's grace: upgraded connections, and event
//! streams. When another process takes over, nobody waits for this one, so they are left alone.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Poll, ready};

use futures_util::future::{self, LocalBoxFuture};
use futures_util::{FutureExt, stream};
use http::Method;
use lapio::time;

use super::waiting::Waits;
use crate::limits::STOPPING_IDLE;
use crate::message::syntax::media_type;
use crate::message::{Body, Request, Response};

/// Runs `protocol` to its end, or until the server is stopping and it has nothing to do. The
/// protocol is unknown here, so it counts as idle when nothing wakes it.
pub fn run_upgraded(
    mut protocol: LocalBoxFuture<'static, ()>,
    waits: &Waits,
) -> impl Future<Output = ()> + use<> {
    let (busy, is_handing_over) = (waits.busy.clone(), waits.is_handing_over.clone());
    async move {
        if busy.ticket().or(&mut protocol).await.is_some() {
            return;
        }
        if is_handing_over.load(Acquire) {
            return protocol.await;
        }
        let mut idle = time::sleep(STOPPING_IDLE);
        poll_fn(|cx| {
            if protocol.poll_unpin(cx).is_ready() || idle.poll_unpin(cx).is_ready() {
                return Poll::Ready(());
            }
            idle = time::sleep(STOPPING_IDLE);
            idle.poll_unpin(cx)
        })
        .await;
    }
}

/// An `EventSource` asks with `GET`, and connects again when its stream ends. Events that answer
/// any other method are the result of some work, and get the whole grace.
#[inline]
pub fn end_idle_events(request: &Request, response: &mut Response, waits: &Waits) {
    let is_events = |kind| media_type(kind).eq_ignore_ascii_case(b"text/event-stream");
    if response.body.remaining().is_none()
        && request.method == Method::GET
        && response.headers.get("content-type").is_some_and(is_events)
    {
        response.body = until_idle(std::mem::take(&mut response.body), request, waits);
    }
}

fn until_idle(mut events: Body, request: &Request, waits: &Waits) -> Body {
    let mut stopping = Box::pin(future::maybe_done(request.stopping()));
    let (is_handing_over, mut idle) = (waits.is_handing_over.clone(), None);
    let parts = stream::poll_fn(move |cx| {
        if let Poll::Ready(part) = events.poll_part(cx) {
            idle = None;
            return Poll::Ready(part);
        }
        ready!(stopping.poll_unpin(cx));
        if is_handing_over.load(Acquire) {
            return Poll::Pending;
        }
        idle.get_or_insert_with(|| time::sleep(STOPPING_IDLE)).poll_unpin(cx).map(|()| None)
    });
    Body::of_parts(parts, None)
}
