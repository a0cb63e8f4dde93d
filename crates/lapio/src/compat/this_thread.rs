//! `on_this_thread`.

use send_wrapper::SendWrapper;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

/// Makes a future `Send`, for a library that demands it but will poll it on this thread: axum's
/// handlers and `tokio::spawn`, under `Builder::host_tokio`.
///
/// ```
/// use lapio::compat::on_this_thread;
///
/// async fn handler() -> Vec<u8> {
///     on_this_thread(async { lapio::fs::read("index.html").await.unwrap().to_vec() }).await
/// }
/// # fn is_send(_: impl Send) {}
/// # is_send(handler());
/// ```
///
/// # Panics
///
/// If it is polled on another thread. If it is dropped there, the future is leaked.
pub fn on_this_thread<F: IntoFuture>(future: F) -> OnThisThread<F::IntoFuture> {
    OnThisThread(Some(SendWrapper::new(Box::pin(future.into_future()))))
}

/// The future of [`on_this_thread`].
#[must_use = "a future does nothing unless it is awaited"]
pub struct OnThisThread<F>(Option<SendWrapper<Pin<Box<F>>>>);

impl<F: Future> Future for OnThisThread<F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let future = self.0.as_mut().filter(|future| future.valid()).expect(
            "a future from `on_this_thread` has moved to another thread: give each loop its own tokio \
             with `Builder::host_tokio`, or send the work to a loop with `lapio::runtime::Handle::spawn`",
        );
        future.as_mut().poll(cx)
    }
}

impl<F> Drop for OnThisThread<F> {
    fn drop(&mut self) {
        mem::forget(self.0.take_if(|future| !future.valid()));
    }
}

impl<F> fmt::Debug for OnThisThread<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnThisThread").finish_non_exhaustive()
    }
}
