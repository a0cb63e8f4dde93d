//! A copy in memory of the part of a file that is in demand. No writer can reach it, so it is sent with no
//! read, no hash and no check.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use lapio::{Buf, BufMut, time};

use super::{Hasher, OpenFile};
use crate::limits::{self, HASHED_BLOCK_BYTES as BLOCK};

/// What the snapshots of one loop may take. Each is paid for until its last byte has been sent.
#[derive(Default)]
pub struct SnapshotMemory {
    limit: AtomicUsize,
    used: AtomicUsize,
}

struct Reserved {
    bytes: Buf,
    memory: Arc<SnapshotMemory>,
    len: usize,
}

pub(super) struct Snapshot {
    memory: Arc<SnapshotMemory>,
    taken: RefCell<Option<Taken>>,
    demand: RefCell<Demand>,
    has_task: Cell<bool>,
}

struct Taken {
    range: Range<u64>,
    bytes: Buf,
    /// When the file was last seen to have them.
    checked: Instant,
}

/// What has been asked for lately.
struct Demand {
    since: Instant,
    bytes: u64,
    /// The blocks from the first of them to the last.
    span: Option<Range<u64>>,
}

impl Demand {
    fn since(since: Instant) -> Self {
        Demand { since, bytes: 0, span: None }
    }

    /// The span, if at least this many times its length has been asked for.
    fn span_asked(&self, times: u64) -> Option<Range<u64>> {
        self.span.clone().filter(|span| self.bytes / times >= span.end - span.start)
    }
}

impl Taken {
    fn slice(&self, part: &Range<u64>) -> Option<Buf> {
        let start =
            part.start.checked_sub(self.range.start).filter(|_| part.end <= self.range.end)?;
        Some(self.bytes.slice(start as usize..(part.end - self.range.start) as usize))
    }
}

impl SnapshotMemory {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn reserve(self: &Arc<Self>, len: u64) -> Option<Reserved> {
        let room = self.limit.load(Relaxed).saturating_sub(self.used());
        let len = usize::try_from(len).ok().filter(|&len| len <= room)?;
        self.used.fetch_add(len, Relaxed);
        Some(Reserved { bytes: Buf::new(), memory: self.clone(), len })
    }
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.memory.used.fetch_sub(self.len, Relaxed);
    }
}

impl Snapshot {
    pub fn new(memory: Arc<SnapshotMemory>) -> Self {
        let (taken, has_task) = Default::default();
        Snapshot { memory, taken, demand: Demand::since(time::now()).into(), has_task }
    }
}

impl OpenFile {
    /// `range` from the snapshot, if there is one. Asking for enough starts one.
    pub(in crate::message) fn recall(self: &Rc<Self>, range: &Range<u64>) -> Option<Buf> {
        let (snapshot, now) = (self.snapshot.as_ref()?, time::now());
        let is_recent = |time: Instant| now < time + limits::MAX_STALENESS;
        let mut demand = snapshot.demand.borrow_mut();
        if !is_recent(demand.since) {
            *demand = Demand::since(now);
        }
        let end = range.end.next_multiple_of(BLOCK).min(self.file.opened_metadata().len());
        let span = demand.span.get_or_insert(range.start..end);
        *span = span.start.min(range.start / BLOCK * BLOCK)..span.end.max(end);
        demand.bytes += range.end - range.start;
        if !snapshot.has_task.get()
            && let Some(span) = demand.span_asked(limits::SNAPSHOT_DEMAND)
            && span.end - span.start <= limits::SNAPSHOT_BYTES
            && let Some(reserved) = snapshot.memory.reserve(span.end - span.start)
        {
            snapshot.has_task.set(true);
            lapio::spawn(keep(Rc::downgrade(self), span, reserved));
        }
        snapshot.taken.borrow().as_ref().filter(|taken| is_recent(taken.checked))?.slice(range)
    }

    async fn take_snapshot(&self, range: Range<u64>, mut reserved: Reserved) -> Option<()> {
        let (snapshot, checked) = (self.snapshot.as_ref()?, time::now());
        snapshot.demand.replace(Demand::since(checked));
        let (was_at_rest, mut bytes) = (self.is_at_rest(), BufMut::with_capacity(reserved.len));
        self.read_through(range.clone(), |chunk| bytes.extend_from_slice(chunk)).await.ok()?;
        reserved.bytes = bytes.freeze();
        let fingerprint = || vec![Hasher::at(range.start).finish_with(&reserved.bytes)];
        self.check(was_at_rest, fingerprint).await.ok()?;
        let bytes = bytes::Bytes::from_owner(reserved).into();
        snapshot.taken.replace(Some(Taken { range, bytes, checked }));
        Some(())
    }

    /// A write through a mapping shows only in the bytes, so they are read again. That is worth it
    /// only while as much is sent.
    async fn renew_snapshot(&self) -> Option<()> {
        let (snapshot, began) = (self.snapshot.as_ref()?, time::now());
        let range = snapshot.demand.replace(Demand::since(began)).span_asked(1)?;
        let bytes = snapshot.taken.borrow().as_ref()?.slice(&range)?;
        let mut rest = Some(&bytes[..]);
        let compare = |chunk: &[u8]| rest = rest.and_then(|rest| rest.strip_prefix(chunk));
        self.read_through(range.clone(), compare).await.ok().and(rest)?;
        snapshot.taken.replace(Some(Taken { range, bytes, checked: began }));
        Some(())
    }
}

/// Takes a snapshot, and keeps it while it is right and in demand.
async fn keep(weak: Weak<OpenFile>, range: Range<u64>, reserved: Reserved) -> Option<()> {
    let mut is_good = weak.upgrade()?.take_snapshot(range, reserved).await.is_some();
    while is_good {
        time::sleep(limits::REFRESH_AFTER).await;
        is_good = weak.upgrade()?.renew_snapshot().await.is_some();
    }
    let file = weak.upgrade()?;
    let snapshot = file.snapshot.as_ref()?;
    snapshot.has_task.set(false);
    snapshot.taken.take().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_kept_while_it_is_in_demand_and_paid_for_until_it_is_sent() {
        lapio::sim::Simulator::new().check(0..3, async || {
            let bytes = Vec::from_iter((0..3 * BLOCK as u32).map(|at| (at >> 12) as u8));
            lapio::fs::write("/file", bytes.clone()).await.unwrap();
            let memory = Arc::new(SnapshotMemory::default());
            memory.set_limit(BLOCK as usize);
            let file = OpenFile::new(lapio::fs::File::open("/file").await.unwrap(), None);
            let (file, part) =
                (Rc::new(file.with_snapshot_in(&memory)), BLOCK + 9..BLOCK + 300_000);
            let held = loop {
                match file.recall(&part) {
                    Some(held) => break held,
                    None => time::sleep(limits::CLOCK_TICK).await,
                }
            };
            assert!(held[..] == bytes[part.start as usize..part.end as usize]);
            assert!(file.recall(&(0..1)).is_none());
            time::sleep(2 * limits::MAX_STALENESS).await;
            assert!(file.recall(&part).is_none() && memory.used() == BLOCK as usize);
            drop(held);
            assert_eq!(memory.used(), 0);
        });
    }
}
