//! Learning how long another runtime on a simulated thread means to wait, without letting it.

use std::cell::RefCell;
use std::task::Waker;
use std::time::Duration;

struct State {
    waker: Waker,
    timeout: Option<Option<Duration>>,
    has_refused_a_socket: bool,
}

thread_local! {
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

/// While one exists, the C library's `epoll_wait` returns at once on this thread, with no events,
/// and its `epoll_ctl` takes no descriptor.
pub struct Probe(());

impl Probe {
    /// `waker` is woken at each wait.
    pub fn begin(waker: &Waker) -> Probe {
        STATE.set(Some(State { waker: waker.clone(), timeout: None, has_refused_a_socket: false }));
        Probe(())
    }

    /// Runs `code` as if there were none.
    pub fn aside<R>(code: impl FnOnce() -> R) -> R {
        let (state, result) = (STATE.take(), code());
        STATE.set(state);
        result
    }

    /// The timeout of the latest wait, if there has been one since this was last asked.
    pub fn take_timeout(&self) -> Option<Option<Duration>> {
        if_probing(|state| state.timeout.take())?
    }

    /// Whether a real descriptor was to be watched.
    pub fn has_refused_a_socket(&self) -> bool {
        if_probing(|state| state.has_refused_a_socket) == Some(true)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        STATE.set(None);
    }
}

fn if_probing<R>(action: impl FnOnce(&mut State) -> R) -> Option<R> {
    STATE.try_with(|state| state.try_borrow_mut().ok()?.as_mut().map(action)).ok()?
}

/// Says whether the wait is to be skipped.
#[allow(dead_code, reason = "not every platform's calls are intercepted")]
pub(super) fn note_wait(timeout: Option<Duration>) -> bool {
    let note = |state: &mut State| {
        state.timeout = Some(timeout);
        state.waker.wake_by_ref();
    };
    if_probing(note).is_some()
}

/// Says whether the descriptor is to be refused.
#[allow(dead_code, reason = "not every platform's calls are intercepted")]
pub(super) fn note_socket() -> bool {
    if_probing(|state| state.has_refused_a_socket = true).is_some()
}
