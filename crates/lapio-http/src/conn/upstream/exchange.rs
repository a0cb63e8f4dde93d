//! One request and its response, on one connection of HTTP/1.1 or FastCGI.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, mem};

use futures_util::{FutureExt, stream};
use http::StatusCode;
use lapio::net::{Connection, Splice, splice};
use lapio::time::{self, Sleep};
use lapio::{Buf, BufMut, Op};

use super::cgi::{self, Cgi};
use super::http2;
use super::login::Owner;
use super::pool::{Link, Pool};
use super::socket::Socket;
use super::upload::{self, Upload, Wrapping};
use crate::buffers::join;
use crate::error::context;
use crate::limits;
use crate::message::syntax::items;
use crate::message::{Body, Headers, Part, Piece, Request, Response};
use crate::proto::fastcgi::{self, RequestId};
use crate::proto::h1::{self, BodyDecoder, Framing, ResponseHead};

/// Dropping it before the response has ended resets the connection, which tells the backend to stop.
pub struct Exchange {
    pool: Rc<Pool>,
    /// Gone once the response has ended.
    socket: Option<Socket>,
    receiving: Option<Op<Buf>>,
    buffered: Buf,
    upload: Option<Upload>,
    /// Runs while the backend alone is waited for. During an upload the wait is bounded by the
    /// client's timeout for its body, or by the socket's for a send.
    timer: Option<Sleep>,
    /// Whether much of a body was still queued for the socket when the timer began.
    was_sending: bool,
    has_heard: bool,
    is_reusable: bool,
    /// With it, the response is what comes in FastCGI's records.
    cgi: Option<Box<Cgi>>,
    pub owner: Owner,
}

/// What follows the head of a response.
pub enum Rest {
    /// Nothing, since the response has its body.
    Nothing,
    Body(Box<Incoming>),
    Stream(http2::Incoming),
    /// Another protocol.
    Tunnel(Socket),
}

/// The body of a response, as it arrives.
pub struct Incoming {
    exchange: Exchange,
    decoder: BodyDecoder,
    head: ResponseHead,
    /// What came with the head, or has been put back.
    first: Buf,
    /// Whether the next chunk is likely to be large, and so not long in coming.
    is_bulk: bool,
    /// The limit of the receive that is under way.
    most: Option<usize>,
    /// What a splice waits for.
    input: Option<Op<()>>,
}

pub enum Failure {
    /// No connection could be made, so nothing has been sent.
    Unreachable(io::Error),
    /// The server says that it has not acted on the request.
    Refused(io::Error),
    /// The connection ended before the first byte of a response.
    Unanswered(io::Error),
    Backend(io::Error),
    /// The request's body could not be read.
    Client(io::Error),
}

impl Failure {
    pub fn into_error(self) -> io::Error {
        use Failure::*;
        let (Unreachable(error) | Refused(error) | Unanswered(error) | Backend(error)
        | Client(error)) = self;
        error
    }
}

impl Rest {
    /// Gives `response` its body, which is read no faster than its reader asks.
    pub fn attach_to(self, response: Response) -> Response {
        match self {
            Rest::Nothing | Rest::Tunnel(_) => response,
            Rest::Stream(body) => {
                let len = body.len;
                response.with_body(Body::of_parts(body, len))
            }
            Rest::Body(mut body) => {
                let len = body.len();
                let parts = stream::poll_fn(move |cx| {
                    let chunk = ready!(body.poll_chunk(None, cx))?;
                    let piece = chunk.map(Piece::Bytes).map(Part::Piece);
                    Poll::Ready(piece.or_else(|| body.take_trailers().map(Part::Trailers)).map(Ok))
                });
                response.with_body(Body::of_parts(parts, len))
            }
        }
    }
}

