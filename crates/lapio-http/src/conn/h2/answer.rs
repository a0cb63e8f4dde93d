//! From a stream's request to the head of its response.

use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::{Batch, Server, Session};
use crate::conn::stream::{Answered, Caller, Stage, Started, Task, Upload};
use crate::handler::Handler;
use crate::message::Request;
use crate::proto::h2::{Code, LARGEST_PAYLOAD, Opened};

impl<H: Handler> Session<'_, H> {
    /// Calls the handler of the newest stream. Returns a request for the next one to be read into.
    pub(super) fn start(
        &mut self,
        request: Box<Request>,
        opened: Opened,
        batch: &mut Batch,
        cx: &mut Context,
    ) -> Box<Request> {
        self.deadlines.note_request();
        let (Server { responder, spares, .. }, streams) = (self.server, self.protocol.streams());
        let (resources, client, state) = (self.resources, &self.client, &self.state);
        let (caller, index) =
            (Caller { responder, spares, resources, client, state }, streams.len() - 1);
        match caller.start(request, opened, |it| streams[index].value.upload = Some(it), cx) {
            Started::Answered(answered) => self.send_head(index, answered, batch),
            Started::Waiting(task) => {
                streams[index].value.stage = Stage::Handling(task);
                responder.blank_request()
            }
        }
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
