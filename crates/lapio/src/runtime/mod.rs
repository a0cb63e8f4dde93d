//! Setting up, reaching and observing a thread's loop.
//!
//! None of this is needed to get going: a thread's loop starts when it is first used, on the
//! backend that `LAPIO_BACKEND` names, or else on the best one that works.

mod builder;
pub(crate) mod current;
pub(crate) mod entry;
mod exit;
pub(crate) mod guest;
mod handle;
mod hang_detector;
pub(crate) mod join_error;
pub(crate) mod mail;
mod metrics;
pub(crate) mod ready;
pub(crate) mod scheduler;
#[cfg_attr(feature = "sim", path = "sim_hooks/present.rs")]
#[cfg_attr(not(feature = "sim"), path = "sim_hooks/absent.rs")]
pub(crate) mod sim_hooks;

pub use builder::Builder;
pub use handle::{Handle, RemoteJoinHandle};
pub(crate) use join_error::JoinError;
pub use lapio_driver::proactor::BackendKind as Backend;
pub(crate) use metrics::Published;
pub use metrics::{Metrics, metrics};

use crate::engine::Begun;
use futures_channel::oneshot;
use lapio_driver::proactor::Request;

/// The backend of this thread's loop.
pub fn backend() -> Backend {
    current::engine(|engine| engine.proactor.kind())
}

/// The number of the turn that this thread's loop is in.
///
/// Bytes reach an inbox only at the start of a turn, and a read at the call, of datagrams or of a stream
/// in bulk, starts a new one. So whatever is checked during a turn is checked after every message that is received
/// during that turn was sent, and one check (of a cached file, say) can serve them all.
#[inline]
pub fn turn() -> u64 {
    current::engine(|engine| engine.turns + engine.direct_reads)
}

/// Gives memory back to the system: the buffers that this thread keeps for reuse, and then the free
/// pages of the C library's heap. Call it when a burst of work is over, since the next one has to take
/// them again.
pub async fn release_memory() {
    lapio_driver::buf::free_cached_blocks();
    // It walks the whole heap, which is too slow for the loop. If that cannot start, nothing is lost.
    let (trimmed, done) = oneshot::channel();
    let work = Box::new(move || {
        lapio_driver::os::trim_heap();
        let _ = trimmed.send(());
    });
    current::engine(|engine| {
        if let Begun::Pending(ticket) = engine.command(Request::Compute { work: Some(work) }) {
            engine.abandon(ticket);
        }
    });
    let _ = done.await;
}
