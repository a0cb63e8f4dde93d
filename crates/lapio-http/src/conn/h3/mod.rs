//! An HTTP/3 connection. As in HTTP/2, one task reads its streams, calls its handlers and sends its
//! bodies, and a handler gets a task of its own only if it has to wait.

mod control;
mod deadlines;
mod exchange;
mod memory;
mod requests;
mod responses;

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use lapio::time;
use lapio::tls::rustls::ServerConfig;
use lapio::tls::rustls::pki_types::CertificateDer;
use quinn_proto::{Dir, Event, StreamEvent, VarInt};

use self::control::Control;
use self::deadlines::Deadlines;
use self::exchange::Exchange;
use self::memory::{Account, Memory};
use super::admission::{Admission, Counted, OpenByClient};
use super::connection::Protocols;
use super::quic::{self, Application, Connection, Wire};
use super::reclaim::Reclaimer;
use super::resources::Resources;
use super::responder::{Client, Responder};
use super::spares::Spares;
use super::waiting::Waits;
use crate::counters::Metric;
use crate::handler::Handler;
use crate::message::{ClientCertificates, ConnectionState, LocalAddress};
use crate::proto::Date;
use crate::proto::h3::{Code, Error, PeerStreams};
use crate::reload::Reloadable;

type Quic = quinn_proto::Connection;

/// What all of one loop's HTTP/3 connections share, under whichever settings they began.
pub struct Loop<H> {
    memory: Memory,
    /// Oldest first.
    servers: RefCell<Vec<Weak<Server<H>>>>,
}

/// What those share that began under one set of settings.
pub struct Server<H> {
    this_loop: Rc<Loop<H>>,
    /// Its lists are its own: closing a QUIC connection makes no room for one on TCP.
    resources: Resources,
    responder: Rc<Responder<H>>,
    tls: Option<Arc<Reloadable<ServerConfig>>>,
    admission: Admission,
    open_by_client: Arc<OpenByClient>,
    notes_address: bool,
    /// For the handlers' futures.
    spares: Spares,
    reclaimer: Reclaimer,
}

/// Closes the connection when it is dropped.
struct Open<'a, H> {
    connection: &'a mut Connection,
    session: Session<'a, H>,
    farewell: (Code, &'static str),
}

struct Session<'a, H> {
    server: &'a Server<H>,
    /// Its address is the one that the handshake has proved. A later one could be forged.
    client: Client,
    state: ConnectionState,
    counted: Option<Counted>,
    /// `None` until the handshake is done.
    control: Option<Control>,
    peer: PeerStreams,
    /// In the order of their ids.
    streams: Vec<Exchange>,
    /// The index of the next request stream that the client opens.
    next_index: u64,
    turns: u64,
    account: Account,
    wire: Wire,
    deadlines: Deadlines<'a>,
    /// The time of this pass, and its `Date`.
    now: Instant,
    date: Option<Date>,
}

impl<H> Default for Loop<H> {
    fn default() -> Self {
        Loop { memory: Memory::new(), servers: RefCell::default() }
    }
}

impl<H: Handler> Loop<H> {
    pub fn add_server(
        self: &Rc<Self>,
        protocols: &Protocols<H>,
        admission: Admission,
        open_by_client: Arc<OpenByClient>,
    ) -> Rc<Server<H>> {
        let Resources { limits, waits, budget, recorder, .. } = &protocols.resources;
        let resources = Resources {
            limits: limits.clone(),
            waits: Waits::new(limits, waits.shutdown.clone(), waits.is_handing_over.clone()),
            budget: budget.clone(),
            recorder: recorder.clone(),
            calendar: Default::default(),
        };
        let server = Rc::new(Server {
            this_loop: self.clone(),
            resources,
            responder: protocols.responder.clone(),
            tls: protocols.tls.clone(),
            admission,
            open_by_client,
            notes_address: protocols.notes_address,
            spares: Spares::default(),
            reclaimer: Reclaimer::default(),
        });
        let mut servers = self.servers.borrow_mut();
        servers.retain(|server| server.strong_count() > 0);
        servers.push(Rc::downgrade(&server));
        server
    }
}

impl<H: Handler> Application for Server<H> {
    fn tls(&self) -> Option<&Reloadable<ServerConfig>> {
        self.tls.as_deref()
    }

    fn resources(&self) -> &Resources {
        &self.resources
    }

    fn make_room(&self) -> bool {
        let servers = self.this_loop.servers.borrow();
        servers.iter().filter_map(Weak::upgrade).any(|server| server.resources.waits.make_room())
    }

    fn serve(self: Rc<Self>, mut connection: Connection) -> LocalBoxFuture<'static, ()> {
        let peer = connection.quic().borrow().remote_address();
        Box::pin(async move {
            let mut open = Open::new(&self, &mut connection, peer);
            poll_fn(|cx| open.poll(cx)).await;
            drop(open);
            poll_fn(|cx| connection.poll_closing(cx)).await;
        })
    }
}

