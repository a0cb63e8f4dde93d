//! The evidence that an entry of a local file system is still right.

use std::cell::{Cell, OnceCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use lapio::fs::{self, Metadata};
use lapio::time;

use super::watch::{Route, Watcher};
use super::{Moment, root};
use crate::limits;

/// A path whose metadata changes when an entry goes out of date: the file itself, or the folder in
/// which a missing one would appear. The missing files of a folder share one witness.
pub struct Witness {
    /// Until then it holds with no further check.
    trusted: Cell<Moment>,
    /// The turn in which the last successful `stat` began.
    turn: Cell<u64>,
    /// When the last check began of what raises no event.
    confirmed: Cell<Instant>,
    /// Once there is one, it stands in for the `stat` of each turn.
    route: OnceCell<Rc<Route>>,
    /// Counts the checks made without a route. One is sought whenever it is zero.
    checks: Cell<u8>,
    /// When the file's bytes were last read.
    read: Cell<SystemTime>,
    metadata: Metadata,
    /// As the operator and the client named it, so that a change to any part of it is seen.
    pub path: Arc<Path>,
    /// Free of symlinks. It is the same `Arc` if `path` is known to have none.
    pub real: Arc<Path>,
}

/// When a look at a file began, by each measure.
#[derive(Clone, Copy)]
pub struct Began {
    pub turn: u64,
    pub moment: Moment,
    pub clock: SystemTime,
}

impl Witness {
    pub fn new(path: Arc<Path>, real: Arc<Path>, metadata: Metadata, began: Began) -> Rc<Self> {
        Rc::new(Witness {
            trusted: Cell::new(began.moment),
            turn: Cell::new(began.turn),
            confirmed: Cell::new(began.moment.time),
            route: OnceCell::new(),
            checks: Cell::new(0),
            read: Cell::new(began.clock),
            metadata,
            path,
            real,
        })
    }

    pub fn is_local(&self) -> bool {
        self.metadata.is_local()
    }

    pub fn is_watched(&self) -> bool {
        self.route.get().is_some()
    }

    pub fn trusted(&self) -> Moment {
        self.trusted.get()
    }

    pub fn confirmed(&self) -> Instant {
        self.confirmed.get()
    }

    pub fn cost(&self) -> usize {
        size_of::<Self>() + self.path.as_os_str().len() + 2 * self.real.as_os_str().len()
    }

    /// Whether nothing has changed. `held` is the copy of the file, if there is one.
    #[inline]
    pub async fn holds(&self, watcher: &Rc<Watcher>, now: Moment, held: Option<&[u8]>) -> bool {
        if now.is_before(self.trusted.get()) {
            return true;
        }
        let is_due = now.time >= self.confirmed.get() + limits::MAX_STALENESS;
        let holds = match self.route.get() {
            Some(route) if !route.is_intact() => false,
            _ if is_due => Box::pin(self.confirm(now.time, held)).await,
            Some(_) => true,
            None => self.turn.get() == lapio::runtime::turn() || self.stat().await,
        };
        if holds && self.is_watched() {
            // With the epoch of before the wait, since events may have been read during it.
            self.trusted.set(Moment { time: self.confirmed.get() + limits::MAX_STALENESS, ..now });
        } else if holds && self.checks.replace(self.checks.get().wrapping_add(1)) == 0 {
            // Not at the load, so that a file which is asked for only once costs no watch.
            return Box::pin(self.watch(watcher)).await;
        }
        holds
    }

    async fn stat(&self) -> bool {
        let turn = lapio::runtime::turn();
        let current = fs::revalidate(&self.path, &self.metadata).await;
        let holds = current.is_ok_and(|current| current == self.metadata);
        if holds {
            self.turn.set(turn);
        }
        holds
    }

    /// Says whether the witness still holds, with a route or without.
    async fn watch(&self, watcher: &Rc<Watcher>) -> bool {
        let Some(route) = watcher.watch(&self.path, &self.real, &self.metadata).await else {
            return true;
        };
        // What happened before the watch began has raised no event.
        let holds = self.stat().await;
        if holds {
            self.route.get_or_init(|| route);
        }
        holds
    }

    /// Checks what no event tells of: a write through a mapping or through Linux AIO. Without a route
    /// it also checks that the file is still where it was allowed to be, which `stat` cannot see.
    async fn confirm(&self, began: Instant, held: Option<&[u8]>) -> bool {
        let (route, clock) = (self.route.get(), time::system_time());
        let held = held.filter(|_| {
            let (changed, read) = (self.metadata.changed(), self.read.get());
            route.is_none_or(|route| route.volume.may_hide_writes(changed, read, clock))
        });
        let holds = match (route, held) {
            (Some(_), None) => self.stat().await,
            (None, _) if !Arc::ptr_eq(&self.path, &self.real) && !self.stat().await => false,
            _ => self.reopen(held).await,
        };
        if holds {
            self.confirmed.set(began);
            held.inspect(|_| self.read.set(clock));
        }
        holds
    }

    async fn reopen(&self, held: Option<&[u8]>) -> bool {
        let Ok(file) = root::open_exactly(&self.real).await else { return false };
        match held {
            _ if *file.opened_metadata() != self.metadata => false,
            Some(held) => file.read_at(0, held.len()).await.is_ok_and(|read| read[..] == *held),
            None => true,
        }
    }
}
