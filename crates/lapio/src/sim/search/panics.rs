//! Keeping quiet about the panics of a repeated run, of which there may be hundreds.

use std::cell::RefCell;
use std::panic;
use std::sync::Once;

thread_local! {
    /// `Some` on the thread of a repeat, with the place of its latest panic.
    static LATEST: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
}

/// Lets `silence_this_thread` work. The panics of all other threads go to the hook that was there.
pub fn prepare() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let keep = |latest: &RefCell<Option<_>>| {
                latest.borrow_mut().as_mut().map(|at| *at = info.location().map(<_>::to_string))
            };
            if LATEST.try_with(keep).ok().flatten().is_none() {
                usual(info);
            }
        }));
    });
}

pub fn silence_this_thread() {
    LATEST.set(Some(None));
}

/// Where this thread last panicked, if it is silenced.
pub fn latest_site() -> Option<String> {
    LATEST.with_borrow(Clone::clone).flatten()
}
