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

/// Whatever is here has no owner.
static NOTHING: [u8; 1] = [0];

#[derive(Clone)]
pub(super) struct Foreign(pub Bytes);

impl Foreign {
    pub const fn empty() -> Foreign {
        Foreign(Bytes::from_static(NOTHING.split_at(0).0))
    }
}

impl Drop for Foreign {
    #[inline]
    fn drop(&mut self) {
        if self.0.as_ptr() != NOTHING.as_ptr() && DROPS.get() != Drops::Immediate {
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
