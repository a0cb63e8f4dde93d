//! Finds what a key names, through a cache that never hides a change. Nothing here knows of HTTP.
//!
//! Every request that is read in a turn of the loop was sent before the turn began, so one check in
//! each turn serves them all. How an entry is checked depends on what the system offers:
//!
//! | Entry | In each turn | Once a second, if it is used |
//! |---|---|---|
//! | local, and watched | one look at the loop's queue of events, for all entries | `stat` |
//! | local, and not watched | `stat` | it is opened again |
//! | remote | nothing | it is loaded again |
//!
//! A loop has one [`Cache`], which holds the limits and the watches. Each folder that it serves is a
//! [`View`] of that cache.

mod entry;
mod flights;
pub mod key;
mod load;
mod root;
pub mod secrets;
mod spares;
mod table;
mod view;
mod watch;
mod witness;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use lapio::task::JoinSet;
use lapio::time;
use tokio::sync::Semaphore;

pub use self::entry::{Content, Entry, Kind, Version};
pub use self::root::{Fault, Root};
use self::spares::Spares;
use self::table::Table;
pub use self::view::{Absence, View};
use self::watch::Watcher;
use crate::counters::Counters;
use crate::error::Warnings;
use crate::limits::{self, Limits};

/// `T` is what the cache's user keeps with each file.
pub struct Cache<T> {
    turn: Cell<u64>,
    moment: Cell<Moment>,
    table: RefCell<Table<T>>,
    counters: Arc<Counters>,
    watcher: Rc<Watcher>,
    spares: Rc<Spares>,
    /// The generation of secrets that the entries were checked against.
    secrets: Cell<u64>,
    views: Cell<u64>,
    loads: Semaphore,
    /// Half of the descriptors, since each file that is being sent has a connection too.
    most_open_files: usize,
    sweeper: RefCell<JoinSet<()>>,
    warnings: Warnings,
}

/// A time, and how often something that was watched had changed by then.
#[derive(Clone, Copy)]
struct Moment {
    epoch: u64,
    time: Instant,
}

impl Moment {
    /// Whether what was to be trusted until `end` still may be.
    #[inline]
    fn is_before(self, end: Moment) -> bool {
        self.epoch == end.epoch && self.time < end.time
    }
}

impl<T: 'static> Cache<T> {
    pub fn new(counters: Arc<Counters>) -> Rc<Self> {
        Rc::new(Cache {
            turn: Cell::new(u64::MAX),
            moment: Cell::new(Moment { epoch: 0, time: time::now() }),
            table: RefCell::new(Table::new(counters.clone())),
            counters,
            watcher: Watcher::new(),
            spares: Spares::new(),
            secrets: Cell::new(secrets::generation()),
            views: Cell::new(0),
            loads: Semaphore::new(limits::LOADS),
            most_open_files: crate::os::descriptor_limit().unwrap_or(usize::MAX) / 2,
            sweeper: RefCell::default(),
            warnings: Warnings::default(),
        })
    }

    pub fn counts_in(&self, counters: &Arc<Counters>) -> bool {
        Arc::ptr_eq(&self.counters, counters)
    }

    pub fn set_limits(&self, limits: &Limits) {
        self.table.borrow_mut().set_limits(limits.cache_bytes, limits.cache_files);
    }

    /// A moment in this turn. Only the turn's first call reads the clock and the queue of events.
    #[inline]
    fn now(&self) -> Moment {
        let turn = lapio::runtime::turn();
        if self.turn.replace(turn) != turn {
            self.catch_up();
        }
        self.moment.get()
    }

    fn catch_up(&self) {
        let generation = secrets::generation();
        if self.secrets.replace(generation) != generation {
            self.table.borrow_mut().retain(|_| false);
        }
        self.spares.give_way();
        self.moment.set(Moment { epoch: self.watcher.catch_up(), time: time::now() });
    }

    fn keep(self: &Rc<Self>, entry: &mut Rc<Entry<T>>) {
        self.table.borrow_mut().offer(entry);
        if entry.holds_descriptor() {
            let mut sweeper = self.sweeper.borrow_mut();
            sweeper.try_join_next();
            if sweeper.is_empty() {
                sweeper.spawn(sweep(Rc::downgrade(self)));
            }
        }
    }

    fn close_files(&self) {
        self.table.borrow_mut().retain_open(|_| false);
    }
}

/// Closes files that are not in use. It runs only while some are open, so an idle server sets no timer.
async fn sweep<T>(cache: Weak<Cache<T>>) {
    loop {
        let began = time::now();
        time::sleep(limits::UNUSED_FILE_SWEEP).await;
        let Some(cache) = cache.upgrade() else { return };
        let mut table = cache.table.borrow_mut();
        // An entry in use is confirmed every second.
        table.retain_open(|entry| entry.witness.as_ref().is_some_and(|it| it.confirmed() >= began));
        if table.open_files() == 0 {
            return;
        }
    }
}
