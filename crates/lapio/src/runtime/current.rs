//! The thread's one loop, and its turn.

use super::guest::{Host, Turn};
use super::hang_detector::HangDetector;
use super::{Builder, Metrics};
use crate::engine::{Engine, Sleeper, Ticket};
use crate::runtime::scheduler::{Main, Scheduler, Site};
use crate::runtime::sim_hooks::{self, TaskOrder};
use lapio_driver::buf;
use lapio_driver::proactor::Outcome;
use lapio_driver::slots::Key;
use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::panic::Location;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Operations that may return to a task in one poll before it is made to yield.
const BUDGET: u32 = 128;

thread_local! {
    static RUNTIME: OnceCell<Runtime> = const { OnceCell::new() };
}

pub(crate) struct Runtime {
    // Tasks go first, so that the backend's last wait covers what they had in flight.
    pub scheduler: Scheduler,
    engine: RefCell<Engine>,
    /// What the running task may still spend. `None` outside tasks.
    budget: Cell<Option<u32>>,
    pub(super) busy: Cell<Duration>,
    /// The time since the counters were published has been spent in a host's wait.
    pub(super) is_resting: Cell<bool>,
    pub host: RefCell<Option<Rc<dyn Host>>>,
    pub hang_detector: HangDetector,
    /// The endpoints of standard input, output and error, once they have been asked for.
    pub standard_streams: [Cell<Option<Key>>; 3],
    /// The process that started the loop.
    pub(super) process: u32,
}

impl Runtime {
    pub fn new(settings: &Builder) -> io::Result<Runtime> {
        let mut engine = Engine::new(&settings.config, sim_hooks::first_generation())?;
        let order = TaskOrder::of(&mut engine);
        let interrupt = engine.proactor.waker();
        let runtime = Runtime {
            scheduler: Scheduler::new(interrupt, settings.weights, order, settings.stall_threshold),
            engine: RefCell::new(engine),
            budget: Cell::new(None),
            busy: Cell::default(),
            is_resting: Cell::new(false),
            host: RefCell::new(None),
            hang_detector: HangDetector::default(),
            standard_streams: Default::default(),
            process: std::process::id(),
        };
        runtime.start_host(settings).map(|()| runtime)
    }

    pub fn start_host(&self, settings: &Builder) -> io::Result<()> {
        if let Some(setting) = settings.host.as_ref().filter(|_| self.host.borrow().is_none()) {
            self.host.replace(Some(setting.start(self)?));
        }
        Ok(())
    }

    /// One turn of the loop. It waits at most `limit` for something to happen, and not at all if a
    /// task is ready.
    pub fn turn(&self, limit: Option<Duration>, main: Option<&mut Main<'_>>) {
        let limit = if self.scheduler.ready_count() > 0 { Some(Duration::ZERO) } else { limit };
        self.turn_engine(limit);
        // Mail is lapio's own code, but may spawn tasks.
        self.as_task(|| self.scheduler.read_mail());
        let _deferred = StartDeferred(self);
        self.scheduler.run_ready(self, main);
    }

    /// The I/O half of a turn.
    #[inline]
    pub(super) fn turn_engine(&self, limit: Option<Duration>) {
        self.hang_detector.note_turn();
        let warnings = self.engine(|engine| {
            self.publish_metrics(engine);
            engine.turn(limit);
            std::mem::take(&mut engine.warnings)
        });
        for warning in warnings {
            self.as_task(|| tracing::warn!("{warning}"));
        }
    }

    /// Done before every wait, so that the counters of a sleeping loop are up to date.
    pub(super) fn publish_metrics(&self, engine: &mut Engine) {
        let now = engine.proactor.now();
        let awake_since = std::mem::replace(&mut engine.awake_since, now);
        if !self.is_resting.replace(false) {
            self.busy.set(self.busy.get() + now.saturating_duration_since(awake_since));
        }
        self.scheduler.post().metrics.store(Metrics::of(self, engine));
    }

