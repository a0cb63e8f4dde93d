//! Blocking code as a future: it has a stack of its own, which it leaves where it would wait.

use super::limits;
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use std::cell::Cell;
use std::ptr;
use std::task::{Context, Poll, Waker};

/// What a fiber keeps at the bottom of its stack.
struct Running<'a> {
    yielder: &'a Yielder<Waker, ()>,
    waker: Waker,
}

thread_local! {
    /// The fiber whose stack this thread is on, or null. It is set only by that fiber, and is put
    /// back whenever the thread leaves its stack.
    static RUNNING: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// Puts a value back in `RUNNING`, even on a panic.
struct Restore(*const ());

impl Drop for Restore {
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}

/// A program's blocking `main`, for `Host::spawn_main`.
pub struct Main<F>(F);

impl<T, F: FnOnce() -> T> Main<F> {
    /// # Safety
    ///
    /// `main` must not block in lapio while it is inside a scoped thread-local, such as the `set` or
    /// the `with` of the `scoped-tls` crate. Whenever it blocks, other programs run on the same thread.
    /// Their scopes would end out of order, and leave that thread-local pointing at a value that has gone.
    ///
    /// Tasks may use such scopes, since each ends within a poll. Other thread-locals are no danger.
    pub unsafe fn new(main: F) -> Self {
        Main(main)
    }
}

/// Dropping it unwinds its stack.
pub struct Fiber(Coroutine<Waker, (), ()>);

impl Fiber {
    /// It runs `main` from the first poll on, and then `exit`, which is lapio's own code.
    pub fn new<T>(
        Main(main): Main<impl FnOnce() -> T + 'static>,
        exit: impl FnOnce(T) + 'static,
    ) -> Fiber {
        let stack = DefaultStack::new(limits::STACK).expect("there is memory for a stack");
        Fiber(Coroutine::with_stack(stack, |yielder, waker| {
            let running = Running { yielder, waker };
            // Dropping the waker runs its owner's code, which must not find `running` half gone.
            let _restore = Restore(ptr::null());
            RUNNING.set(ptr::from_ref(&running).cast());
            exit(main());
        }))
    }

    /// Runs it until it calls [`suspend`] or returns. Every poll must be for the same task.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let _restore = Restore(RUNNING.get());
        self.0.resume(cx.waker().clone()).as_return().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // Its destructors are no part of whichever fiber drops it.
        let _restore = Restore(RUNNING.replace(ptr::null()));
        self.0.force_unwind();
    }
}

/// Whether a fiber is running.
#[inline]
pub fn is_inside() -> bool {
    !RUNNING.get().is_null()
}

fn with_running<R>(action: impl FnOnce(&Running<'_>) -> R) -> R {
    // SAFETY: unless it is null, it points to the bottom of the stack that this call is on.
    action(unsafe { RUNNING.get().cast::<Running<'_>>().as_ref() }.expect("a fiber is running"))
}

/// Has the running fiber polled again.
pub fn waker() -> Waker {
    with_running(|running| running.waker.clone())
}

/// Has the running fiber's poll return `Pending`, and goes on at the next.
pub fn suspend() {
    with_running(|running| {
        running.yielder.suspend(());
        RUNNING.set(ptr::from_ref(running).cast());
    });
}
