//! The memory that one loop may spend ahead of its sockets.
//!
//! While it lasts, transfers move in large chunks. Once it is spent, each connection goes on with
//! one small buffer, so clients that stop reading slow the others down but never stop them.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use crate::counters::{Counters, Metric};
use crate::limits::{CHUNK_BYTES, FLOOR_FILL_BYTES, PART_BYTES};

pub struct Budget {
    limit: Cell<usize>,
    spent: Cell<usize>,
    /// Each transfer holds a clone while it waits for the disk, which counts them.
    pub(super) waiting: Rc<()>,
    counters: Arc<Counters>,
}

/// A share of the budget, returned when dropped.
pub struct Lease(Rc<Budget>, usize);

impl Budget {
    pub fn new(limit: usize, counters: Arc<Counters>) -> Rc<Self> {
        Rc::new(Budget { limit: limit.into(), spent: Cell::new(0), waiting: Rc::new(()), counters })
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.set(limit);
    }

    pub fn lease(self: &Rc<Self>, bytes: usize) -> Option<Lease> {
        self.affords(bytes).then(|| self.charge(bytes))
    }

    /// Books memory that is already in use, even if that overdraws the budget.
    pub fn charge(self: &Rc<Self>, bytes: usize) -> Lease {
        self.set_spent(self.spent.get() + bytes);
        Lease(self.clone(), bytes)
    }

    /// How many bytes a connection may gather for its next send.
    pub fn batch_bytes(&self) -> usize {
        if self.affords(CHUNK_BYTES) { CHUNK_BYTES } else { FLOOR_FILL_BYTES }
    }

    /// How many it may take at a time of bytes that are in memory.
    pub fn part_bytes(&self) -> usize {
        self.batch_bytes().min(PART_BYTES)
    }

    /// The last quarter is kept for first chunks, so that a few stalled transfers cannot take it all.
    pub(super) fn allows_depth(&self) -> bool {
        self.spent.get() < self.limit.get() / 4 * 3
    }

    fn affords(&self, bytes: usize) -> bool {
        self.spent.get() + bytes <= self.limit.get()
    }

    fn set_spent(&self, spent: usize) {
        self.spent.set(spent);
        self.counters.set(Metric::ReadAheadBytes, spent as u64);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.set_spent(self.0.spent.get() - self.1);
    }
}
