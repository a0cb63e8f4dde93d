//! In place of the compressors, in a build without the feature `compress`.

use std::io;

use super::Effort;

pub const IS_BUILT: bool = false;

pub enum Encoder {}

impl Encoder {
    pub fn new(_: &str, _: Effort, _: Option<u64>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn push(&mut self, _: &[u8]) -> io::Result<Vec<u8>> {
        match *self {}
    }

    pub fn finish(self, _: &[u8]) -> io::Result<Vec<u8>> {
        match self {}
    }
}
