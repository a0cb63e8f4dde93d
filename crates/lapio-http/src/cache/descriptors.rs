//! The files that a cache keeps open, and their closing.
//!
//! A large file is open for as long as it is cached. A small one in demand gets a *spare*
//! descriptor, one that nothing else needs, so that its renewal walks no path.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lapio::fs::File;
use lapio::task::JoinSet;
use lapio::time;

use super::Cache;
use super::validator::Validator;
use crate::message::OpenFile;
use crate::{limits, os};

/// How many there are in the process.
static SPARES: AtomicUsize = AtomicUsize::new(0);

pub struct Descriptors {
    /// The process's.
    limit: usize,
    with_spares: RefCell<Vec<Weak<Validator>>>,
    /// What [`os::shortages`] was at the last sweep.
    shortages: Cell<u64>,
    sweeper: RefCell<JoinSet<()>>,
}

pub struct Spare {
    pub file: File,
}

impl Drop for Spare {
    fn drop(&mut self) {
        SPARES.fetch_sub(1, Relaxed);
    }
}

impl Descriptors {
    pub fn new() -> Self {
        let (limit, (with_spares, sweeper)) = (os::descriptor_limit(), Default::default());
        let shortages = Cell::new(os::shortages());
        Descriptors { limit: limit.unwrap_or(usize::MAX), with_spares, shortages, sweeper }
    }

    /// A quarter is what the default limit on connections leaves.
    pub fn has_spare(&self) -> bool {
        SPARES.load(Relaxed) < (self.limit / 4).min(limits::SPARE_FILES) && !self.are_short()
    }

    fn are_short(&self) -> bool {
        self.shortages.get() != os::shortages()
    }

    fn close_spares(&self, keep: impl Fn(&Validator) -> bool) {
        self.with_spares.borrow_mut().retain(|validator| {
            validator
                .upgrade()
                .is_some_and(|it| it.spare.borrow_mut().take_if(|_| !keep(&it)).is_none())
        });
    }
}

impl<T: 'static> Cache<T> {
    /// Large files get half of the descriptors, since each that is being sent has a connection too.
    pub(super) fn find_room_for_file(&self) -> io::Result<()> {
        let most = self.descriptors.limit / 2;
        if OpenFile::count() >= most {
            self.close_files();
        }
        if OpenFile::count() < most {
            return Ok(());
        }
        let why = format!("{most} files are being sent (raise the limit on descriptors)");
        Err(io::Error::new(ErrorKind::QuotaExceeded, why))
    }

    pub(super) fn close_files(&self) {
        self.table.borrow_mut().retain_open(|_| false);
    }

    pub(super) fn keep_spare(self: &Rc<Self>, validator: &Rc<Validator>, file: File) {
        SPARES.fetch_add(1, Relaxed);
        validator.spare.replace(Some(Spare { file }));
        self.descriptors.with_spares.borrow_mut().push(Rc::downgrade(validator));
        self.start_sweeping();
    }

    /// Closes the spares if descriptors have run short since the last sweep.
    #[inline]
    pub(super) fn give_way(self: &Rc<Self>) {
        if self.descriptors.are_short() {
            self.descriptors.close_spares(|_| false);
            self.start_sweeping();
        }
    }

    pub(super) fn start_sweeping(self: &Rc<Self>) {
        let mut sweeper = self.descriptors.sweeper.borrow_mut();
        sweeper.try_join_next();
        if sweeper.is_empty() {
            sweeper.spawn(sweep(Rc::downgrade(self)));
        }
    }
}

/// Closes files that are not in use. It runs only while some are open, so an idle server sets no timer.
async fn sweep<T: 'static>(cache: Weak<Cache<T>>) {
    loop {
        let began = time::now();
        time::sleep(limits::UNUSED_FILE_SWEEP).await;
        let Some(cache) = cache.upgrade() else { return };
        let is_in_use = |validator: &Validator| validator.renewed.get() >= began;
        let (descriptors, mut table) = (&cache.descriptors, cache.table.borrow_mut());
        table.retain_open(|entry| entry.validator.as_deref().is_some_and(is_in_use));
        descriptors.close_spares(|it| is_in_use(it) && !descriptors.are_short());
        descriptors.shortages.set(os::shortages());
        if table.open_files() == 0 && descriptors.with_spares.borrow().is_empty() {
            return;
        }
    }
}
