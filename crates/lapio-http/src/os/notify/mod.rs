//! The kernel's notices of changes to files. Only Linux gives them soon enough: there, an event is
//! in the queue by the time that the call which caused it returns.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "none.rs")]
mod platform;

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
    pub device: u64,
    /// Whether a write through a mapping to a clean page moves the file's times.
    stamps: bool,
    is_overlay: bool,
}

impl Volume {
    /// Whether a file may have been written through a mapping since it was read, though its change
    /// time is the same. Only the first write to a clean page moves that.
    pub fn may_hide_writes(self, was_clean: bool) -> bool {
        !(self.stamps && was_clean)
    }

    /// An overlay does not keep one inode for a file that has several names in a lower layer.
    pub fn notifies_of_hard_links(self) -> bool {
        !self.is_overlay
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::{is_written_back, write_back};

    #[test]
    fn a_file_is_read_again_until_it_has_been_read_clean() {
        let (written, delay) = (std::time::UNIX_EPOCH, write_back().unwrap());
        for (stamps, age, expected) in
            [(true, delay, true), (true, 2 * delay, false), (false, 2 * delay, true)]
        {
            let volume = Volume { device: 0, stamps, is_overlay: false };
            let was_clean = is_written_back(written, written + age);
            assert_eq!(volume.may_hide_writes(was_clean), expected, "{stamps} {age:?}");
        }
    }
}
