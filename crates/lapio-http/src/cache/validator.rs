//! Tells whether an entry of a local file system is still right, by the [cache's rule](super).

use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use lapio::fs::{self, File, Metadata};
use lapio::time;
use tokio::sync::Semaphore;

use super::descriptors::Spare;
use super::watch::{Route, Watcher};
use super::{Cache, Moment, root};
use crate::limits;

/// A path whose metadata changes when an entry goes out of date: the file itself, or the folder in
/// which a missing one would appear. The missing files of a folder share one validator.
pub struct Validator {
    /// Until then it holds with no further check.
    pub trusted: Cell<Moment>,
    /// When its second began.
    pub renewed: Cell<Instant>,
    /// Sought at the second use, so that a file which is asked for once costs no watch.
    route: OnceCell<Option<Rc<Route>>>,
    /// The turn in which the last successful `stat` began.
    turn: Cell<u64>,
    /// When the file's bytes were last read.
    read: Cell<SystemTime>,
    /// Held during a renewal, so that requests which come meanwhile share it.
    renewing: Semaphore,
    pub spare: RefCell<Option<Spare>>,
    pub metadata: Metadata,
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

impl Validator {
    pub fn new(path: Arc<Path>, real: Arc<Path>, metadata: Metadata, began: Began) -> Rc<Self> {
        Rc::new(Validator {
            trusted: Cell::new(began.moment),
            renewed: Cell::new(began.moment.time),
            route: OnceCell::new(),
            turn: Cell::new(began.turn),
            read: Cell::new(began.clock),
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
        if self.route.get().is_none() && !Box::pin(self.watch(&cache.watcher)).await {
            return false;
        }
        let Some(Some(route)) = self.route.get() else {
            return !self.is_due(now) && self.stat_in_this_turn().await;
        };
        let holds = (now.epoch == self.trusted.get().epoch || route.is_intact())
            && (!self.is_due(now) || Box::pin(self.renew(cache, route, now, bytes)).await);
        if holds {
            self.trusted.set(Moment { time: self.renewed.get() + limits::MAX_STALENESS, ..now });
        }
        holds
    }

    fn is_due(&self, now: Moment) -> bool {
        now.time >= self.renewed.get() + limits::MAX_STALENESS
    }

    async fn stat_in_this_turn(&self) -> bool {
        self.turn.get() == lapio::runtime::turn() || self.stat().await
    }

    async fn stat(&self) -> bool {
        let turn = lapio::runtime::turn();
        let holds = fs::metadata(&self.path).await.is_ok_and(|now| now == self.metadata);
        if holds {
            self.turn.set(turn);
        }
        holds
    }

    /// Seeks a route, and says whether nothing has changed, with one or without.
    async fn watch(&self, watcher: &Rc<Watcher>) -> bool {
        // This also brings the path into memory, so that setting a watch waits for no disk.
        if !self.stat_in_this_turn().await {
            return false;
        }
        let route = watcher.watch(&self.path, &self.real, &self.metadata).await;
        // What happened before the watch began has raised no event.
        let holds = route.is_none() || self.stat().await;
        if holds {
            self.route.get_or_init(|| route);
        }
        holds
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
        let (changed, clock) = (self.metadata.changed(), time::system_time());
        let is_in_demand = now.time < self.renewed.get() + limits::UNUSED_FILE_SWEEP;
        let keeps_open = bytes.is_some() && is_in_demand && cache.descriptors.has_spare();
        let bytes = bytes.filter(|_| route.volume.may_hide_writes(changed, self.read.get(), clock));
        let spare = self.spare.borrow().as_ref().map(|spare| spare.file.clone());
        let holds = match spare {
            Some(file) => {
                file.metadata().await.is_ok_and(|now| now == self.metadata)
                    && has_bytes(&file, bytes).await
            }
            None if bytes.is_none() && !keeps_open => self.stat().await,
            None => {
                let Ok(file) = root::open_exactly(&self.real).await else { return false };
                let holds =
                    *file.opened_metadata() == self.metadata && has_bytes(&file, bytes).await;
                if holds && keeps_open {
                    cache.keep_spare(self, file);
                }
                holds
            }
        };
        if holds {
            self.renewed.set(now.time);
            bytes.inspect(|_| self.read.set(clock));
        }
        holds
    }
}

async fn has_bytes(file: &File, bytes: Option<&[u8]>) -> bool {
    let Some(bytes) = bytes else { return true };
    file.read_at(0, bytes.len()).await.is_ok_and(|read| read[..] == *bytes)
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
            assert!(validator.holds(&cache, None).await && validator.is_watched());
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
