//! Accepting connections, and choosing a loop for each.

use super::connections::Connections;
use super::{Service, Shutdown};
use crate::engine::{Load, Place};
use crate::net::{TcpListener, TcpStream};
use crate::time;
use async_channel::{Receiver, Sender};
use futures_lite::future;
use lapio_driver::proactor::Handle;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::panic::{self, AssertUnwindSafe};
use std::task::Poll;
use std::time::{Duration, Instant};

/// Connections on their way to one loop. Past this, new ones wait in the listener's backlog.
const IN_TRANSIT: usize = 1024;
/// Connections that were ended to make room may linger, and so keep the server over its limit. Once
/// it is this far over, a loop with as many of them makes no more room.
const OVERSHOOT: usize = 32;

/// A connection that has joined no loop yet.
struct Arrival {
    socket: Handle,
    peer: SocketAddr,
    /// `None` at the limit, when it goes from loop to loop in search of room.
    place: Option<Place>,
}

struct Worker {
    /// The connections that it serves, or that are on their way to it.
    load: Load,
    /// Those that it has served, and that still hold a descriptor.
    closing: Load,
    sender: Sender<Arrival>,
    receiver: Receiver<Arrival>,
}

/// What the loops of one server share.
pub(super) struct Balancer {
    workers: Vec<Worker>,
    max_connections: usize,
    shutdown: Shutdown,
}

impl Balancer {
    pub fn new(loops: usize, max_connections: usize, shutdown: Shutdown) -> Balancer {
        let worker = |_| {
            let (sender, receiver) = async_channel::bounded(IN_TRANSIT);
            Worker { load: Load::default(), closing: Load::default(), sender, receiver }
        };
        Balancer { workers: (0..loops).map(worker).collect(), max_connections, shutdown }
    }

    fn total(&self) -> usize {
        self.workers.iter().map(|worker| worker.load.get() + worker.closing.get()).sum()
    }

    /// The loop with the fewest connections, unless the server is full. The accepting loop comes
    /// first among equals, which saves a wake-up.
    fn least_loaded(&self) -> Option<usize> {
        let loads = self.workers.iter().map(|worker| worker.load.get());
        let least = loads.zip(0..).min().map(|(_, index)| index);
        least.filter(|_| self.total() < self.max_connections)
    }
}

/// One loop's part in a server.
pub(super) struct Loop<'a, S> {
    balancer: &'a Balancer,
    index: usize,
    service: S,
    connections: Connections,
}

impl<'a, S: Service> Loop<'a, S> {
    pub fn new(balancer: &'a Balancer, index: usize, service: S) -> Self {
        Loop {
            balancer,
            index,
            service,
            connections: Connections::new(balancer.workers[index].closing.clone()),
        }
    }

    /// Serves until the shutdown has run its course, and gives its deadline.
    pub async fn serve(self, listeners: Vec<Handle>) -> io::Result<Instant> {
        let Balancer { workers, shutdown, .. } = self.balancer;
        let mut result = Ok(());
        if self.index == 0 {
            let stopped = async {
                shutdown.triggered().await;
                Ok(())
            };
            result = future::or(stopped, self.accept_from_all(listeners)).await;
            shutdown.trigger(Duration::ZERO);
        } else {
            let take_arrivals = async {
                while let Ok(arrival) = workers[self.index].receiver.recv().await {
                    self.admit(arrival);
                }
            };
            future::or(take_arrivals, shutdown.triggered()).await;
        }
        // What was already on its way is served. The acceptor keeps what it cannot send any more.
        let arrivals = &workers[self.index].receiver;
        arrivals.close();
        std::iter::from_fn(|| arrivals.try_recv().ok()).for_each(|arrival| self.admit(arrival));
        let deadline = time::saturating_add(time::now(), shutdown.grace());
        let _ = time::timeout_at(deadline, self.connections.all_ended()).await;
        result.map(|()| deadline)
    }

    async fn accept_from_all(&self, listeners: Vec<Handle>) -> io::Result<()> {
        let accept = |listener| Box::pin(self.accept(TcpListener::new(listener)));
        let mut accepting: Vec<_> = listeners.into_iter().map(accept).collect();
        future::poll_fn(|cx| {
            // Whichever goes first may use up the task's budget, so they take turns.
            accepting.rotate_left(1);
            let mut polls = accepting.iter_mut().map(|one| one.as_mut().poll(cx));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await
    }

    async fn accept(&self, listener: TcpListener) -> io::Result<()> {
        loop {
            let (socket, peer) = match listener.accept_handle().await {
                Ok(accepted) => accepted,
                // It is not a listening socket, and never will be.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
                // The listener rests before the next try.
                Err(error) => {
                    tracing::warn!("cannot accept a connection, and will try again: {error}");
                    continue;
                }
            };
            let chosen = self.balancer.least_loaded();
            let place = chosen.map(|index| self.balancer.workers[index].load.take_place());
            let arrival = Arrival { socket, peer, place };
            match chosen.filter(|&index| index != self.index) {
                None => self.admit(arrival),
                Some(other) => {
                    if let Err(closed) = self.balancer.workers[other].sender.send(arrival).await {
                        self.admit(closed.into_inner());
                    }
                }
            }
        }
    }

    /// Whether there is room for one more after all, if need be at the cost of another connection.
    fn make_room(&self) -> bool {
        while let Some(excess) = self.balancer.total().checked_sub(self.balancer.max_connections) {
            if !self.connections.close_a_delivered_one() {
                let closing = self.balancer.workers[self.index].closing.get();
                return excess.min(closing) < OVERSHOOT && self.service.make_room();
            }
        }
        true
    }

    fn admit(&self, mut arrival: Arrival) {
        let workers = &self.balancer.workers;
        let work = || {
            let place = arrival.place.take();
            let make_room = || self.make_room().then(|| workers[self.index].load.take_place());
            if let Some(place) = place.or_else(make_room) {
                let stream = TcpStream::new(arrival.socket);
                let key = stream.0.key();
                return self.connections.spawn(
                    self.service.serve(stream, arrival.peer),
                    key,
                    place,
                );
            }
            let unwanted = match workers.get(self.index + 1) {
                Some(next) => next.sender.try_send(arrival).err().map(|full| full.into_inner()),
                None => Some(arrival),
            };
            if let Some(arrival) = unwanted {
                let stream = TcpStream::new(arrival.socket);
                self.connections.note_refused(stream.0.key());
                self.service.refuse(stream);
            }
        };
        // The panic hook has reported it, and it costs only this connection.
        drop(panic::catch_unwind(AssertUnwindSafe(work)));
    }
}
