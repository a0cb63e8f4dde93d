//! Has the kernel write back the small files that are in use and may have dirty pages.
//!
//! A write through a mapping moves a file's time stamps only if its page was clean. Until a file is
//! known to be so, it is read again each second, which on overlayfs takes a trip to a thread.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use lapio::task::JoinSet;

use super::validator::{Flush, Validator};
use crate::off_loop::off_loop;
use crate::{limits, os};

/// Each validator comes at most once, so the cache's size bounds it.
type Queue = Rc<RefCell<Vec<Weak<Validator>>>>;

#[derive(Default)]
pub struct Flusher {
    queue: Queue,
    task: RefCell<JoinSet<()>>,
}

impl Flusher {
    /// No request waits for it.
    pub fn add(&self, validator: &Rc<Validator>) {
        validator.flush.set(Flush::Asked);
        self.queue.borrow_mut().push(Rc::downgrade(validator));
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
        let batch = Vec::from_iter(newest.iter().filter_map(Weak::upgrade));
        let files = Vec::from_iter(batch.iter().map(|it| (it.real.clone(), it.metadata.id())));
        let flush = move || Vec::from_iter(files.iter().map(|(path, id)| os::flush(path, *id)));
        for (validator, is_done) in batch.iter().zip(off_loop(flush).await.unwrap_or_default()) {
            if is_done {
                validator.flush.set(Flush::Done);
            }
        }
    }
}
