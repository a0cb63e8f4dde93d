//! An HTTP/2 connection. One task reads its frames, calls its handlers and sends its bodies, and a
//! handler gets a task of its own only if it has to wait.

mod answer;
mod bodies;
mod deadlines;
mod exchange;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::{io, mem};

use futures_util::FutureExt;
use lapio::net::TcpStream;
use lapio::{Buf, BufMut, Op, time};

use self::deadlines::Deadlines;
use self::exchange::Exchange;
use super::output::{Output, Sending};
use super::resources::Resources;
use super::responder::{Client, Responder};
use super::spares::Spares;
use super::websocket;
use crate::buffers::join;
use crate::handler::Handler;
use crate::limits::FLOOR_BYTES;
use crate::limits::PART_BYTES;
use crate::limits::http2::{BACKLOG_BYTES, FAREWELL, FAREWELL_SILENCE};
use crate::message::ConnectionState;
use crate::proto::Date;
use crate::proto::h2::{self, Fault, Step};

/// What one loop's HTTP/2 connections share.
pub struct Server<H> {
    responder: Rc<Responder<H>>,
    /// For the handlers' futures.
    spares: Spares,
    room: RefCell<h2::Spare<Exchange>>,
}

struct Session<'a, H> {
    server: &'a Server<H>,
    resources: &'a Resources,
    stream: &'a TcpStream,
    client: Client,
    state: ConnectionState,
    protocol: h2::Connection<Exchange>,
    /// Less than a frame, unless the output had no room for the answers.
    unread: Buf,
    receiving: Option<Op<Buf>>,
    sending: Option<Sending>,
    /// Frames that wait for `sending` to end.
    backlog: Option<BufMut>,
    deadlines: Deadlines<'a>,
    has_limited_unsent: bool,
}

/// The frames that one pass over the connection makes, for one send.
struct Batch {
    output: Output,
    /// The size at which it is full.
    room: usize,
    /// Whether it may take data. While the socket is busy, data waits in its stream, where what is
    /// more urgent can still overtake it.
    takes_data: bool,
    date: Option<Date>,
}

enum End {
    /// The client has closed, or has been told that its idle connection is being closed.
    AtOnce,
    Stopped,
    Fault(Fault),
}

impl<H: Handler> Server<H> {
    pub fn new(responder: Rc<Responder<H>>) -> Self {
        Server { responder, spares: Spares::default(), room: RefCell::default() }
    }

    /// Serves a connection to its end, starting from the client's preface.
    pub async fn serve(
        &self,
        resources: &Resources,
        stream: &TcpStream,
        client: Client,
        state: ConnectionState,
    ) -> io::Result<()> {
        let mut session = Session::new(self, resources, stream, client, state);
        let patience = match poll_fn(|cx| session.poll(cx)).await? {
            End::AtOnce => return Ok(()),
            End::Stopped => FAREWELL,
            End::Fault(_) => FAREWELL_SILENCE,
        };
        drop(session);
        let _ = Box::pin(time::timeout(patience, farewell(stream))).await;
        Ok(())
    }
}

/// Stays until the client has read the `GOAWAY` and closed. A busy client writes before it reads, and
/// writing to a socket that is closed would fail it before it learnt which requests to send again.
async fn farewell(stream: &TcpStream) -> io::Result<()> {
    drop(stream.shutdown_write());
    while !time::timeout(FAREWELL_SILENCE, stream.recv()).await??.is_empty() {}
    Ok(())
}

