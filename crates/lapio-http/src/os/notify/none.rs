//! A system with no notifier.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::{Notice, Volume, WatchId};

pub enum Notifier {}

impl Notifier {
    pub fn new() -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn has_room(&self) -> bool {
        match *self {}
    }

    pub fn add(&self, _: &Path, _is_folder: bool) -> Option<WatchId> {
        match *self {}
    }

    pub fn note_added(&self) {}

    pub fn remove(&self, _: WatchId) {}

    pub fn drain(&self, _: impl FnMut(Notice)) {}
}

impl Volume {
    pub fn of(_: &Path, _device: u64) -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }
}
