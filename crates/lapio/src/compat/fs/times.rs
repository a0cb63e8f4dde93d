//! `FileTimes`.

use std::time::SystemTime;

/// Times for [`File::set_times`](super::File::set_times). One that is not set stays as it is.
#[derive(Clone, Debug, Default)]
#[must_use = "it changes no file until it is given to `set_times`"]
pub struct FileTimes(pub(super) std::fs::FileTimes);

impl FileTimes {
    /// With no time set.
    pub fn new() -> FileTimes {
        FileTimes::default()
    }

    /// Sets the time of the last read.
    pub fn set_accessed(self, t: SystemTime) -> FileTimes {
        FileTimes(self.0.set_accessed(t))
    }

    /// Sets the time of the last write.
    pub fn set_modified(self, t: SystemTime) -> FileTimes {
        FileTimes(self.0.set_modified(t))
    }
}
