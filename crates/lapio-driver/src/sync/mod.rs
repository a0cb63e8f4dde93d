//! What threads synchronise with: `std`'s own, or under `--cfg lapio_loom` stand-ins with which
//! loom tries every interleaving. `.ci/loom` runs the models.
//!
//! | The model shows | It fails if you |
//! |---|---|
//! | Mail posted as the loop goes to sleep is collected, in order | clear `has_mail` outside the lock |
//! | A loop that is signalled only when parked misses no mail | skip the look at the mail after `unpark` |
//! | Mail posted as the loop ends is returned or dropped | leave the mailbox open in `close` |
//! | A task woken from other threads is polled, and sees their work | make the swap in `received` a relaxed store |
//! | A block is reused, or made writable, only after its last reader | remove the fence in `is_sole` |
//!
//! A `Notify` stands for the eventfd, so the kernel's half of a wake-up is left to the conformance
//! suite.

#[cfg(lapio_loom)]
mod arc;
#[cfg(all(lapio_loom, test))]
mod models;

#[cfg(not(lapio_loom))]
pub use std::{
    sync::{Arc, Mutex, MutexGuard, atomic},
    thread_local as per_thread,
};
#[cfg(lapio_loom)]
pub use {
    arc::Arc,
    loom::sync::{Mutex, MutexGuard, atomic},
};

/// loom's own macro does not take `const`.
#[cfg(lapio_loom)]
macro_rules! per_thread {
    (static $name:ident: $type:ty = const $value:block;) => {
        loom::thread_local!(static $name: $type = $value);
    };
}
#[cfg(lapio_loom)]
pub(crate) use per_thread;

/// Stands for a backend's wait and the waker that ends it, as an eventfd does.
#[cfg(lapio_loom)]
#[derive(Default)]
pub struct Doorbell(pub loom::sync::Notify);

#[cfg(lapio_loom)]
impl std::task::Wake for Doorbell {
    fn wake(self: std::sync::Arc<Self>) {
        self.0.notify();
    }
}
