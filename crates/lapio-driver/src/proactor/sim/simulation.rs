//! The controls of a world with several hosts, for whoever turns their loops.

use super::backend::Sim;
use super::clock::TRUE_RATE;
use super::host::{describe_jump, describe_rate};
use super::net::Speed;
use super::strikes::tell;
use super::trace::note;
use super::world::{HostId, World};
use super::{Faults, Plan, Random, Story, Tracer, limits, net};
use crate::proactor::Signal;
use std::cell::{Cell, RefCell, RefMut};
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use std::{env, io};

thread_local! {
    /// The backend for the loop that is being started.
    pub(super) static BOOTING: Cell<Option<Sim>> = const { Cell::new(None) };
}

/// The value of a variable such as `LAPIO_SEED`, if it is set.
pub fn number_from_environment(name: &str) -> io::Result<Option<u64>> {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    text.to_string_lossy().trim().parse().map(Some).map_err(|_| {
        let message = format!("{name} is {text:?}, not a whole number such as 42");
        io::Error::new(io::ErrorKind::InvalidInput, message)
    })
}

/// A virtual world. Its hosts' loops must be turned in the order that `next_host` gives.
pub struct Simulation(Rc<RefCell<World>>);

impl Simulation {
    /// A world with no hosts.
    pub fn new(plan: Plan, faults: Faults, tracer: Option<Tracer>) -> Simulation {
        Simulation(Rc::new(RefCell::new(World::new(plan, faults, tracer))))
    }

