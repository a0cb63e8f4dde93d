//! The one thing that a connection knows of what it serves: a request goes in, and a response comes out.

#[cfg(feature = "tower")]
pub mod tower;

use crate::message::{Request, Response};

/// Answers requests. An async function or closure that takes a `&mut Request` is one, if what it
/// returns converts into a [`Response`].
///
/// Each loop has a handler of its own, so neither it nor its future need be `Send`. The future is
/// dropped if the client leaves. If it panics, that request gets a 500 and the others go on.
///
/// To wrap a handler, call it from another:
///
/// ```
/// use lapio_http::{Handler, Request, StatusCode};
///
/// fn guarded(inner: impl Handler) -> impl Handler {
///     async move |request: &mut Request| match request.headers().get("x-key") {
///         Some(_) => inner.handle(request).await.with_header("Cache-Control", "private"),
///         None => StatusCode::FORBIDDEN.into(),
///     }
/// }
/// ```
pub trait Handler: 'static {
    /// The response to `request`.
    fn handle(&self, request: &mut Request) -> impl Future<Output = Response>;
}

impl<F, R> Handler for F
where
    F: AsyncFn(&mut Request) -> R + 'static,
    R: Into<Response>,
{
    #[inline]
    async fn handle(&self, request: &mut Request) -> Response {
        self(request).await.into()
    }
}
