//! The kernel's notices of changes to files. Only Linux gives them soon enough: there, an event is
//! in the queue by the time that the call which caused it returns.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "none.rs")]
mod platform;

use std::time::{Duration, SystemTime};

pub use self::platform::Notifier;

pub type WatchId = i32;

pub enum Notice<'a> {
    /// What is watched has changed.
    Itself(WatchId),
    /// This name in a watched folder was made or removed.
    Name(WatchId, &'a [u8]),
    /// Anything may have changed: events were lost, or something was mounted or unmounted.
    Unknown,
}

/// How a file system lets a change go unannounced.
#[derive(Clone, Copy)]
pub struct Volume {
    /// The longest that a page stays dirty, where the next write to it then moves the file's times.
    writeback: Option<Duration>,
    is_overlay: bool,
}

impl Volume {
    /// Whether a file that was last read at `read` may have been written through a mapping since,
    /// though its change time is still `changed`. Only the first write to a clean page moves that.
    pub fn may_hide_writes(self, changed: SystemTime, read: SystemTime, now: SystemTime) -> bool {
        // An overlay does not say what is under it, and that may be a tmpfs.
        self.writeback.is_none_or(|writeback| {
            read < changed + writeback || (self.is_overlay && now > read + writeback)
        })
    }

    /// An overlay does not keep one inode for a file that has several names in a lower layer.
    pub fn notifies_of_hard_links(self) -> bool {
        !self.is_overlay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_again_until_it_has_been_read_clean() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        for (writeback, is_overlay, read, now, expected) in [
            (Some(60), false, 59, 999, true),
            (Some(60), false, 60, 999, false),
            (Some(60), true, 60, 100, false),
            (Some(60), true, 60, 999, true),
            (None, false, 998, 999, true),
        ] {
            let volume = Volume { writeback: writeback.map(Duration::from_secs), is_overlay };
            assert_eq!(volume.may_hide_writes(at(0), at(read), at(now)), expected, "{read} {now}");
        }
    }
}
