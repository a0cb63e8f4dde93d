//! Which files have writes that were accepted and are not yet done.
//!
//! Programs forget to flush, and on tokio they get away with it: the next call queues behind the
//! write. Here the next call could be answered at once, and so has to be held back on purpose.

use super::writes::Writes;
use lapio_driver::os::std_file::FileId;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// By file, and then by address, since a file may be open many times.
type Table = BTreeMap<(FileId, usize), Arc<Writes>>;

static TABLE: Mutex<Table> = Mutex::new(BTreeMap::new());
/// The table's length, which spares the lock while nothing is being written.
static LEN: AtomicUsize = AtomicUsize::new(0);

fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn set(file: FileId, writes: &Arc<Writes>, is_unflushed: bool) {
    let (mut table, key) = (table(), (file, Arc::as_ptr(writes).addr()));
    match is_unflushed {
        true => table.insert(key, writes.clone()),
        false => table.remove(&key),
    };
    LEN.store(table.len(), Ordering::Release);
}

/// Whether no file has any, so that nobody needs to find out which file a call is about.
#[inline]
pub(super) fn are_none() -> bool {
    LEN.load(Ordering::Acquire) == 0
}

/// The handles that have some for `file`.
pub(super) fn writes_to(file: Option<FileId>) -> Vec<Arc<Writes>> {
    let Some(file) = file else { return Vec::new() };
    table().range((file, 0)..=(file, usize::MAX)).map(|(_, writes)| writes.clone()).collect()
}

/// Calls `start`, on any thread, once the writes that `earlier` have now are done.
pub(super) fn after(earlier: &[Arc<Writes>], start: impl FnOnce() + Send + 'static) {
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