impl Exchange {
    /// Sends the request. `whole` is its body if that is in memory, and otherwise the request's is taken.
    pub fn start(
        pool: Rc<Pool>,
        link: Link,
        cgi: Option<Box<Cgi>>,
        request: &mut Request,
        whole: Option<&Buf>,
    ) -> Self {
        let Link { socket, receiving, id } = link;
        let len = whole.map_or(request.body.remaining(), |body| Some(body.len() as u64));
        let (head, body, wrapping, is_reusable) = if cgi.is_some() {
            let head = cgi::write_request(id, request, len.unwrap_or(0), whole);
            // After any other, a script is more likely to go on working once it has answered.
            (head, None, Wrapping::Records(id), request.method.is_safe())
        } else {
            // Only chunks can be followed by trailers.
            let has_trailers =
                || request.body.trailers().is_some() || request.headers.get("trailer").is_some();
            let len = len.filter(|_| whole.is_some() || !has_trailers());
            let framing = len.map_or(Framing::Chunked, Framing::Length);
            let mut head = BufMut::with_capacity(1024);
            h1::write_request(request, pool.address().authority(), framing, &mut head);
            let wrapping = if len.is_some() { Wrapping::None } else { Wrapping::Chunks };
            (head, whole, wrapping, !h1::must_be_last(&request.method, framing))
        };
        let send = || match body {
            Some(body) if !body.is_empty() => socket.send_vectored([head.freeze(), body.clone()]),
            _ => socket.send(head.freeze()),
        };
        // If this fails, so does the receive.
        drop(if pool.is_for_proxy() { lapio::defer(send) } else { send() });
        let upload = whole
            .is_none()
            .then(|| Upload::start(socket.clone(), mem::take(&mut request.body), wrapping));
        Exchange {
            pool,
            socket: Some(socket),
            receiving: Some(receiving),
            buffered: Buf::new(),
            upload,
            timer: None,
            was_sending: false,
            has_heard: false,
            is_reusable,
            cgi,
            owner: Owner::Anyone,
        }
    }

    /// Waits for the head of the final response.
    pub async fn read_head(
        &mut self,
        request: &Request,
    ) -> Result<(ResponseHead, Headers), Failure> {
        let parse = if self.cgi.is_some() { fastcgi::parse_response } else { h1::parse_response };
        let mut interim = 0;
        loop {
            if !poll_fn(|cx| self.poll_more(None, cx)).await? {
                return Err(self.blame(closed("before it had answered")));
            }
            let mut headers = Headers::new();
            while let Some(head) = parse(&self.buffered, &mut headers).map_err(bad)? {
                self.buffered.advance(head.len);
                if !head.status.is_informational() || head.status == StatusCode::SWITCHING_PROTOCOLS
                {
                    self.timer = None;
                    return Ok((head, headers));
                }
                interim += 1;
                if interim > limits::proxy::INTERIM_RESPONSES {
                    return Err(bad("too many interim responses come before it"));
                } else if head.status == StatusCode::EARLY_HINTS {
                    request.send_early_hints(mem::take(&mut headers));
                }
                headers.clear();
            }
        }
    }

