//! Deciding which faults strike, and keeping the story of those that did.
//!
//! A fault is known by its kind, its host and how many chances of that kind the host has had. That
//! and the seed decide it, and nothing else. So a run can be repeated with some of its faults left
//! out, and the others still strike in about the same places.

use super::Random;
use super::world::{HostId, World};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Names one fault, in every run of a seed.
pub type FaultId = u64;

/// What decides a run.
#[derive(Clone, Default)]
pub struct Plan {
    /// It decides the faults, and the program's own random numbers.
    pub seed: u64,
    /// With the seed, it decides order and latency. A search uses 0.
    pub schedule: u64,
    /// The faults that may strike, if not all.
    pub only: Option<BTreeSet<FaultId>>,
}

/// The faults of a run in order, each as its line of the trace. One that has no id cannot be left out.
pub type Story = Vec<(Option<FaultId>, String)>;

/// A fault that is about to happen.
pub(super) struct Strike {
    pub id: FaultId,
    /// For its details, such as how long it lasts.
    pub random: Random,
}

pub(super) struct Strikes {
    pub plan: Plan,
    /// Each chance takes one number from its host's sequence for its kind, which is also its id.
    chances: BTreeMap<(HostId, &'static str), Random>,
    pub story: Story,
}

impl Strikes {
    pub fn new(plan: Plan) -> Strikes {
        Strikes { plan, chances: BTreeMap::new(), story: Story::new() }
    }

    /// Gives a fault of this `kind` one chance to strike `host`.
    pub fn roll(&mut self, host: HostId, kind: &'static str, chance: f64) -> Option<Strike> {
        if chance == 0.0 {
            return None;
        }
        let sequence = || Random::of(self.plan.seed, kind, host as u64);
        let id = self.chances.entry((host, kind)).or_insert_with(sequence).next();
        let mut random = Random::new(id);
        let is_allowed = self.plan.only.as_ref().is_none_or(|only| only.contains(&id));
        (is_allowed && random.chance(chance)).then_some(Strike { id, random })
    }
}

/// Adds a fault to the trace and to the story.
macro_rules! tell {
    ($world:expr, $host:expr, $id:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $world.tell($host, $id.into(), &text);
    }};
}
pub(super) use tell;

impl World {
    pub fn tell(&mut self, host: HostId, id: Option<FaultId>, text: &str) {
        if let Some(tracer) = &self.tracer {
            let line = self.line(host, format_args!("{text}"));
            tracer(&line);
            self.strikes.story.push((id, line));
        }
    }

    /// Tells of a fault that the scenario calls for, and says whether it is to happen.
    pub fn script(&mut self, host: HostId, text: fmt::Arguments<'_>) -> bool {
        let strike = self.strikes.roll(host, "scripted", 1.0);
        match &strike {
            Some(strike) => tell!(self, host, strike.id, "{text}"),
            None => super::trace::note!(self, host, "left out: {text}"),
        }
        strike.is_some()
    }
}
