//! Keeps backends and the spool from taking the last descriptors, which health checks need.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lapio::runtime::{Backend, backend};

use crate::limits::proxy::DESCRIPTOR_RESERVE;
use crate::os;

pub static LIMIT: LazyLock<usize> = LazyLock::new(|| os::descriptor_limit().unwrap_or(usize::MAX));

/// Descriptors that are about to be made, as after the lookup of a name.
static OPENING: AtomicUsize = AtomicUsize::new(0);

/// Counts as a descriptor until it is dropped, by when the real one exists.
pub struct Opening(());

/// Fails with `QuotaExceeded` if too few are left.
pub fn reserve() -> io::Result<Opening> {
    let (others, opening) = (OPENING.fetch_add(1, Relaxed), Opening(()));
    let in_use = super::os::lowest_free_descriptor().saturating_add(others);
    if in_use < *LIMIT - *LIMIT / DESCRIPTOR_RESERVE || backend() == Backend::Sim {
        return Ok(opening);
    }
    os::note_shortage();
    let message = "descriptors are running out (raise ulimit -n)";
    Err(io::Error::new(io::ErrorKind::QuotaExceeded, message))
}

impl Drop for Opening {
    fn drop(&mut self) {
        OPENING.fetch_sub(1, Relaxed);
    }
}