    /// The response, whose body is plain bytes if all of it is here.
    pub fn into_response(
        mut self,
        request: &Request,
        head: ResponseHead,
        headers: Headers,
    ) -> Result<(Response, Rest), Failure> {
        let mut response = Response::new(head.status);
        response.headers = headers;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let backend = self.into_tunnel(request, &response.headers)?;
            return Ok((response, Rest::Tunnel(backend)));
        }
        let mut decoder = BodyDecoder::new(head.body);
        if request.is_head() {
            self.finish(&head);
            return Ok((response.with_body(head_only(decoder.remaining())), Rest::Nothing));
        }
        self.take_short_rest(&decoder);
        let first = self.decode(&mut decoder, &head)?;
        if self.socket.is_none() {
            response.body = match decoder.take_trailers() {
                Some(trailers) => Body::from(first).with_trailers(trailers),
                None => first.into(),
            };
            return Ok((response, Rest::Nothing));
        }
        let is_bulk = is_bulk(&first) || decoder.remaining() > Some(limits::FLOOR_BYTES as u64);
        let body =
            Incoming { exchange: self, decoder, head, first, is_bulk, most: None, input: None };
        Ok((response, Rest::Body(Box::new(body))))
    }

    /// A body that is too short to splice may be more than one receive brings. If the rest is here
    /// too, the response goes on in one send, and needs nothing to watch its client.
    fn take_short_rest(&mut self, decoder: &BodyDecoder) {
        let short = self.buffered.len() as u64 + 1..limits::proxy::SPLICED_BYTES;
        if self.buffered.len() > limits::FLOOR_BYTES
            && decoder.remaining().is_some_and(|len| short.contains(&len))
            && self.cgi.is_none()
            // A failure sticks, and is left for the next receive to report.
            && let Some(Ok(rest)) = self.socket.as_ref().and_then(|it| it.recv().now_or_never())
        {
            self.buffered = join(mem::take(&mut self.buffered), rest);
        }
    }

    fn into_tunnel(mut self, request: &Request, headers: &Headers) -> Result<Socket, Failure> {
        let both = request.headers.get("upgrade").zip(headers.get("upgrade"));
        let is_among = |asked, agreed| items(asked).any(|it| it.eq_ignore_ascii_case(agreed));
        if !both.is_some_and(|(asked, agreed)| {
            asked.eq_ignore_ascii_case(agreed) || is_among(asked, agreed)
        }) {
            return Err(bad("it switches to a protocol that was not asked for"));
        }
        let backend = self.socket.take().expect("it has not ended");
        backend.unread(mem::take(&mut self.buffered));
        Ok(backend)
    }

    /// All of the body that has arrived.
    fn decode(&mut self, decoder: &mut BodyDecoder, head: &ResponseHead) -> Result<Buf, Failure> {
        let mut all = Buf::new();
        while let Some(data) = decoder.decode(&mut self.buffered).map_err(bad)? {
            all = join(all, data);
        }
        if self.buffered.is_empty() {
            // An empty slice would keep its block.
            self.buffered = Buf::new();
        }
        if decoder.is_finished() || (self.has_last_record() && head.body == Framing::UntilClose) {
            self.finish(head);
        }
        Ok(all)
    }

    /// After the response. The connection is kept only if both sides are known to be between messages.
    fn finish(&mut self, head: &ResponseHead) {
        let socket = self.socket.take().expect("a response ends once");
        if let Some(mut upload) = self.upload.take() {
            match poll_fn(|cx| upload.poll(cx)).now_or_never() {
                Some(end) => self.is_reusable &= matches!(end, upload::End::Sent),
                // A backend that accepts a request early may still want the rest of it.
                None if head.keep_alive && head.status.is_success() => return upload.detach(),
                None => return socket.abort(),
            }
        }
        let is_in_step = self.buffered.is_empty()
            && socket.queued_bytes() == 0
            && self.cgi.as_ref().is_none_or(|cgi| cgi.may_be_kept());
        if self.is_reusable && head.keep_alive && is_in_step {
            let next = self.cgi.as_ref().map_or(RequestId::FIRST, |cgi| cgi.id().next());
            self.owner.keep(&self.pool, socket, next);
        }
    }

    fn has_last_record(&self) -> bool {
        self.cgi.as_ref().is_some_and(|cgi| cgi.has_ended())
    }

    /// Adds to what is buffered. False at the end of the stream.
    fn poll_more(&mut self, most: Option<usize>, cx: &mut Context) -> Poll<Result<bool, Failure>> {
        if let Some(Poll::Ready(end)) = self.upload.as_mut().map(|upload| upload.poll(cx)) {
            self.upload = None;
            match end {
                upload::End::Sent => {}
                upload::End::Refused => self.is_reusable = false,
                upload::End::Broken(error) => return Poll::Ready(Err(Failure::Client(error))),
            }
        }
        if self.has_last_record() {
            return Poll::Ready(Ok(false));
        }
        let socket = self.socket.as_ref().expect("the response has not ended");
        let receiving = self.receiving.get_or_insert_with(|| match most {
            Some(most) => socket.recv_at_most(most),
            None => socket.recv(),
        });
        let Poll::Ready(received) = receiving.poll_unpin(cx) else {
            return if self.upload.is_some() { Poll::Pending } else { self.poll_late(cx).map(Err) };
        };
        self.receiving = None;
        let received = received.map_err(|it| self.blame(context("the connection failed", it)))?;
        let has_more = !received.is_empty();
        self.has_heard |= has_more && self.cgi.is_none();
        let received = match &mut self.cgi {
            Some(cgi) if has_more => cgi.take_response(received).map_err(bad)?,
            Some(_) => return Poll::Ready(Err(self.blame(closed("before a script had ended")))),
            None => received,
        };
        self.buffered = join(mem::take(&mut self.buffered), received);
        Poll::Ready(Ok(has_more))
    }

    fn poll_late(&mut self, cx: &mut Context) -> Poll<Failure> {
        let timeout = self.pool.timeout();
        loop {
            let timer = self.timer.get_or_insert_with(|| {
                let queued = self.socket.as_ref().map_or(0, Socket::queued_bytes);
                self.was_sending = queued > limits::CHUNK_BYTES;
                time::sleep(timeout)
            });
            ready!(timer.poll_unpin(cx));
            self.timer = None;
            if !self.was_sending {
                return Poll::Ready(late(timeout));
            }
        }
    }

    fn blame(&self, error: io::Error) -> Failure {
        let has_heard = self.has_heard || self.cgi.as_ref().is_some_and(|cgi| cgi.has_begun());
        let is_alive = has_heard || error.kind() == io::ErrorKind::TimedOut;
        if is_alive { Failure::Backend(error) } else { Failure::Unanswered(error) }
    }
}

