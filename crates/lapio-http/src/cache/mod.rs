//! Finds what a key names, through a cache that never hides a change. Nothing here knows of HTTP.
//!
//! **An entry is good for a second, unless its file is seen to change.** A local one is checked in
//! each turn of the loop: by a `stat`, or once it is in demand by watches, for which one look at the
//! queue of events serves all entries. Every request that is read in a turn was sent before the turn
//! began, so that is enough. After its second, an entry whose folder is watched is renewed if the
//! file is the same, and any other is loaded again.
//!
//! A loop has one [`Cache`], which holds the limits and the watches. Each folder that it serves is a
//! [`View`] of that cache.

mod descriptors;
mod entry;
mod flights;
mod flusher;
mod folder;
pub mod key;
mod load;
mod root;
pub mod secrets;
pub mod source;
mod table;
mod validator;
mod view;
mod watch;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use lapio::time;
use tokio::sync::Semaphore;

use self::descriptors::Descriptors;
pub use self::entry::{Content, Entry, Kind, Version};
pub use self::flights::Flights;
use self::flusher::Flusher;
pub use self::root::{Fault, Root};
use self::table::Table;
pub use self::view::{Absence, Annotate, View};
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
    descriptors: Descriptors,
    flusher: Flusher,
    /// The generation of secrets that the entries were checked against.
    secrets: Cell<u64>,
    views: Cell<u64>,
    loads: Semaphore,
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
            descriptors: Descriptors::new(),
            flusher: Flusher::default(),
            secrets: Cell::new(secrets::generation()),
            views: Cell::new(0),
            loads: Semaphore::new(limits::LOADS),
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
    fn now(self: &Rc<Self>) -> Moment {
        let turn = lapio::runtime::turn();
        if self.turn.replace(turn) != turn {
            self.catch_up();
        }
        self.moment.get()
    }

    fn catch_up(self: &Rc<Self>) {
        let generation = secrets::generation();
        if self.secrets.replace(generation) != generation {
            self.table.borrow_mut().retain(|_| false);
        }
        self.give_way();
        self.moment.set(Moment { epoch: self.watcher.catch_up(), time: time::now() });
    }

    fn keep(self: &Rc<Self>, entry: &mut Rc<Entry<T>>) {
        self.table.borrow_mut().offer(entry);
        if entry.holds_descriptor() {
            self.start_sweeping();
        }
    }
}
