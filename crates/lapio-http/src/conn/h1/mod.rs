//! An HTTP/1 connection while it is busy: reads requests, and answers them in order.

mod input;
mod low_water;
mod probe;
mod reply;

use std::cell::OnceCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

use http::{Method, StatusCode, Version};
use lapio::net::TcpStream;
use lapio::{Buf, BufMut};

use self::input::Input;
use self::probe::Probe;
use super::output::Output;
use super::resources::Resources;
use super::responder::{self, Client, Responder};
use crate::handler::Handler;
use crate::limits;
use crate::message::{ConnectionState, Hints, OnUpgrade, Request, Response};
use crate::proto::Date;
use crate::proto::h1::{self, Framing, Head, Persistence};

/// As much of HTTP/2's preface as it takes for the parser to reject it.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

pub struct Socket {
    pub stream: TcpStream,
    has_nodelay: bool,
    /// While the connection is busy, its request has it.
    pub state: OnceCell<ConnectionState>,
}

pub struct Session<'a> {
    resources: &'a Resources,
    socket: &'a mut Socket,
    client: Client,
    input: Input,
    output: Output,
    /// Bytes of the next response that have gone ahead of it, as probes.
    sent_ahead: usize,
}

/// Why there is nothing more to answer.
pub enum End {
    Idle,
    Closed,
    Http2,
    Upgraded(OnUpgrade),
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Socket { stream, has_nodelay: false, state: OnceCell::new() }
    }

    /// Put off until it matters: a connection that gets one small reply is spared the system call.
    pub fn disable_nagle(&mut self) {
        if !std::mem::replace(&mut self.has_nodelay, true) {
            // If the socket is broken, the next send says so.
            let _ = self.stream.set_nodelay(true);
        }
    }
}

impl<'a> Session<'a> {
    pub fn new(
        resources: &'a Resources,
        socket: &'a mut Socket,
        client: Client,
        input: Buf,
    ) -> Self {
        let (input, output) = (Input::new(input), Output::default());
        Session { resources, socket, client, input, output, sent_ahead: 0 }
    }

    /// Answers every request that starts in the input. What is left of that goes back to the stream
    /// if another protocol takes over.
    pub async fn serve<H: Handler>(
        &mut self,
        responder: &Responder<H>,
        mut is_first: bool,
    ) -> io::Result<End> {
        let mut request = responder.blank_request();
        std::mem::swap(&mut request.connection, &mut self.socket.state);
        let end = loop {
            let hints = self.client.sign(&mut request, &self.resources.waits);
            let parsed = match h1::parse(&self.input.buffered, &mut request) {
                Ok(None) => Box::pin(self.finish_head(&mut request)).await?,
                parsed => parsed,
            };
            let head = match parsed {
                Ok(Some(head)) => head,
                Ok(None) => break End::Closed,
                Err(_) if is_first && self.input.buffered.starts_with(HTTP2_PREFACE) => {
                    break End::Http2;
                }
                Err(status) => break Box::pin(self.refuse(status, &mut request)).await?,
            };
            is_first = false;
            let began = self.resources.recorder.begin();
            request.body = self.input.start_body(&head, &self.resources.limits);
            let response = if let Some(status) = self.client.refusal {
                status.into()
            } else {
                let span = responder::span(&request);
                let mut handling = pin!(responder.handler.handle(&mut request));
                let may_upgrade = head.asks_for_upgrade && head.body == Framing::Length(0);
                let mut poll =
                    |cx: &mut Context| responder.poll(handling.as_mut(), may_upgrade, &span, cx);
                match poll_fn(|cx| Poll::Ready(poll(cx))).await {
                    Poll::Ready(response) => response,
                    Poll::Pending => self.wait_for_response(&hints, poll).await?,
                }
            };
            if let Some(last) = hints.finish().filter(|_| self.sent_ahead == 0) {
                last.iter().for_each(|it| h1::write_early_hints(it, self.output.text(512)));
            }
            if let Some(end) = self.reply(&mut request, &head, began, response).await? {
                break end;
            }
            request.clear();
        };
        std::mem::swap(&mut request.connection, &mut self.socket.state);
        responder.recycle(request);
        if matches!(end, End::Http2 | End::Upgraded(_)) {
            self.input.put_back(&self.socket.stream);
        }
        Ok(end)
    }

