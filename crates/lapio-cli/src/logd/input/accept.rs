//! Accepting connections, within the limit on them, and sharing them out among the loops.

use super::connection;
use super::intake::Intake;
use super::listen::{Port, Protocol};
use crate::logd::control::Phase;
use crate::logd::limits::{
    BACKLOG, COMPLAINT_INTERVAL, EXCESS_CONNECTIONS, FULL_PATIENCE, STOP_GLANCE,
};
use crate::logd::metrics::{Counter, Listener};
use futures_lite::FutureExt;
use lapio::net::{Detached, TcpStream};
use lapio::runtime::Builder;
use lapio::time::{now, sleep, timeout};
use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{io, thread};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// The limit on connections.
pub struct Places {
    most: Counter,
    regular: Arc<Semaphore>,
    /// For those that are read and turned away.
    excess: Arc<Semaphore>,
    /// A sender has waited in vain, and none has had a place since.
    has_refused: AtomicBool,
}

impl Places {
    pub fn new() -> Places {
        let [regular, excess] =
            [0, EXCESS_CONNECTIONS].map(|count| Arc::new(Semaphore::new(count)));
        Places { most: Counter::default(), regular, excess, has_refused: false.into() }
    }

    pub fn raise_to(&self, most: usize) {
        let more = (most.min(Semaphore::MAX_PERMITS).min(u32::MAX as usize) as u64)
            .saturating_sub(self.most.get());
        self.most.add(more);
        self.regular.add_permits(more as usize);
    }

    pub fn is_refusing(&self) -> bool {
        self.has_refused.load(Relaxed) && self.regular.available_permits() == 0
    }

    pub async fn all_free(&self) {
        drop(self.regular.acquire_many(self.most.get() as u32).await);
        drop(self.excess.acquire_many(EXCESS_CONNECTIONS as u32).await);
    }
}

/// What goes with a connection to the loop that serves it.
pub struct Accepted {
    pub peer: SocketAddr,
    pub protocol: Protocol,
    pub listener: Arc<Listener>,
    /// It came past `--max-connections`.
    pub is_excess: bool,
    pub place: OwnedSemaphorePermit,
}

pub struct Acceptor {
    intake: Rc<Intake>,
    others: Vec<mpsc::UnboundedSender<(Detached, Accepted)>>,
    accepted: Cell<usize>,
    warned: Cell<Option<Instant>>,
}

impl Acceptor {
    pub fn new(intake: Rc<Intake>, others: usize, runtime: &Builder) -> io::Result<Acceptor> {
        let start_loop = |_| {
            let (sender, mut arrivals) = mpsc::unbounded_channel::<(Detached, Accepted)>();
            let (shared, runtime) = (intake.shared.clone(), runtime.clone());
            let (report, started) = std::sync::mpsc::channel();
            thread::Builder::new().name("logd-input".into()).spawn(move || {
                if let Err(error) = runtime.init() {
                    return drop(report.send(error));
                }
                drop(report);
                lapio::run(async {
                    let intake = Intake::start(shared);
                    while let Some((stream, accepted)) = arrivals.recv().await {
                        lapio::spawn(connection::serve(stream.attach(), accepted, intake.clone()));
                    }
                    // Its sink may still have records to hand over.
                    std::future::pending::<()>().await;
                });
            })?;
            started.recv().map_or(Ok(sender), Err)
        };
        let others = (0..others).map(start_loop).collect::<io::Result<_>>()?;
        Ok(Acceptor { intake, others, accepted: Cell::new(0), warned: Cell::new(None) })
    }

    pub async fn serve(self: Rc<Self>, port: Port) {
        let mut stop = std::pin::pin!(self.intake.shared.control.past(Phase::Serving));
        let next = async || Some(port.socket.accept().await);
        while let Some(accepted) = async {
            stop.as_mut().await;
            None
        }
        .or(next())
        .await
        {
            self.admit(accepted, &port).await;
        }
        // The kernel has acknowledged what senders in the backlog wrote, so it counts as received.
        for _ in 0..=BACKLOG {
            let Ok(accepted) = timeout(STOP_GLANCE, port.socket.accept()).await else { break };
            self.admit(accepted, &port).await;
        }
    }

    async fn admit(&self, accepted: io::Result<(TcpStream, SocketAddr)>, port: &Port) {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                return self
                    .intake
                    .shared
                    .report_fault(format_args!("{}: cannot accept: {error}", port.listener));
            }
        };
        let (place, is_excess) = self.place().await;
        let accepted = Accepted {
            peer,
            protocol: port.protocol,
            listener: port.listener.clone(),
            is_excess,
            place,
        };
        let turn = self.accepted.replace(self.accepted.get() + 1) % (self.others.len() + 1);
        match self.others.get(turn) {
            None => drop(lapio::spawn(connection::serve(stream, accepted, self.intake.clone()))),
            Some(other) => {
                let sent = stream.detach().await.and_then(|stream| {
                    other
                        .send((stream, accepted))
                        .map_err(|_| io::Error::other("its loop has ended"))
                });
                if let Err(error) = sent {
                    self.intake.shared.report_fault(format_args!(
                        "{}: cannot serve {peer}: {error}",
                        port.listener
                    ));
                }
            }
        }
    }

    /// At the limit a sender waits, in case that passes, and is then turned away. Says if it is.
    async fn place(&self) -> (OwnedSemaphorePermit, bool) {
        let places = &self.intake.shared.places;
        let take = async |places: &Arc<Semaphore>| {
            places.clone().acquire_owned().await.expect("it is never closed")
        };
        let excess = async {
            if self.warned.get().is_none_or(|when| now() - when >= COMPLAINT_INTERVAL) {
                self.warned.set(Some(now()));
                tracing::warn!(
                    "{} connections are open (--max-connections), so further senders wait, and after \
                     {FULL_PATIENCE:?} are turned away",
                    places.most.get()
                );
            }
            if !places.has_refused.load(Relaxed) {
                sleep(FULL_PATIENCE).await;
            }
            (take(&places.excess).await, true)
        };
        let (place, is_excess) = async { (take(&places.regular).await, false) }.or(excess).await;
        places.has_refused.store(is_excess, Relaxed);
        (place, is_excess)
    }
}
