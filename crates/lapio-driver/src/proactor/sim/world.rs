//! The hosts, the clock, and what is due to happen.

use super::disk::OpenFile;
use super::host::Host;
use super::limits::{self, Span};
use super::net::{Link, Packet, Socket};
use super::requests::Pending;
use super::strikes::{Plan, Strikes, tell};
use super::token::Object;
use super::{Faults, Random, Tracer};
use crate::mailbox::Mailbox;
use crate::slots::{Key, Slots};
use crate::timers::Timers;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// A host's number, counted from 0 in the order they were added.
pub type HostId = usize;

pub(super) enum Event {
    /// A request that takes time, rather than waiting for a socket, has had it.
    Finish(Key),
    Cancel(Key),
    Packet(Packet),
}

pub(super) struct World {
    /// It decides order and latency.
    pub random: Random,
    pub strikes: Strikes,
    pub faults: Faults,
    pub tracer: Option<Tracer>,
    /// The request that is being done, in the trace's words.
    pub doing: Option<String>,
    pub origin: Instant,
    pub now: Instant,
    agenda: Timers<Event>,

    pub hosts: Vec<Host>,
    /// The host whose clocks `std` shows.
    pub running: HostId,
    pub pending: Slots<Pending>,
    pub sockets: Slots<Socket>,
    pub files: Slots<OpenFile>,
    /// By where each is from and to. One that was never cut or slow has no entry.
    pub links: BTreeMap<(HostId, HostId), Link>,
    /// Sockets whose waiting requests may now get on.
    pub stirred: VecDeque<Key>,
    pub dropped: Arc<Mailbox<Object>>,
}

impl World {
    pub fn new(plan: Plan, faults: Faults, tracer: Option<Tracer>) -> World {
        // An `Instant` cannot be made from nothing. Only its distance from others can be seen.
        let origin = Instant::now();
        World {
            random: Random::of(plan.seed, "schedule", plan.schedule),
            strikes: Strikes::new(plan),
            faults,
            tracer,
            doing: None,
            origin,
            now: origin,
            agenda: Timers::new(origin),
            hosts: Vec::new(),
            running: 0,
            pending: Slots::default(),
            sockets: Slots::default(),
            files: Slots::default(),
            links: BTreeMap::new(),
            stirred: VecDeque::new(),
            dropped: Arc::new(Mailbox::new(Waker::noop().clone())),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.now - self.origin
    }

    /// When something of `host`'s ends that starts now, takes `span`, and may stall.
    pub fn after(
        &mut self,
        host: HostId,
        span: Span,
        what: impl FnOnce(&World) -> String,
    ) -> Instant {
        let at = self.now + self.random.within(span);
        let Some(mut strike) = self.strikes.roll(host, "stall", self.faults.stalls) else {
            return at;
        };
        let stall = strike.random.within(limits::STALL);
        tell!(self, host, strike.id, "STALL of {stall:.3?}: {}", what(self));
        at + stall
    }

    pub fn schedule(&mut self, at: Instant, event: Event) {
        self.agenda.insert(at, event);
    }

    /// Moves the clock on until a loop has something to do, and picks one that has. `None` means
    /// that none ever will.
    pub fn next_host(&mut self) -> Option<HostId> {
        // The time that the last turn spent counts from now, before the clock moves.
        self.enter(self.running);
        let mut until = self.now + self.random.within(limits::TURN);
        loop {
            self.run_until(until);
            let now = self.now;
            let is_ready =
                |&host: &_| Host::turn_due(&self.hosts[host], now).is_some_and(|at| at <= now);
            let mut ready = (0..self.hosts.len()).filter(is_ready);
            if let count @ 1.. = ready.clone().count() {
                let host = ready.nth(self.random.index(count))?;
                self.disturb(host);
                self.enter(host);
                return Some(host);
            }
            let turns = self.hosts.iter().filter_map(|host| host.turn_due(now));
            until = turns.chain(self.agenda.next_deadline()).min()?;
        }
    }

    fn run_until(&mut self, until: Instant) {
        self.settle();
        while let Some(due) = self.agenda.next_deadline().filter(|&due| due <= until) {
            self.now = due;
            match self.agenda.pop_due(due).expect("it is due") {
                Event::Finish(request) => self.finish(request),
                Event::Cancel(request) => self.cancel_now(request),
                Event::Packet(packet) => self.on_packet(packet),
            }
            self.settle();
        }
        self.now = until;
    }

    /// Draws the consequences of what has happened, without moving the clock.
    pub fn settle(&mut self) {
        self.close_dropped();
        while let Some(socket) = self.stirred.pop_front() {
            self.retry_waiting(socket);
            self.close_dropped();
        }
    }
}
