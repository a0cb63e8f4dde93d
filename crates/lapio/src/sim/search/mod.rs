//! A search through many seeds, and what is done about the first that fails.

mod isolation;
pub(super) mod panics;
mod record;
mod report;
mod shrink;

pub(super) use isolation::isolate;
pub(super) use record::{Record, Trace};

use lapio_driver::proactor::sim::Plan;
use std::collections::BTreeMap;

/// One run that a search wants.
pub(super) struct Attempt {
    pub plan: Plan,
    pub max_turns: u64,
    /// It repeats a failure, so neither its trace nor its panic is shown.
    pub is_repeat: bool,
}

/// Runs the scenario once.
pub(super) type Runner<'a> = &'a dyn Fn(Attempt) -> Record;

pub(super) struct Search<'a> {
    pub seeds: &'a mut dyn Iterator<Item = u64>,
    /// One seed was asked for by name.
    pub is_replay: bool,
    pub max_turns: u64,
    pub must_reach: &'a [&'static str],
}

impl Search<'_> {
    /// The error is the whole report.
    pub fn run(self, runner: Runner<'_>) -> Result<(), String> {
        let mut seeds_with: BTreeMap<String, u64> =
            self.must_reach.iter().map(|&name| (name.to_owned(), 0)).collect();
        let mut count = 0;
        for seed in self.seeds {
            let plan = Plan { seed, ..Plan::default() };
            let record = runner(Attempt { plan, max_turns: self.max_turns, is_repeat: false });
            if record.failure.is_some() {
                return Err(report::explain(seed, &record, self.max_turns, self.is_replay, runner));
            }
            for (name, has_happened) in record.cases {
                *seeds_with.entry(name).or_default() += u64::from(has_happened);
            }
            count += 1;
        }
        if count == 0 {
            return Err("there is no seed to run, so nothing would be checked".to_owned());
        }
        for (name, seeds) in &seeds_with {
            eprintln!("{name:?} happened in {seeds} of {count} seeds");
        }
        if self.is_replay {
            eprintln!(
                "This seed passes. If the same program failed on it in a search, it depends on what \
                 earlier runs left behind, as in a lazy static: see `Simulator::isolated`."
            );
            return Ok(());
        }
        seeds_with.retain(|_, seeds| *seeds == 0);
        if seeds_with.is_empty() {
            return Ok(());
        }
        Err(format!(
            "no seed failed, but {:?} happened in none of the {count}: run more seeds, or add faults",
            Vec::from_iter(seeds_with.keys()),
        ))
    }
}