impl<'a, H: Handler> Open<'a, H> {
    fn new(server: &'a Server<H>, connection: &'a mut Connection, peer: SocketAddr) -> Self {
        let counters = &server.resources.recorder.counters;
        counters.add(Metric::Connections, 1);
        counters.add(Metric::Http3Connections, 1);
        counters.add(Metric::OpenConnections, 1);
        server.reclaimer.note_opened();
        let (state, now) = (ConnectionState::default(), time::now());
        if server.notes_address {
            state.add(LocalAddress(connection.local_addr()));
        }
        let (address, port) = (peer.ip().to_canonical(), peer.port());
        let session = Session {
            server,
            client: Client { address, port, is_encrypted: true, has_http3: false, refusal: None },
            state,
            counted: None,
            control: None,
            peer: PeerStreams::new(now),
            streams: Vec::new(),
            next_index: 0,
            turns: 0,
            wire: connection.wire(),
            account: server.this_loop.memory.open_account(),
            deadlines: Deadlines::default(),
            now,
            date: None,
        };
        // If it is dropped before its end, what it was sending must not look whole.
        Open { connection, session, farewell: (Code::RequestCancelled, "the server has stopped") }
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        (self.session.now, self.session.date) = (time::now(), None);
        self.connection.catch_up(self.session.now, cx);
        let passed = self.session.pass(&mut self.connection.quic().borrow_mut(), cx);
        if let Err(error) = passed {
            self.farewell = (error.code, error.reason);
            return Poll::Ready(());
        }
        self.connection.flush(self.session.deadlines.next(), cx);
        Poll::Pending
    }
}

impl<H> Drop for Open<'_, H> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.connection.close(code(self.farewell.0), self.farewell.1);
        }
        let server = self.session.server;
        server.resources.recorder.counters.subtract(Metric::OpenConnections, 1);
        server.reclaimer.note_closed();
    }
}

/// How a connection ends when nothing is wrong.
const FINISHED: Error = Error::connection(Code::NoError, "");

impl<H: Handler> Session<'_, H> {
    /// Does all that can be done now. An error ends the connection.
    fn pass(&mut self, quic: &mut Quic, cx: &mut Context) -> Result<(), Error> {
        while let Some(event) = quic.poll() {
            self.handle_event(event, quic, cx)?;
        }
        if self.deadlines.is_decision_due(self.now) {
            self.decide_overdue(quic, cx);
        }
        if !self.streams.is_empty() {
            self.collect_answers(quic, cx);
            self.send_bodies(quic, cx);
            self.follow_uploads(quic, cx)?;
            self.streams.retain(|stream| !stream.is_over());
        }
        let going_on = self.check_deadlines(quic, cx);
        self.control.iter_mut().for_each(|control| control.flush(quic));
        going_on
    }

    fn handle_event(
        &mut self,
        event: Event,
        quic: &mut Quic,
        cx: &mut Context,
    ) -> Result<(), Error> {
        match event {
            Event::Connected => self.establish(quic)?,
            Event::ConnectionLost { reason } => {
                let counters = &self.server.resources.recorder.counters;
                counters.add(Metric::TlsFailures, quic::is_tls_failure(&reason).into());
                return Err(FINISHED);
            }
            Event::Stream(StreamEvent::Opened { dir }) => {
                while let Some(id) = quic.streams().accept(dir) {
                    match dir {
                        Dir::Bi => self.accept(id, quic, cx)?,
                        Dir::Uni => self.read_unidirectional(id, quic)?,
                    }
                }
            }
            Event::Stream(StreamEvent::Readable { id }) => match self.index_of(id) {
                Some(index) => self.read(index, quic, cx)?,
                None if id.dir() == Dir::Uni => self.read_unidirectional(id, quic)?,
                None => {}
            },
            Event::Stream(StreamEvent::Stopped { id, .. }) => self.note_stopped(id, quic)?,
            Event::Stream(StreamEvent::Finished { .. }) => self.peer.allowance.count_completed(),
            // Each pass tries all that is waiting to be written.
            _ => {}
        }
        Ok(())
    }

    fn establish(&mut self, quic: &mut Quic) -> Result<(), Error> {
        self.control = Some(Control::open(quic)?);
        let identity = quic.crypto_session().peer_identity();
        if let Some(chain) = identity.and_then(|it| it.downcast::<Vec<CertificateDer>>().ok()) {
            self.state.add(ClientCertificates(chain.iter().map(|it| it.to_vec()).collect()));
        }
        // Only now, or a forged address could use up the connections of its owner.
        let (server, client) = (self.server, (self.client.address, self.client.port).into());
        if let Some(most) = server.admission.limit_of(client) {
            self.counted = server.open_by_client.count(client, most);
            if self.counted.is_none() {
                server.resources.recorder.counters.add(Metric::LimitedConnections, 1);
                self.client.refusal = Some(StatusCode::TOO_MANY_REQUESTS);
                self.deadlines.leave_soon(self.now);
            }
        }
        Ok(())
    }

    fn index_of(&self, id: quinn_proto::StreamId) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |stream| stream.id).ok()
    }
}

fn code(code: Code) -> VarInt {
    VarInt::from_u32(code as u32)
}
