//! A loop's tasks, and the order they run in.
//!
//! A task's future never leaves its thread, and is polled and dropped only here, where a panic is
//! caught. No user's code runs while `state` is borrowed.

use super::JoinError;
use super::guest::Guest;
use super::mail::{Mail, Post, TaskWaker};
use super::ready::{Priority, Ready, SHORTEST_POLL, Weights};
use crate::engine::Poller;
use crate::runtime::current::Runtime;
use crate::runtime::sim_hooks::{self, TaskOrder};
use lapio_driver::slots::{Key, Slots};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, Location};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, RawWakerVTable, Waker};
use std::time::Duration;

/// A turn polls the tasks that are ready when it starts, but no fewer than this if more become
/// ready, to spread the cost of looking at I/O...
const FEWEST_POLLS: usize = 64;
/// ...and no more than this, so that I/O and timers are not kept waiting.
const MOST_POLLS: usize = 1024;
/// While priorities are in use, a turn ends once its polls have taken this long, since only a look
/// at I/O, timers and mail can tell that an urgent task is due.
const SLICE: Duration = Duration::from_micros(50);

pub(crate) type Body = Pin<Box<dyn Future<Output = ()>>>;
/// Where a task was spawned.
pub(crate) type Site = &'static Location<'static>;

/// The scheduler's view of a join handle, whatever the output's type.
pub(crate) trait Ending {
    fn fail(&self, error: JoinError);
}

/// What becomes of a task when the loop is drained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtDrain {
    Drop,
    Finish,
}

struct Task {
    /// `None` while it is being polled, and for the future that `block_on` holds.
    parts: Option<(Body, Waker)>,
    ending: Option<Rc<dyn Ending>>,
    site: Site,
    at_drain: AtDrain,
    priority: Priority,
    is_ready: bool,
    is_aborted: bool,
}

#[derive(Default)]
struct State {
    tasks: Slots<Task>,
    ready: Ready,
    running: Option<Key>,
    /// How many of `tasks` are not `Normal`.
    prioritized: usize,
    /// How many of `tasks` stand for a `Main`.
    mains: usize,
    draining: bool,
    polls: u64,
    stalls: u64,
}

impl State {
    #[inline]
    fn schedule(&mut self, key: Key) {
        if let Some(task) = self.tasks.get_mut(key)
            && !std::mem::replace(&mut task.is_ready, true)
        {
            if let Some((body, _)) = &task.parts {
                lapio_driver::os::load_soon(&**body);
            }
            self.ready.push(key, task.priority);
        }
    }

    #[inline]
    fn remove(&mut self, key: Key) -> Task {
        let task = self.tasks.remove(key).expect("a task is removed once");
        self.prioritized -= usize::from(task.priority != Priority::Normal);
        task
    }

    fn abort(&mut self, key: Key) {
        if let Some(task) = self.tasks.get_mut(key) {
            task.is_aborted = true;
            self.schedule(key);
        }
    }
}

pub(crate) struct Scheduler {
    pub guest: Guest,
    state: RefCell<State>,
    post: Arc<Post>,
    /// Kept for its capacity.
    mail: RefCell<Vec<Mail>>,
    stall_threshold: Option<Duration>,
    /// The task that is being polled, and what tells its waker from all others.
    polled: Cell<Option<(Key, WakerId)>>,
}

type WakerId = (*const (), *const RawWakerVTable);

#[inline]
fn id_of(waker: &Waker) -> WakerId {
    (waker.data(), waker.vtable())
}

/// The future that `block_on` waits for. It takes its turn among the tasks, but may borrow.
pub(crate) struct Main<'a> {
    scheduler: &'a Scheduler,
    key: Key,
    waker: Waker,
    poll: &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    is_done: bool,
}

impl Main<'_> {
    pub fn is_done(&self) -> bool {
        self.is_done
    }
}

impl Drop for Main<'_> {
    fn drop(&mut self) {
        let mut state = self.scheduler.state.borrow_mut();
        state.remove(self.key);
        state.mains -= 1;
    }
}

impl Scheduler {
    /// `interrupt` ends the loop's wait from another thread.
    pub fn new(
        interrupt: Waker,
        weights: Weights,
        order: TaskOrder,
        stall_threshold: Option<Duration>,
    ) -> Scheduler {
        let post = Arc::new(Post::new(interrupt));
        let state = RefCell::new(State { ready: Ready::new(weights, order), ..State::default() });
        Scheduler {
            guest: Guest::default(),
            state,
            post,
            mail: RefCell::default(),
            stall_threshold,
            polled: Cell::new(None),
        }
    }

