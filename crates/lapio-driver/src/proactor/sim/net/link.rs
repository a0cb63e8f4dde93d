//! The way from one host to another, which may be cut or slow. The way back is another link.

use super::limits;
use crate::proactor::sim::strikes::tell;
use crate::proactor::sim::world::{HostId, World};
use crate::slots::Key;
use std::time::{Duration, Instant};

/// Its times count from the start of the run.
#[derive(Default)]
pub(in crate::proactor::sim) struct Link {
    pub cut_until: Duration,
    pub slow_until: Duration,
    pub speed: Speed,
    /// When it has carried all that it was given.
    busy_until: Duration,
}

#[derive(Clone, Copy, Default)]
pub(in crate::proactor::sim) struct Speed {
    pub latency: Duration,
    pub bytes_per_second: u64,
}

impl std::fmt::Display for Speed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.3?} and {} bytes a second", self.latency, self.bytes_per_second)
    }
}

impl Speed {
    /// A stream has one segment under way at a time, so that must be enough to fill the link.
    pub fn segment_size(self) -> usize {
        let bytes = u128::from(self.bytes_per_second) * self.latency.as_micros() / 1_000_000;
        usize::try_from(bytes).unwrap_or(usize::MAX).max(limits::SEGMENT)
    }

    fn time_for(self, bytes: usize) -> Duration {
        Duration::from_nanos_u128(bytes as u128 * 1_000_000_000 / u128::from(self.bytes_per_second))
    }
}

impl World {
    pub fn link(&mut self, from: HostId, to: HostId) -> &mut Link {
        self.links.entry((from, to)).or_default()
    }

    pub fn is_cut(&self, from: HostId, to: HostId) -> bool {
        self.links.get(&(from, to)).is_some_and(|link| self.elapsed() < link.cut_until)
    }

    /// `None` unless the link is slow.
    pub(super) fn speed(&self, from: HostId, to: HostId) -> Option<Speed> {
        let link = self.links.get(&(from, to))?;
        (self.elapsed() < link.slow_until).then_some(link.speed)
    }

    /// Whether a packet gets from one host to the other. This is where links go bad by chance.
    pub(super) fn gets_through(&mut self, from: HostId, to: HostId) -> bool {
        if !self.hosts[to].has_power || self.is_cut(from, to) {
            return false;
        }
        from == to || !self.spoil(from, to)
    }

    /// Says whether it has cut the link.
    fn spoil(&mut self, from: HostId, to: HostId) -> bool {
        let (now, faults) = (self.elapsed(), self.faults);
        if self.speed(from, to).is_none()
            && let Some(mut strike) = self.strikes.roll(from, "slow link", faults.slow_links)
        {
            let [outage, latency] =
                [limits::OUTAGE, limits::SLOW_LATENCY].map(|span| strike.random.within(span));
            let bytes_per_second = limits::SLOWEST_RATE << strike.random.below(limits::SLOW_RATES);
            let speed = Speed { latency, bytes_per_second };
            let name = &self.hosts[to].name;
            tell!(self, from, strike.id, "SLOW link to {name} for {outage:.3?}: {speed}");
            let link = self.link(from, to);
            (link.speed, link.slow_until) = (speed, now + outage);
        }
        for (kind, chance, ways) in [
            ("PARTITION from", faults.partitions, 2),
            ("ONE-WAY PARTITION to", faults.one_way_partitions, 1),
        ] {
            let Some(mut strike) = self.strikes.roll(from, kind, chance) else { continue };
            let outage = strike.random.within(limits::OUTAGE);
            tell!(self, from, strike.id, "{kind} {} for {outage:.3?}", self.hosts[to].name);
            for (from, to) in [(from, to), (to, from)].into_iter().take(ways) {
                let link = self.link(from, to);
                link.cut_until = link.cut_until.max(now + outage);
            }
            return true;
        }
        false
    }

    /// When a packet of `len` bytes arrives that `socket` sends now.
    pub(super) fn arrival(&mut self, socket: Key, to: HostId, len: usize) -> Instant {
        let from = self.sockets[socket].host;
        let what = |world: &World| format!("a packet of {}", world.name_socket(socket));
        let at = self.after(from, limits::PACKET, what);
        let Some(speed) = self.speed(from, to) else { return at };
        let now = self.elapsed();
        let link = self.link(from, to);
        link.busy_until = link.busy_until.max(now) + speed.time_for(len);
        at + speed.latency.max(link.busy_until - now)
    }

    /// Whether a slow link has so much to carry that it drops datagrams.
    pub(super) fn is_congested(&self, from: HostId, to: HostId) -> bool {
        let limit = self.elapsed() + limits::LINK_QUEUE;
        self.speed(from, to).is_some() && self.links[&(from, to)].busy_until > limit
    }
}
