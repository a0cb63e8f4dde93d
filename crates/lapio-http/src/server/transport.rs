//! The settings by which connections are served, and how each loop follows a change in them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lapio::net::TcpStream;
use lapio::server::{Service, Shutdown};

use super::https::Certificates;
use super::log::{self, Logs};
use super::metrics::Registry;
use crate::clients::Trusted;
use crate::config::model::Model;
use crate::conn::{self, Admission, Connections, Journal, OpenByClient, Ports};
use crate::handler::Handler;
use crate::limits::Limits;
use crate::reload::Reloadable;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub limits: Limits,
    pub logs: log::Targets,
    admission: Admission,
    pub has_tls: bool,
    pub has_http3: bool,
    pub is_timed: bool,
    notes_address: bool,
}

pub struct Transport {
    pub settings: Settings,
    pub log: log::Writers,
}

/// What the loops of a server share for as long as it runs.
pub struct Shared {
    pub transport: Reloadable<Transport>,
    pub certificates: Certificates,
    pub open_by_client: Arc<OpenByClient>,
    pub metrics: Registry,
    pub shutdown: Shutdown,
    pub is_handing_over: Arc<AtomicBool>,
}

/// One loop's end of the log, as of its newest settings.
pub type Log = Rc<RefCell<Option<Rc<Logs>>>>;

/// One loop's connections. Each is served to its end by the settings under which it began.
pub struct Follower<H> {
    inner: Rc<Following<H>>,
    #[cfg_attr(not(feature = "http3"), expect(dead_code))]
    index: usize,
}

struct Following<H> {
    shared: Arc<Shared>,
    ports: Arc<Ports>,
    version: Cell<u64>,
    connections: Connections<H>,
    log: Log,
}

impl Settings {
    pub fn of(model: &Model) -> Self {
        let config = &model.config;
        Settings {
            limits: config.limits.clone(),
            logs: log::Targets::of(model),
            admission: Admission {
                trusted: Trusted::new(&config.trusted_proxy),
                proxy_protocol: config.proxy_protocol,
                client_connections: config.max_client_connections,
            },
            has_tls: config.has_tls(),
            has_http3: config.has_tls() && config.http3,
            // It costs two readings of the clock, so only where somebody can see it.
            is_timed: config.admin_listen.is_some(),
            notes_address: model.sites.iter().any(|site| !site.addresses.is_empty())
                || model.routes().any(|route| route.settings.runs_php()),
        }
    }
}

impl Shared {
    pub fn new(transport: Transport) -> Self {
        Shared {
            transport: Reloadable::new(transport),
            certificates: Certificates::default(),
            open_by_client: Arc::default(),
            metrics: Registry::default(),
            shutdown: Shutdown::new(),
            is_handing_over: Arc::default(),
        }
    }

    /// Not if another process takes its place, since the service then goes on.
    pub fn is_going_down(&self) -> bool {
        self.shutdown.is_triggered() && !self.is_handing_over.load(Ordering::Acquire)
    }

    /// The settings for the current loop. Its end of the log is put in `log`.
    fn for_this_loop(&self, log: &Log, ports: &Arc<Ports>) -> conn::Settings {
        let Transport { settings, log: writers } = &*self.transport.get();
        log.replace(writers.for_this_loop(&settings.logs));
        conn::Settings {
            limits: settings.limits.clone(),
            tls: self.certificates.config().filter(|_| settings.has_tls),
            // A balancer that passes on bytes may not pass on UDP, and could not name its clients there.
            ports: Some(ports.clone()).filter(|_| !settings.admission.proxy_protocol),
            admission: settings.admission.clone(),
            open_by_client: self.open_by_client.clone(),
            shutdown: Some(self.shutdown.clone()),
            is_handing_over: self.is_handing_over.clone(),
            counters: self.metrics.register(None),
            journal: log.borrow().clone().map(|log| log as Rc<dyn Journal>),
            is_timed: settings.is_timed,
            notes_address: settings.notes_address,
        }
    }
}

impl<H: Handler> Follower<H> {
    /// For the loop with this index.
    pub fn new(shared: Arc<Shared>, ports: Arc<Ports>, index: usize, handler: H) -> Self {
        let (version, log) = (shared.transport.version().into(), Rc::default());
        let connections = Connections::new(handler, shared.for_this_loop(&log, &ports));
        Follower { inner: Rc::new(Following { shared, ports, version, connections, log }), index }
    }

    pub fn log(&self) -> Log {
        self.inner.log.clone()
    }
}

impl<H: Handler> Following<H> {
    fn newest(&self) -> &Connections<H> {
        let version = self.shared.transport.version();
        if self.version.replace(version) != version {
            self.connections.change(self.shared.for_this_loop(&self.log, &self.ports));
        }
        &self.connections
    }
}

impl<H: Handler> Service for Follower<H> {
    fn serve(&self, stream: TcpStream, peer: SocketAddr) -> impl Future<Output = ()> + 'static {
        self.inner.newest().serve(stream, peer)
    }

    fn make_room(&self) -> bool {
        self.inner.connections.make_room()
    }

    fn refuse(&self, stream: TcpStream) {
        self.inner.connections.refuse(stream);
    }

    #[cfg(feature = "http3")]
    fn run_beside(&self) -> impl Future<Output = ()> + 'static {
        let inner = self.inner.clone();
        conn::quic::serve(inner.ports.clone(), self.index, Rc::new(move || inner.newest().http3()))
    }
}
