//! Taking faults away from a failed run, for as long as it still fails in the same way.

use super::{Attempt, Record, Runner};
use lapio_driver::proactor::sim::{FaultId, Plan};

/// What may be spent on one failure. They count work and not time, so that a seed has one story.
const MAX_RUNS: u64 = 1_000;
const MAX_TURNS: u64 = 1_000_000;
/// A fault that does not matter still shifts the timing of all that follows it, which can hide the
/// failure. So in the end each is also left out under this many other orders of events.
const OTHER_SCHEDULES: u64 = 7;

pub(super) struct Shrinker<'a> {
    runner: Runner<'a>,
    plan: Plan,
    max_turns: u64,
    /// The run with the fewest faults so far.
    pub best: Record,
    runs: u64,
    turns: u64,
}

impl Shrinker<'_> {
    pub fn new(seed: u64, failed: Record, max_turns: u64, runner: Runner<'_>) -> Shrinker<'_> {
        // A run that gets much longer with fewer faults is waiting for one that was left out.
        let max_turns = max_turns.min(failed.turns.saturating_mul(4) + 10_000);
        let (plan, turns) = (Plan { seed, ..Plan::default() }, failed.turns);
        Shrinker { runner, plan, max_turns, best: failed, runs: 0, turns }
    }

    /// Says whether it has found that each fault which remains is needed, or has run out of budget.
    pub fn shrink(&mut self) -> bool {
        self.halve(0).and_then(|()| self.halve(OTHER_SCHEDULES)).is_some()
    }

    /// Leaves out all the faults, then each half, each quarter, and so on down to each one.
    fn halve(&mut self, other_schedules: u64) -> Option<()> {
        let mut width = faults_of(&self.best).len();
        while width > 0 {
            let (mut start, mut has_shrunk) = (0, false);
            while let faults = faults_of(&self.best)
                && start < faults.len()
            {
                let kept = faults[..start].iter().chain(faults.iter().skip(start + width));
                self.plan.only = Some(kept.copied().collect());
                match self.still_fails(other_schedules)? {
                    true => has_shrunk = true,
                    false => start += width,
                }
            }
            width = if width > 1 { width.div_ceil(2) } else { has_shrunk.into() };
        }
        Some(())
    }

    fn still_fails(&mut self, other_schedules: u64) -> Option<bool> {
        for schedule in self.plan.schedule..=self.plan.schedule + other_schedules {
            if self.runs == MAX_RUNS || self.turns >= MAX_TURNS {
                return None;
            }
            let (plan, max_turns) = (Plan { schedule, ..self.plan.clone() }, self.max_turns);
            let record = (self.runner)(Attempt { plan, max_turns, is_repeat: true });
            (self.runs, self.turns) = (self.runs + 1, self.turns + record.turns);
            if symptom(&record) == symptom(&self.best) {
                (self.plan.schedule, self.best) = (schedule, record);
                return Some(true);
            }
        }
        Some(false)
    }
}

/// The faults of a run that can be left out.
pub(super) fn faults_of(record: &Record) -> Vec<FaultId> {
    record.story.iter().filter_map(|(id, _)| *id).collect()
}

/// Two failures are the same if they come from one place, and differ only in their numbers.
fn symptom(record: &Record) -> Option<(Option<&String>, Vec<&str>)> {
    let words = record.failure.as_ref()?.lines().next()?.split_whitespace();
    let words = words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    Some((record.panic_site.as_ref(), words.collect()))
}