    /// Receives until the head can be judged, or the client has left, which gives `None`.
    async fn finish_head(
        &mut self,
        request: &mut Request,
    ) -> io::Result<Result<Option<Head>, StatusCode>> {
        self.flush().await?;
        let (input, stream) = (&mut self.input, &self.socket.stream);
        let finishing = async {
            loop {
                let seen = input.buffered.len();
                if !poll_fn(|cx| input.poll_more(stream, cx)).await? {
                    return Ok(Ok(None));
                }
                // Parsing again for each byte of a long line would take quadratic time.
                let head = &input.buffered;
                if (head[seen..].contains(&b'\n') || head.len() >= limits::HEAD_BYTES)
                    && let parsed @ (Ok(Some(_)) | Err(_)) = h1::parse(head, request)
                {
                    return Ok(parsed);
                }
            }
        };
        let finished = self.resources.waits.heads.limit(finishing).await;
        finished.unwrap_or(Ok(Err(StatusCode::REQUEST_TIMEOUT)))
    }

    /// Answers what cannot be read as a request, and closes.
    async fn refuse(&mut self, status: StatusCode, request: &mut Request) -> io::Result<End> {
        let mut response = Response::from(status);
        request.clear();
        request.method = Method::from_bytes(b"-").expect("it is a token");
        (request.target, request.version) = ("-".into(), Version::HTTP_11);
        let text = response.body.take_bytes(usize::MAX).unwrap_or_default();
        self.write_head(&response, Some(Framing::Length(text.len() as u64)), Persistence::Closed);
        let is_head = self.input.buffered.trim_ascii_start().starts_with(b"HEAD ");
        let text = if is_head { Buf::new() } else { text };
        let recorder = &self.resources.recorder;
        recorder.record(request, recorder.begin(), status, text.len() as u64);
        self.output.push(text);
        self.close().await
    }

    async fn wait_for_response(
        &mut self,
        hints: &Hints,
        poll: impl FnMut(&mut Context) -> Poll<Response>,
    ) -> io::Result<Response> {
        self.flush().await?;
        let mut probe = Probe::new(h1::STATUS_LINE_START);
        let response = self.wait_for_source(&mut probe, Some(hints), poll).await;
        self.sent_ahead = probe.sent();
        response
    }

    /// Waits for a handler or its body, unless the client leaves first.
    async fn wait_for_source<T>(
        &mut self,
        probe: &mut Probe,
        hints: Option<&Hints>,
        mut poll: impl FnMut(&mut Context) -> Poll<T>,
    ) -> io::Result<T> {
        let (stream, limits) = (&self.socket.stream, &self.resources.limits);
        poll_fn(|cx| {
            if let Poll::Ready(output) = poll(cx) {
                return Poll::Ready(Ok(output));
            }
            // Once a probe has begun the response, nothing can go before it.
            for headers in
                hints.filter(|_| probe.sent() == 0).map_or_else(Vec::new, |it| it.take(cx))
            {
                h1::write_early_hints(&headers, self.output.text(512));
                // If this fails, so does the next send.
                drop(self.output.send(stream));
            }
            std::task::ready!(self.input.poll_end(stream, limits, cx))?;
            probe.poll_gone(stream, limits.send_timeout, cx).map(Err)
        })
        .await
    }

    /// Sends what has been gathered. A request's body keeps coming in meanwhile, since its client may
    /// not read until it has sent it all.
    async fn flush(&mut self) -> io::Result<()> {
        let (stream, resources) = (&self.socket.stream, self.resources);
        let Some(mut sending) = self.output.send(stream) else { return Ok(()) };
        poll_fn(|cx| {
            let sent = sending.poll(cx, &resources.budget);
            if sent.is_pending() {
                self.input.feed_body(stream, &resources.limits, cx)?;
            }
            sent
        })
        .await
    }

    /// Sends what has been gathered and the end of the stream, in one packet if they fit.
    async fn close(&mut self) -> io::Result<End> {
        let stream = &self.socket.stream;
        let ended = lapio::batch(|| {
            // If this fails, so does the close behind it.
            drop(self.output.send(stream));
            stream.clone().close()
        });
        ended.await.map(|()| End::Closed)
    }
}

/// The whole reply to a client that is past a limit on connections, before it has asked.
pub fn overloaded(status: StatusCode, date: &Date) -> Buf {
    // It has no body, since the request may be a `HEAD`.
    let response = Response::new(status).with_header("Retry-After", "1");
    let mut text = BufMut::with_capacity(256);
    h1::write_head(&response, date, Some(Framing::Length(0)), Persistence::Closed, &mut text);
    text.freeze()
}
