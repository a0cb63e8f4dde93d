//! Keeping quiet about the panics of a repeated run, of which there may be hundreds, and noticing
//! those that tokio catches.

use std::cell::RefCell;
use std::panic;
use std::sync::Once;

thread_local! {
    /// `Some` on the thread of a repeat, with the place of its latest panic.
    static LATEST: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
    /// `Some` while panics are watched for, with the message of the first.
    static WATCHED: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
}

/// Lets `silence_this_thread` work. The panics of all other threads go to the hook that was there.
pub fn prepare() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let _ = WATCHED.try_with(|watched| {
                if let Some(first @ None) = &mut *watched.borrow_mut() {
                    *first = Some(info.payload_as_str().unwrap_or("no message").to_owned());
                }
            });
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

/// Starts or stops watching this thread for panics, and gives the first since the last call.
pub fn watch(is_on: bool) -> Option<String> {
    prepare();
    WATCHED.replace(is_on.then_some(None)).flatten()
}
