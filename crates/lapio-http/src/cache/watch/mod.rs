//! Has the kernel say when a file changes, or the way to it, so that nobody need ask.
//!
//! An [`Alarm`] stands for one thing that can happen to one inode, and rings once. Whatever could
//! have cost an event rings them all, so a lost event costs speed and never freshness.

mod route;

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsStr;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use hashbrown::HashMap;
use lapio::runtime::{Backend, backend};
use xxhash_rust::xxh3::xxh3_64;

pub use self::route::Route;
use crate::os::notify::{Notice, Notifier, Volume, WatchId};

#[derive(Default)]
pub struct Watcher {
    notifier: OnceCell<Notifier>,
    /// Goes up whenever an alarm rings.
    epoch: Cell<u64>,
    /// The kernel has one watch for an inode, whatever names it was asked under.
    watches: RefCell<HashMap<WatchId, Weak<Watch>>>,
    /// Those that have not rung.
    alarms: RefCell<HashMap<(WatchId, Topic), Weak<Alarm>>>,
    routes: RefCell<HashMap<Arc<Path>, Weak<Route>>>,
    volumes: RefCell<HashMap<u64, Volume>>,
}

struct Watch {
    id: WatchId,
    watcher: Rc<Watcher>,
}

struct Alarm {
    has_rung: Cell<bool>,
    watch: Rc<Watch>,
    topic: Topic,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Topic {
    /// The inode is written, moved, linked, unlinked, or has its attributes set.
    Itself,
    /// A name in the folder is made or removed.
    AnyName,
    /// The same, for the names with this hash.
    Name(u64),
}

impl Topic {
    /// An event may spell a name otherwise than the path did, where the folder ignores case.
    fn name(name: &[u8]) -> Topic {
        Topic::Name(if name.is_ascii() { xxh3_64(&name.to_ascii_lowercase()) } else { 0 })
    }
}

impl Watcher {
    pub fn new() -> Rc<Self> {
        Rc::default()
    }

    /// Reads the events that have come, and gives the epoch.
    pub fn catch_up(&self) -> u64 {
        if let Some(notifier) = self.notifier.get() {
            notifier.drain(|notice| match notice {
                Notice::Itself(id) => self.ring(id, Topic::Itself),
                Notice::Name(id, name) => {
                    self.ring(id, Topic::AnyName);
                    self.ring(id, Topic::name(name));
                }
                Notice::Unknown => {
                    self.volumes.take();
                    self.alarms.take().values().for_each(|alarm| self.sound(alarm));
                }
            });
        }
        self.epoch.get()
    }

    fn ring(&self, id: WatchId, topic: Topic) {
        let alarm = self.alarms.borrow_mut().remove(&(id, topic));
        alarm.inspect(|alarm| self.sound(alarm));
    }

    fn sound(&self, alarm: &Weak<Alarm>) {
        alarm.upgrade().inspect(|alarm| alarm.has_rung.set(true));
        self.epoch.set(self.epoch.get() + 1);
    }

    /// `None` where the system has none to give.
    fn notifier(&self) -> Option<&Notifier> {
        if self.notifier.get().is_none() && backend() != Backend::Sim {
            let started = Notifier::new().ok()?;
            self.notifier.get_or_init(|| started);
        }
        self.notifier.get()
    }

    /// Watches what is at `real`. That has just been looked at, so finding it needs no disk.
    fn add(self: &Rc<Self>, real: &Path, is_folder: bool) -> Option<Rc<Watch>> {
        let id = self.notifier()?.add(real, is_folder)?;
        let mut watches = self.watches.borrow_mut();
        Some(watches.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Rc::new(Watch { id, watcher: self.clone() });
            watches.insert(id, Rc::downgrade(&watch));
            self.notifier.get().inspect(|notifier| notifier.note_added());
            watch
        }))
    }
}

impl Watch {
    fn alarm(self: &Rc<Self>, topic: Topic) -> Rc<Alarm> {
        let mut alarms = self.watcher.alarms.borrow_mut();
        alarms.get(&(self.id, topic)).and_then(Weak::upgrade).unwrap_or_else(|| {
            let alarm = Rc::new(Alarm { has_rung: Cell::new(false), watch: self.clone(), topic });
            alarms.insert((self.id, topic), Rc::downgrade(&alarm));
            alarm
        })
    }

    fn alarm_for_name(self: &Rc<Self>, name: &OsStr) -> Rc<Alarm> {
        self.alarm(Topic::name(name.as_encoded_bytes()))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watcher.watches.borrow_mut().remove(&self.id);
        self.watcher.notifier.get().inspect(|notifier| notifier.remove(self.id));
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if !self.has_rung.get() {
            self.watch.watcher.alarms.borrow_mut().remove(&(self.watch.id, self.topic));
        }
    }
}
