//! A host: when its loop gets a turn, and the ways in which it stops.

use super::clock::{Clock, TRUE_RATE};
use super::disk::Disk;
use super::strikes::tell;
use super::trace::note;
use super::world::{HostId, World};
use super::{Random, limits};
use crate::proactor::Signal;
use crate::proactor::backend::{ByKey, Completions};
use crate::slots::Key;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::{Duration, Instant};

pub(super) struct Host {
    pub name: String,
    /// Its kernel answers packets and keeps the page cache.
    pub has_power: bool,
    /// Its program runs, too.
    pub is_up: bool,
    pub clock: Clock,
    /// What its program draws from.
    pub random: Random,
    pub disk: Disk,
    /// The sockets that have an address to themselves.
    pub bound: Vec<Key>,
    pub next_port: u16,
    /// Each watch for signals that its program has begun, with the socket to write them to.
    pub signal_watches: Vec<(Vec<Signal>, Key)>,
    /// Where in `World::pending` each of its loop's requests is.
    pub requests: ByKey<Key>,
    pub completed: Completions,
    pub woken: Arc<Woken>,
    /// When its loop wants a turn, if nothing completes before.
    pub next_turn: Option<Instant>,
    /// The end of the time that its code has slept for.
    pub busy_until: Instant,
    paused_until: Instant,
}

impl Host {
    /// When its loop gets its next turn, unless something happens before. It may be in the past.
    pub fn turn_due(&self, now: Instant) -> Option<Instant> {
        let has_news = !self.completed.is_empty() || self.woken.0.load(Ordering::Acquire);
        let wanted = if has_news { Some(now) } else { self.next_turn };
        wanted.filter(|_| self.is_up).map(|at| at.max(self.busy_until).max(self.paused_until))
    }
}

#[derive(Default)]
pub(super) struct Woken(pub AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

impl World {
    pub fn add_host(&mut self, name: &str) -> HostId {
        self.hosts.push(Host {
            name: name.to_owned(),
            has_power: true,
            is_up: true,
            clock: Clock::new(self.origin),
            random: Random::of(self.strikes.plan.seed, "program", self.hosts.len() as u64),
            disk: Disk::new((limits::CALENDAR + self.elapsed()).as_nanos() as i64),
            bound: Vec::new(),
            next_port: limits::FIRST_FREE_PORT,
            signal_watches: Vec::new(),
            requests: ByKey::new(),
            completed: Completions::new(),
            woken: Arc::default(),
            next_turn: None,
            busy_until: self.now,
            paused_until: self.now,
        });
        self.hosts.len() - 1
    }

    /// Cuts the power. No packet leaves, and the disk keeps what it happens to have.
    pub fn crash(&mut self, host: HostId) {
        if std::mem::replace(&mut self.hosts[host].has_power, false) {
            tell!(self, host, None, "CRASH");
            self.stop_program(host);
            self.forget_sockets(host);
            self.crash_disk(host);
        }
    }

    /// Ends the program. The kernel resets its connections, and keeps what it wrote.
    pub fn kill(&mut self, host: HostId) {
        if self.hosts[host].is_up {
            tell!(self, host, None, "KILL");
            self.stop_program(host);
            self.reset_sockets(host);
        }
    }

    /// The program has come to its end.
    pub fn exit(&mut self, host: HostId) {
        note!(self, host, "exit");
        self.stop_program(host);
        self.reset_sockets(host);
    }

    fn stop_program(&mut self, host: HostId) {
        self.hosts[host].signal_watches.clear();
        (self.hosts[host].is_up, self.hosts[host].paused_until) = (false, self.now);
        self.cut_requests_short(host);
        self.close_files(host);
    }

    /// Its loop gets no turn for `span`, while its kernel and its clocks go on.
    pub fn pause(&mut self, host: HostId, span: Duration) {
        let until = &mut self.hosts[host].paused_until;
        *until = (self.now + span.min(limits::FOREVER)).max(*until);
    }

    /// The faults that may come with a turn of `host`'s loop. A pause begins when the turn ends. The
    /// first host is spared, since the scenario on it must be able to tell the time.
    pub fn disturb(&mut self, host: HostId) {
        if host == 0 {
            return;
        }
        if let Some(mut strike) = self.strikes.roll(host, "pause", self.faults.pauses) {
            let span = strike.random.within(limits::OUTAGE);
            tell!(self, host, strike.id, "PAUSE for {span:.3?}");
            self.pause(host, span);
        }
        if let Some(mut strike) = self.strikes.roll(host, "jump", self.faults.clock_jumps) {
            let (date, jump) = (self.clocks(host).1, strike.random.within(limits::CLOCK_JUMP));
            let to = if strike.random.coin() { date + jump } else { date.saturating_sub(jump) };
            tell!(self, host, strike.id, "{}", describe_jump(date, to));
            self.set_clock(host, Some(to), None);
        }
        if let Some(mut strike) = self.strikes.roll(host, "drift", self.faults.clock_drifts) {
            let rate = TRUE_RATE - limits::DRIFT + strike.random.below(2 * limits::DRIFT);
            tell!(self, host, strike.id, "{}", describe_rate(rate));
            self.set_clock(host, None, Some(rate));
        }
    }
}

pub(super) fn describe_jump(from: Duration, to: Duration) -> String {
    format!("CLOCK jumps {} by {:.3?}", if to < from { "back" } else { "ahead" }, from.abs_diff(to))
}

pub(super) fn describe_rate(rate: u64) -> String {
    format!("CLOCK runs at {} times the true rate", rate as f64 / TRUE_RATE as f64)
}
