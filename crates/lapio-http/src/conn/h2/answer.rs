//! From a stream's request to the head of its response.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::exchange::{Answered, Stage, Task, Upload};
use super::{Batch, Session, websocket};
use crate::conn::responder::{self, Responder};
use crate::conn::stopping;
use crate::handler::Handler;
use crate::message::{Body, Headers, Request};
use crate::proto::h2::{Code, LARGEST_PAYLOAD, Opened};

impl<H: Handler> Session<'_, H> {
    /// Calls the handler of the newest stream. Returns a request for the next one to be read into.
    pub(super) fn start(
        &mut self,
        mut request: Box<Request>,
        opened: Opened,
        batch: &mut Batch,
        cx: &mut Context,
    ) -> Box<Request> {
        let (server, index) = (self.server, self.protocol.streams().len() - 1);
        let began = self.resources.recorder.begin();
        let hints = self.client.sign(&mut request, &self.resources.waits);
        request.connection.get_or_init(|| self.state.clone());
        self.deadlines.note_request();
        if opened.has_body || opened.is_websocket {
            let upload = self.start_upload(&mut request, opened);
            self.protocol.streams()[index].value.upload = Some(upload);
        }
        if let Some(status) = opened.refusal.or(self.client.refusal) {
            return self.send_head(
                index,
                Answered { request, began, response: status.into() },
                batch,
            );
        }
        let mut handling = server
            .spares
            .fill(|| handle(server.responder.clone(), request, began, opened.is_websocket));
        if let Poll::Ready(answered) = handling.poll(cx) {
            server.spares.keep(handling);
            return self.send_head(index, answered, batch);
        }
        let task = lapio::spawn(poll_fn(move |cx| handling.poll(cx)));
        self.protocol.streams()[index].value.stage = Stage::Handling(Task(task, hints));
        server.responder.blank_request()
    }

    fn start_upload(&self, request: &mut Request, opened: Opened) -> Box<Upload> {
        let (feed, mut body) = Body::fed(opened.body_len, self.resources.limits.body_bytes);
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

    /// Sends the heads of the responses whose handlers have finished in their tasks. They may
    /// overfill the batch: they are in memory anyway, and one that is left there would never be logged.
    pub(super) fn collect_answers(&mut self, batch: &mut Batch, cx: &mut Context) {
        let mut index = 0;
        while let open = self.protocol.streams().len()
            && index < open
        {
            if let Stage::Handling(Task(task, hints)) =
                &mut self.protocol.streams()[index].value.stage
            {
                match task.poll_unpin(cx) {
                    Poll::Ready(Ok(answered)) => {
                        let request = self.send_head(index, answered, batch);
                        self.server.responder.recycle(request);
                    }
                    Poll::Ready(Err(_)) => {
                        self.protocol.reset(index, Code::Internal, batch.frames())
                    }
                    Poll::Pending => {
                        for headers in hints.take(cx) {
                            self.protocol.send_early_hints(index, &headers, batch.frames());
                        }
                    }
                }
            }
            // If the stream has closed, the next one has taken its place.
            index += usize::from(self.protocol.streams().len() == open);
        }
    }

    /// Sends a response's head, and a small body with it. Returns the request, which is no longer needed.
    #[inline]
    fn send_head(&mut self, index: usize, answered: Answered, batch: &mut Batch) -> Box<Request> {
        let Answered { mut request, began, mut response } = answered;
        if let Some(last) = request.hints.as_ref().and_then(|hints| hints.finish()) {
            last.iter().for_each(|it| self.protocol.send_early_hints(index, it, batch.frames()));
        }
        if let Some(upload) = &mut self.protocol.streams()[index].value.upload {
            if let Some(incoming) = upload.websocket.take() {
                response = websocket::accept(&request, response, incoming, &self.resources.waits);
            }
            // In a gRPC call that streams both ways, the client speaks only when it has something to say.
            let kind = response.headers.get("content-type");
            upload.waited.take_if(|_| kind.is_some_and(|it| it.starts_with(b"application/grpc")));
        }
        stopping::end_idle_events(&request, &mut response, &self.resources.waits);
        let len = response.body.remaining().filter(|_| response.has_content());
        if request.is_head() || !response.has_content() {
            response.body = Body::empty();
        }
        let exchange = &mut self.protocol.streams()[index].value;
        exchange.stage = Stage::Empty;
        if let Some(upload) = &mut exchange.upload {
            request.body = Body::empty();
            if !upload.feed.is_abandoned() && std::mem::take(&mut upload.awaits_leave) {
                self.protocol.send_continue(index, batch.frames());
            }
        }
        let date = *batch.date.get_or_insert_with(|| self.resources.calendar.date());
        let is_last = response.body.is_finished() && response.body.trailers().is_none();
        self.protocol.send_head(index, &response, (&date, len), is_last, batch.frames());

        let (recorder, status) = (&self.resources.recorder, response.status);
        if is_last {
            recorder.record(&request, began, status, 0);
        } else if !self.protocol.is_outranked(index)
            && let most = batch.data_room().min(self.protocol.window(index)).min(LARGEST_PAYLOAD)
            && let Some(bytes) = response.body.take_bytes(most)
        {
            recorder.record(&request, began, status, bytes.len() as u64);
            self.send_data(index, bytes, true, batch);
        } else {
            let record = recorder.record_later(&request, began, status);
            let exchange = &mut self.protocol.streams()[index].value;
            exchange.stage = Stage::Sending(response.body, record);
            exchange.share = request.share.take();
        }
        request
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
