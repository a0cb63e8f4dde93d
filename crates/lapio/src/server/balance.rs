//! Accepting connections, and choosing a loop for each.

use super::connections::Connections;
use super::descriptors::Supply;
use super::listening::{Change, Changes};
use super::{Service, Shutdown};
use crate::engine::{Load, Place};
use crate::net::{TcpListener, TcpStream};
use crate::task::JoinSet;
use crate::time;
use async_channel::{Receiver, Sender};
use futures_lite::{Stream, future};
use lapio_driver::proactor::Handle;
use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::panic::{self, AssertUnwindSafe};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

/// Connections on their way to one loop. Past this, new ones wait in the listener's backlog.
const IN_TRANSIT: usize = 1024;
/// Connections that were ended to make room may linger, and so keep the server over its limit. Once
/// it is this far over, a loop with as many of them makes no more room.
const OVERSHOOT: usize = 32;
/// Connections that one newcomer ends when descriptors run low. Later ones get their numbers and
/// notice nothing, so it takes many to stay ahead.
const ENDED_FOR_DESCRIPTORS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub connections: usize,
    pub descriptors: Option<usize>,
}

/// A connection that has joined no loop yet.
struct Arrival {
    socket: Handle,
    peer: SocketAddr,
    supply: Supply,
    /// `None` at a limit, when it goes from loop to loop in search of room.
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
    limits: Limits,
    shutdown: Shutdown,
    changes: Changes,
}

/// A listener, and the future that accepts from it.
struct Acceptor<'a> {
    address: Option<SocketAddr>,
    is_retired: Rc<Cell<bool>>,
    accepting: Pin<Box<dyn Future<Output = io::Result<()>> + 'a>>,
}

impl Balancer {
    pub fn new(loops: usize, limits: Limits, shutdown: Shutdown, changes: Changes) -> Balancer {
        let worker = |_| {
            let (sender, receiver) = async_channel::bounded(IN_TRANSIT);
            Worker { load: Load::default(), closing: Load::default(), sender, receiver }
        };
        Balancer { workers: (0..loops).map(worker).collect(), limits, shutdown, changes }
    }

    fn total(&self) -> usize {
        self.workers.iter().map(|worker| worker.load.get() + worker.closing.get()).sum()
    }

    /// The loop with the fewest connections, unless the server is full. The accepting loop comes
    /// first among equals, which saves a wake-up.
    fn least_loaded(&self) -> Option<usize> {
        let loads = self.workers.iter().map(|worker| worker.load.get());
        let least = loads.zip(0..).min().map(|(_, index)| index);
        least.filter(|_| self.total() < self.limits.connections)
    }
}

/// One loop's part in a server.
pub(super) struct Loop<'a, S> {
    balancer: &'a Balancer,
    index: usize,
    service: S,
    connections: Connections,
    has_warned: Cell<bool>,
}

impl<'a, S: Service> Loop<'a, S> {
    pub fn new(balancer: &'a Balancer, index: usize, service: S) -> Self {
        Loop {
            balancer,
            index,
            service,
            connections: Connections::new(balancer.workers[index].closing.clone()),
            has_warned: Cell::new(false),
        }
    }

    /// Serves until the shutdown has run its course, and gives its deadline.
    pub async fn serve(self, listeners: Vec<Handle>) -> io::Result<Instant> {
        let Balancer { workers, shutdown, .. } = self.balancer;
        let (mut result, mut beside) = (Ok(()), JoinSet::new());
        beside.spawn(self.service.run_beside());
        if self.index == 0 {
            result = self.accept_from_all(listeners).await;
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
        let all_ended = future::zip(self.connections.all_ended(), beside.join_next());
        let _ = time::timeout_at(deadline, all_ended).await;
        result.map(|()| deadline)
    }

    /// Accepts until the shutdown starts, or a listener fails for good.
    async fn accept_from_all(&self, listeners: Vec<Handle>) -> io::Result<()> {
        let mut acceptors: Vec<_> = listeners.into_iter().map(|it| self.acceptor(it)).collect();
        let mut changes = pin!(Receiver::clone(&self.balancer.changes));
        let mut stopped = pin!(self.balancer.shutdown.triggered());
        let mut is_stopping = false;
        future::poll_fn(|cx| {
            while let Poll::Ready(Some(change)) = changes.as_mut().poll_next(cx) {
                match change {
                    Change::Add(listener) => acceptors.push(self.acceptor(listener)),
                    Change::Remove(address) => (acceptors.iter())
                        .filter(|acceptor| acceptor.address == Some(address))
                        .for_each(|acceptor| acceptor.is_retired.set(true)),
                }
            }
            is_stopping = is_stopping || stopped.as_mut().poll(cx).is_ready();
            if is_stopping {
                changes.close();
                acceptors.iter().for_each(|acceptor| acceptor.is_retired.set(true));
            }
            // Whichever goes first may use up the task's budget, so they take turns.
            let turn = acceptors.len().min(1);
            acceptors.rotate_left(turn);
            let mut failure = None;
            acceptors.retain_mut(|acceptor| {
                let polled = acceptor.accepting.as_mut().poll(cx);
                polled.map(|end| failure = end.err().or(failure.take())).is_pending()
            });
            match failure {
                Some(error) => Poll::Ready(Err(error)),
                None if is_stopping && acceptors.is_empty() => Poll::Ready(Ok(())),
                None => Poll::Pending,
            }
        })
        .await
    }

    fn acceptor(&self, listener: Handle) -> Acceptor<'_> {
        let (listener, is_retired) = (TcpListener::new(listener), Rc::new(Cell::new(false)));
        let address = listener.local_addr().ok();
        Acceptor {
            address,
            accepting: Box::pin(self.accept(listener, is_retired.clone())),
            is_retired,
        }
    }

