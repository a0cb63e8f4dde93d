//! Memory that is not the pool's. It can belong to any value, by `Bytes::from_owner`, so dropping
//! it can run any code. A loop puts that off while it is in the middle of something.

use bytes::Bytes;
use std::cell::{Cell, RefCell};

#[derive(Clone, Copy, PartialEq)]
enum Drops {
    Immediate,
    Postponed,
    /// As `Postponed`, and there are some.
    Waiting,
}

thread_local! {
    static DROPS: Cell<Drops> = const { Cell::new(Drops::Immediate) };
    static WAITING: RefCell<Vec<Bytes>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
pub(super) struct Foreign(pub Bytes);

impl Drop for Foreign {
    #[inline]
    fn drop(&mut self) {
        if DROPS.get() != Drops::Immediate {
            DROPS.set(Drops::Waiting);
            let _ =
                WAITING.try_with(|waiting| waiting.borrow_mut().push(std::mem::take(&mut self.0)));
        }
    }
}

/// Runs `action` with the drops of foreign memory put off, and says whether any now wait for
/// [`next_postponed`]. Calls do not nest.
#[inline]
pub fn postponing_drops<R>(action: impl FnOnce() -> R) -> (R, bool) {
    struct Resume;
    impl Drop for Resume {
        #[inline]
        fn drop(&mut self) {
            swap(Drops::Immediate);
        }
    }
    let resume = Resume;
    swap(Drops::Postponed);
    let result = action();
    std::mem::forget(resume);
    (result, swap(Drops::Immediate) == Drops::Waiting)
}

/// Unlike the key's own `set` and `get`, this is inlined in every build.
#[inline(always)]
fn swap(drops: Drops) -> Drops {
    DROPS.try_with(|cell| cell.replace(drops)).unwrap_or(Drops::Immediate)
}

/// Memory whose drop was put off, for the caller to drop.
pub fn next_postponed() -> Option<Bytes> {
    WAITING.try_with(|waiting| waiting.borrow_mut().pop()).ok()?
}
