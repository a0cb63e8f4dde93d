//! One folder's part of a cache: its lookups.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use lapio::task::JoinSet;

use super::flights::Flights;
use super::validator::Validator;
use super::{Cache, Entry, Fault, Kind, Moment, Root, Version, key};
use crate::counters::Metric;
use crate::limits;
use crate::os::{self, OpenFailure};

pub type Found<T> = Result<Rc<Entry<T>>, Fault>;

/// Makes what the cache's user keeps with each file.
pub trait Annotate<T> {
    /// Whether the notes depend on the file's first bytes, which for a large file cost a read.
    fn needs_start(&self, key: &[u8]) -> bool;

    /// The notes, and roughly how much memory they may come to take.
    fn annotate(&self, key: &[u8], version: Version, start: &[u8]) -> (T, usize);
}

/// Dropping it drops its entries, and ends its tasks.
pub struct View<T: 'static>(Rc<Finder<T>>);

/// What a view shares with the tasks that refresh its entries.
pub(super) struct Finder<T> {
    pub id: u64,
    pub cache: Rc<Cache<T>>,
    pub root: Root,
    pub annotator: Box<dyn Annotate<T>>,
    flights: Flights<Found<T>>,
    refreshes: RefCell<JoinSet<()>>,
}

/// The validator of missing keys. Those of one folder have the same, and it is cheaper to ask than
/// they are to look up.
#[derive(Clone)]
pub struct Absence(Rc<Validator>);

impl PartialEq for Absence {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Entry<T> {
    pub fn absence(&self) -> Option<Absence> {
        let validator =
            self.validator.as_ref().filter(|validator| validator.metadata.is_local())?;
        matches!(self.kind, Kind::Missing).then(|| Absence(validator.clone()))
    }
}

impl<T: 'static> View<T> {
    pub fn new(cache: &Rc<Cache<T>>, root: Root, annotator: impl Annotate<T> + 'static) -> Self {
        View(Rc::new(Finder {
            id: cache.views.replace(cache.views.get() + 1),
            cache: cache.clone(),
            root,
            annotator: Box::new(annotator),
            flights: Flights::new(),
            refreshes: RefCell::default(),
        }))
    }

    /// What `key` names, as of this turn or later.
    #[inline]
    pub fn lookup(&self, key: &[u8]) -> impl Future<Output = Found<T>> {
        self.0.find(key, limits::MISSING_DEPTH)
    }

    #[inline]
    pub fn still_holds(&self, absence: &Absence) -> impl Future<Output = bool> {
        absence.0.holds(&self.0.cache, None)
    }

    /// What an error means. One that is the server's own is also reported.
    pub fn report(&self, key: &[u8], error: &io::Error) -> Fault {
        self.0.report(key, error)
    }
}

impl<T: 'static> Drop for View<T> {
    fn drop(&mut self) {
        drop(self.0.refreshes.take());
        self.0.cache.table.borrow_mut().retain(|entry| entry.view != self.0.id);
    }
}

impl<T: 'static> Finder<T> {
    pub async fn find(self: &Rc<Self>, key: &[u8], climb: usize) -> Found<T> {
        let now = self.cache.now();
        let cached = self.cache.table.borrow().get(self.id, key);
        if let Some(entry) = cached
            && (now.is_before(entry.trusted.get()) || self.is_fresh(&entry).await)
        {
            self.cache.counters.add(Metric::CacheHits, 1);
            return Ok(entry);
        }
        match self.known_to_be_missing(key, now) {
            Some(missing) => Ok(missing),
            None => Box::pin(self.fetch(key, climb)).await,
        }
    }

    fn known_to_be_missing(&self, key: &[u8], now: Moment) -> Option<Rc<Entry<T>>> {
        let folder_key = key::parent(key)?;
        let parent = self.cache.table.borrow().get(self.id, folder_key)?;
        let (Kind::Folder(folder), Some(validator)) = (&parent.kind, &parent.validator) else {
            return None;
        };
        let missing = folder.lacks(&key[folder_key.len() + 1..])?;
        (now.is_before(validator.trusted.get()) && self.root.permits(key)).then(|| {
            self.cache.counters.add(Metric::CacheHits, 1);
            missing.clone()
        })
    }

    /// Loads `key`, or shares a load that is under way.
    async fn fetch(self: &Rc<Self>, key: &[u8], climb: usize) -> Found<T> {
        let arrived = lapio::runtime::turn();
        while let Some(flight) = self.flights.get(key) {
            let Some(found) = flight.result().await else { continue };
            let is_fresh = match &found {
                _ if flight.turn >= arrived => true,
                Ok(entry) => self.is_fresh(entry).await,
                Err(_) => false,
            };
            if is_fresh {
                self.cache.counters.add(Metric::CacheHits, 1);
                return found;
            }
        }
        self.cache.counters.add(Metric::CacheMisses, 1);
        self.flights.lead(key, self.load(key, climb)).await
    }

    async fn is_fresh(self: &Rc<Self>, entry: &Rc<Entry<T>>) -> bool {
        let Some(validator) = &entry.validator else { return false };
        if validator.metadata.is_local() {
            let holds = validator.holds(&self.cache, entry.bytes()).await;
            if holds {
                entry.trusted.set(validator.trusted.get());
            }
            return holds;
        }
        let now = self.cache.now();
        let age = now.time.saturating_duration_since(entry.loaded);
        if age < limits::REFRESH_AFTER {
            entry.trusted.set(Moment { time: entry.loaded + limits::REFRESH_AFTER, ..now });
        } else if age < limits::MAX_STALENESS && !entry.is_refreshing.replace(true) {
            self.refresh(entry.key.to_vec());
        }
        age < limits::MAX_STALENESS
    }

    fn refresh(self: &Rc<Self>, key: Vec<u8>) {
        let (finder, mut refreshes) = (self.clone(), self.refreshes.borrow_mut());
        while refreshes.try_join_next().is_some() {}
        refreshes.spawn(async move {
            if finder.flights.get(&key).is_none() {
                drop(finder.flights.lead(&key, finder.load(&key, limits::MISSING_DEPTH)).await);
            }
        });
    }

    pub fn report(&self, key: &[u8], error: &io::Error) -> Fault {
        let fault = Fault::from(error);
        if fault == Fault::Busy {
            self.cache.close_files();
        }
        if matches!(os::open_failure(error), Some(OpenFailure::OutOfDescriptors)) {
            os::note_shortage();
            self.cache.give_way();
        }
        if matches!(fault, Fault::Busy | Fault::Failed) {
            self.cache.warnings.emit(format_args!("cannot read {}: {error}", key.escape_ascii()));
        }
        fault
    }
}
