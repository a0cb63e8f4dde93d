//! One loop's entries, bounded in memory and in descriptors. The oldest go first, but one that
//! has been used since it was last passed over gets another round. A hit thus writes to no list.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use hashlink::LinkedHashMap;

use super::Entry;
use crate::counters::{Counters, Metric};
use crate::limits::{self, Limits};

type Entries = LinkedHashMap<Box<[u8]>, Rc<Entry>>;

pub struct Cache {
    /// Entries that hold a descriptor are kept apart, so that each limit evicts only its own kind.
    in_memory: RefCell<Entries>,
    open: RefCell<Entries>,
    bytes: Cell<usize>,
    max_bytes: usize,
    max_open: usize,
    sweeping: Cell<bool>,
    counters: Arc<Counters>,
}

impl Cache {
    pub fn new(limits: &Limits, counters: Arc<Counters>) -> Rc<Self> {
        Rc::new(Cache {
            in_memory: RefCell::default(),
            open: RefCell::default(),
            bytes: Cell::new(0),
            max_bytes: limits.cache_bytes,
            max_open: limits.cache_files,
            sweeping: Cell::new(false),
            counters,
        })
    }

    pub fn get(&self, key: &[u8]) -> Option<Rc<Entry>> {
        let find = |entries: &RefCell<Entries>| entries.borrow().get(key).cloned();
        find(&self.in_memory).or_else(|| find(&self.open)).inspect(|entry| entry.used.set(true))
    }

    /// Replaces or removes what is known about `key`.
    pub fn set(self: &Rc<Self>, key: &[u8], entry: Option<&Rc<Entry>>) {
        let (mut in_memory, mut open) = (self.in_memory.borrow_mut(), self.open.borrow_mut());
        let mut bytes =
            self.bytes.get() - in_memory.remove(key).map_or(0, |old| old.cost(key.len()));
        open.remove(key);
        match entry {
            Some(entry) if entry.holds_descriptor() => drop(open.insert(key.into(), entry.clone())),
            Some(entry) => {
                bytes += entry.cost(key.len());
                in_memory.insert(key.into(), entry.clone());
            }
            None => {}
        }
        while bytes > self.max_bytes
            && let Some((key, oldest)) = evict(&mut in_memory)
        {
            bytes -= oldest.cost(key.len());
        }
        if open.len() > self.max_open {
            evict(&mut open);
        }
        self.bytes.set(bytes);
        self.counters.set(Metric::CacheBytes, bytes as u64);
        self.counters.set(Metric::CacheFiles, open.len() as u64);
        if !open.is_empty() && !self.sweeping.replace(true) {
            lapio::spawn(self.clone().sweep());
        }
    }

    pub fn close_files(&self) {
        self.keep_open(|_| false);
    }

    /// Runs only while files are open, so that an idle server sets no timer.
    async fn sweep(self: Rc<Self>) {
        while !self.open.borrow().is_empty() {
            let began = lapio::time::now();
            lapio::time::sleep(limits::UNUSED_FILE_SWEEP).await;
            // An entry in use is confirmed every second.
            self.keep_open(|entry| entry.confirmed.get() >= began);
        }
        self.sweeping.set(false);
    }

    fn keep_open(&self, keep: impl Fn(&Entry) -> bool) {
        let mut open = self.open.borrow_mut();
        open.retain_with_order(|_, entry| keep(entry));
        self.counters.set(Metric::CacheFiles, open.len() as u64);
    }
}

fn evict(entries: &mut Entries) -> Option<(Box<[u8]>, Rc<Entry>)> {
    for _ in 0..limits::SPARED_ENTRIES {
        let (key, oldest) = entries.pop_front()?;
        if !oldest.used.replace(false) {
            return Some((key, oldest));
        }
        entries.insert(key, oldest);
    }
    entries.pop_front()
}
