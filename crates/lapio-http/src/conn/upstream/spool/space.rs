//! Shares out the spool's space on disk: among all bodies, among connections, and within one.

use std::cell::Cell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::conn::upstream::Backends;
use crate::limits::proxy::{SPOOL_BODIES, SPOOL_CONNECTIONS, SPOOL_SCARCE_BYTES};
use crate::message::Request;

/// For the whole process, so that a reload does not start the count again.
static USED: AtomicU64 = AtomicU64::new(0);

/// What the bodies of one client connection hold.
#[derive(Default)]
struct Account(Cell<u64>);

/// The space that one body's file may take, until this is dropped.
pub struct Claim {
    backends: Arc<Backends>,
    account: Rc<Account>,
    bytes: u64,
    is_unsized: bool,
}

impl Claim {
    pub fn new(backends: &Arc<Backends>, request: &Request) -> Self {
        let account = request.connection_state();
        Claim { backends: backends.clone(), account, bytes: 0, is_unsized: false }
    }

    /// An upload with no length gets one only from the spool, so it may have its connection's whole share.
    pub fn for_unsized(mut self) -> Self {
        self.is_unsized = true;
        self
    }

    pub(super) fn folder(&self) -> Option<PathBuf> {
        self.backends.settings.spool_dir.clone()
    }

    /// The part of the file that is added, unless that would pass a limit.
    pub(super) fn grow(&mut self, more: u64) -> Option<Range<u64>> {
        let (body, connection) = (self.bytes + more, self.account.0.get() + more);
        let limit = self.backends.settings.spool_bytes;
        let counted = if self.is_unsized { 0 } else { body };
        let add =
            |all: u64| is_within(limit, all + more, connection, counted).then_some(all + more);
        USED.fetch_update(Relaxed, Relaxed, add).ok()?;
        self.account.0.set(connection);
        Some(std::mem::replace(&mut self.bytes, body)..body)
    }

    pub(super) fn release(&mut self) {
        if let bytes @ 1.. = std::mem::take(&mut self.bytes) {
            USED.fetch_sub(bytes, Relaxed);
            self.account.0.update(|held| held - bytes);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}

/// The second half is kept for connections that hold little, so that a few cannot take it all.
fn is_within(limit: u64, all: u64, connection: u64, body: u64) -> bool {
    body <= limit / SPOOL_BODIES
        && connection <= limit / SPOOL_CONNECTIONS
        && all <= if connection <= SPOOL_SCARCE_BYTES { limit } else { limit / 2 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_connections_leave_room_for_hundreds_of_others() {
        const MIB: u64 = 1 << 20;
        let (mut all, mut taken) = (0, Vec::new());
        while taken.last() != Some(&[0; 3]) {
            let mut connection = 0;
            taken.push([0; 3].map(|mut body| {
                while is_within(8192 * MIB, all + MIB, connection + MIB, (body + 1) * MIB) {
                    (all, connection, body) = (all + MIB, connection + MIB, body + 1);
                }
                body
            }));
        }
        assert_eq!(taken, [&[[1024, 1024, 0]; 2][..], &[[16, 0, 0]; 256], &[[0; 3]]].concat());
    }
}