    /// Turns the loop until `future` is done.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.block_on_at(Location::caller(), future)
    }

    /// As `block_on`, with `site` to blame if `future` stalls the loop.
    pub fn block_on_at<F: Future>(&self, site: Site, future: F) -> F::Output {
        let _unbatched = Batching::set(false);
        if sim_hooks::is_in_main() {
            return sim_hooks::block_on(self, future);
        }
        let (mut future, mut output) = (pin!(future), None);
        let mut poll = |cx: &mut Context<'_>| future.as_mut().poll(cx).map(|v| output = Some(v));
        let mut main = self.scheduler.enter(&mut poll, site);
        self.drive(None, &mut |limit| {
            self.turn(limit, Some(&mut main));
            !main.is_done()
        });
        drop(main);
        output.expect("it is done")
    }

    /// Calls `turn` until it returns false, within the loop's host if it has one.
    #[inline]
    pub fn drive(&self, limit: Option<Duration>, turn: Turn<'_>) {
        // If a task calls `exit`, this clone keeps the host from being dropped under it.
        let host = self.host.borrow().clone();
        match host {
            Some(host) => host.drive(self, limit, turn),
            None => while turn(limit) {},
        }
    }

    /// One turn, within the loop's host if it has one.
    pub fn drive_once(&self, limit: Option<Duration>, mut main: Option<&mut Main<'_>>) {
        self.drive(limit, &mut |limit| {
            self.turn(limit, main.take());
            false
        });
    }

    pub fn set_draining(&self, draining: bool) {
        self.scheduler.set_draining(draining);
        self.engine(|engine| engine.set_draining(draining));
    }

    /// Borrows the engine, and then wakes whom it set aside.
    #[inline]
    pub fn engine<R>(&self, action: impl FnOnce(&mut Engine) -> R) -> R {
        self.scheduler.guest.note_use();
        let mut engine = self.engine.borrow_mut();
        let (result, dropped_buffers) = buf::postponing_drops(|| action(&mut engine));
        let woken = (!engine.woken.is_empty()).then(|| std::mem::take(&mut engine.woken));
        drop(engine);
        if let Some(woken) = woken {
            self.wake(woken);
        }
        if dropped_buffers {
            self.drop_postponed();
        }
        result
    }

    /// An operation's result, or else `waker` is woken when there is one.
    #[inline]
    pub fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<io::Result<Outcome>> {
        let poller = self.scheduler.poller(waker);
        let poll = self.engine(|engine| engine.poll(ticket, poller));
        if poll.is_pending() {
            self.expect_turn(waker);
        }
        poll
    }

    /// A buffer's owner is a user's value, whose destructor may use the loop, or panic.
    #[cold]
    fn drop_postponed(&self) {
        while let Some(bytes) = buf::next_postponed() {
            // The panic hook has reported it.
            drop(panic::catch_unwind(AssertUnwindSafe(|| self.as_task(|| drop(bytes)))));
        }
    }

    fn wake(&self, mut woken: Vec<Sleeper>) {
        for sleeper in woken.drain(..) {
            match sleeper {
                Sleeper::Task(task) => self.scheduler.schedule(task),
                Sleeper::Other(waker) => waker.wake(),
            }
        }
        // Handed back for its capacity.
        self.engine.borrow_mut().woken = woken;
    }

    /// Runs a user's code as a task: with a fresh budget, and unable to block on the loop.
    #[inline]
    pub fn as_task<R>(&self, code: impl FnOnce() -> R) -> R {
        let result = self.with_budget(Some(BUDGET), code);
        if !self.is_in_task() && self.engine.borrow().holds_sends() {
            self.engine(Engine::send_held);
        }
        result
    }

    #[inline]
    pub fn with_budget<R>(&self, budget: Option<u32>, code: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a Cell<Option<u32>>, Option<u32>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.set(self.1);
            }
        }
        let _restore = Restore(&self.budget, self.budget.replace(budget));
        code()
    }

    /// Has all that runs outside the loop's own tasks count as one task with a fresh budget, or no longer.
    #[cfg(feature = "tokio")]
    pub fn share_thread(&self, is_shared: bool) {
        self.budget.set(is_shared.then_some(BUDGET));
    }

    #[inline]
    pub fn has_budget(&self) -> bool {
        self.budget.get() != Some(0)
    }

    #[inline]
    pub fn spend_budget(&self) {
        self.budget.set(self.budget.get().map(|left| left.saturating_sub(1)));
    }

    #[inline]
    pub fn is_in_task(&self) -> bool {
        self.budget.get().is_some()
    }

    pub(super) fn is_engine_borrowed(&self) -> bool {
        self.engine.try_borrow_mut().is_err()
    }

    /// Called for a new task or callback, which cannot run until the loop has turned.
    #[inline]
    pub fn expect_turn_for(&self, site: Site) {
        if !self.is_in_task() {
            self.hang_detector.note_spawn(site);
        }
    }

    /// Called by a future that cannot wake `waker` until the loop has turned.
    #[inline]
    pub fn expect_turn(&self, waker: &Waker) {
        if self.budget.get().is_none() {
            self.hang_detector.note_wait(waker);
        }
    }

    /// Wakes `waker` once the loop has looked at I/O and timers.
    pub fn wake_next_turn(&self, waker: &Waker) {
        self.expect_turn(waker);
        let waker = waker.clone();
        self.engine(|engine| engine.yielded.push(waker));
    }
}

