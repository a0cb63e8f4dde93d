//! Keeping a run apart from the process around it.
//!
//! Ordinary code takes time and chance from `std` and from libraries, which get them from three
//! places. Each has its remedy:
//!
//! | Source | Remedy |
//! |---|---|
//! | thread-locals, such as a `HashMap`'s keys | each run has a new thread |
//! | the C library's clocks and randomness | on that thread, the calls get `answers` from the run |
//! | counters that seed the two `select!` macros | the generators that they seed are wound on |
//!
//! No other thread sees any of this. The last two need Linux.

mod answers;
mod os;
mod probe;

pub use answers::for_real;
pub(super) use answers::{set_clocks, spent, take_spent};
pub use os::{IS_INTERCEPTED, in_forked_child};
pub use probe::Probe;

use super::{Random, limits};
use answers::Answers;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, panic, thread};

/// Runs `run` on a new thread, whose clocks are virtual and whose randomness comes from `seed`.
/// A panic is passed on.
pub fn on_simulated_thread<T: Send>(seed: u64, run: impl FnOnce() -> T + Send) -> io::Result<T> {
    let answers = Answers::new(Random::of(seed, "entropy", 0));
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let has_subscriber = !subscriber.is::<tracing::subscriber::NoSubscriber>();
    let mut builder = thread::Builder::new().stack_size(limits::STACK);
    if let Some(name) = thread::current().name() {
        builder = builder.name(name.to_owned());
    }
    let body = move || {
        let _subscribed = has_subscriber.then(|| tracing::dispatcher::set_default(&subscriber));
        simulate(answers);
        run()
    };
    // Unlike the end of a scope, a join waits for the destructors of thread-locals.
    let result = thread::scope(|scope| builder.spawn_scoped(scope, body).map(|it| it.join()))?;
    Ok(result.unwrap_or_else(|panic| panic::resume_unwind(panic)))
}

/// Runs `work` while the whole world stands still, and says how much virtual time it spent. It gets
/// a thread of its own, as it would have in earnest, so that it cannot reach a loop that is in the
/// middle of its turn.
pub(super) fn run_blocking(work: Box<dyn FnOnce() + Send>) -> io::Result<Duration> {
    let (answers, (done, finished)) = (answers::for_another_thread(), mpsc::channel());
    thread::Builder::new().name("lapio-blocking".into()).spawn(move || {
        answers.into_iter().for_each(simulate);
        work();
        done.send(spent())
    })?;
    for_real(|| finished.recv_timeout(limits::BLOCKING_CALL)).map_err(|_| {
        io::Error::other(format!(
            "deadlock: it has not returned after {:?} of real time. The simulation stands still \
             during a blocking call, so that must not wait for a task or for another such call",
            limits::BLOCKING_CALL,
        ))
    })
}

/// Makes what a task draws in its next poll independent of how much was drawn before. A lazy static
/// that makes a `HashMap` draws only in a process's first run, and would shift all that follows.
pub fn begin_poll() {
    let restart = |answers: &mut Answers| {
        answers.entropy = answers.polls.split();
        answers.entropy.next()
    };
    answers::if_simulated(restart).into_iter().for_each(os::set_hash_key);
}

/// Whether this thread has a run's clocks.
pub fn is_simulated() -> bool {
    IS_INTERCEPTED && answers::if_simulated(|_| ()).is_some()
}

/// Seeds the generator of `tokio::select!` again, which entering a runtime replaces.
pub fn seed_tokio() {
    answers::if_simulated(|answers| answers.polls.next()).into_iter().for_each(os::seed_tokio);
}

/// Has the calling thread, which must be new, go by `answers` for the rest of its life.
fn simulate(mut answers: Answers) {
    let seeds = answers.entropy.split();
    answers::install(answers);
    os::seed_generators(seeds);
}
