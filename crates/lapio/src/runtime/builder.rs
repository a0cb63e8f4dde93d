//! Starting a thread's loop with chosen settings.

use super::guest::HostSetting;
use super::{Backend, current};
use crate::runtime::ready::Weights;
use lapio_driver::proactor::Config;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// Settings for a thread's loop. It can be cloned and sent, to set up several threads alike.
///
/// ```
/// use lapio::runtime::{Backend, Builder};
///
/// let oldest = *Backend::ALL.last().unwrap();
/// Builder::new().backend(oldest).init()?;
/// assert_eq!(lapio::runtime::backend(), oldest);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "settings take effect through `init`"]
pub struct Builder {
    pub(super) config: Config,
    pub(super) weights: Weights,
    pub(super) stall_threshold: Option<Duration>,
    pub(crate) host: Option<Arc<dyn HostSetting>>,
}

impl Builder {
    /// The default settings.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Insists on a backend, whatever `LAPIO_BACKEND` says.
    pub fn backend(mut self, backend: Backend) -> Builder {
        self.config.backend = Some(backend);
        self
    }

    /// Sets the size of io_uring's submission queue (256). It does not limit how many operations
    /// may be in flight.
    pub fn ring_entries(mut self, entries: u32) -> Builder {
        self.config.ring_entries = entries;
        self
    }

    /// Sets the shares of time that the [priorities](crate::task::Priority) get while they all have
    /// tasks ready (16, 4 and 1).
    ///
    /// # Panics
    ///
    /// If a weight is zero.
    #[track_caller]
    pub fn priority_weights(mut self, urgent: u8, normal: u8, bulk: u8) -> Builder {
        self.weights = Weights([urgent, normal, bulk]);
        assert!(!self.weights.0.contains(&0), "a weight of 0 would starve tasks: use 1 or more");
        self
    }

    /// Reports each task that holds the loop for this long without yielding, once it has yielded:
    /// a `tracing` warning gives `spawned_at` and `held_for`. It is off by default, since it costs
    /// a reading of the clock for each poll.
    pub fn stall_threshold(mut self, threshold: Duration) -> Builder {
        self.stall_threshold = Some(threshold);
        self
    }

    /// Starts this thread's loop.
    ///
    /// # Errors
    ///
    /// If the backend cannot start, with the reason; or if the thread has used lapio already.
    pub fn init(&self) -> io::Result<()> {
        current::init(self)
    }
}
