//! One loop's entries, bounded in memory and in descriptors.
//!
//! The oldest go first, but one that has been used since it was last passed over gets another round,
//! so a hit writes to no list. A full table takes a key only at its second miss in a short while, so
//! a scan of cold files displaces nothing.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Entry;
use crate::counters::{Counters, Metric};
use crate::limits;
use crate::message::SnapshotMemory;

pub struct Table<T> {
    entries: HashTable<Rc<Entry<T>>>,
    hasher: DefaultHashBuilder,
    /// Entries that hold a descriptor are counted apart, so that each limit evicts only its own kind.
    pools: [Pool<T>; 2],
    /// Part of the hash of each key that was lately turned away, in a slot chosen by the rest.
    turned_away: Vec<u32>,
    /// They may take up to half of the memory, and the entries make way.
    pub snapshots: Arc<SnapshotMemory>,
    counters: Arc<Counters>,
}

struct Pool<T> {
    /// Oldest first. It may also hold entries that have left the table.
    queue: VecDeque<Weak<Entry<T>>>,
    count: usize,
    used: usize,
    limit: usize,
    gauge: Metric,
}

const IN_MEMORY: usize = 0;
const OPEN: usize = 1;

/// An entry's pool, and how much of that it takes.
fn share<T>(entry: &Entry<T>) -> (usize, usize) {
    if entry.holds_descriptor() { (OPEN, 1) } else { (IN_MEMORY, entry.cost) }
}

impl<T> Table<T> {
    pub fn new(counters: Arc<Counters>) -> Self {
        let pool = |gauge| Pool { queue: VecDeque::new(), count: 0, used: 0, limit: 0, gauge };
        Table {
            entries: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            pools: [Metric::CacheBytes, Metric::CacheFiles].map(pool),
            turned_away: Vec::new(),
            snapshots: Arc::default(),
            counters,
        }
    }

    pub fn set_limits(&mut self, bytes: usize, files: usize) {
        self.snapshots.set_limit(bytes / 2);
        for (pool, limit) in [(IN_MEMORY, bytes), (OPEN, files)] {
            self.pools[pool].limit = limit;
            self.make_room(pool, 0);
        }
    }

    pub fn open_files(&self) -> usize {
        self.pools[OPEN].count
    }

    /// Whether it would take any small file.
    pub fn has_room(&self) -> bool {
        self.pools[IN_MEMORY].used + 2 * limits::SMALL_FILE_BYTES as usize <= self.limit(IN_MEMORY)
    }

    #[inline]
    pub fn get(&self, view: u64, key: &[u8]) -> Option<Rc<Entry<T>>> {
        let hash = self.hasher.hash_one((view, key));
        let entry = self.entries.find(hash, |entry| entry.view == view && *entry.key == *key)?;
        entry.is_used.set(true);
        Some(entry.clone())
    }

    /// Removes what was known of the entry's key, and keeps the entry if it is worth the room.
    pub fn offer(&mut self, entry: &mut Rc<Entry<T>>) {
        let was_known = self.take(entry.view, &entry.key);
        let (index, size) = share(entry);
        let (used, limit) = (self.pools[index].used, self.limit(index));
        if size > limit || (used + size > limit && !was_known && !self.has_asked_before(entry)) {
            return;
        }
        self.make_room(index, size);
        Rc::get_mut(entry).into_iter().for_each(Entry::shrink);
        let hash = |entry: &Rc<Entry<T>>| self.hasher.hash_one((entry.view, &entry.key[..]));
        self.entries.insert_unique(hash(entry), entry.clone(), hash);
        entry.is_in_table.set(true);
        entry.is_used.set(was_known);
        let pool = &mut self.pools[index];
        if pool.queue.len() > 2 * pool.count {
            pool.queue.retain(|entry| entry.upgrade().is_some_and(|it| it.is_in_table.get()));
        }
        pool.queue.push_back(Rc::downgrade(entry));
        (pool.count, pool.used) = (pool.count + 1, pool.used + size);
        self.counters.add(pool.gauge, size as u64);
    }

    pub fn remove(&mut self, view: u64, key: &[u8]) {
        self.take(view, key);
    }

    pub fn retain(&mut self, keep: impl Fn(&Entry<T>) -> bool) {
        for entry in self.entries.extract_if(|entry| !keep(entry)) {
            release(&mut self.pools, &self.counters, &entry);
        }
    }