    fn world(&self) -> RefMut<'_, World> {
        let mut world = self.0.borrow_mut();
        world.settle();
        world
    }

    /// Adds a host that is up, with an empty disk. The error says what is wrong with the name.
    pub fn add_host(&self, name: &str) -> Result<HostId, String> {
        let mut world = self.world();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) || name.parse::<IpAddr>().is_ok() {
            Err(format!("{name:?} is not a host name, like db-1"))
        } else if world.look_up(name, 0).is_ok() {
            Err(format!("the host name {name:?} is taken"))
        } else if world.hosts.len() == limits::HOSTS {
            Err(format!("a simulation has at most {} hosts", limits::HOSTS))
        } else {
            Ok(world.add_host(name))
        }
    }

    /// The address that other hosts reach `host` at.
    pub fn ip(host: HostId) -> IpAddr {
        net::ip_of(host)
    }

    /// Powers `host` on. The `sim` backend that `start_loop` opens is that host's.
    pub fn boot<R>(&self, host: HostId, start_loop: impl FnOnce() -> R) -> R {
        let mut world = self.world();
        world.hosts[host].has_power = true;
        if !std::mem::replace(&mut world.hosts[host].is_up, true) {
            note!(world, host, "boot");
        }
        drop(world);
        BOOTING.set(Some(Sim { world: self.0.clone(), host, is_alone: false }));
        start_loop()
    }

    /// Cuts `host`'s power. Its loop must be dropped before it boots again.
    pub fn crash(&self, host: HostId) {
        self.world().crash(host);
    }

    /// Ends `host`'s program. Its loop must be dropped before it starts another.
    pub fn kill(&self, host: HostId) {
        self.world().kill(host);
    }

    /// As `kill`, for a program that has returned.
    pub fn exit(&self, host: HostId) {
        self.world().exit(host);
    }

    /// Sends `host`'s program a signal, and says whether it catches it.
    pub fn signal(&self, host: HostId, signal: Signal) -> bool {
        let mut world = self.world();
        tell!(world, host, None, "SIGNAL {signal:?}");
        world.signal(host, signal)
    }

    /// Stops every host, with no further word in the trace.
    pub fn end(&self) {
        self.world()
            .hosts
            .iter_mut()
            .for_each(|host| (host.has_power, host.is_up) = (false, false));
        let mut world = self.0.borrow_mut();
        world.tracer = None;
        world.dropped.close();
    }

    /// Asks for a turn of `host`'s loop.
    pub fn wake(&self, host: HostId) {
        let mut world = self.world();
        world.hosts[host].next_turn = Some(world.now);
    }

    /// Moves the clock on until some loop has work, and says whose turn it is. The error describes
    /// a deadlock.
    pub fn next_host(&self) -> Result<HostId, String> {
        let mut world = self.world();
        world.next_host().ok_or_else(|| world.deadlock())
    }

    /// Loses the packets from one host to another, and unless `is_one_way` those that come back.
    pub fn partition(&self, from: HostId, to: HostId, is_one_way: bool) {
        let mut world = self.world();
        let kind = if is_one_way { "ONE-WAY PARTITION to" } else { "PARTITION from" };
        let name = world.hosts[to].name.clone();
        if world.script(from, format_args!("{kind} {name}")) {
            world.link(from, to).cut_until = Duration::MAX;
            if !is_one_way {
                world.link(to, from).cut_until = Duration::MAX;
            }
        }
    }

    /// Ends any partition between two hosts.
    pub fn heal(&self, one: HostId, other: HostId) {
        let mut world = self.world();
        if world.is_cut(one, other) || world.is_cut(other, one) {
            tell!(world, one, None, "healed with {}", world.hosts[other].name);
        }
        world.link(one, other).cut_until = Duration::ZERO;
        world.link(other, one).cut_until = Duration::ZERO;
    }

    /// Sets the speed from one host to another. No latency and `u64::MAX` is the usual speed.
    pub fn set_link(&self, from: HostId, to: HostId, latency: Duration, bytes_per_second: u64) {
        let mut world = self.world();
        let speed = Speed { latency: latency.min(limits::FOREVER), bytes_per_second };
        let name = world.hosts[to].name.clone();
        if (latency, bytes_per_second) == (Duration::ZERO, u64::MAX) {
            if std::mem::take(&mut world.link(from, to).slow_until) > world.elapsed() {
                tell!(world, from, None, "the link to {name} is fast again");
            }
        } else if world.script(from, format_args!("SLOW link to {name}: {speed}")) {
            let link = world.link(from, to);
            (link.speed, link.slow_until) = (speed, Duration::MAX);
        }
    }

    /// Gives `host`'s loop no turn for `span`.
    pub fn pause(&self, host: HostId, span: Duration) {
        let mut world = self.world();
        if world.script(host, format_args!("PAUSE for {span:.3?}")) {
            world.pause(host, span);
        }
    }

    /// Sets `host`'s calendar, as a time from the Unix epoch.
    pub fn set_date(&self, host: HostId, date: Duration) {
        let mut world = self.world();
        let text = describe_jump(world.clocks(host).1, date);
        if world.script(host, format_args!("{text}")) {
            world.set_clock(host, Some(date), None);
        }
    }

    /// Has `host`'s clocks run at `rate` times the true rate.
    pub fn set_clock_rate(&self, host: HostId, rate: f64) {
        let (mut world, rate) = (self.world(), (rate * TRUE_RATE as f64).round() as u64);
        if world.script(host, format_args!("{}", describe_rate(rate))) {
            world.set_clock(host, None, Some(rate));
        }
    }

    /// Flips a bit of a file on `host`'s disk.
    pub fn corrupt(&self, host: HostId, path: &Path, offset: u64) -> io::Result<()> {
        self.world().corrupt(host, path, offset)
    }

    /// Whether the point `name` in `host`'s code misbehaves this time. On half of all seeds it never
    /// does, so that some runs get past it.
    pub fn buggify(&self, host: HostId, name: &'static str, chance: f64) -> bool {
        let mut world = self.world();
        let is_armed = Random::of(world.strikes.plan.seed, name, u64::MAX).coin();
        let strike = world.strikes.roll(host, name, if is_armed { chance } else { 0.0 });
        strike.map(|strike| tell!(world, host, strike.id, "BUGGIFY {name}")).is_some()
    }

    /// Changes how often things go wrong.
    pub fn set_faults(&self, faults: Faults) {
        self.world().faults = faults;
    }

    /// Changes how much `host`'s disk holds.
    pub fn set_disk_size(&self, host: HostId, bytes: u64) {
        self.world().hosts[host].disk.size = bytes;
    }

    /// A number below `limit`. Each host has a sequence of its own, which no fault moves.
    pub fn random(&self, host: HostId, limit: u64) -> u64 {
        self.world().hosts[host].random.below(limit)
    }

    /// Has `std` show `host`'s clocks.
    pub fn enter(&self, host: HostId) {
        self.0.borrow_mut().enter(host);
    }

    /// The faults that have struck, if there is a trace.
    pub fn take_story(&self) -> Story {
        std::mem::take(&mut self.0.borrow_mut().strikes.story)
    }

    /// Adds a line to the trace. `text` is called only if there is one.
    pub fn note(&self, host: HostId, text: impl FnOnce() -> String) {
        if self.world().tracer.is_some() {
            let text = text();
            note!(self.0.borrow(), host, "# {text}");
        }
    }

    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        self.0.borrow().elapsed()
    }
}
