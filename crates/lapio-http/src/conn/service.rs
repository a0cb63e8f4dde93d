//! One loop's connections, as the acceptor sees them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::Either;
use http::StatusCode;
use lapio::net::TcpStream;
use lapio::server::{Service, Shutdown};
use lapio::time;

use super::admission::{self, Admission, OpenByClient};
use super::connection::{self, Protocols, ServerConfig};
use super::record::{Journal, Recorder};
use super::resources::Resources;
use super::responder::Responder;
use super::waiting::Waits;
use super::{Ports, h1, h2};
use crate::counters::{Counters, Metric};
use crate::error::Warnings;
use crate::handler::Handler;
use crate::limits::{self, Limits};
use crate::message::Budget;
use crate::proto::proxy_header::Parsed;
use crate::reload::Reloadable;

#[derive(Default)]
pub struct Settings {
    pub limits: Limits,
    pub tls: Option<Arc<Reloadable<ServerConfig>>>,
    pub ports: Option<Arc<Ports>>,
    pub admission: Admission,
    pub open_by_client: Arc<OpenByClient>,
    /// Tells the connections to end at their next good moment.
    pub shutdown: Option<Shutdown>,
    /// Whether that shutdown leaves the ports to another process, so that requests keep coming.
    pub is_handing_over: Arc<AtomicBool>,
    pub counters: Arc<Counters>,
    pub journal: Option<Rc<dyn Journal>>,
    /// Whether the time that responses take is counted.
    pub is_timed: bool,
    /// Whether handlers need to know where each connection arrived.
    pub notes_address: bool,
}

pub struct Connections<H> {
    entrance: RefCell<Rc<Entrance<H>>>,
    /// Of earlier settings, which the connections that began under them keep.
    earlier: RefCell<Vec<Weak<Protocols<H>>>>,
    #[cfg(feature = "http3")]
    http3: Rc<super::h3::Loop<H>>,
}

/// The way in for new connections.
struct Entrance<H> {
    protocols: Rc<Protocols<H>>,
    admission: Admission,
    open_by_client: Arc<OpenByClient>,
    refusals: Cell<usize>,
    warnings: Warnings,
    #[cfg(feature = "http3")]
    http3: std::cell::OnceCell<Rc<super::h3::Server<H>>>,
}

impl<H: Handler> Connections<H> {
    pub fn new(handler: H, settings: Settings) -> Self {
        let budget = Budget::new(settings.limits.read_ahead_bytes, settings.counters.clone());
        let entrance = Entrance::new(Rc::new(Responder::new(handler)), budget, settings);
        Connections {
            entrance: entrance.into(),
            earlier: RefCell::default(),
            #[cfg(feature = "http3")]
            http3: Rc::default(),
        }
    }

    /// Sets how later connections are served. They share one budget with the earlier ones.
    pub fn change(&self, settings: Settings) {
        let current = self.entrance.borrow().protocols.clone();
        let (responder, budget) = (current.responder.clone(), current.resources.budget.clone());
        budget.set_limit(settings.limits.read_ahead_bytes);
        self.entrance.replace(Entrance::new(responder, budget, settings));
        let mut earlier = self.earlier.borrow_mut();
        earlier.retain(|protocols| protocols.strong_count() > 0);
        earlier.push(Rc::downgrade(&current));
    }

    /// What serves a new QUIC connection.
    #[cfg(feature = "http3")]
    pub fn http3(&self) -> Rc<dyn super::quic::Application> {
        let Entrance { protocols, admission, open_by_client, http3, .. } =
            &**self.entrance.borrow();
        let new = || self.http3.add_server(protocols, admission.clone(), open_by_client.clone());
        http3.get_or_init(new).clone()
    }
}

