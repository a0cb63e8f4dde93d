//! One request and its response, on a stream of an HTTP/2 connection. Both bodies flow at once.

mod connection;
mod upload;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{io, mem};

use futures_util::FutureExt;
use lapio::Buf;
use lapio::time::{self, Sleep};

pub use self::connection::Connection;
use self::upload::Upload;
use super::exchange::{Failure, Rest, bad, head_only, late};
use super::places::Place;
use super::pool::Pool;
use crate::limits::client as limits;
use crate::message::{Body, Budget, Headers, Lease, Part, Piece, Request, Response};
use crate::proto::h2::Code;
use crate::proto::h2::client::{self, RequestHead, ResponseHead};

thread_local! {
    /// A wide window makes a response fast, but a client that stalls leaves all of it in memory.
    static WIDE_WINDOWS: Rc<Budget> = Budget::new(limits::WIDENING_BUDGET, Default::default());
}

/// Dropping it resets the stream, unless that has closed.
struct Stream {
    connection: Rc<Connection>,
    id: u32,
}

/// The body of a response, as it arrives.
pub(crate) struct Incoming {
    pool: Rc<Pool>,
    shared: Rc<Shared>,
    pub len: Option<u64>,
    pub place: Option<Place>,
    /// Pays for a wide window.
    lease: Option<Lease>,
    /// Runs while the server alone is waited for.
    timer: Option<Sleep>,
}

/// What an upload that outlasts the response's head has in common with the response.
struct Shared {
    stream: Stream,
    upload_failure: Cell<Option<Failure>>,
}

/// `connection` must have room. `whole` is the body if that is in memory. Otherwise the request's is
/// taken, and is put back if the failure is `Refused`.
pub async fn ask(
    pool: &Rc<Pool>,
    connection: Rc<Connection>,
    request: &mut Request,
    whole: Option<&Buf>,
) -> Result<(Response, Rest), Failure> {
    let body = whole.map_or_else(|| mem::take(&mut request.body), |whole| whole.clone().into());
    let (address, is_last) = (pool.address(), whole.is_some_and(|whole| whole.is_empty()));
    let (authority, is_encrypted) = (address.authority(), address.tls_name().is_some());
    let head = RequestHead { request, authority, is_encrypted, len: body.remaining() };
    let (is_alone, id) = connection.with(|it| (it.is_idle(), it.open(&head, is_last)));
    let (receives, stream) = (connection.receives(), Stream { connection, id });
    let mut upload = (!is_last).then(|| Upload::new(body, whole.is_none(), pool.timeout()));
    let (mut timer, mut is_urgent) = (None, is_alone && !pool.is_for_proxy());
    let answered = poll_fn(|cx| {
        if let Some(upload) = &mut upload {
            let _ = upload.poll(&stream, cx)?;
        }
        if mem::take(&mut is_urgent) {
            stream.connection.flush();
        }
        stream.poll_head(request, pool, &mut timer, cx)
    });
    let head = match answered.await {
        Ok(head) => head,
        Err(Failure::Refused(error)) if whole.is_none() => {
            let Some(body) = upload.and_then(Upload::into_body) else {
                return Err(Failure::Backend(error));
            };
            request.body = body;
            return Err(Failure::Refused(error));
        }
        Err(failure) => {
            // A connection that has been silent all this time may be dead.
            if matches!(failure, Failure::Backend(_)) && stream.connection.receives() == receives {
                stream.connection.with(client::Connection::retire);
            }
            return Err(failure);
        }
    };
    let upload = upload.filter(|_| !stream.with(|stream| stream.is_sent()));
    Ok(stream.into_response(pool, request, head, upload))
}

impl Stream {
    #[inline]
    fn with<T>(&self, action: impl FnOnce(&mut client::Stream) -> T) -> T {
        self.connection.with(|protocol| action(protocol.stream(self.id)))
    }

    fn poll_head(
        &self,
        request: &Request,
        pool: &Pool,
        timer: &mut Option<Sleep>,
        cx: &mut Context,
    ) -> Poll<Result<ResponseHead, Failure>> {
        self.with(|stream| {
            stream.hints.drain(..).for_each(|hints| request.send_early_hints(hints));
            match (stream.head.take(), &stream.end) {
                (Some(head), _) => Poll::Ready(Ok(head)),
                (None, Some(Err(failure))) => {
                    if *failure == client::Failure::NeedsHttp1 {
                        pool.require_http1();
                    }
                    Poll::Ready(Err(explain(failure, stream.has_heard())))
                }
                (None, _) => poll_late(stream, pool, timer, cx).map(Err),
            }
        })
    }