    #[inline]
    pub fn post(&self) -> &Arc<Post> {
        &self.post
    }

    pub fn spawn(
        &self,
        body: Body,
        ending: Option<Rc<dyn Ending>>,
        at_drain: AtDrain,
        site: Site,
    ) -> Key {
        self.insert(Some(body), ending, at_drain, site, Priority::Normal)
    }

    pub fn enter<'a>(
        &'a self,
        poll: &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
        site: Site,
    ) -> Main<'a> {
        let key = self.insert(None, None, AtDrain::Finish, site, Priority::Normal);
        self.state.borrow_mut().mains += 1;
        Main {
            scheduler: self,
            key,
            waker: TaskWaker::waker(key, &self.post),
            poll,
            is_done: false,
        }
    }

    pub fn insert(
        &self,
        body: Option<Body>,
        ending: Option<Rc<dyn Ending>>,
        at_drain: AtDrain,
        site: Site,
        priority: Priority,
    ) -> Key {
        self.guest.note_use();
        let mut state = self.state.borrow_mut();
        // Draining takes on nothing new, or a chain of callbacks could keep it from ending.
        let is_aborted = state.draining;
        let key = state.tasks.insert_with(|key| {
            let parts = body.map(|body| (body, TaskWaker::waker(key, &self.post)));
            Task { parts, ending, site, at_drain, priority, is_ready: true, is_aborted }
        });
        state.prioritized += usize::from(priority != Priority::Normal);
        state.ready.push(key, priority);
        key
    }

    /// Changes the running task's priority, and says whether there is such a task.
    pub fn set_priority(&self, priority: Priority) -> bool {
        let state = &mut *self.state.borrow_mut();
        let Some(task) = state.running.and_then(|key| state.tasks.get_mut(key)) else {
            return false;
        };
        state.prioritized += usize::from(priority != Priority::Normal);
        state.prioritized -= usize::from(task.priority != Priority::Normal);
        task.priority = priority;
        true
    }

    #[inline]
    pub fn schedule(&self, key: Key) {
        self.guest.note_use();
        self.state.borrow_mut().schedule(key);
    }

    /// Whom `waker` wakes.
    #[inline]
    pub fn poller<'a>(&self, waker: &'a Waker) -> Poller<'a> {
        let polled = self.polled.get().filter(|&(_, id)| id == id_of(waker));
        Poller { waker, task: polled.map(|(task, _)| task) }
    }

    /// Runs `poll` with the waker of `task`.
    #[inline]
    fn poll_as<T>(&self, task: Key, waker: &Waker, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        /// Once the waker is freed another may have its address, so a panic must clear it too.
        struct Clear<'a>(&'a Scheduler);
        impl Drop for Clear<'_> {
            fn drop(&mut self) {
                self.0.polled.set(None);
            }
        }
        let _clear = Clear(self);
        self.polled.set(Some((task, id_of(waker))));
        poll(&mut Context::from_waker(waker))
    }

    /// Has the task dropped when its turn comes.
    pub fn abort(&self, key: Key) {
        self.guest.note_use();
        self.state.borrow_mut().abort(key);
    }

    pub fn set_draining(&self, draining: bool) {
        let mut state = self.state.borrow_mut();
        state.draining = draining;
        let doomed = state.tasks.iter().filter(|(_, task)| task.at_drain == AtDrain::Drop);
        for key in doomed.map(|(key, _)| key).collect::<Vec<_>>() {
            state.abort(key);
        }
    }

    /// Drops every task and callback, with none polled again.
    pub fn drop_all(&self, runtime: &Runtime) {
        let mut state = self.state.borrow_mut();
        state.draining = true;
        let all: Vec<_> = state.tasks.iter().map(|(key, _)| key).collect();
        all.into_iter().for_each(|key| state.abort(key));
        drop(state);
        while self.task_count() > 0 {
            self.run_ready(runtime, None);
        }
    }

    /// Whether this is called from within the task half of a turn.
    #[inline]
    pub fn is_running_tasks(&self) -> bool {
        self.polled.get().is_some()
    }

    pub fn ready_count(&self) -> usize {
        self.state.borrow().ready.len()
    }

    pub fn polls_and_stalls(&self) -> (u64, u64) {
        let state = self.state.borrow();
        (state.polls, state.stalls)
    }

    pub fn task_count(&self) -> usize {
        let state = self.state.borrow();
        state.tasks.len() - state.mains
    }

    /// Acts on the mail in order. It is false if a call further up the stack is doing so.
    pub fn read_mail(&self) -> bool {
        let Ok(mut mail) = self.mail.try_borrow_mut() else { return false };
        self.post.mailbox.collect(&mut mail);
        for letter in mail.drain(..) {
            match letter {
                Mail::Wake(waker) => self.schedule(waker.received()),
                Mail::Call(call) => call(),
                Mail::Spawn(make, site) => {
                    self.post.spawn_left_mailbox();
                    let (body, ending) = make();
                    self.spawn(body, ending, AtDrain::Drop, site);
                }
            }
        }
        true
    }

    /// The task half of a turn. It stops as soon as `main` is done.
    pub fn run_ready(&self, runtime: &Runtime, mut main: Option<&mut Main<'_>>) {
        let now = || runtime.engine(|engine| engine.proactor.now());
        let (mut last_reading, mut spent) = (None, Duration::ZERO);
        for _ in 0..self.ready_count().clamp(FEWEST_POLLS, MOST_POLLS) {
            let mut state = self.state.borrow_mut();
            let Some((key, priority)) = state.ready.pop() else { break };
            let Some(task) = state.tasks.get_mut(key) else { continue };
            task.is_ready = false;
            let (parts, is_aborted, site) = (task.parts.take(), task.is_aborted, task.site);
            let is_timed = state.prioritized > 0 || self.stall_threshold.is_some();
            (state.running, state.polls) = (Some(key), state.polls + 1);
            drop(state);

            let started = is_timed.then(|| last_reading.unwrap_or_else(now));
            if let Some(parts) = parts {
                runtime.as_task(|| self.run_task(key, parts, is_aborted));
            } else if let Some(main) = &mut main {
                let poll = || self.poll_as(main.key, &main.waker, &mut *main.poll);
                main.is_done = runtime.as_task(poll).is_ready();
            }
            last_reading = started.map(|_| now());
            if let Some((started, ended)) = started.zip(last_reading) {
                spent += self.account(priority, site, ended.saturating_duration_since(started));
            }
            let is_done = main.as_ref().is_some_and(|main| main.is_done);
            if spent >= SLICE || is_done || self.guest.must_yield() {
                break;
            }
        }
        self.state.borrow_mut().running = None;
    }

    /// Books a timed poll, and says how much of the turn's `SLICE` it has used.
    fn account(&self, priority: Priority, site: Site, held_for: Duration) -> Duration {
        if self.stall_threshold.is_some_and(|threshold| held_for >= threshold) {
            self.state.borrow_mut().stalls += 1;
            tracing::warn!(
                spawned_at = %site,
                ?held_for,
                "a task stalled the loop: have it call `yield_now`, or use `spawn_blocking`"
            );
        }
        let mut state = self.state.borrow_mut();
        state.ready.charge(priority, held_for);
        if state.prioritized > 0 { held_for.max(SHORTEST_POLL) } else { Duration::ZERO }
    }

    #[inline]
    fn run_task(&self, key: Key, (mut body, waker): (Body, Waker), is_aborted: bool) {
        let failure = if is_aborted {
            Some(JoinError::cancelled())
        } else {
            match caught(|| self.poll_as(key, &waker, |cx| body.as_mut().poll(cx))) {
                Ok(Poll::Pending) => {
                    return self.state.borrow_mut().tasks[key].parts = Some((body, waker));
                }
                Ok(Poll::Ready(())) => None,
                Err(panic) => Some(panic),
            }
        };
        let task = self.state.borrow_mut().remove(key);
        end(task, body, failure);
    }
}

/// Drops a task, and tells its join handle if it did not finish.
fn end(task: Task, body: Body, failure: Option<JoinError>) {
    let failure = match (failure, caught(|| drop(body))) {
        (Some(first), _) if first.is_panic() => Some(first),
        (failure, dropped) => dropped.err().or(failure),
    };
    if let Some(panic) = failure.as_ref().filter(|failure| failure.is_panic()) {
        tracing::error!(spawned_at = %task.site, "{panic}");
        sim_hooks::task_panicked(task.site, panic);
    }
    // This may drop an output that nobody wants. The panic hook reports if that panics.
    drop(caught(|| {
        if let (Some(ending), Some(failure)) = (task.ending, failure) {
            ending.fail(failure);
        }
    }));
}

#[inline(always)]
fn caught<T>(code: impl FnOnce() -> T) -> Result<T, JoinError> {
    panic::catch_unwind(AssertUnwindSafe(code)).map_err(JoinError::panicked)
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.post.mailbox.close();
        let tasks = &mut self.state.get_mut().tasks;
        for key in tasks.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            let task = tasks.remove(key);
            // A panic that left a thread-local's destructor would abort the process.
            drop(caught(|| drop(task)));
        }
    }
}