impl<H: Handler> Service for Connections<H> {
    fn serve(&self, stream: TcpStream, peer: SocketAddr) -> impl Future<Output = ()> + 'static {
        let entrance = self.entrance.borrow();
        match entrance.admission.checks_nothing() {
            true => Either::Left(connection::serve(entrance.protocols.clone(), stream, peer, None)),
            false => Either::Right(Box::pin(entrance.clone().admit(stream, peer))),
        }
    }

    fn make_room(&self) -> bool {
        crate::os::note_shortage();
        let current = &self.entrance.borrow().protocols;
        let earlier = self.earlier.borrow();
        let mut all = earlier.iter().filter_map(Weak::upgrade).chain([current.clone()]);
        let made = all.any(|protocols| protocols.resources.waits.make_room());
        current.resources.recorder.counters.add(Metric::Evicted, made.into());
        made
    }

    fn refuse(&self, stream: TcpStream) {
        let entrance = self.entrance.borrow().clone();
        entrance.protocols.resources.recorder.counters.add(Metric::Refused, 1);
        let Ok(peer) = stream.peer_addr() else { return stream.abort() };
        let has_header = entrance.admission.expects_header_from(peer);
        let status = StatusCode::SERVICE_UNAVAILABLE;
        if let Some(refusing) = entrance.turn_away(stream, peer, has_header, status) {
            lapio::spawn(refusing);
        }
    }
}

impl<H: Handler> Entrance<H> {
    fn new(responder: Rc<Responder<H>>, budget: Rc<Budget>, settings: Settings) -> Rc<Self> {
        let Settings {
            limits, tls, ports, admission, open_by_client, counters, notes_address, ..
        } = settings;
        let resources = Resources {
            waits: Waits::new(&limits, settings.shutdown, settings.is_handing_over),
            budget,
            recorder: Recorder::new(counters, settings.journal, settings.is_timed),
            calendar: Default::default(),
            limits,
        };
        let http2 = h2::Server::new(responder.clone());
        let (spares, reclaimer) = Default::default();
        let protocols =
            Protocols { resources, responder, http2, tls, ports, notes_address, spares, reclaimer };
        Rc::new(Entrance {
            protocols: Rc::new(protocols),
            admission,
            open_by_client,
            refusals: Cell::new(0),
            warnings: Warnings::default(),
            #[cfg(feature = "http3")]
            http3: Default::default(),
        })
    }

    async fn admit(self: Rc<Self>, stream: TcpStream, mut client: SocketAddr) {
        if self.admission.expects_header_from(client) {
            let Some(real) = Box::pin(self.real_client(&stream, client)).await else { return };
            client = real;
        }
        let counted =
            self.admission.limit_of(client).map(|most| self.open_by_client.count(client, most));
        if let Some(None) = counted {
            self.protocols.resources.recorder.counters.add(Metric::LimitedConnections, 1);
            if let Some(refusing) =
                self.turn_away(stream, client, false, StatusCode::TOO_MANY_REQUESTS)
            {
                Box::pin(refusing).await;
            }
            return;
        }
        connection::serve(self.protocols.clone(), stream, client, None).await;
    }

    /// The client for whom `proxy` has connected. `None` if the connection is not to be served.
    async fn real_client(&self, stream: &TcpStream, proxy: SocketAddr) -> Option<SocketAddr> {
        let heads = &self.protocols.resources.waits.heads;
        match heads.limit(admission::read_proxy_header(stream)).await? {
            Parsed::Header(_, client) => return client.or(Some(proxy)),
            Parsed::Incomplete => {}
            Parsed::Invalid => self.warnings.emit(format_args!(
                "closed a connection from {}, which did not start with a PROXY protocol header",
                proxy.ip().to_canonical()
            )),
        }
        None
    }

    /// Tells a client why it is not served. What cannot be done at once is left to the future.
    fn turn_away(
        self: Rc<Self>,
        stream: TcpStream,
        peer: SocketAddr,
        has_header: bool,
        status: StatusCode,
    ) -> Option<impl Future<Output = ()> + 'static> {
        stream.set_linger(limits::DAWDLING);
        if self.protocols.tls.is_none() {
            drop(stream.send(h1::overloaded(status, &self.protocols.resources.calendar.date())));
            return None;
        }
        // A TLS client can read the status only after a handshake, which is worth doing for a few.
        if self.refusals.get() >= limits::TLS_REFUSALS {
            stream.abort();
            return None;
        }
        self.refusals.update(|count| count + 1);
        Some(async move {
            let refusing = async {
                let client =
                    if has_header { self.real_client(&stream, peer).await } else { Some(peer) };
                if let Some(client) = client {
                    connection::serve(self.protocols.clone(), stream, client, Some(status)).await;
                }
            };
            let _ = time::timeout(limits::TLS_REFUSAL_TIME, refusing).await;
            self.refusals.update(|count| count - 1);
        })
    }
}
