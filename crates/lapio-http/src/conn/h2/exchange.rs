//! What a connection keeps for one HTTP/2 stream. It is small, since there may be a hundred stalled.

use std::rc::Rc;
use std::time::{Duration, Instant};

use lapio::Buf;
use lapio::task::JoinHandle;

use crate::conn::record::Record;
use crate::message::{Body, Feed, Headers, Hints, Holding, Piece, Request, Response, Share};
use crate::proto::h2::Receiver;

#[derive(Default)]
pub struct Exchange {
    pub stage: Stage,
    pub upload: Option<Box<Upload>>,
    pub share: Option<Box<Share>>,
    /// Its body has had nothing to give, since the connection last woke or sent.
    pub is_waiting: bool,
}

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
    /// The client may be waiting for `100 Continue`.
    pub awaits_leave: bool,
    /// How long the handler has been waiting for the client. `None` if it may wait for ever.
    pub waited: Option<Duration>,
    /// What the client sends on a WebSocket, until the handler has agreed to that.
    pub websocket: Option<Body>,
    pub trailers: Headers,
}

impl Exchange {
    /// What its file holds of the loop's memory.
    pub fn holding(&self) -> Holding {
        match &self.stage {
            Stage::Sending(body, _) => body.holding(),
            _ => Holding::Nothing,
        }
    }

    pub fn shed(&mut self) {
        if let Stage::Sending(body, _) = &mut self.stage
            && let Piece::File(file) = body.current()
        {
            file.shed();
        }
    }
}

impl Receiver for Exchange {
    fn receive(&mut self, bytes: &[u8], is_last: bool) {
        let Some(upload) = &mut self.upload else { return };
        if !bytes.is_empty() {
            (upload.awaits_leave, upload.waited) = (false, upload.waited.map(|_| Duration::ZERO));
            upload.feed.push(Buf::copy_from_slice(bytes));
        }
        if is_last {
            upload.feed.end_with(std::mem::take(&mut upload.trailers));
        }
    }

    fn receive_trailers(&mut self, trailers: Headers) {
        if let Some(upload) = &mut self.upload {
            upload.trailers = trailers;
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if !self.0.is_finished() {
            self.0.abort();
        }
    }
}
