//! Has the kernel write back the small files that are in use and may have dirty pages.
//!
//! A write through a mapping moves a file's time stamps only if its page was clean. Until a file is
//! known to be so, it is read again each second, which on overlayfs takes a trip to a thread.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use lapio::task::JoinSet;
use xxhash_rust::xxh3::xxh3_64;

use super::validator::{Flush, Validator};
use crate::off_loop::off_loop;
use crate::{limits, os};

/// With the hash of the bytes that are cached. Each comes at most once, so the cache's size bounds it.
type Queue = Rc<RefCell<Vec<(Weak<Validator>, u64)>>>;

#[derive(Default)]
pub struct Flusher {
    queue: Queue,
    task: RefCell<JoinSet<()>>,
}

impl Flusher {
    /// No request waits for it.
    pub fn add(&self, validator: &Rc<Validator>, bytes: &[u8]) {
        validator.flush.set(Flush::Asked);
        self.queue.borrow_mut().push((Rc::downgrade(validator), xxh3_64(bytes)));
        let mut task = self.task.borrow_mut();
        task.try_join_next();
        if task.is_empty() {
            task.spawn(flush_all(self.queue.clone()));
        }
    }
}

async fn flush_all(queue: Queue) {
    while !queue.borrow().is_empty() {
        let rest = queue.borrow().len().saturating_sub(limits::FLUSHED_FILES);
        let newest = queue.borrow_mut().split_off(rest);
        let (batch, files): (Vec<_>, Vec<_>) = newest
            .iter()
            .filter_map(|(validator, hash)| Some((validator.upgrade()?, *hash)))
            .map(|(it, hash)| (it.clone(), (it.real.clone(), it.metadata, hash)))
            .unzip();
        let flush = move || {
            Vec::from_iter(files.iter().map(|(path, metadata, hash)| {
                os::flush_and_read(path, metadata).is_some_and(|bytes| xxh3_64(&bytes) == *hash)
            }))
        };
        for (validator, is_done) in batch.iter().zip(off_loop(flush).await.unwrap_or_default()) {
            if is_done {
                validator.flush.set(Flush::Done);
            }
        }
    }
}
