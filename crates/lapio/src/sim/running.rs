//! The simulation that is running on this thread: a loop for each host, turned one at a time.

use super::search::{Record, panics};
use crate::runtime::current::Runtime;
use crate::runtime::scheduler::Site;
use crate::runtime::sim_hooks::{self, LOOP, SIMULATION};
use crate::runtime::{Backend, Builder};
use crate::task::JoinError;
use lapio_driver::proactor::sim::{HostId, Simulation};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, Location};
use std::pin::pin;
use std::rc::Rc;
use std::task::Context;

thread_local! {
    static RUN: RefCell<Option<Rc<Run>>> = const { RefCell::new(None) };
}

/// The host that runs the scenario itself.
pub(super) const MAIN: HostId = 0;

struct Machine {
    name: String,
    /// `None` while it is down, and until it has a task.
    runtime: Option<Rc<Runtime>>,
}

pub(crate) struct Run {
    pub(super) world: Simulation,
    machines: RefCell<Vec<Machine>>,
    /// The host whose code is running.
    pub(super) host: Cell<HostId>,
    pub(super) buggifies: Cell<bool>,
    /// How many loops have been started.
    pub boots: Cell<u32>,
    /// What each of them is started with.
    settings: Builder,
    /// The running host's `main` has returned in this turn.
    has_exited: Cell<bool>,
    /// All of it but the trace. Its failure is the first thing that went wrong.
    record: RefCell<Record>,
}

pub(crate) fn if_any<R>(action: impl FnOnce(&Run) -> R) -> Option<R> {
    RUN.try_with(|run| run.borrow().clone()).ok().flatten().map(|run| action(&run))
}

#[track_caller]
pub(super) fn current() -> Rc<Run> {
    let run = RUN.with_borrow(Clone::clone);
    run.expect("no simulation is running on this thread: call this within `Simulator::run`")
}

/// Runs `scenario` on the host `main` of `world`, and then stops every host.
/// The output is `None` if it failed.
pub(super) fn run<T>(
    world: Simulation,
    settings: Builder,
    site: &'static Location<'static>,
    max_turns: u64,
    scenario: impl AsyncFnOnce() -> T,
) -> (Option<T>, Record) {
    let (machines, host, boots, has_exited, record) = Default::default();
    let buggifies = Cell::new(true);
    let run =
        Rc::new(Run { world, machines, host, buggifies, boots, settings, has_exited, record });
    run.add_host("main").expect("it is the first");
    RUN.set(Some(run.clone()));
    SIMULATION.set(Some(run.clone()));
    let output = panic::catch_unwind(AssertUnwindSafe(|| {
        run.on(MAIN, |main| run.turn_until_done(main, site, max_turns, async { scenario().await }))
    }));
    let output = output.unwrap_or_else(|panic| {
        run.fail(format!("{} (on main)", JoinError::panicked(panic)));
        None
    });
    run.world.end();
    // A destructor may give a stopped host a new task.
    while let Some(host) = run.any_host_with_a_loop() {
        run.drop_loop(host);
        run.world.end();
    }
    RUN.set(None);
    SIMULATION.set(None);
    let record = Record { story: run.world.take_story(), ..run.record.take() };
    (output.filter(|_| record.failure.is_none()), record)
}

impl sim_hooks::Simulation for Run {
    fn task_panicked(&self, site: Site, panic: &JoinError) {
        Run::fail(self, format!("{panic} (on {}, spawned at {site})", self.host_name()));
    }

    fn buggify(&self, name: &'static str, chance: f64) -> bool {
        assert!(
            (0.0..=1.0).contains(&chance),
            "the chance of {name:?} is {chance}, not from 0 to 1"
        );
        self.buggifies.get() && self.world.buggify(self.host.get(), name, chance)
    }

    fn sometimes(&self, name: &'static str, condition: bool) {
        let known = self.record.borrow().cases.get(name).copied();
        if known.is_none_or(|has_happened| condition && !has_happened) {
            self.record.borrow_mut().cases.insert(name.to_owned(), condition);
        }
    }

    fn fail(&self, reason: &str) {
        Run::fail(self, format!("{reason} (on {})", self.host_name()));
    }

    fn fail_on_panic(&self, is_on: bool) {
        if let Some(panic) = panics::watch(is_on) {
            Run::fail(
                self,
                format!("a task of tokio's panicked: {panic} (on {})", self.host_name()),
            );
        }
    }

    fn random(&self, limit: usize) -> usize {
        self.world.random(self.host.get(), limit as u64) as usize
    }

