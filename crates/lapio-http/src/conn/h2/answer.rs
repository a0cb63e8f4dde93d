//! From a stream's request to the head of its response.

use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::{Batch, Session};
use crate::conn::stream::{Answered, Stage, Task, Upload, handle};
use crate::handler::Handler;
use crate::message::Request;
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
            let upload = Upload::begin(&mut request, opened, &self.resources.limits);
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
        let spares = server.spares.clone();
        let task = lapio::spawn(async move { spares.run(handling).await });
        self.protocol.streams()[index].value.stage = Stage::Handling(Task(task, hints));
        server.responder.blank_request()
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
    fn send_head(
        &mut self,
        index: usize,
        mut answered: Answered,
        batch: &mut Batch,
    ) -> Box<Request> {
        if let Some(last) = answered.request.hints.as_ref().and_then(|hints| hints.finish()) {
            last.iter().for_each(|it| self.protocol.send_early_hints(index, it, batch.frames()));
        }
        let exchange = &mut self.protocol.streams()[index].value;
        let len = answered.settle(exchange.upload.as_deref_mut(), &self.resources.waits);
        let Answered { mut request, began, mut response } = answered;
        exchange.stage = Stage::Empty;
        if exchange.upload.as_deref_mut().is_some_and(Upload::take_owed_leave) {
            self.protocol.send_continue(index, batch.frames());
        }
        self.client.announce_http3(&request, &mut response);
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
