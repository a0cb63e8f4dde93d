//! The evidence that an entry of a local file system is still right.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use lapio::fs::{self, File, Metadata};
use lapio::time;
use tokio::sync::Semaphore;

use super::spares::{Spare, Spares};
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
    /// The file, while it is kept open. Only a route can show that the path still leads to it.
    spare: RefCell<Weak<Spare>>,
    /// When the file's bytes were last read.
    read: Cell<SystemTime>,
    /// What the system said just before that. It is asked until it says no, or will not say.
    was_dirty: Cell<Option<bool>>,
    metadata: Metadata,
    /// Held while the file is read again, so that requests which come meanwhile share that read.
    reading: Semaphore,
    /// As the operator and the client named it, so that a change to any part of it is seen.
    pub path: Arc<Path>,
    /// Free of symlinks. It is the same `Arc` if `path` is known to have none.
    pub real: Arc<Path>,
}

/// The copy of a small file, and where the file may be kept open.
#[derive(Clone, Copy)]
pub struct Held<'a> {
    pub bytes: &'a [u8],
    pub spares: &'a Rc<Spares>,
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
            spare: RefCell::default(),
            read: Cell::new(began.clock),
            was_dirty: Cell::new(Some(true)),
            metadata,
            reading: Semaphore::new(1),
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

    /// Whether nothing has changed.
    #[inline]
    pub async fn holds(&self, watcher: &Rc<Watcher>, now: Moment, held: Option<Held<'_>>) -> bool {
        if now.is_before(self.trusted.get()) {
            return true;
        }
        let route = self.route.get();
        let holds = match route {
            Some(route) if now.epoch != self.trusted.get().epoch && !route.is_intact() => false,
            _ if self.is_due(now.time) => Box::pin(self.confirm(now.time, held)).await,
            Some(_) => true,
            None => self.turn.get() == lapio::runtime::turn() || self.stat().await,
        };
        if holds && route.is_some() {
            // With the epoch of before the wait, since events may have been read during it.
            self.trusted.set(Moment { time: self.confirmed.get() + limits::MAX_STALENESS, ..now });
        } else if holds && self.checks.replace(self.checks.get().wrapping_add(1)) == 0 {
            // Not at the load, so that a file which is asked for only once costs no watch.
            return Box::pin(self.watch(watcher)).await;
        }
        holds
    }

    fn is_due(&self, now: Instant) -> bool {
        now >= self.confirmed.get() + limits::MAX_STALENESS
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
            // Its alarms may have rung during the wait, so it has yet to be found intact.
            self.trusted.set(Moment { epoch: u64::MAX, ..self.trusted.get() });
        }
        holds
    }

    /// Checks what no event tells of: a write through a mapping or through Linux AIO. Without a route
    /// it also checks that the file is still where it was allowed to be, which `stat` cannot see.
    async fn confirm(&self, began: Instant, held: Option<Held<'_>>) -> bool {
        let (route, clock) = (self.route.get(), time::system_time());
        let bytes = held.map(|held| held.bytes).filter(|_| {
            let (changed, read) = (self.metadata.changed(), self.read.get());
            route.is_none_or(|route| {
                !(self.was_dirty.get() == Some(false) && route.volume.stamps_clean_pages())
                    && route.volume.may_hide_writes(changed, read, clock)
            })
        });
        let _reading = if bytes.is_some() { Some(self.reading.acquire().await) } else { None };
        // With no route, each turn needs a `stat` of its own.
        if !self.is_due(began) {
            return route.is_some() || self.stat().await;
        }
        let is_in_demand =
            route.is_some() && began < self.confirmed.get() + limits::UNUSED_FILE_SWEEP;
        let spares = held.map(|held| held.spares).filter(|_| is_in_demand);
        let spare = self.spare.borrow().upgrade();
        let holds = match (route, spare) {
            (_, Some(spare)) => {
                spare.file().metadata().await.is_ok_and(|now| now == self.metadata)
                    && self.starts_with(spare.file(), bytes).await
            }
            (Some(_), _) if bytes.is_none() && !spares.is_some_and(|it| it.has_room()) => {
                self.stat().await
            }
            (None, _) if !Arc::ptr_eq(&self.path, &self.real) && !self.stat().await => false,
            _ => Box::pin(self.reopen(bytes, spares)).await,
        };
        if holds {
            self.confirmed.set(began);
            bytes.inspect(|_| self.read.set(clock));
        }
        holds
    }

    async fn reopen(&self, bytes: Option<&[u8]>, spares: Option<&Rc<Spares>>) -> bool {
        let Ok(file) = root::open_exactly(&self.real).await else { return false };
        let holds =
            *file.opened_metadata() == self.metadata && self.starts_with(&file, bytes).await;
        if let Some(spares) = spares.filter(|spares| holds && spares.has_room()) {
            self.spare.replace(spares.keep(file));
        }
        holds
    }

    async fn starts_with(&self, file: &File, bytes: Option<&[u8]>) -> bool {
        let Some(bytes) = bytes else { return true };
        // Before the read, so that a write is either seen by that, or is the first to a clean page.
        let is_dirty = self
            .was_dirty
            .get()
            .and_then(|dirty| if dirty { file.is_dirty() } else { Some(false) });
        let read = || file.read_at(0, bytes.len());
        // There each read is a trip to a thread, which those of one turn can share.
        let is_overlay = self.route.get().is_some_and(|route| route.volume.is_overlay());
        let read = if is_overlay { lapio::defer(read) } else { read() };
        let holds = read.await.is_ok_and(|read| read[..] == *bytes);
        if holds {
            self.was_dirty.set(is_dirty);
        }
        holds
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};
    use lapio::runtime::metrics;

    use super::*;

    #[test]
    fn requests_that_come_together_share_one_reading_of_the_file() {
        lapio::sim::Simulator::new().check(0..10, async || {
            let path: Arc<Path> = Path::new("/page").into();
            fs::write(&path, "content").await.unwrap();
            let moment = || Moment { epoch: 0, time: time::now() };
            let began = Began { turn: 0, moment: moment(), clock: time::system_time() };
            let metadata = fs::metadata(&path).await.unwrap();
            let witness = Witness::new(path.clone(), path, metadata, began);
            let (watcher, spares) = (Watcher::new(), Spares::new());
            let ask = async |bytes: &'static [u8]| {
                time::sleep(limits::MAX_STALENESS).await;
                let (before, held) = (metrics().operations, Held { bytes, spares: &spares });
                let mut all =
                    join_all((0..16).map(|_| witness.holds(&watcher, moment(), Some(held))));
                // The batch keeps the first from finishing before the others have come.
                assert!(lapio::batch(|| (&mut all).now_or_never()).is_none());
                (all.await, metrics().operations - before)
            };
            // An open and a read for the first, and a `stat` for each of the others.
            assert_eq!(ask(b"content").await, (vec![true; 16], 2 + 15));
            assert_eq!(ask(b"another").await.0, [false; 16]);
        });
    }
}