    fn drain(&self) {
        super::program::drain();
    }

    fn boots(&self) -> u32 {
        self.boots.get()
    }
}

impl Run {
    pub fn fail(&self, reason: String) {
        let mut record = self.record.borrow_mut();
        if record.failure.is_none() {
            record.failure = Some(format!("after {:.3?}: {reason}", self.world.elapsed()));
            record.panic_site = panics::latest_site();
        }
    }

    pub fn host_name(&self) -> String {
        self.machines.borrow()[self.host.get()].name.clone()
    }

    pub(super) fn add_host(&self, name: &str) -> Result<HostId, String> {
        let host = self.world.add_host(name)?;
        self.machines.borrow_mut().push(Machine { name: name.to_owned(), runtime: None });
        Ok(host)
    }

    /// Has the running host's program end with this turn.
    pub(super) fn note_exit(&self) {
        self.has_exited.set(true);
    }

    fn turn(&self, host: HostId) {
        self.on(host, |runtime| runtime.drive_once(None, None));
        if self.has_exited.take() {
            self.world.exit(host);
            self.drop_loop(host);
        }
    }

    /// Asks for a turn for each host on which another has woken one of tokio's tasks.
    fn deliver_mail(&self) {
        for (host, machine) in self.machines.borrow().iter().enumerate() {
            let has_mail =
                |it: &Rc<Runtime>| it.host.borrow().as_ref().is_some_and(|it| it.has_mail());
            if machine.runtime.as_ref().is_some_and(has_mail) {
                self.world.wake(host);
            }
        }
    }

    fn any_host_with_a_loop(&self) -> Option<HostId> {
        self.machines.borrow().iter().rposition(|machine| machine.runtime.is_some())
    }

    /// Runs `code` as `host`'s, booting that if it is down.
    pub(super) fn on<R>(&self, host: HostId, code: impl FnOnce(&Runtime) -> R) -> R {
        struct Leave<'a>(&'a Run, HostId, Option<Rc<Runtime>>);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.host.set(self.1);
                self.0.world.enter(self.1);
                LOOP.set(self.2.take());
            }
        }
        let boot = || {
            self.boots.update(|boots| boots + 1);
            let mut settings = self.settings.clone().backend(Backend::Sim);
            // That starts below, on the host's own clock.
            settings.host = None;
            let runtime =
                self.world.boot(host, || Runtime::new(&settings)).expect("it is all virtual");
            runtime.hang_detector.is_turned_by_hand.set(true);
            Rc::new(runtime)
        };
        let boots = self.boots.get();
        let runtime = self.machines.borrow_mut()[host].runtime.get_or_insert_with(boot).clone();
        let _leave = Leave(self, self.host.replace(host), LOOP.replace(Some(runtime.clone())));
        self.world.enter(host);
        if boots != self.boots.get() {
            runtime.start_host(&self.settings).unwrap_or_else(|error| panic!("{error}"));
        }
        code(&runtime)
    }

    /// Drops the tasks and the loop of a host that has crashed or was killed.
    pub(super) fn drop_loop(&self, host: HostId) {
        if self.machines.borrow()[host].runtime.is_some() {
            self.on(host, |runtime| {
                drop(runtime.host.take());
                runtime.scheduler.drop_all(runtime);
            });
            let _runtime = self.machines.borrow_mut()[host].runtime.take();
        }
    }

    fn turn_until_done<F: Future>(
        &self,
        main_loop: &Runtime,
        site: &'static Location<'static>,
        max_turns: u64,
        scenario: F,
    ) -> Option<F::Output> {
        let (mut scenario, mut output) = (pin!(scenario), None);
        let mut poll = |cx: &mut Context<'_>| scenario.as_mut().poll(cx).map(|v| output = Some(v));
        let mut main = main_loop.scheduler.enter(&mut poll, site);
        self.world.wake(MAIN);
        let mut turns = 0..max_turns;
        while !main.is_done() && self.record.borrow().failure.is_none() {
            self.record.borrow_mut().turns += 1;
            self.deliver_mail();
            match self.world.next_host() {
                _ if turns.next().is_none() => self.fail(format!(
                    "the scenario is not done after {max_turns} turns of its loops: it waits for \
                     something that never happens, or needs a higher `Simulator::max_turns`"
                )),
                Ok(MAIN) => main_loop.drive_once(None, Some(&mut main)),
                Ok(host) => self.turn(host),
                Err(deadlock) => self.fail(deadlock),
            }
        }
        drop(main);
        // What the unfinished scenario's destructors do is no part of the story.
        self.world.end();
        output
    }
}
