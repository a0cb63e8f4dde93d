//! Tells whether an entry of a local file system is still right, by the [cache's rule](super).

use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use futures_util::FutureExt;
use lapio::fs::{self, File, Metadata};
use lapio::time;
use tokio::sync::Semaphore;

use super::descriptors::Spare;
use super::watch::{Route, Watcher};
use super::{Cache, Moment, root};
use crate::{limits, os};

/// A path whose metadata changes when an entry goes out of date: the file itself, or the folder in
/// which a missing one would appear. The missing files of a folder share one validator.
pub struct Validator {
    /// Until then it holds with no further check.
    pub trusted: Cell<Moment>,
    /// When its second began.
    pub renewed: Cell<Instant>,
    /// To its folder. Sought at the second use, so that a file which is asked for once costs no watch.
    way: OnceCell<Option<Rc<Route>>>,
    /// To the file itself. Sought when `stats` shows that it pays, or at once if there is no `way`.
    route: OnceCell<Option<Rc<Route>>>,
    /// The `stat`s that a route would have spared.
    stats: Cell<u8>,
    is_seeking: Cell<bool>,
    /// The turn in which the last successful `stat` began.
    turn: Cell<u64>,
    /// Whether the file is known to have had no dirty page when its bytes were last read.
    pub was_clean: Cell<bool>,
    pub flush: Cell<Flush>,
    /// Held during a renewal, so that requests which come meanwhile share it.
    renewing: Semaphore,
    pub spare: RefCell<Option<Spare>>,
    pub metadata: Metadata,
    /// As the operator and the client named it, so that a change to any part of it is seen.
    pub path: Arc<Path>,
    /// Free of symlinks. It is the same `Arc` if `path` is known to have none.
    pub real: Arc<Path>,
}

/// How far the [flusher](super::flusher) has come with a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    NotAsked,
    /// It stays so where the file system cannot do it.
    Asked,
    /// And the bytes were the same after it, so any change to them will move a stamp.
    Done,
}

/// When a look at a file began, by each measure.
#[derive(Clone, Copy)]
pub struct Began {
    pub turn: u64,
    pub moment: Moment,
    pub clock: SystemTime,
}

impl Validator {
    pub fn new(path: Arc<Path>, real: Arc<Path>, metadata: Metadata, began: Began) -> Rc<Self> {
        Rc::new(Validator {
            trusted: Cell::new(began.moment),
            renewed: Cell::new(began.moment.time),
            way: OnceCell::new(),
            route: OnceCell::new(),
            stats: Cell::new(0),
            is_seeking: Cell::new(false),
            turn: Cell::new(began.turn),
            was_clean: Cell::new(false),
            flush: Cell::new(Flush::NotAsked),
            renewing: Semaphore::new(1),
            spare: RefCell::default(),
            metadata,
            path,
            real,
        })
    }

    pub fn is_watched(&self) -> bool {
        matches!(self.route.get(), Some(Some(_)))
    }

    pub fn cost(&self) -> usize {
        size_of::<Self>() + self.path.as_os_str().len() + 2 * self.real.as_os_str().len()
    }

