//! The demultiplexer on Linux's `epoll`.
//!
//! The kernel watches an open file, not a descriptor. Closing a registered descriptor that has a
//! duplicate leaves a *ghost*: it is reported for ever and cannot be named to delete it. The only
//! cure is a new epoll instance.

use super::shared::{Table, completed, timespec, watched};
use super::{Demultiplexer, already_registered};
use crate::reactor::os::Bell;
use crate::reactor::{Event, Interest, Source};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

/// The kernel puts the sources that did not fit first in line for the next wait.
const EVENTS_PER_WAIT: usize = 1024;
/// A source is checked for being a ghost once in this many reports, at one system call each time.
const REPORTS_PER_CHECK: u16 = 1024;
/// No descriptor is -1, so this is no source's data.
const BELL: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Watch {
    token: u64,
    interest: Interest,
    /// Tells this registration from a ghost that had the same descriptor.
    serial: u32,
    reports: u16,
}

impl Watch {
    fn add(&self, epoll: &OwnedFd, fd: RawFd) -> Result<(), Errno> {
        epoll::add(epoll, name(fd), self.data(fd), self.flags())
    }

    fn update(&self, epoll: &OwnedFd, fd: RawFd) -> Result<(), Errno> {
        epoll::modify(epoll, name(fd), self.data(fd), self.flags())
    }

    fn data(&self, fd: RawFd) -> EventData {
        EventData::new_u64(u64::from(self.serial) << 32 | fd as u64)
    }

    fn flags(&self) -> EventFlags {
        match (self.interest.is_read(), self.interest.is_write()) {
            (true, true) => EventFlags::IN | EventFlags::OUT,
            (true, false) => EventFlags::IN,
            (false, true) => EventFlags::OUT,
            // A hang-up cannot be masked, but it can be limited to one report.
            (false, false) => EventFlags::ONESHOT,
        }
    }
}

fn name(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: this file passes descriptors to `epoll_ctl` only.
    unsafe { watched(fd) }
}

pub struct Epoll {
    epoll: OwnedFd,
    bell: Arc<Bell>,
    watches: Table<Watch>,
    serial: u32,
    ready: Vec<epoll::Event>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        let bell = Bell::new()?;
        let ready = Vec::with_capacity(EVENTS_PER_WAIT);
        Ok(Epoll { epoll: instance(&bell)?, bell, watches: Table::new(), serial: 0, ready })
    }

    /// Moves every source that is still open to a new instance, leaving the ghosts behind.
    #[cold]
    fn rebuild(&mut self) -> io::Result<()> {
        let fresh = instance(&self.bell)?;
        for fd in self.watches.descriptors() {
            let slot = self.watches.slot(fd);
            *slot = slot.filter(|watch| watch.update(&self.epoll, fd).is_ok());
            if let Some(watch) = slot {
                watch.add(&fresh, fd)?;
            }
        }
        self.epoll = fresh;
        Ok(())
    }
}

fn instance(bell: &Bell) -> io::Result<OwnedFd> {
    let epoll = epoll::create(CreateFlags::CLOEXEC)?;
    // Every write to an eventfd is an edge, so the bell never has to be read.
    let edges = EventFlags::IN | EventFlags::ET;
    epoll::add(&epoll, name(bell.source().raw()), EventData::new_u64(BELL), edges)?;
    Ok(epoll)
}

impl Demultiplexer for Epoll {
    fn register(&mut self, source: Source<'_>, token: u64, interest: Interest) -> io::Result<()> {
        self.serial = self.serial.wrapping_add(1);
        let watch = Watch { token, interest, serial: self.serial, reports: 0 };
        watch.add(&self.epoll, source.raw()).map_err(|error| match error {
            Errno::EXIST => already_registered(),
            Errno::PERM => io::Error::new(
                io::ErrorKind::Unsupported,
                "epoll cannot wait on a regular file, which is always ready (use lapio::fs)",
            ),
            _ => error.into(),
        })?;
        *self.watches.slot(source.raw()) = Some(watch);
        Ok(())
    }

    fn modify(&mut self, source: Source<'_>, token: u64, interest: Interest) -> io::Result<()> {
        let watch = self.watches.get(source.raw())?;
        let changed = Watch { token, interest, reports: 0, ..*watch };
        if interest != watch.interest {
            changed.update(&self.epoll, source.raw())?;
        }
        *watch = changed;
        Ok(())
    }

    fn deregister(&mut self, source: Source<'_>) -> io::Result<()> {
        self.watches.remove(source.raw())?;
        Ok(epoll::delete(&self.epoll, name(source.raw()))?)
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        events.clear();
        self.ready.clear();
        let timeout = timeout.map(timespec);
        completed(epoll::wait(&self.epoll, spare_capacity(&mut self.ready), timeout.as_ref()))?;

        let mut haunted = false;
        for &epoll::Event { flags, data, .. } in &self.ready {
            if data.u64() == BELL {
                continue;
            }
            let (fd, serial) = (data.u64() as RawFd, (data.u64() >> 32) as u32);
            let Some(watch) = self.watches.slot(fd).as_mut().filter(|w| w.serial == serial) else {
                haunted = true;
                continue;
            };
            watch.reports = (watch.reports + 1) % REPORTS_PER_CHECK;
            haunted |= watch.reports == 0 && watch.update(&self.epoll, fd).is_err();
            events.extend(Event::of_interest(
                watch.token,
                watch.interest,
                flags.contains(EventFlags::IN),
                flags.contains(EventFlags::OUT),
                flags.intersects(EventFlags::HUP | EventFlags::ERR),
            ));
        }
        if haunted { self.rebuild() } else { Ok(()) }
    }

    fn waker(&self) -> Waker {
        Waker::from(self.bell.clone())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }
}