impl<'a, H: Handler> Session<'a, H> {
    fn new(
        server: &'a Server<H>,
        resources: &'a Resources,
        stream: &'a TcpStream,
        client: Client,
        state: ConnectionState,
    ) -> Self {
        let mut settings = BufMut::with_capacity(256);
        Session {
            server,
            resources,
            stream,
            client,
            state,
            protocol: h2::Connection::new(time::now(), websocket::is_offered(), &mut settings),
            unread: Buf::new(),
            receiving: None,
            sending: None,
            backlog: Some(settings),
            deadlines: Deadlines::default(),
            has_limited_unsent: false,
        }
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<io::Result<End>> {
        self.protocol.streams().borrow_room(&mut self.server.room.borrow_mut());
        let end = self.make_passes(cx);
        self.protocol.streams().return_room(&mut self.server.room.borrow_mut());
        end
    }

    fn make_passes(&mut self, cx: &mut Context) -> Poll<io::Result<End>> {
        self.poll_sending(cx)?;
        loop {
            let mut batch = self.start_batch();
            let end = self.pass(&mut batch, cx)?;
            if let Some(End::Fault(fault)) = end {
                self.protocol.fail(fault, batch.frames());
            }
            if self.sending.is_some() && end.is_none() {
                self.backlog = batch.output.into_text();
                return Poll::Pending;
            }
            let was_full = batch.is_full();
            self.sending = batch.output.send(self.stream);
            if let Some(end) = end {
                return Poll::Ready(Ok(end));
            }
            let has_more = was_full || (self.sending.is_some() && !self.protocol.is_idle());
            self.poll_sending(cx)?;
            if !has_more {
                return Poll::Pending;
            }
        }
    }

    fn poll_sending(&mut self, cx: &mut Context) -> io::Result<()> {
        if let Some(sending) = &mut self.sending {
            match sending.poll(cx, &self.resources.budget)? {
                Poll::Ready(()) => self.sending = None,
                Poll::Pending => self.deadlines.socket_was_busy = true,
            }
        }
        Ok(())
    }

    fn start_batch(&mut self) -> Batch {
        let takes_data = self.sending.is_none();
        let room = if takes_data { self.resources.budget.batch_bytes() } else { BACKLOG_BYTES };
        Batch { output: Output::resume(self.backlog.take()), room, takes_data, date: None }
    }

    /// Does all that can be done now, or that the batch has room for.
    fn pass(&mut self, batch: &mut Batch, cx: &mut Context) -> io::Result<Option<End>> {
        if let Some(end) = self.read(batch, cx)? {
            return Ok(Some(end));
        }
        if !self.protocol.is_idle() {
            self.collect_answers(batch, cx);
            self.send_bodies(batch, cx);
            self.follow_uploads(batch, cx);
        }
        Ok(self.check_deadlines(batch, cx))
    }

    fn read(&mut self, batch: &mut Batch, cx: &mut Context) -> io::Result<Option<End>> {
        loop {
            if !self.unread.is_empty()
                && let Err(fault) = self.take_frames(batch, cx)
            {
                return Ok(Some(End::Fault(fault)));
            }
            if batch.is_full() {
                return Ok(None);
            }
            let receiving = self.receiving.get_or_insert_with(|| self.stream.recv());
            let Poll::Ready(received) = receiving.poll_unpin(cx) else { return Ok(None) };
            self.receiving = None;
            match received {
                Ok(bytes) if !bytes.is_empty() => {
                    self.unread = join(mem::take(&mut self.unread), bytes);
                }
                // Frames show where they end, so a TLS client that just closes has cut nothing short.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ => return Ok(Some(End::AtOnce)),
            }
        }
    }

    fn take_frames(&mut self, batch: &mut Batch, cx: &mut Context) -> Result<(), Fault> {
        let (mut unread, now) = (mem::take(&mut self.unread), time::now());
        let (mut input, mut request) = (&unread[..], self.server.responder.blank_request());
        let mut reset_later = None;
        while !batch.is_full() {
            match self.protocol.receive(&mut input, &mut request, now, batch.frames())? {
                Step::NeedsInput => break,
                Step::Handled => {}
                Step::Request(opened) => {
                    // A request whose reset has already arrived never reaches the handler.
                    let reset = reset_later.get_or_insert_with(|| h2::reset_streams(input));
                    let newest = self.protocol.streams().back();
                    if newest.is_some_and(|stream| reset.binary_search(&stream.id()).is_err()) {
                        request = self.start(request, opened, batch, cx);
                    }
                }
            }
        }
        self.server.responder.recycle(request);
        if !input.is_empty() {
            unread.advance(unread.len() - input.len());
            self.unread = unread;
        }
        Ok(())
    }
}

impl Batch {
    #[inline]
    fn frames(&mut self) -> &mut BufMut {
        self.output.text(if self.takes_data { FLOOR_BYTES } else { 256 })
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.room_left() == 0
    }

    /// One part fills it, so that it does not end in a packet of a few bytes.
    #[inline]
    fn room_left(&self) -> usize {
        self.room.min(PART_BYTES).saturating_sub(self.output.len())
    }
}