    async fn accept(&self, listener: TcpListener, is_retired: Rc<Cell<bool>>) -> io::Result<()> {
        while !is_retired.get() {
            let retired = future::poll_fn(|_| match is_retired.get() {
                true => Poll::Ready(None),
                false => Poll::Pending,
            });
            match future::or(retired, async { Some(listener.accept_handle().await) }).await {
                Some(Ok((socket, peer))) => self.place(socket, peer).await,
                // It is not a listening socket, and never will be.
                Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => return Err(error),
                // The listener rests before the next try.
                Some(Err(error)) => {
                    tracing::warn!("cannot accept a connection, and will try again: {error}");
                    if self.balancer.limits.descriptors.is_some() {
                        self.free_descriptors();
                    }
                }
                None => {}
            }
        }
        // These have left the backlog, so no other process that shares the socket can serve them.
        for (socket, peer) in listener.into_accepted().await.unwrap_or_default() {
            self.place(socket, peer).await;
        }
        Ok(())
    }

    /// Gives a connection to the loop that is to serve it.
    async fn place(&self, socket: Handle, peer: SocketAddr) {
        let supply = Supply::seen_by(&socket, self.balancer.limits.descriptors);
        let chosen = self.balancer.least_loaded().filter(|_| supply == Supply::Ample);
        let place = chosen.map(|index| self.balancer.workers[index].load.take_place());
        let arrival = Arrival { socket, peer, supply, place };
        match chosen.filter(|&index| index != self.index) {
            None => self.admit(arrival),
            Some(other) => {
                if let Err(closed) = self.balancer.workers[other].sender.send(arrival).await {
                    self.admit(closed.into_inner());
                }
            }
        }
    }

    /// Whether there is room for one more after all, if need be at the cost of another connection.
    fn make_room(&self) -> bool {
        while let Some(excess) = self.balancer.total().checked_sub(self.balancer.limits.connections)
        {
            if !self.connections.close_a_delivered_one() {
                let closing = self.balancer.workers[self.index].closing.get();
                return excess.min(closing) < OVERSHOOT && self.service.make_room();
            }
        }
        true
    }

    /// Says whether any descriptor is free for it, or soon will be.
    fn free_descriptors(&self) -> bool {
        let repeat =
            |end: &dyn Fn() -> bool| (0..ENDED_FOR_DESCRIPTORS).take_while(|_| end()).count();
        repeat(&|| self.connections.close_a_delivered_one()) > 0
            || repeat(&|| self.service.make_room()) > 0
    }

    /// Whether this loop is to take a newcomer, as far as descriptors go.
    fn has_descriptors(&self, supply: Supply) -> bool {
        if supply == Supply::Ample || self.free_descriptors() {
            return true;
        }
        let is_last = self.index + 1 == self.balancer.workers.len();
        if is_last && supply == Supply::Reserved && !self.has_warned.replace(true) {
            tracing::warn!(
                "descriptors are running out, so connections are refused (raise ulimit -n)"
            );
        }
        is_last && supply == Supply::Low
    }

    fn admit(&self, mut arrival: Arrival) {
        let workers = &self.balancer.workers;
        let work = || {
            let place = arrival.place.take();
            let has_room = || self.has_descriptors(arrival.supply) && self.make_room();
            let make_room = || has_room().then(|| workers[self.index].load.take_place());
            if let Some(place) = place.or_else(make_room) {
                let stream = TcpStream::accepted(arrival.socket, arrival.peer);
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
                let stream = TcpStream::accepted(arrival.socket, arrival.peer);
                self.connections.note_refused(stream.0.key());
                self.service.refuse(stream);
            }
        };
        // The panic hook has reported it, and it costs only this connection.
        drop(panic::catch_unwind(AssertUnwindSafe(work)));
    }
}