    /// Whether nothing has changed. `bytes` are the file's, if they are held in memory.
    #[inline]
    pub async fn holds<T: 'static>(
        self: &Rc<Self>,
        cache: &Rc<Cache<T>>,
        bytes: Option<&[u8]>,
    ) -> bool {
        // With the epoch of before any wait, since events may be read during one.
        let now = cache.now();
        if now.is_before(self.trusted.get()) {
            return true;
        }
        if self.has_earned_watches() {
            self.seek_watches(&cache.watcher);
        }
        if let (Flush::NotAsked, Some(bytes)) = (self.flush.get(), bytes)
            && let Some(known) = [&self.route, &self.way].iter().find_map(|it| it.get()?.as_ref())
            && self.must_read(known, Some(bytes))
            && !may_be_in_a_write(&self.metadata, time::system_time())
        {
            cache.flusher.add(self, bytes);
        }
        let Some(Some(route)) = self.route.get() else {
            let is_in_time = match self.way.get() {
                Some(Some(way)) if !way.is_intact() => false,
                // The `stat` that it needs in any case renews it.
                Some(Some(way)) if self.is_due(now) && !self.must_read(way, bytes) => {
                    return self.stat().await && {
                        self.renewed.set(now.time);
                        true
                    };
                }
                Some(Some(way)) => self.is_in_time(cache, way, now, bytes).await,
                _ => !self.is_due(now),
            };
            return is_in_time && self.stat_in_this_turn().await;
        };
        let holds = (now.epoch == self.trusted.get().epoch || route.is_intact())
            && self.is_in_time(cache, route, now, bytes).await;
        if holds {
            self.trusted.set(Moment { time: self.renewed.get() + limits::MAX_STALENESS, ..now });
        }
        holds
    }

    fn is_due(&self, now: Moment) -> bool {
        now.time >= self.renewed.get() + limits::MAX_STALENESS
    }

    fn must_read(&self, route: &Route, bytes: Option<&[u8]>) -> bool {
        bytes.is_some()
            && self.flush.get() != Flush::Done
            && route.volume.may_hide_writes(self.was_clean.get())
    }

    /// Whether it is within its second, if need be a new one.
    async fn is_in_time<T: 'static>(
        self: &Rc<Self>,
        cache: &Rc<Cache<T>>,
        route: &Route,
        now: Moment,
        bytes: Option<&[u8]>,
    ) -> bool {
        !self.is_due(now) || Box::pin(self.renew(cache, route, now, bytes)).await
    }

    async fn stat_in_this_turn(&self) -> bool {
        self.turn.get() == lapio::runtime::turn() || {
            self.stats.update(|count| count.saturating_add(1));
            self.stat().await
        }
    }

    async fn stat(&self) -> bool {
        let turn = lapio::runtime::turn();
        let holds = fs::metadata(&self.path).await.is_ok_and(|now| now == self.metadata);
        if holds {
            self.turn.set(turn);
        }
        holds
    }

    fn has_earned_watches(&self) -> bool {
        let waits_for_demand = matches!(self.way.get(), Some(Some(_)))
            && self.stats.get() < limits::STATS_BEFORE_WATCH;
        self.route.get().is_none() && !waits_for_demand
    }

    /// That may take several trips to the pool, for which no request waits.
    fn seek_watches(self: &Rc<Self>, watcher: &Rc<Watcher>) {
        if self.is_seeking.replace(true) {
            return;
        }
        let (this, watcher) = (self.clone(), watcher.clone());
        let mut seeking = Box::pin(async move {
            if this.way.get().is_none() {
                let way = watcher.way_to(&this.path, &this.real, &this.metadata).await;
                this.way.get_or_init(|| way);
            }
            if this.has_earned_watches() {
                Box::pin(this.watch(&watcher)).await;
            }
            this.is_seeking.set(false);
        });
        if (&mut seeking).now_or_never().is_none() {
            lapio::spawn(seeking);
        }
    }

    /// Seeks a route, unless the file has changed.
    async fn watch(&self, watcher: &Rc<Watcher>) {
        // This also brings the path into memory, so that setting a watch waits for no disk.
        if self.stat_in_this_turn().await {
            let route = watcher.watch(&self.path, &self.real, &self.metadata).await;
            // What happened before the watch began has raised no event.
            if route.is_none() || self.stat().await {
                self.route.get_or_init(|| route);
            }
        }
    }

    /// Looks for what raises no event: a write through a mapping or through Linux AIO.
    async fn renew<T: 'static>(
        self: &Rc<Self>,
        cache: &Rc<Cache<T>>,
        route: &Route,
        now: Moment,
        bytes: Option<&[u8]>,
    ) -> bool {
        let _renewing = self.renewing.acquire().await;
        if !self.is_due(now) {
            return true;
        }
        let (turn, clock) = (lapio::runtime::turn(), time::system_time());
        let is_in_demand =
            self.is_watched() && now.time < self.renewed.get() + limits::UNUSED_FILE_SWEEP;
        let keeps_open = bytes.is_some() && is_in_demand && cache.descriptors.has_spare();
        let bytes = bytes.filter(|_| self.must_read(route, bytes));
        let spare = self.spare.borrow().as_ref().map(|spare| spare.file.clone());
        let holds = match spare {
            Some(file) => {
                file.metadata().await.is_ok_and(|now| now == self.metadata)
                    && self.has_bytes(&file, bytes, clock).await
            }
            None if bytes.is_none() && !keeps_open => self.stat().await,
            None => {
                let Ok(file) = root::open_exactly(&self.real).await else { return false };
                let holds = *file.opened_metadata() == self.metadata
                    && self.has_bytes(&file, bytes, clock).await;
                if holds && keeps_open {
                    cache.keep_spare(self, file);
                }
                holds
            }
        };
        if holds {
            self.renewed.set(now.time);
            self.turn.set(turn);
        }
        holds
    }

    async fn has_bytes(&self, file: &File, bytes: Option<&[u8]>, clock: SystemTime) -> bool {
        let Some(bytes) = bytes else { return true };
        // The flusher has settled those of which the system would tell.
        let is_clean = is_clean(file, clock, false);
        let is_same = file.read_at(0, bytes.len()).await.is_ok_and(|read| read[..] == *bytes);
        if is_same {
            self.was_clean.set(is_clean);
        }
        is_same
    }
}

