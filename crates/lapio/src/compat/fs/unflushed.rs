//! Which paths have writes that were accepted and are not yet in the file.
//!
//! Programs forget to flush, and on tokio they get away with it: the next call queues behind the
//! write. Here the next call could be answered at once, and so has to be held back on purpose.

use super::writes::Writes;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A path's hash. Two paths that share one only wait for each other's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PathKey(u64);

impl PathKey {
    pub fn of(path: &Path) -> PathKey {
        PathKey(BuildHasherDefault::<DefaultHasher>::new().hash_one(path))
    }
}

/// By path, and then by address, since a path may be open many times.
type Table = BTreeMap<(PathKey, usize), Arc<Writes>>;

static TABLE: Mutex<Table> = Mutex::new(BTreeMap::new());
/// The table's length, which spares the lock while nothing is being written.
static LEN: AtomicUsize = AtomicUsize::new(0);

fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn set(path: PathKey, writes: &Arc<Writes>, is_unflushed: bool) {
    let (mut table, key) = (table(), (path, Arc::as_ptr(writes).addr()));
    match is_unflushed {
        true => table.insert(key, writes.clone()),
        false => table.remove(&key),
    };
    LEN.store(table.len(), Ordering::Release);
}

fn writes_to(path: &Path) -> Vec<Arc<Writes>> {
    if LEN.load(Ordering::Acquire) == 0 {
        return Vec::new();
    }
    let path = PathKey::of(path);
    table().range((path, 0)..=(path, usize::MAX)).map(|(_, writes)| writes.clone()).collect()
}

pub(super) fn any(path: &Path) -> bool {
    !writes_to(path).is_empty()
}

/// Calls `start`, on any thread, once the writes that `paths` have now are done.
pub(super) fn after(paths: &[&Path], start: impl FnOnce() + Send + 'static) {
    let earlier: Vec<_> = paths.iter().flat_map(|path| writes_to(path)).collect();
    if earlier.is_empty() {
        return start();
    }
    let call = Arc::new(DeferredCall(Mutex::new(Some(Box::new(start)))));
    earlier.iter().for_each(|writes| writes.hold(call.clone()));
}

/// A call that starts when the last of the files that it waits for lets go of it.
pub(super) struct DeferredCall(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Drop for DeferredCall {
    fn drop(&mut self) {
        if let Ok(Some(start)) = self.0.get_mut().map(Option::take) {
            start();
        }
    }
}