    fn into_response(
        self,
        pool: &Rc<Pool>,
        request: &Request,
        ResponseHead { status, len, headers }: ResponseHead,
        upload: Option<Upload>,
    ) -> (Response, Rest) {
        let mut response = Response::new(status);
        response.headers = headers;
        let is_whole = request.is_head() || self.with(|stream| stream.is_whole());
        if request.is_head() {
            response.body = head_only(len);
        } else if is_whole {
            let (data, end) = self.connection.with(|protocol| {
                (
                    protocol.take_data(self.id),
                    protocol.stream(self.id).end.as_mut().map(take_trailers),
                )
            });
            let body = Body::from(data.unwrap_or_default());
            response.body =
                if let Some(Some(trailers)) = end { body.with_trailers(trailers) } else { body };
        }
        if is_whole && upload.is_none() {
            return (response, Rest::Nothing);
        }
        let shared = Rc::new(Shared { stream: self, upload_failure: Cell::new(None) });
        if let Some(upload) = upload {
            lapio::spawn(shared.clone().finish_upload(upload));
        }
        let incoming =
            || Incoming { pool: pool.clone(), shared, len, place: None, lease: None, timer: None };
        (response, if is_whole { Rest::Nothing } else { Rest::Stream(incoming()) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.with(|protocol| protocol.release(self.id));
    }
}

impl Shared {
    /// In a task of its own, so that it goes on however slowly the response is read.
    async fn finish_upload(self: Rc<Self>, mut upload: Upload) {
        upload.forget_replay();
        if let Err(failure) = poll_fn(|cx| upload.poll(&self.stream, cx)).await {
            self.upload_failure.set(Some(failure));
            self.cancel();
        }
        // The reader's time runs from now.
        self.stream.with(client::Stream::wake_reader);
    }

    fn cancel(&self) {
        let Stream { connection, id } = &self.stream;
        connection.with(|protocol| protocol.reset(*id, Code::Cancel, client::Failure::Cancelled));
    }
}

impl futures_util::Stream for Incoming {
    type Item = io::Result<Part>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let Incoming { pool, shared, lease, timer, .. } = self.get_mut();
        let Stream { connection, id } = &shared.stream;
        let part = ready!(connection.with(|protocol| {
            if let Some(data) = protocol.take_data(*id) {
                let is_bulk = data.len() > limits::SMALL_DATA_BYTES;
                if is_bulk && lease.is_none() && pool.is_for_proxy() {
                    *lease = WIDE_WINDOWS.with(|budget| budget.lease(limits::WIDENING as usize));
                    lease.iter().for_each(|_| protocol.widen(*id, limits::WIDENING));
                }
                return Poll::Ready(Ok(Some(Part::Piece(Piece::Bytes(data)))));
            }
            let stream = protocol.stream(*id);
            match &mut stream.end {
                Some(Err(failure)) => Poll::Ready(Err(explain(failure, true))),
                Some(end) => Poll::Ready(Ok(take_trailers(end).map(Part::Trailers))),
                None => poll_late(stream, pool, timer, cx).map(Err),
            }
        }));
        *timer = None;
        let report = |failure| pool.report(shared.upload_failure.take().unwrap_or(failure));
        Poll::Ready(part.map_err(report).transpose())
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        // A server that has answered in full may still want the rest of the upload.
        if self.shared.stream.with(|stream| stream.end.is_none()) {
            self.shared.cancel();
        }
    }
}

fn take_trailers(end: &mut Result<Headers, client::Failure>) -> Option<Headers> {
    end.as_mut().ok().map(mem::take).filter(|trailers| !trailers.is_empty())
}

/// Waits for more of a response. While the request is being sent, the upload bounds the wait.
fn poll_late(
    stream: &mut client::Stream,
    pool: &Pool,
    timer: &mut Option<Sleep>,
    cx: &mut Context,
) -> Poll<Failure> {
    stream.watch_response(cx);
    if !stream.is_sent() {
        return Poll::Pending;
    }
    ready!(timer.get_or_insert_with(|| time::sleep(pool.timeout())).poll_unpin(cx));
    Poll::Ready(late(pool.timeout()))
}

fn explain(failure: &client::Failure, has_heard: bool) -> Failure {
    let reset = |message| io::Error::new(io::ErrorKind::ConnectionReset, message);
    match failure {
        client::Failure::Refused => Failure::Refused(reset("it refused the request".into())),
        client::Failure::NeedsHttp1 => Failure::Refused(reset("it requires HTTP/1.1".into())),
        client::Failure::Reset(code) => {
            Failure::Backend(reset(format!("it reset the request, with HTTP/2's error {code}")))
        }
        client::Failure::Malformed(why) => bad(why),
        client::Failure::Lost(kind, message) => {
            let error = io::Error::new(*kind, &**message);
            let is_alive =
                has_heard || matches!(kind, io::ErrorKind::TimedOut | io::ErrorKind::InvalidData);
            if is_alive { Failure::Backend(error) } else { Failure::Unanswered(error) }
        }
        client::Failure::Cancelled => Failure::Backend(reset("the request was cancelled".into())),
    }
}
