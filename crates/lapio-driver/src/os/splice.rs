//! Moving bytes between two sockets without bringing them into the process.

use crate::buf::Buf;
use std::io;

#[cfg(target_os = "linux")]
pub(crate) use super::platform::Splicer;

/// What a splice came to.
pub enum Spliced {
    /// Bytes were taken from the source.
    Moved {
        /// How many.
        count: usize,
        /// The last of them, which the destination had no room for; or why it takes no more.
        unsent: io::Result<Buf>,
    },
    /// The source has nothing yet.
    NoInput,
    /// The destination is nearly full, and nothing was taken.
    NoRoom,
    /// The source has failed, and the kernel will not say so again.
    SourceFailed(io::Error),
    /// Only a plain receive can go on: the source has ended or has urgent data next, or there is no
    /// descriptor for a pipe.
    Declined,
}

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub(crate) struct Splicer {}

#[cfg(not(target_os = "linux"))]
impl Splicer {
    pub fn splice(&mut self, _: &super::Handle, _: &super::Handle, _: usize) -> Spliced {
        Spliced::Declined
    }
}
