//! One loop's connections, as the acceptor sees them.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use lapio::net::TcpStream;
use lapio::server::{Service, Shutdown};
use lapio::time;
use lapio::tls::rustls::ServerConfig;

use super::connection::{self, Protocols};
use super::record::{Journal, Recorder};
use super::resources::Resources;
use super::responder::Responder;
use super::waiting::Waits;
use super::{h1, h2};
use crate::counters::{Counters, Metric};
use crate::handler::Handler;
use crate::limits::{self, Limits};
use crate::message::Budget;
use crate::reload::Reloadable;

#[derive(Default)]
pub struct Settings {
    pub limits: Limits,
    pub tls: Option<Arc<Reloadable<ServerConfig>>>,
    /// Tells the connections to end at their next good moment.
    pub shutdown: Option<Shutdown>,
    pub counters: Arc<Counters>,
    pub journal: Option<Rc<dyn Journal>>,
}

pub struct Connections<H> {
    protocols: Rc<Protocols<H>>,
    tls_refusals: Rc<Cell<usize>>,
}

impl<H: Handler> Connections<H> {
    pub fn new(handler: H, settings: Settings) -> Self {
        let Settings { limits, tls, shutdown, counters, journal } = settings;
        let resources = Resources {
            waits: Waits::new(&limits, shutdown),
            budget: Budget::new(limits.read_ahead_bytes, counters.clone()),
            recorder: Recorder::new(counters, journal),
            calendar: Default::default(),
            limits,
        };
        let responder = Rc::new(Responder::new(handler));
        let http2 = h2::Server::new(responder.clone());
        let (spares, reclaimer) = Default::default();
        let protocols = Protocols { resources, responder, http2, tls, spares, reclaimer };
        Connections { protocols: Rc::new(protocols), tls_refusals: Rc::default() }
    }
}

impl<H: Handler> Service for Connections<H> {
    fn serve(&self, stream: TcpStream, peer: SocketAddr) -> impl Future<Output = ()> + 'static {
        connection::serve(self.protocols.clone(), stream, peer, false)
    }

    fn make_room(&self) -> bool {
        let resources = &self.protocols.resources;
        let made = resources.waits.make_room();
        resources.recorder.counters.add(Metric::Evicted, made.into());
        made
    }

    fn refuse(&self, stream: TcpStream) {
        let resources = &self.protocols.resources;
        resources.recorder.counters.add(Metric::Refused, 1);
        stream.set_linger(limits::DAWDLING);
        if self.protocols.tls.is_none() {
            return drop(stream.send(h1::overloaded(&resources.calendar.date())));
        }
        // A TLS client can read a 503 only after a handshake, which is worth doing for a few.
        let refusals = self.tls_refusals.clone();
        let Some(peer) = stream.peer_addr().ok().filter(|_| refusals.get() < limits::TLS_REFUSALS)
        else {
            return stream.abort();
        };
        refusals.update(|count| count + 1);
        let refusing = connection::serve(self.protocols.clone(), stream, peer, true);
        lapio::spawn(async move {
            let _ = time::timeout(limits::TLS_REFUSAL_TIME, refusing).await;
            refusals.update(|count| count - 1);
        });
    }
}