    /// As [`retain`](Self::retain), among the entries that hold a descriptor.
    pub fn retain_open(&mut self, keep: impl Fn(&Entry<T>) -> bool) {
        let open = self.pools[OPEN].queue.iter().filter_map(Weak::upgrade);
        let unwanted: Vec<_> = open.filter(|it| it.is_in_table.get() && !keep(it)).collect();
        unwanted.iter().for_each(|entry| self.remove(entry.view, &entry.key));
    }

    fn limit(&self, pool: usize) -> usize {
        let lent = if pool == IN_MEMORY { self.snapshots.used() } else { 0 };
        self.pools[pool].limit.saturating_sub(lent)
    }

    fn take(&mut self, view: u64, key: &[u8]) -> bool {
        let hash = self.hasher.hash_one((view, key));
        let found = self.entries.find_entry(hash, |it| it.view == view && *it.key == *key);
        found.map(|found| release(&mut self.pools, &self.counters, &found.remove().0)).is_ok()
    }

    fn has_asked_before(&mut self, entry: &Entry<T>) -> bool {
        self.turned_away.resize(limits::REMEMBERED_MISSES, 0);
        // With no random seed, so that a simulated run can be replayed.
        let hash = xxh3_64_with_seed(&entry.key, entry.view);
        let slot = &mut self.turned_away[hash as usize % limits::REMEMBERED_MISSES];
        std::mem::replace(slot, (hash >> 32) as u32) == (hash >> 32) as u32
    }

    fn make_room(&mut self, pool: usize, size: usize) {
        let mut spared = 0;
        while self.pools[pool].used + size > self.limit(pool)
            && let Some(oldest) = self.pools[pool].queue.pop_front()
        {
            let Some(entry) = oldest.upgrade().filter(|it| it.is_in_table.get()) else { continue };
            if entry.is_used.replace(false) && spared < limits::SPARED_ENTRIES {
                spared += 1;
                self.pools[pool].queue.push_back(oldest);
            } else {
                self.remove(entry.view, &entry.key);
            }
        }
    }
}

fn release<T>(pools: &mut [Pool<T>; 2], counters: &Counters, entry: &Entry<T>) {
    let (index, size) = share(entry);
    let pool = &mut pools[index];
    (pool.count, pool.used) = (pool.count - 1, pool.used - size);
    counters.subtract(pool.gauge, size as u64);
    entry.is_in_table.set(false);
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use proptest::prelude::*;

    use super::super::{Kind, Moment};
    use super::*;

    fn entry(key: u32) -> Rc<Entry<()>> {
        let now = Moment { epoch: 0, time: Instant::now() };
        Entry::new(0, &key.to_le_bytes(), Kind::Missing, 0, None, now)
    }

    fn table(entries: usize) -> Table<()> {
        let mut table = Table::new(Arc::default());
        table.set_limits(entries * entry(0).cost, 0);
        table
    }

    /// Whether it was a hit.
    fn ask(table: &mut Table<()>, key: u32) -> bool {
        table.get(0, &key.to_le_bytes()).ok_or_else(|| table.offer(&mut entry(key))).is_ok()
    }

    #[test]
    fn a_scan_displaces_nothing_and_a_new_favourite_gets_in() {
        let mut table = table(10);
        assert!(!(0..50_000).any(|key| ask(&mut table, key)));
        assert!((0..10).all(|key| ask(&mut table, key)));
        assert_eq!([0; 3].map(|_| ask(&mut table, 99_999)), [false, false, true]);
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn the_gauge_is_exact_and_within_the_limit(
            steps in prop::collection::vec((0..4, 0..12u32), 0..200),
        ) {
            let mut table = table(4);
            for (step, key) in steps {
                match step {
                    0 => table.remove(0, &key.to_le_bytes()),
                    1 => table.offer(&mut entry(key)),
                    _ => drop(ask(&mut table, key)),
                }
                let held: usize = table.entries.iter().map(|entry| entry.cost).sum();
                prop_assert_eq!(table.counters.get(Metric::CacheBytes), held as u64);
                prop_assert!(table.entries.len() <= 4 && table.pools[IN_MEMORY].queue.len() <= 9);
            }
        }
    }
}
