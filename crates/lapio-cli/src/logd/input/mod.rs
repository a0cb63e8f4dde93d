//! The sockets that deliver frames, and the loops that read them. That is all there is to
//! back-pressure: a sender that is not read fills its socket buffer, and then waits.

mod accept;
mod connection;
mod datagrams;
mod intake;
mod listen;
mod messages;
mod pace;
mod stream;

pub use datagrams::DatagramSocket;
pub use listen::Sockets;

use self::accept::{Acceptor, Places};
use self::intake::Intake;
use super::control::Control;
use super::framing::Framing;
use super::limits::{
    FAULTS_PER_REPORT, FRAME_BYTES, LONG_MESSAGES, REPORT_INTERVAL, UNHEALTHY_DROP,
};
use super::metrics::Counter;
use super::record::Recorder;
use super::settings::Settings;
use super::sink::Route;
use jiff::tz::TimeZone;
use lapio::task::JoinSet;
use lapio::time::now;
use lapio::tls::rustls::ServerConfig;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;
use std::{fmt, io};
use tokio::sync::{Notify, Semaphore, watch};

/// What the inputs of all loops share.
pub struct Shared {
    pub control: Arc<Control>,
    pub routes: watch::Sender<Vec<Route>>,
    /// Open connections keep the certificates that they began with.
    pub tls: watch::Sender<Option<Arc<ServerConfig>>>,
    /// Told when an output has made room.
    pub room: Arc<Notify>,
    /// How many connections a stop has closed while their senders may have had more.
    pub cut_off: Counter,
    framing: Framing,
    max_frame: usize,
    zone: TimeZone,
    places: Places,
    /// The rights to hold a long unfinished message, and how many connections wait for one.
    slots: Arc<Semaphore>,
    awaiting_slot: Counter,
    /// When the current interval of reports began, and how many faults it has had.
    faults: Mutex<(Instant, usize)>,
    last_drop: watch::Sender<Option<Instant>>,
}

impl Shared {
    pub fn new(
        settings: &Settings,
        control: Arc<Control>,
        tls: Option<Arc<ServerConfig>>,
    ) -> Arc<Shared> {
        Arc::new(Shared {
            control,
            routes: watch::Sender::default(),
            tls: watch::Sender::new(tls),
            room: Arc::default(),
            cut_off: Counter::default(),
            framing: settings.server.framing.unwrap_or(Framing::Auto),
            max_frame: settings.server.max_frame.unwrap_or(FRAME_BYTES),
            zone: settings.zone.clone(),
            places: Places::new(),
            slots: Arc::new(Semaphore::new(LONG_MESSAGES)),
            awaiting_slot: Counter::default(),
            faults: Mutex::new((now(), 0)),
            last_drop: watch::Sender::default(),
        })
    }

    /// Why messages are not being taken in, if they are not.
    pub fn trouble(&self) -> Option<&'static str> {
        let is_dropping = self.last_drop.borrow().is_some_and(|when| now() - when < UNHEALTHY_DROP);
        (is_dropping.then_some("datagrams are being dropped"))
            .or(self.places.is_refusing().then_some("at --max-connections"))
    }

    fn recorder(&self) -> Recorder {
        Recorder::new(self.zone.clone(), super::os::host_name())
    }

    /// Anyone who can connect can cause these, so they are rationed.
    fn report_fault(&self, fault: fmt::Arguments<'_>) {
        let (since, count) = &mut *self.faults.lock().unwrap_or_else(PoisonError::into_inner);
        if now() - *since >= REPORT_INTERVAL {
            (*since, *count) = (now(), 0);
        }
        *count += 1;
        if *count <= FAULTS_PER_REPORT {
            tracing::warn!("{fault}");
        } else if *count == FAULTS_PER_REPORT + 1 {
            tracing::warn!("more connections are failing than are reported; /metrics counts all");
        }
    }
}

/// The tasks that accept connections and read datagrams, which all run on the first loop.
pub struct Inputs {
    intake: Rc<Intake>,
    acceptor: Rc<Acceptor>,
    accepting: JoinSet<()>,
    receiving: JoinSet<()>,
    drain: watch::Sender<bool>,
}

impl Inputs {
    /// Starts the other loops.
    pub fn new(settings: &Settings, shared: &Arc<Shared>) -> io::Result<Inputs> {
        let intake = Intake::start(shared.clone());
        let others = settings.server.threads.unwrap_or(1) - 1;
        let acceptor = Rc::new(Acceptor::new(intake.clone(), others, &settings.runtime())?);
        let (accepting, receiving, drain) =
            (JoinSet::new(), JoinSet::new(), watch::Sender::new(false));
        Ok(Inputs { intake, acceptor, accepting, receiving, drain })
    }

    pub fn serve(&mut self, sockets: Sockets, max_connections: usize) {
        self.intake.shared.places.raise_to(max_connections);
        for port in sockets.streams {
            self.accepting.insert(lapio::spawn(self.acceptor.clone().serve(port)));
        }
        for (socket, listener) in sockets.datagrams {
            let serving =
                datagrams::serve(socket, listener, self.intake.clone(), self.drain.subscribe());
            self.receiving.insert(lapio::spawn(serving));
        }
    }

    /// Waits until all that was sent is in the sinks. There are descriptors for `room` connections.
    pub async fn stop(self, room: usize) {
        let places = &self.intake.shared.places;
        places.raise_to(room);
        self.accepting.join_all().await;
        places.all_free().await;
        // Last, as their senders cannot wait for a successor.
        self.drain.send_replace(true);
        self.receiving.join_all().await;
    }
}
