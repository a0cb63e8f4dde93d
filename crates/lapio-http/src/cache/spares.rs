//! Keeps small files that are in demand open, with descriptors that nothing else needs. Then the
//! check that is made once a second walks no path, and costs a third as much.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lapio::fs::File;
use lapio::task::JoinSet;
use lapio::time;

use crate::{limits, os};

/// How many there are in the process.
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub struct Spares {
    files: RefCell<Vec<Rc<Spare>>>,
    /// For the whole process. It is what the default limit on connections leaves.
    most: usize,
    /// What [`os::shortages`] was at the last sweep.
    shortages: Cell<u64>,
    sweeper: RefCell<JoinSet<()>>,
}

pub struct Spare {
    file: File,
    is_used: Cell<bool>,
}

impl Spares {
    pub fn new() -> Rc<Self> {
        Rc::new(Spares {
            files: RefCell::default(),
            most: (os::descriptor_limit().unwrap_or(0) / 4).min(limits::SPARE_FILES),
            shortages: Cell::new(os::shortages()),
            sweeper: RefCell::default(),
        })
    }

    pub fn has_room(&self) -> bool {
        COUNT.load(Relaxed) < self.most && !self.are_needed()
    }

    /// Whether descriptors have run short since the last sweep.
    fn are_needed(&self) -> bool {
        self.shortages.get() != os::shortages()
    }

    /// The file stays open until it goes unused, or descriptors run short.
    pub fn keep(self: &Rc<Self>, file: File) -> Weak<Spare> {
        COUNT.fetch_add(1, Relaxed);
        let spare = Rc::new(Spare { file, is_used: Cell::new(true) });
        self.files.borrow_mut().push(spare.clone());
        self.start_sweeping();
        Rc::downgrade(&spare)
    }

    #[inline]
    pub fn give_way(self: &Rc<Self>) {
        if self.are_needed() {
            drop(self.files.take());
            self.start_sweeping();
        }
    }

    fn start_sweeping(self: &Rc<Self>) {
        let mut sweeper = self.sweeper.borrow_mut();
        sweeper.try_join_next();
        if sweeper.is_empty() {
            sweeper.spawn(sweep(Rc::downgrade(self)));
        }
    }
}

/// It runs only while there is something to close or to wait out, so an idle server sets no timer.
async fn sweep(spares: Weak<Spares>) {
    loop {
        time::sleep(limits::UNUSED_FILE_SWEEP).await;
        let Some(spares) = spares.upgrade() else { return };
        let is_ample = spares.shortages.replace(os::shortages()) == spares.shortages.get();
        let mut files = spares.files.borrow_mut();
        files.retain(|spare| spare.is_used.replace(false) && is_ample);
        if files.is_empty() {
            return;
        }
    }
}

impl Spare {
    pub fn file(&self) -> &File {
        self.is_used.set(true);
        &self.file
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}
