//! One request and its response on a stream: what HTTP/2 and HTTP/3 do alike.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use lapio::Buf;
use lapio::task::JoinHandle;

use super::record::Record;
use super::resources::Resources;
use super::responder::{self, Client, Responder};
use super::spares::Spares;
use super::waiting::Waits;
use super::{stopping, websocket};
use crate::handler::Handler;
use crate::limits::Limits;
use crate::message::{
    Body, BodyFault, ConnectionState, Feed, Headers, Hints, Holding, Piece, Request, Response,
};
use crate::proto::request::Opened;

#[derive(Default)]
pub enum Stage {
    /// Just opened, or answered in full.
    #[default]
    Empty,
    Handling(Task),
    Sending(Body, Record),
}

/// What a handler leaves behind.
pub struct Answered {
    pub request: Box<Request>,
    pub began: Option<Instant>,
    pub response: Response,
}

/// A handler that had to wait. Dropping this cancels it.
pub struct Task(pub JoinHandle<Answered>, pub Rc<Hints>);

/// A request's body, until its reader has taken all of it or has gone.
pub struct Upload {
    pub feed: Feed,
    pub trailers: Headers,
    /// The client may be waiting for `100 Continue`.
    awaits_leave: bool,
    /// How long the handler has been waiting for the client. `None` if it may wait for ever.
    waited: Option<Duration>,
    /// What the client sends on a WebSocket, until the handler has agreed to that.
    websocket: Option<Body>,
}

/// What a connection lends to the start of each of its requests.
pub struct Caller<'a, H> {
    pub responder: &'a Rc<Responder<H>>,
    /// For the handlers' futures.
    pub spares: &'a Spares,
    pub resources: &'a Resources,
    pub client: &'a Client,
    pub state: &'a ConnectionState,
}

pub enum Started {
    Answered(Answered),
    Waiting(Task),
}

impl<H: Handler> Caller<'_, H> {
    /// Calls the handler, which gets a task only if it has to wait. If the request has a body,
    /// `keep_upload` is given the end that feeds it.
    #[inline]
    pub fn start(
        self,
        mut request: Box<Request>,
        opened: Opened,
        keep_upload: impl FnOnce(Box<Upload>),
        cx: &mut Context,
    ) -> Started {
        let Caller { responder, spares, resources, client, state } = self;
        let began = resources.recorder.begin();
        let hints = client.sign(&mut request, &resources.waits);
        request.connection.get_or_init(|| state.clone());
        if opened.has_body || opened.is_websocket {
            keep_upload(Upload::begin(&mut request, opened, &resources.limits));
        }
        if let Some(status) = opened.refusal.or(client.refusal) {
            return Started::Answered(Answered { request, began, response: status.into() });
        }
        let mut handling =
            spares.fill(|| handle(responder.clone(), request, began, opened.is_websocket));
        if let Poll::Ready(answered) = handling.poll(cx) {
            spares.keep(handling);
            return Started::Answered(answered);
        }
        let spares = spares.clone();
        Started::Waiting(Task(lapio::spawn(async move { spares.run(handling).await }), hints))
    }
}

async fn handle<H: Handler>(
    responder: Rc<Responder<H>>,
    mut request: Box<Request>,
    began: Option<Instant>,
    may_upgrade: bool,
) -> Answered {
    let response = {
        let span = responder::span(&request);
        let mut handling = pin!(responder.handler.handle(&mut request));
        poll_fn(|cx| responder.poll(handling.as_mut(), may_upgrade, &span, cx)).await
    };
    Answered { request, began, response }
}

impl Stage {
    /// What its file holds of the loop's memory.
    pub fn holding(&self) -> Holding {
        match self {
            Stage::Sending(body, _) => body.holding(),
            _ => Holding::Nothing,
        }
    }

    /// Gives that memory up.
    pub fn shed(&mut self) {
        if let Stage::Sending(body, _) = self
            && let Piece::File(file) = body.current()
        {
            file.shed();
        }
    }
}

impl Answered {
    /// Makes the response the one that is to be sent, and gives the length that its head declares.
    #[inline]
    pub fn settle(&mut self, upload: Option<&mut Upload>, waits: &Waits) -> Option<u64> {
        let Answered { request, response, .. } = self;
        if let Some(upload) = upload {
            upload.meet(request, response, waits);
        }
        stopping::end_idle_events(request, response, waits);
        let len = response.body.remaining().filter(|_| response.has_content());
        if request.is_head() || !response.has_content() {
            response.body = Body::empty();
        }
        len
    }
}

impl Upload {
    /// Gives `request` its body.
    fn begin(request: &mut Request, opened: Opened, limits: &Limits) -> Box<Upload> {
        let (feed, mut body) = Body::fed(opened.body_len, limits.body_bytes);
        body.expect_trailers(true);
        if !opened.has_body {
            feed.end(Ok(()));
        }
        let (mut waited, mut websocket) = (Some(Duration::ZERO), None);
        if opened.is_websocket {
            body.set_limit(u64::MAX);
            (waited, websocket) = (None, Some(body));
        } else {
            request.body = body;
        }
        let (awaits_leave, trailers) = (opened.expects_continue, Headers::new());
        Box::new(Upload { feed, awaits_leave, waited, websocket, trailers })
    }

    pub fn push(&mut self, bytes: Buf) {
        (self.awaits_leave, self.waited) = (false, self.waited.map(|_| Duration::ZERO));
        self.feed.push(bytes);
    }

    pub fn finish(&mut self) {
        self.feed.end_with(mem::take(&mut self.trailers));
    }

    /// Whether `100 Continue` is owed, if somebody is to read the body. It says so once.
    pub fn take_owed_leave(&mut self) -> bool {
        !self.feed.is_abandoned() && mem::take(&mut self.awaits_leave)
    }

    /// Called after each `interval`. Fails the body once its reader has waited for `timeout`.
    pub fn check_progress(&mut self, interval: Duration, timeout: Duration) {
        if let Some(waited) = self.waited.as_mut().filter(|_| self.feed.is_wanted()) {
            *waited += interval;
            // The first interval may have been under way when the wait began.
            if *waited >= timeout + interval {
                self.feed.end(Err(BodyFault::TooSlow.into()));
            }
        }
    }

    fn meet(&mut self, request: &mut Request, response: &mut Response, waits: &Waits) {
        if let Some(incoming) = self.websocket.take() {
            let offered = mem::replace(response, Response::new(response.status));
            *response = websocket::accept(request, offered, incoming, waits);
        }
        // In a gRPC call that streams both ways, the client speaks only when it has something to say.
        let kind = response.headers.get("content-type");
        self.waited.take_if(|_| kind.is_some_and(|it| it.starts_with(b"application/grpc")));
        request.body = Body::empty();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if !self.0.is_finished() {
            self.0.abort();
        }
    }
}