/// Starts a turn's deferred operations when it is dropped, so also if `main` has panicked.
struct StartDeferred<'a>(&'a Runtime);

impl Drop for StartDeferred<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.engine(Engine::start_deferred);
    }
}

/// Holds submissions, or stops holding them, until it is dropped.
pub(crate) struct Batching {
    before: bool,
}

impl Batching {
    pub fn set(batching: bool) -> Batching {
        Batching { before: engine(|engine| engine.set_batching(batching)) }
    }

    /// Ends a batch, and leaves what it holds to the end of the turn if there is one to come.
    #[inline]
    pub fn defer(self) {
        if !self.before {
            if_running(|it| {
                if it.scheduler.is_running_tasks() {
                    let is_last = it.scheduler.ready_count() == 0;
                    it.engine(|engine| engine.defer_batch(is_last));
                }
            });
        }
    }
}

impl Drop for Batching {
    fn drop(&mut self) {
        tidy_up(|engine| {
            engine.set_batching(self.before);
        });
    }
}

#[cold]
pub(crate) fn init(settings: &Builder) -> io::Result<()> {
    if let Some(simulated) = sim_hooks::host_loop().filter(|_| sim_hooks::is_in_main()) {
        return simulated.start_host(settings);
    }
    let started = RUNTIME.try_with(|cell| match if_running(|_| ()) {
        Some(()) => Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "this thread's loop has already started: call `init` before anything else of lapio's",
        )),
        None => Runtime::new(settings).map(|runtime| drop(cell.set(runtime))),
    });
    started.unwrap_or_else(|_| Err(gone()))?;
    super::exit::arm();
    for reason in engine(|engine| engine.proactor.take_passed_over()) {
        tracing::debug!("{reason}");
    }
    Ok(())
}

#[cold]
pub(crate) fn gone() -> io::Error {
    io::Error::other("this thread's loop has ended, because the thread is exiting")
}

/// Runs `action` if this thread's loop has started and not yet ended.
#[inline]
pub(crate) fn if_running<R>(action: impl FnOnce(&Runtime) -> R) -> Option<R> {
    if let Some(simulated) = sim_hooks::host_loop() {
        return Some(action(&simulated));
    }
    RUNTIME.try_with(|cell| cell.get().map(action)).ok().flatten()
}

/// Runs `action` on this thread's loop, starting it if need be.
#[inline]
fn try_with<R>(action: impl FnOnce(&Runtime) -> R) -> io::Result<R> {
    if if_running(|_| ()).is_none() {
        init(&Builder::new())?;
    }
    if_running(action).ok_or_else(gone)
}

/// As `try_with`, for callers that have no way to return an error.
#[inline]
#[track_caller]
pub(crate) fn with<R>(action: impl FnOnce(&Runtime) -> R) -> R {
    match try_with(action) {
        Ok(result) => result,
        Err(error) => panic!("{error}"),
    }
}

#[inline]
pub(crate) fn try_engine<R>(action: impl FnOnce(&mut Engine) -> io::Result<R>) -> io::Result<R> {
    try_with(|runtime| runtime.engine(action))?
}

#[inline]
#[track_caller]
pub(crate) fn engine<R>(action: impl FnOnce(&mut Engine) -> R) -> R {
    with(|runtime| runtime.engine(action))
}

/// For destructors: once the loop has ended, there is nothing left to tidy.
#[inline]
pub(crate) fn tidy_up(action: impl FnOnce(&mut Engine)) {
    if_running(|runtime| runtime.engine(action));
}

/// As `tidy_up`, for a `Send` value, which the engine itself may drop as part of a request.
pub(crate) fn tidy_up_unless_inside(action: impl FnOnce(&mut Engine)) {
    if if_running(|runtime| runtime.engine.try_borrow_mut().is_ok()) == Some(true) {
        tidy_up(action);
    }
}

/// Whether this is called from a task or a callback.
#[inline]
pub(crate) fn is_in_task() -> bool {
    if_running(Runtime::is_in_task).unwrap_or(false)
}

#[inline]
#[track_caller]
pub(crate) fn assert_outside_loop(called: &str, instead: &str) {
    assert!(
        !is_in_task(),
        "`{called}` inside a task or a callback would stall the loop: {instead}"
    );
}
