//! The sockets that deliver frames, and when they are read. That is all there is to back-pressure:
//! a sender that is not read fills its socket buffer, and then waits.

mod connection;
mod datagrams;
mod decoder;
mod listen;
mod pace;
mod stream;
mod tls;

pub use connection::Connection;
pub use datagrams::{DatagramSocket, Datagrams};
pub use listen::{Protocol, Sockets};

use self::pace::Pace;
use super::framing::SLACK;
use super::limits::{FAULTS_PER_REPORT, LONG_MESSAGES, PAUSE_BYTES, READ_BYTES, REPORT_INTERVAL};
use super::output::Durability;
use super::sink::Sink;
use lapio::reactor::{HandlerId, Reactor};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;
use std::{fmt, mem};

/// How far a stop has got.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Serving,
    /// Each connection is read until it falls silent.
    Stopping,
    /// Each has only a moment left.
    Hurrying,
    /// Each is read only for what the kernel already holds.
    GivingUp,
}

/// What all inputs share.
pub struct Intake {
    pub sink: Sink,
    pub pace: Pace,
    pub phase: Phase,
    pub opened_connections: usize,
    pub closed_connections: usize,
    /// How many may stay. Any more are read, and then turned away.
    pub max_connections: usize,
    /// How many of those that are open are being turned away.
    pub excess_connections: usize,
    /// How many a stop has closed while their senders may have had more.
    pub cut_off: usize,
    /// How many more connections may hold a long unfinished message...
    free_slots: usize,
    /// ...and those that wait to.
    awaiting_slot: VecDeque<HandlerId>,
    /// One buffer serves every socket, so an idle connection holds none.
    buffer: Vec<u8>,
    /// Inputs that wait for room in the spool. They are served in order, so none starves.
    waiting: VecDeque<HandlerId>,
    /// Connections that hold acknowledgements back until a sync.
    awaiting_sync: Vec<HandlerId>,
    /// What they were last told.
    durability: Durability,
    /// When the current interval of reports began, and how many faults it has had.
    faults: (Instant, usize),
}

pub type SharedIntake = Rc<RefCell<Intake>>;

impl Intake {
    pub fn new(sink: Sink) -> SharedIntake {
        let max_frame = sink.max_frame;
        Rc::new(RefCell::new(Intake {
            sink,
            pace: Pace::default(),
            phase: Phase::Serving,
            opened_connections: 0,
            closed_connections: 0,
            max_connections: usize::MAX,
            excess_connections: 0,
            cut_off: 0,
            free_slots: LONG_MESSAGES,
            awaiting_slot: VecDeque::new(),
            buffer: vec![0; READ_BYTES.max(max_frame + SLACK)],
            waiting: VecDeque::new(),
            awaiting_sync: Vec::new(),
            durability: Durability::default(),
            faults: (Instant::now(), 0),
        }))
    }

    pub fn can_serve_waiting(&self) -> bool {
        (!self.waiting.is_empty() && self.has_room())
            || (!self.awaiting_slot.is_empty() && self.free_slots > 0)
    }

    pub fn open_connections(&self) -> usize {
        self.opened_connections - self.closed_connections
    }

    /// Whether one more connection would be past the limit.
    pub fn is_full(&self) -> bool {
        self.open_connections() - self.excess_connections >= self.max_connections
    }

    /// Whether an input that has something to read must join the queue instead.
    fn must_wait(&self) -> bool {
        !self.waiting.is_empty() || !self.has_room()
    }

    fn has_room(&self) -> bool {
        self.sink.spool.unwritten() < PAUSE_BYTES
    }

    fn next_to_serve(&mut self) -> Option<HandlerId> {
        if self.has_room() { self.waiting.pop_front() } else { None }
    }

    fn next_for_slot(&mut self) -> Option<HandlerId> {
        if self.free_slots > 0 { self.awaiting_slot.pop_front() } else { None }
    }

    /// Anyone who can connect can cause these, so they are rationed.
    fn report_fault(&mut self, fault: fmt::Arguments<'_>) {
        let (since, count) = &mut self.faults;
        if since.elapsed() >= REPORT_INTERVAL {
            (*since, *count) = (Instant::now(), 0);
        }
        *count += 1;
        if *count <= FAULTS_PER_REPORT {
            tracing::warn!("{fault}");
        } else if *count == FAULTS_PER_REPORT + 1 {
            tracing::warn!("more connections are failing than are reported; /metrics counts all");
        }
    }
}

/// Reads each waiting input once, while there is room. The writer wakes the loop when it makes more.
pub fn serve_waiting(intake: &SharedIntake, reactor: &mut Reactor) {
    for id in std::iter::from_fn(|| intake.borrow_mut().next_for_slot()) {
        reactor.with_handler(id, Connection::take_slot);
    }
    // Counted, because an input that is draining joins the queue again.
    let count = intake.borrow().waiting.len();
    for id in std::iter::from_fn(|| intake.borrow_mut().next_to_serve()).take(count) {
        let _ = reactor.with_handler(id, Connection::take_turn)
            || reactor.with_handler(id, Datagrams::take_turn);
    }
}

/// Sends the acknowledgements that a sync has freed. The writer wakes the loop after one.
pub fn acknowledge(intake: &SharedIntake, reactor: &mut Reactor) {
    let ids = {
        let intake = &mut *intake.borrow_mut();
        let durability = intake.sink.spool.status().durability();
        if mem::replace(&mut intake.durability, durability) == durability {
            return;
        }
        mem::take(&mut intake.awaiting_sync)
    };
    for id in ids {
        reactor.with_handler(id, Connection::on_synced);
    }
}

/// Takes every connection, and those that are yet to be accepted, into `phase`.
pub fn stop_connections(phase: Phase, intake: &SharedIntake, reactor: &mut Reactor) {
    intake.borrow_mut().phase = phase;
    for id in reactor.handlers().collect::<Vec<_>>() {
        reactor.with_handler(id, Connection::follow_phase);
    }
}

/// Has every datagram socket record what the kernel holds for it, and then close.
pub fn drain_datagrams(reactor: &mut Reactor) {
    for id in reactor.handlers().collect::<Vec<_>>() {
        reactor.with_handler(id, Datagrams::drain);
    }
}
