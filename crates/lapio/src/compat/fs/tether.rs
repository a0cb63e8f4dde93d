//! Showing a tokio runtime the calls that lapio's pool is making for it.
//!
//! tokio knows only of its own blocking calls: a paused clock stands still for them, and dropping the
//! runtime waits for them. So while a runtime has calls here, one blocking call of its own, the
//! keeper, waits in their place.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;
use tokio::runtime::{Handle, Id};

/// A keeper stays at least this long, so that a run of calls pays for few of them.
const SHIFT: Duration = Duration::from_millis(2);

/// A runtime that has a keeper.
struct Kept {
    runtime: Id,
    serial: u64,
    calls: usize,
    /// A call has joined during this shift.
    is_busy: bool,
    is_awaited: bool,
}

static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());
static CALLS_ENDED: Condvar = Condvar::new();

thread_local! {
    /// A runtime that has shut down drops a new keeper there and then, before its call has begun.
    static IS_HIRING: Cell<bool> = const { Cell::new(false) };
}

fn lock() -> MutexGuard<'static, Vec<Kept>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn find(all: &mut [Kept], serial: u64) -> Option<&mut Kept> {
    all.iter_mut().find(|kept| kept.serial == serial)
}

/// Counts one call as the current runtime's, if there is one, until any of its clones is dropped.
#[derive(Clone, Debug, Default)]
pub(super) struct Tether(Option<Arc<(u64, AtomicBool)>>);

impl Tether {
    pub fn new() -> Tether {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let Ok(handle) = Handle::try_current() else { return Tether(None) };
        let tether = |serial| Tether(Some(Arc::new((serial, AtomicBool::new(false)))));
        let (runtime, mut all) = (handle.id(), lock());
        if let Some(kept) = all.iter_mut().find(|kept| kept.runtime == runtime) {
            (kept.calls, kept.is_busy) = (kept.calls + 1, true);
            return tether(kept.serial);
        }
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        all.push(Kept { runtime, serial, calls: 1, is_busy: false, is_awaited: false });
        drop(all);
        IS_HIRING.set(true);
        Keeper(serial).hire(&handle);
        IS_HIRING.set(false);
        tether(serial)
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        if let Some((serial, has_ended)) = self.0.as_deref()
            && !has_ended.swap(true, Ordering::Relaxed)
            && let Some(kept) = find(&mut lock(), *serial)
        {
            kept.calls -= 1;
            if kept.calls == 0 && kept.is_awaited {
                CALLS_ENDED.notify_all();
            }
        }
    }
}

/// It waits when it is dropped, since a runtime that shuts down drops the calls that have not begun.
struct Keeper(u64);

impl Keeper {
    fn hire(self, runtime: &Handle) {
        drop(runtime.spawn_blocking(move || self.keep()));
    }

    fn keep(self) {
        thread::sleep(SHIFT);
        let is_busy = find(&mut lock(), self.0).is_some_and(|it| std::mem::take(&mut it.is_busy));
        if is_busy {
            // To the back of the queue, in case the runtime has few threads for blocking calls.
            self.hire(&Handle::current());
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let has_calls = |all: &mut Vec<Kept>| {
            find(all, self.0).is_some_and(|kept| {
                kept.is_awaited = true;
                kept.calls > 0 && !IS_HIRING.get()
            })
        };
        let all = CALLS_ENDED.wait_while(lock(), has_calls);
        all.unwrap_or_else(PoisonError::into_inner).retain(|kept| kept.serial != self.0);
    }
}
