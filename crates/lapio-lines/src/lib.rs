//! Writing logs in whole lines, whatever the disk or the reader does.
//!
//! A [`LineFile`] never joins a line to part of another. A [`LossyWriter`] puts a thread and a
//! bounded queue before one, for callers that must never wait.
//!
//! This crate is internal and changes without notice.

#![forbid(unsafe_code)]

mod file;
mod lossy;
mod os;
mod target;

pub use file::{LineFile, Shortfall};
pub use lossy::LossyWriter;
pub use target::Target;

/// How many lines end in `bytes`.
pub fn count(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// The length of the whole lines at the start of `bytes`.
pub fn whole_len(bytes: &[u8]) -> usize {
    memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1)
}
