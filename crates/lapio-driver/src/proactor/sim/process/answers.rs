//! What a simulated thread is told when it asks the system for the time or for random bytes.

use crate::proactor::sim::{Random, limits};
use std::cell::RefCell;
use std::time::Duration;

thread_local! {
    /// `None` on every thread but a simulation's. It needs no allocation and has no destructor, so
    /// an allocator or a signal handler may read it.
    static ANSWERS: RefCell<Option<Answers>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
pub(super) struct Answers {
    pub entropy: Random,
    /// What `entropy` starts afresh from at each poll.
    pub polls: Random,
    /// The host's two clocks at the start of its turn.
    uptime: Duration,
    date: Duration,
    /// What the thread has since spent asleep, or watching the clock.
    spent: Duration,
    readings: u32,
}

impl Answers {
    pub fn new(mut polls: Random) -> Answers {
        let (uptime, date) = (limits::UPTIME, limits::CALENDAR);
        Answers { entropy: polls.split(), polls, uptime, date, spent: Duration::ZERO, readings: 0 }
    }
}

#[allow(dead_code, reason = "not every platform's calls are intercepted")]
impl Answers {
    pub fn clock(&self, is_calendar: bool) -> Duration {
        (if is_calendar { self.date } else { self.uptime }) + self.spent
    }

    /// A clock stands still during a turn, so that a log line's time stamp changes nothing. But a
    /// loop that does nothing but wait for it to move must end.
    pub fn read_clock(&mut self, is_calendar: bool) -> Duration {
        self.readings = self.readings.saturating_add(1);
        if self.readings > limits::FREE_READINGS {
            self.spend(limits::READING);
        }
        self.clock(is_calendar)
    }

    pub fn spend(&mut self, time: Duration) {
        self.spent += time;
    }
}

pub(super) fn install(answers: Answers) {
    ANSWERS.set(Some(answers));
}

/// Runs `action` if this thread is simulated.
pub(super) fn if_simulated<R>(action: impl FnOnce(&mut Answers) -> R) -> Option<R> {
    // It is borrowed only if this is a signal handler, which is no part of the run.
    ANSWERS.with(|answers| answers.try_borrow_mut().ok()?.as_mut().map(action))
}

/// Runs `code` with the real clocks and real randomness, and draws nothing from the seed.
pub fn for_real<R>(code: impl FnOnce() -> R) -> R {
    struct Restore(Option<Answers>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ANSWERS.set(self.0);
        }
    }
    let _restore = Restore(ANSWERS.take());
    code()
}

/// The same clocks, and randomness of its own.
pub(super) fn for_another_thread() -> Option<Answers> {
    if_simulated(|own| Answers {
        uptime: own.clock(false),
        date: own.clock(true),
        ..Answers::new(own.entropy.split())
    })
}

/// `elapsed` counts from the start of the run, and `date` from the Unix epoch.
pub fn set_clocks(elapsed: Duration, date: Duration) {
    if_simulated(|own| (own.uptime, own.date, own.readings) = (limits::UPTIME + elapsed, date, 0));
}

/// How far the thread's clocks have moved since they were set.
pub fn spent() -> Duration {
    if_simulated(|own| own.spent).unwrap_or_default()
}

pub fn take_spent() -> Duration {
    if_simulated(|own| std::mem::take(&mut own.spent)).unwrap_or_default()
}
