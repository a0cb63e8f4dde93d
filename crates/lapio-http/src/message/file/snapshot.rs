//! A copy in memory of a file that is in demand. No writer can reach it, so it is sent with no
//! read, no hash and no check.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use lapio::{Buf, BufMut, time};

use super::{Fingerprint, OpenFile};
use crate::limits;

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
    /// With the time at which the file was last seen to have them.
    bytes: RefCell<Option<(Buf, Instant)>>,
    /// The bytes that have been asked for, and since when.
    demand: Cell<(u64, Instant)>,
    has_task: Cell<bool>,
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
        let (bytes, has_task) = Default::default();
        Snapshot { memory, bytes, demand: Cell::new((0, time::now())), has_task }
    }
}

impl OpenFile {
    /// `range` from the snapshot, if there is one. Asking for enough starts one.
    pub(in crate::message) fn recall(self: &Rc<Self>, range: &Range<u64>) -> Option<Buf> {
        let (snapshot, now) = (self.snapshot.as_ref()?, time::now());
        let is_recent = |time: Instant| now < time + limits::MAX_STALENESS;
        let (asked, since) =
            Some(snapshot.demand.get()).filter(|(_, since)| is_recent(*since)).unwrap_or((0, now));
        let (asked, len) = (asked + range.end - range.start, self.file.opened_metadata().len());
        snapshot.demand.set((asked, since));
        if !snapshot.has_task.get()
            && asked / limits::SNAPSHOT_DEMAND >= len
            && let Some(reserved) = snapshot.memory.reserve(len)
        {
            snapshot.has_task.set(true);
            lapio::spawn(keep(Rc::downgrade(self), reserved));
        }
        let bytes = snapshot.bytes.borrow();
        let (bytes, _) = bytes.as_ref().filter(|(_, checked)| is_recent(*checked))?;
        Some(bytes.slice(range.start as usize..range.end as usize))
    }

    async fn take_snapshot(&self, mut reserved: Reserved) -> Option<Fingerprint> {
        let (snapshot, began) = (self.snapshot.as_ref()?, time::now());
        snapshot.demand.set((0, began));
        let (was_at_rest, mut bytes) = (self.is_at_rest(), BufMut::with_capacity(reserved.len));
        let all = 0..reserved.len as u64;
        let taken = self.read_through(all, |chunk| bytes.extend_from_slice(&chunk)).await.ok()?;
        self.check(was_at_rest, || vec![taken.clone()]).await.ok()?;
        reserved.bytes = bytes.freeze();
        snapshot.bytes.replace(Some((bytes::Bytes::from_owner(reserved).into(), began)));
        Some(taken)
    }

    /// A write through a mapping shows only in the bytes, so they are read again. That is worth it
    /// only while as much is sent.
    async fn renew_snapshot(&self, taken: &Fingerprint) -> Option<()> {
        let (snapshot, began) = (self.snapshot.as_ref()?, time::now());
        let (asked, _) = snapshot.demand.replace((0, began));
        (asked >= taken.range.end).then_some(())?;
        self.read_through(taken.range.clone(), drop).await.ok().filter(|now| now == taken)?;
        snapshot.bytes.borrow_mut().as_mut()?.1 = began;
        Some(())
    }
}

/// Takes a snapshot, and keeps it while it is right and in demand.
async fn keep(weak: Weak<OpenFile>, reserved: Reserved) -> Option<()> {
    let mut file = weak.upgrade()?;
    if let Some(taken) = file.take_snapshot(reserved).await {
        loop {
            drop(file);
            time::sleep(limits::REFRESH_AFTER).await;
            file = weak.upgrade()?;
            let Some(()) = file.renew_snapshot(&taken).await else { break };
        }
    }
    let snapshot = file.snapshot.as_ref()?;
    snapshot.has_task.set(false);
    snapshot.bytes.take().map(drop)
}
