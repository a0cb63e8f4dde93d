//! A handler as a tower service, on a loop of its own.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::{fmt, io, thread};

use futures_channel::oneshot;
use futures_util::future::{self, BoxFuture, Either};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, HOST};
use tokio::sync::mpsc;
use tower_service::Service;

use super::body::{self, SendBody};
use super::{BoxError, from_map, to_map};
use crate::handler::Handler;
use crate::limits::TOWER_QUEUE;
use crate::message::{Body, Request, Response};

/// A request, in a form that can cross to the handler's loop, and where its response goes.
struct Call {
    request: Box<dyn FnOnce() -> Request + Send>,
    reply: oneshot::Sender<http::Response<SendBody>>,
}

/// The service that [`into_service`] makes. Its loop ends once every clone of it, and every body
/// that it has given, has been dropped.
#[derive(Clone)]
pub struct HandlerService {
    calls: mpsc::Sender<Call>,
}

/// A service for any executor, such as the fallback of an axum `Router` on tokio.
///
/// It starts a thread with a lapio loop, where `handler` is called once to make the handler. Dropping
/// a call cancels it. A handler that panics gives a 500. With 1,024 calls not yet begun, more wait.
/// The limits on a request's body, and all timeouts, are those of the server that calls it.
pub fn into_service<H: Handler>(
    handler: impl FnOnce() -> H + Send + 'static,
) -> io::Result<HandlerService> {
    let (calls, mut incoming) = mpsc::channel(TOWER_QUEUE);
    let (report, started) = std::sync::mpsc::channel();
    let serve = async move || {
        let handler = Rc::new(handler());
        while let Some(call) = incoming.recv().await {
            lapio::spawn(answer(handler.clone(), call));
        }
    };
    thread::Builder::new().name("lapio-handler".into()).spawn(move || {
        let start = lapio::runtime::Builder::new().init();
        if start.is_ok() & report.send(start).is_ok() {
            lapio::run(serve());
        }
    })?;
    started.recv().map_err(io::Error::other)??;
    Ok(HandlerService { calls })
}

async fn answer(handler: Rc<impl Handler>, Call { request, mut reply }: Call) {
    let mut request = request();
    let response =
        match future::select(pin!(handler.handle(&mut request)), reply.cancellation()).await {
            Either::Left((response, _)) => response,
            Either::Right(_) => return,
        };
    let can_pass = !response.headers.has_refused() && !response.status.is_informational();
    let response = if can_pass { response } else { StatusCode::INTERNAL_SERVER_ERROR.into() };
    let _ = reply.send(outward(response, request.is_head()));
}

fn outward(response: Response, is_head: bool) -> http::Response<SendBody> {
    let mut headers = to_map(&response.headers);
    if let Some(len) = response.body.remaining().filter(|_| response.has_content()) {
        headers.entry(CONTENT_LENGTH).or_insert(len.into());
    }
    let body = if is_head || !response.has_content() { Body::empty() } else { response.body };
    let mut outer = http::Response::new(SendBody::new(body));
    (*outer.status_mut(), *outer.headers_mut()) = (response.status, headers);
    outer
}

fn inward(head: http::request::Parts, body: Body) -> Request {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let mut request = Request::new(head.method.clone(), target);
    (request.version, request.headers, request.body) =
        (head.version, from_map(&head.headers), body);
    if let Some(authority) = head.uri.authority() {
        request.headers.insert(HOST.as_str(), authority.as_str());
    }
    request.is_encrypted = head.uri.scheme() == Some(&http::uri::Scheme::HTTPS);
    let peer = head.extensions.get();
    #[cfg(feature = "axum")]
    let peer = peer.or(head.extensions.get().map(|axum::extract::ConnectInfo(peer)| peer));
    request.peer = peer.copied().unwrap_or(request.peer);
    request.extensions = head.extensions;
    request
}

impl<B> Service<http::Request<B>> for HandlerService
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<SendBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let ((head, body), service) = (request.into_parts(), self.clone());
        let request = Box::new(move || inward(head, body::local(body)));
        Box::pin(async move {
            let (reply, response) = oneshot::channel();
            // If the handler or its loop has panicked, `reply` is dropped.
            let _ = service.calls.send(Call { request, reply }).await;
            let failure = |_| outward(StatusCode::INTERNAL_SERVER_ERROR.into(), false);
            Ok(response.await.unwrap_or_else(failure).map(|body| body.keeping_alive(service)))
        })
    }
}

impl fmt::Debug for HandlerService {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("HandlerService").finish_non_exhaustive()
    }
}