impl Incoming {
    pub fn len(&self) -> Option<u64> {
        self.decoder.remaining().map(|left| left + self.first.len() as u64)
    }

    pub fn has_ended(&self) -> bool {
        self.exchange.socket.is_none() && self.first.is_empty()
    }

    pub fn take_trailers(&mut self) -> Option<Headers> {
        self.decoder.take_trailers()
    }

    pub fn is_bulk(&self) -> bool {
        self.is_bulk
    }

    /// The next bytes, or `None` at the end. Any beyond `most` are left in the kernel.
    pub fn poll_chunk(
        &mut self,
        most: Option<usize>,
        cx: &mut Context,
    ) -> Poll<io::Result<Option<Buf>>> {
        if !self.first.is_empty() {
            return Poll::Ready(Ok(Some(mem::take(&mut self.first))));
        }
        if mem::replace(&mut self.most, most) != most {
            self.stop_receiving();
        }
        let mut chunk = Buf::new();
        while chunk.is_empty() && self.exchange.socket.is_some() {
            let received = ready!(self.poll_received(most, cx));
            chunk = received.map_err(|failure| self.exchange.pool.report(failure))?;
        }
        self.is_bulk = is_bulk(&chunk);
        Poll::Ready(Ok(Some(chunk).filter(|chunk| !chunk.is_empty())))
    }

    /// Waits for input, and splices it. It never gives `AwaitsInput`.
    pub fn poll_splice(
        &mut self,
        to: &dyn Connection,
        most: u64,
        cx: &mut Context,
    ) -> Poll<io::Result<Splice>> {
        let exchange = &mut self.exchange;
        let is_plain = self.first.is_empty() && exchange.upload.is_none() && exchange.cgi.is_none();
        while let Some(socket) = exchange.socket.as_ref().filter(|_| is_plain) {
            // A failure is left for the receive to report.
            if self.input.as_mut().is_some_and(|input| input.poll_unpin(cx).is_pending()) {
                let late = ready!(exchange.poll_late(cx));
                return Poll::Ready(Err(exchange.pool.report(late)));
            } else if self.input.take().is_some() {
                exchange.timer = None;
            }
            match splice(socket.connection(), to, most.try_into().unwrap_or(usize::MAX)) {
                Splice::AwaitsInput(input) => self.input = Some(input),
                moved @ Splice::Moved { count, .. } => {
                    self.decoder.skip(count as u64);
                    if self.decoder.is_finished() {
                        exchange.finish(&self.head);
                    }
                    return Poll::Ready(Ok(moved));
                }
                other => return Poll::Ready(Ok(other)),
            }
        }
        Poll::Ready(Ok(Splice::Declined))
    }

    pub fn put_back(&mut self, chunk: Buf) {
        self.first = chunk;
    }

    pub fn stop_receiving(&mut self) {
        self.exchange.receiving = None;
    }

    fn poll_received(
        &mut self,
        most: Option<usize>,
        cx: &mut Context,
    ) -> Poll<Result<Buf, Failure>> {
        let exchange = &mut self.exchange;
        let has_more = ready!(exchange.poll_more(most, cx))?;
        exchange.timer = None;
        Poll::Ready(if has_more {
            exchange.decode(&mut self.decoder, &self.head)
        } else if self.head.body == Framing::UntilClose {
            exchange.socket = None;
            Ok(Buf::new())
        } else {
            Err(exchange.blame(closed("in the middle of a response")))
        })
    }
}

fn is_bulk(chunk: &Buf) -> bool {
    chunk.len() > limits::FLOOR_BYTES / 2
}

/// The body of a response to `HEAD`, which only tells of a length.
pub fn head_only(len: Option<u64>) -> Body {
    Body::of_parts(stream::empty(), len)
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.socket.iter().for_each(Socket::abort);
    }
}

pub fn closed(when: &str) -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, format!("it closed the connection {when}"))
}

pub fn late(timeout: Duration) -> Failure {
    let message = format!("it kept a response waiting for {timeout:?}");
    Failure::Backend(io::Error::new(io::ErrorKind::TimedOut, message))
}

pub fn bad(why: impl std::fmt::Display) -> Failure {
    let message = format!("its response cannot be used: {why}");
    Failure::Backend(io::Error::new(io::ErrorKind::InvalidData, message))
}
