//! `Simulator`: running a scenario with one seed, or with many.

use super::search::{self, Attempt, Record, Search, Trace, panics};
use super::{Failure, Faults, running};
use crate::runtime::{Builder, current};
use lapio_driver::proactor::sim::{Plan, Simulation, Tracer, number_from_environment, process};
use std::panic::Location;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, iter, mem};

/// The default for `Simulator::max_turns`.
const MAX_TURNS: u64 = 10_000_000;

/// Settings for simulations. Each run has a fresh world and a new thread, for which the caller
/// waits. So a scenario may borrow what a scoped thread may, and does not see the caller's
/// thread-locals.
#[derive(Clone)]
#[must_use = "settings take effect through `run` or `check`"]
pub struct Simulator {
    faults: Faults,
    runtime: Builder,
    max_turns: u64,
    tracer: Option<Tracer>,
    must_reach: Vec<&'static str>,
    is_isolated: bool,
}

impl Default for Simulator {
    fn default() -> Simulator {
        Simulator {
            faults: Faults::NONE,
            runtime: Builder::new(),
            max_turns: MAX_TURNS,
            tracer: None,
            must_reach: Vec::new(),
            is_isolated: false,
        }
    }
}

impl Simulator {
    /// No faults, and no trace.
    pub fn new() -> Simulator {
        Simulator::default()
    }

    /// Sets the faults that a run starts with.
    pub fn faults(self, faults: Faults) -> Simulator {
        Simulator { faults, ..self }
    }

    /// Sets up the loop of every host, such as to host tokio. The backend stays the simulator.
    pub fn runtime(self, runtime: Builder) -> Simulator {
        Simulator { runtime, ..self }
    }

    /// Fails a run whose loops have turned this often in all (10 million). That ends a scenario
    /// which is stuck while some timer keeps ticking.
    pub fn max_turns(self, max_turns: u64) -> Simulator {
        Simulator { max_turns, ..self }
    }

    /// Gives each line of the trace to `sink`, which must not use lapio. A trace changes nothing
    /// about a run. The sink has the real clocks, but shares the run's thread-locals.
    pub fn trace(self, sink: impl Fn(&str) + Send + Sync + 'static) -> Simulator {
        Simulator { tracer: Some(Arc::new(move |line| process::for_real(|| sink(line)))), ..self }
    }

    /// Has [`check`](Self::check) fail unless the [`sometimes`](crate::testing::sometimes) called
    /// `name` holds in some seed, even if no seed comes to it.
    pub fn must_reach(mut self, name: &'static str) -> Simulator {
        self.must_reach.push(name);
        self
    }

    /// Has [`check`](Self::check) give each run a process of its own, so that no run sees what
    /// another run or another test has left in a static: a counter, a cache, the last `Uuid::now_v7`.
    ///
    /// It starts the program again for the calling test alone, so what the test does before `check`
    /// is done twice. What a scenario does to captured variables is lost. It has no effect on
    /// [`run`](Self::run), nor on systems other than Linux.
    pub fn isolated(self) -> Simulator {
        Simulator { is_isolated: true, ..self }
    }

    /// Runs `scenario` on a host named `main`. When it returns, every host stops at once.
    ///
    /// # Errors
    ///
    /// If any task on any host panics, if nothing can ever happen again, or after too many turns.
    ///
    /// # Panics
    ///
    /// Inside a task or a callback.
    #[track_caller]
    pub fn run<T: Send>(
        &self,
        seed: u64,
        scenario: impl AsyncFnOnce() -> T + Send,
    ) -> Result<T, Failure> {
        current::assert_outside_loop("Simulator::run", "call it from a plain function");
        let plan = Plan { seed, ..Plan::default() };
        let attempt = Attempt { plan, max_turns: self.max_turns, is_repeat: false };
        let (output, record) =
            self.start(attempt, self.tracer.clone(), Location::caller(), scenario);
        output.ok_or_else(|| Failure { seed, reason: record.failure.expect("it has no output") })
    }

    /// Runs `scenario` once for each of `seeds`, unless a variable says otherwise: `LAPIO_SEED=n`
    /// runs that seed and prints its trace, and `LAPIO_SEEDS=n` runs the first `n` seeds.
    ///
    /// A seed that fails is run again, to see that it replays, and then up to 1,000 times more with
    /// fewer faults, to find those that it needs.
    ///
    /// # Panics
    ///
    /// At the first [`Failure`], with a report on it. If a [`sometimes`](crate::testing::sometimes)
    /// held in no seed. If there is no seed, or a variable is not a number.
    #[track_caller]
    pub fn check(&self, seeds: impl IntoIterator<Item = u64>, scenario: impl AsyncFn() + Sync) {
        current::assert_outside_loop("Simulator::check", "call it from a plain function");
        let number = |name| number_from_environment(name).unwrap_or_else(|error| panic!("{error}"));
        let (site, replayed, mut sink) =
            (Location::caller(), number("LAPIO_SEED"), self.tracer.clone());
        let seeds: &mut dyn Iterator<Item = u64> = match (replayed, number("LAPIO_SEEDS")) {
            (Some(seed), _) => {
                sink.get_or_insert_with(|| Arc::new(|line| eprintln!("{line}")));
                &mut iter::once(seed)
            }
            (None, Some(count)) => &mut (0..count),
            (None, None) => &mut seeds.into_iter(),
        };
        let (max_turns, must_reach) = (self.max_turns, &self.must_reach);
        let search = Search { seeds, is_replay: replayed.is_some(), max_turns, must_reach };
        let runner = |attempt| self.record(attempt, sink.clone(), site, &scenario);
        let verdict = match self.is_isolated && process::IS_INTERCEPTED {
            true => search::isolate(search, site, &runner),
            false => search.run(&runner),
        };
        if let Err(report) = verdict {
            panic!("{report}");
        }
    }

    /// Keeps the trace of every run, since one that fails may not do so a second time.
    fn record(
        &self,
        attempt: Attempt,
        sink: Option<Tracer>,
        site: &'static Location<'static>,
        scenario: impl AsyncFnOnce() + Send,
    ) -> Record {
        let trace = Arc::new(Mutex::new(Trace::default()));
        let (kept, sink) = (trace.clone(), sink.filter(|_| !attempt.is_repeat));
        let tracer = Arc::new(move |line: &str| {
            kept.lock().unwrap_or_else(PoisonError::into_inner).push(line);
            sink.iter().for_each(|sink| sink(line));
        });
        let (_, record) = self.start(attempt, Some(tracer), site, scenario);
        let trace = mem::take(&mut trace.lock().unwrap_or_else(PoisonError::into_inner).0);
        Record { trace, ..record }
    }

    fn start<T: Send>(
        &self,
        Attempt { plan, max_turns, is_repeat }: Attempt,
        tracer: Option<Tracer>,
        site: &'static Location<'static>,
        scenario: impl AsyncFnOnce() -> T + Send,
    ) -> (Option<T>, Record) {
        let ended = process::on_simulated_thread(plan.seed, || {
            if is_repeat {
                panics::silence_this_thread();
            }
            let world = Simulation::new(plan, self.faults, tracer);
            running::run(world, self.runtime.clone(), site, max_turns, scenario)
        });
        ended.unwrap_or_else(|error| panic!("cannot start the simulation's thread: {error}"))
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("faults", &self.faults).finish_non_exhaustive()
    }
}
