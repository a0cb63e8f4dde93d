//! The demultiplexer on `kqueue`, for macOS and FreeBSD.
//!
//! The kernel keeps one filter for reading and one for writing, and drops both when their
//! descriptor is closed. Every source has a read filter, if only a disabled one, so that the kernel
//! can be asked whether it still knows the descriptor.

use super::shared::{Table, completed, timespec, watched};
use super::{Demultiplexer, already_registered};
use crate::reactor::os::Bell;
use crate::reactor::{Event, Interest, Source};
use rustix::buffer::spare_capacity;
use rustix::event::kqueue::{self, EventFilter, EventFlags};
use rustix::fs::FileType;
use rustix::io::FdFlags;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{io, ptr};

/// The kernel puts the filters that did not fit first in line for the next wait.
const EVENTS_PER_WAIT: usize = 1024;

struct Watch {
    token: u64,
    interest: Interest,
    /// What its two filters have said in this wait, until that is made into one event.
    readable: bool,
    writable: bool,
    closed: bool,
}

impl Watch {
    fn new(token: u64, interest: Interest) -> Watch {
        Watch { token, interest, readable: false, writable: false, closed: false }
    }
}

pub struct Kqueue {
    queue: OwnedFd,
    bell: Arc<Bell>,
    watches: Table<Watch>,
    ready: Vec<kqueue::Event>,
}

impl Kqueue {
    pub fn new() -> io::Result<Self> {
        let (queue, ready) = (kqueue::kqueue()?, Vec::with_capacity(EVENTS_PER_WAIT));
        rustix::io::fcntl_setfd(&queue, FdFlags::CLOEXEC)?;
        let this = Kqueue { queue, bell: Bell::new()?, watches: Table::new(), ready };
        this.change(EventFilter::Read(this.bell.source().raw()), EventFlags::ADD)?;
        Ok(this)
    }

    /// With no room for events, the call does not wait, and returns the change's own error.
    fn change(&self, filter: EventFilter, flags: EventFlags) -> io::Result<()> {
        let change = [kqueue::Event::new(filter, flags, ptr::null_mut())];
        let no_events: &mut [kqueue::Event] = &mut [];
        // SAFETY: a filter only watches its descriptor, and the kernel drops it if that is closed.
        // A change that a signal interrupts has been made all the same.
        completed(unsafe { kqueue::kevent_timespec(&self.queue, &change, no_events, None) })
            .map(drop)
    }

    fn set(&mut self, fd: RawFd, token: u64, interest: Interest) -> io::Result<()> {
        let before = self.watches.get(fd)?.interest;
        // This one can be refused, so it goes first.
        if interest.is_write() != before.is_write() {
            let flags = if interest.is_write() { EventFlags::ADD } else { EventFlags::DELETE };
            self.change(EventFilter::Write(fd), flags)?;
        }
        if interest.is_read() != before.is_read() {
            self.change(EventFilter::Read(fd), reading(interest))?;
        }
        *self.watches.get(fd)? = Watch::new(token, interest);
        Ok(())
    }
}

fn reading(interest: Interest) -> EventFlags {
    if interest.is_read() { EventFlags::ENABLE } else { EventFlags::DISABLE }
}

fn descriptor(event: &kqueue::Event) -> RawFd {
    match event.filter() {
        EventFilter::Read(fd) | EventFilter::Write(fd) => fd,
        _ => unreachable!("no other filter is added"),
    }
}

impl Demultiplexer for Kqueue {
    fn register(&mut self, source: Source<'_>, token: u64, interest: Interest) -> io::Result<()> {
        let fd = source.raw();
        // An entry that the kernel does not know was left by a source closed while registered.
        if let Ok(&mut Watch { interest, .. }) = self.watches.get(fd)
            && self.change(EventFilter::Read(fd), reading(interest)).is_ok()
        {
            return Err(already_registered());
        }
        // SAFETY: `fstat` changes nothing.
        if FileType::from_raw_mode(rustix::fs::fstat(unsafe { watched(fd) })?.st_mode).is_file() {
            let message = "kqueue cannot wait on a regular file (use lapio::fs)";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        self.change(EventFilter::Read(fd), EventFlags::ADD | reading(interest))?;
        let so_far = if interest.is_read() { Interest::READ } else { Interest::NONE };
        *self.watches.slot(fd) = Some(Watch::new(token, so_far));
        self.set(fd, token, interest).inspect_err(|_| drop(self.deregister(source)))
    }

    fn modify(&mut self, source: Source<'_>, token: u64, interest: Interest) -> io::Result<()> {
        self.set(source.raw(), token, interest)
    }

    fn deregister(&mut self, source: Source<'_>) -> io::Result<()> {
        if self.watches.remove(source.raw())?.interest.is_write() {
            self.change(EventFilter::Write(source.raw()), EventFlags::DELETE)?;
        }
        self.change(EventFilter::Read(source.raw()), EventFlags::DELETE)
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        events.clear();
        self.ready.clear();
        let (room, timeout) = (spare_capacity(&mut self.ready), timeout.map(timespec));
        // SAFETY: no change is made, so no descriptor is named.
        completed(unsafe { kqueue::kevent_timespec(&self.queue, &[], room, timeout.as_ref()) })?;

        for event in &self.ready {
            match (self.watches.slot(descriptor(event)), event.filter()) {
                (Some(watch), EventFilter::Read(_)) => watch.readable = true,
                (Some(watch), _) => {
                    watch.writable = true;
                    watch.closed = event.flags().contains(EventFlags::EOF);
                }
                (None, _) => self.bell.silence(),
            }
        }
        for event in &self.ready {
            let Some(watch) = self.watches.slot(descriptor(event)) else { continue };
            let Watch { token, interest, readable, writable, closed } = *watch;
            *watch = Watch::new(token, interest);
            events.extend(Event::of_interest(token, interest, readable, writable, closed));
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Waker::from(self.bell.clone())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.queue.as_fd())
    }
}