/// Whether a file is known to have no dirty page, by its age or else by the system's word. It counts
/// only for a read that comes after.
pub fn is_clean(file: &File, clock: SystemTime, may_ask: bool) -> bool {
    let opened = file.opened_metadata();
    os::is_written_back(opened.changed(), clock)
        || (may_ask && opened.is_local() && !may_be_in_a_write(opened, clock) && os::is_clean(file))
}

/// A write moves the stamp first, so its page may have yet to become dirty.
fn may_be_in_a_write(file: &Metadata, clock: SystemTime) -> bool {
    clock < file.changed() + limits::LONGEST_WRITE
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures_util::future::join_all;
    use lapio::runtime::metrics;

    use super::*;

    #[test]
    fn requests_that_come_together_share_one_reading_of_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path: Arc<Path> = folder.path().canonicalize().unwrap().join("page").into();
        lapio::run(async {
            fs::write(&path, "content").await.unwrap();
            let cache = Cache::<()>::new(Arc::default());
            let began = Began { turn: 0, moment: cache.now(), clock: time::system_time() };
            let metadata = fs::metadata(&path).await.unwrap();
            let validator = Validator::new(path.clone(), path, metadata, began);
            // Only a file that is in demand gets a watch.
            for stats in 0..=limits::STATS_BEFORE_WATCH {
                lapio::task::yield_now().await;
                assert!(validator.holds(&cache, None).await);
                while validator.is_seeking.get() {
                    lapio::task::yield_now().await;
                }
                assert_eq!(validator.is_watched(), stats == limits::STATS_BEFORE_WATCH);
            }
            let ask = async |bytes: &'static [u8]| {
                validator.renewed.set(cache.now().time - limits::MAX_STALENESS);
                validator.trusted.set(began.moment);
                let before = metrics().operations;
                // Held, so that all have come before the first can finish.
                let mut held = validator.renewing.try_acquire().ok();
                let all = join_all((0..16).map(|_| validator.holds(&cache, Some(bytes))));
                let (all, ()) = futures_util::future::join(all, async { held = None }).await;
                (all, metrics().operations - before)
            };
            // An open and a read.
            assert_eq!(ask(b"content").await, (vec![true; 16], 2));
            assert_eq!(ask(b"another").await.0, [false; 16]);
        });
    }
}
