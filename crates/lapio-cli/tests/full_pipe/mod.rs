//! A pipe that nobody reads, and that has no room left.

use rustix::fs::{OFlags, fcntl_setfl};
use std::io::{PipeReader, PipeWriter, Write, pipe};

/// A write to it blocks for as long as the reader is kept.
pub fn new() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"x").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}
