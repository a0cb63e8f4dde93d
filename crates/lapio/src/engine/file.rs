//! Open files: a sync or a close waits for the changes called before it, and failures stick.

use super::barriers::{Barriers, Epoch};
use super::endpoint::closed;
use super::waiter::Waiter;
use super::{Begun, Engine, Purpose, Ticket, duplicate, limits};
use lapio_driver::proactor::{Handle, Outcome, Request};
use lapio_driver::slots::Key;
use std::io;

pub(super) struct FileState {
    /// `None` once `close` has been called.
    handle: Option<Handle>,
    users: usize,
    /// The first failure that lost data.
    pub error: Option<io::Error>,
    pub unwritten: usize,
    barriers: Barriers<Barrier>,
    pub appends: Option<Box<super::append::Appends>>,
}

struct Barrier {
    /// `None` once it has started.
    request: Option<Request>,
    waiter: Key,
    sticks: bool,
}

/// A write, or the like, that has not finished.
#[derive(Clone, Copy)]
pub(super) struct Change {
    file: Key,
    epoch: Epoch,
    pub bytes: u32,
}

/// A change that is one operation's alone.
#[derive(Clone, Copy)]
pub(crate) struct OwnChange {
    change: Change,
    waiter: Key,
    sticks: bool,
}

/// Whether its failure loses data, and so fails later syncs.
fn sticks(request: &Request) -> bool {
    !matches!(
        request,
        Request::Allocate { .. } | Request::SetAttribute { .. } | Request::TryLock { .. }
    )
}

impl Engine {
    /// Takes over `handle`, with one user.
    pub fn add_file(&mut self, handle: Handle) -> Key {
        self.files.insert(FileState {
            handle: Some(handle),
            users: 1,
            error: None,
            unwritten: 0,
            barriers: Barriers::new(),
            appends: None,
        })
    }

    pub fn add_file_user(&mut self, key: Key) {
        self.files[key].users += 1;
    }

    pub fn remove_file_user(&mut self, key: Key) {
        self.files[key].users -= 1;
        self.remove_file_if_unused(key);
    }

    fn remove_file_if_unused(&mut self, key: Key) {
        let file = &self.files[key];
        if file.barriers.is_idle() {
            assert!(file.unwritten == 0 && file.appends.is_none(), "a write was lost track of");
            if file.users == 0 {
                self.files.remove(key);
            }
        }
    }

    #[inline]
    pub fn file_handle(&self, key: Key) -> io::Result<Handle> {
        self.files[key].handle.clone().ok_or_else(closed)
    }

    /// Starts a change of `bytes` bytes. If `request` refuses, that is a failed change too.
    pub fn change_file(
        &mut self,
        key: Key,
        bytes: usize,
        request: impl FnOnce(Handle) -> io::Result<Request>,
    ) -> Begun {
        let request = match self.admit_change(key, bytes, |file| request(file.clone())) {
            Ok(request) => request,
            Err(error) => return Begun::failed(error),
        };
        let (change, waiter) =
            (self.begin_change(key, bytes), self.waiters.insert(Waiter::PATIENT));
        let purpose = Purpose::Change(OwnChange { change, waiter, sticks: sticks(&request) });
        self.queued.push_back((request, purpose));
        self.start_queued();
        Begun::Pending(Ticket::Work(waiter))
    }

    /// Checks the limits, and then asks `check`. A refusal sticks, unless the file is closed.
    #[inline]
    pub(super) fn admit_change<T>(
        &mut self,
        key: Key,
        bytes: usize,
        check: impl FnOnce(&Handle) -> io::Result<T>,
    ) -> io::Result<T> {
        let (is_full, file) = (self.is_full(), &mut self.files[key]);
        let (handle, unwritten) = (file.handle.as_ref().ok_or_else(closed)?, file.unwritten);
        let admitted = if is_full {
            Err(limits::too_many_operations())
        } else if unwritten > 0 && unwritten + bytes > limits::UNWRITTEN_BYTES {
            let message = format!("{unwritten} bytes are waiting for the disk: await some writes");
            Err(io::Error::new(io::ErrorKind::QuotaExceeded, message))
        } else {
            check(handle)
        };
        admitted.inspect_err(|error| _ = file.error.get_or_insert_with(|| duplicate(error)))
    }

    pub(super) fn begin_change(&mut self, key: Key, bytes: usize) -> Change {
        let (file, bytes) = (&mut self.files[key], u32::try_from(bytes).unwrap_or(u32::MAX));
        file.unwritten += bytes as usize;
        self.owed += 1;
        Change { file: key, epoch: file.barriers.begin_change(), bytes }
    }

    pub(super) fn end_change(&mut self, change: Change) {
        let file = &mut self.files[change.file];
        file.unwritten -= change.bytes as usize;
        file.barriers.end_change(change.epoch);
        self.owed -= 1;
        self.queue_barriers(change.file);
        self.remove_file_if_unused(change.file);
    }

    pub(super) fn on_changed(&mut self, own: OwnChange, result: io::Result<Outcome>) {
        if let (Err(error), true) = (&result, own.sticks) {
            self.note_loss(own.change.file, error, &[own.waiter]);
        }
        self.resolve(own.waiter, result);
        self.end_change(own.change);
    }

    /// Makes `error` stick, and logs it unless each of `waiters` is there to hear of it.
    #[cold]
    pub(super) fn note_loss(&mut self, key: Key, error: &io::Error, waiters: &[Key]) {
        if waiters.iter().any(|&waiter| self.waiters.get(waiter).is_none()) {
            self.warnings.push(format!("a change to a file failed, with nobody waiting: {error}"));
        }
        self.files[key].error.get_or_insert_with(|| duplicate(error));
    }

    pub fn sync_file(&mut self, key: Key, data_only: bool) -> Begun {
        self.after_changes(key, |file| Request::Sync { file, data_only })
    }

    /// Starts `request` once the changes called before it are done. It fails if one of them did.
    pub fn after_changes(&mut self, key: Key, request: impl FnOnce(Handle) -> Request) -> Begun {
        match self.file_handle(key) {
            _ if self.is_full() || self.files[key].barriers.len() >= limits::OPERATIONS => {
                Begun::failed(limits::too_many_operations())
            }
            Ok(file) => self.add_barrier(key, request(file)),
            Err(error) => Begun::failed(error),
        }
    }

    /// Closes the file for all its handles.
    pub fn close_file(&mut self, key: Key) -> Begun {
        let file = self.files[key].handle.take();
        self.add_barrier(key, Request::Close { file })
    }

    /// As `close_file`, but the descriptor is handed over.
    pub fn give_up_file(&mut self, key: Key) -> Begun {
        match self.files[key].handle.take() {
            None => Begun::failed(closed()),
            file => self.add_barrier(key, Request::IntoStd { file }),
        }
    }

    fn add_barrier(&mut self, key: Key, request: Request) -> Begun {
        let waiter = self.waiters.insert(Waiter::PATIENT);
        let (is_sync, sticks) = (matches!(request, Request::Sync { .. }), sticks(&request));
        self.files[key].barriers.push(Barrier { request: Some(request), waiter, sticks }, is_sync);
        self.owed += 1;
        self.queue_barriers(key);
        self.start_queued();
        Begun::Pending(Ticket::Work(waiter))
    }

    /// Queues one request for the barriers that can start.
    fn queue_barriers(&mut self, key: Key) {
        let file = &mut self.files[key];
        let Some(group) = file.barriers.start(file.unwritten <= limits::GATHERED_WRITES) else {
            return;
        };
        let requests = group.map(|barrier| barrier.request.take().expect("it starts once"));
        // A full sync does for all of a group.
        let request = requests.reduce(|chosen, next| match chosen {
            Request::Sync { data_only: true, .. } => next,
            _ => chosen,
        });
        self.queued.push_back((request.expect("a group has a member"), Purpose::Barriers(key)));
    }

    pub(super) fn on_barriers_answered(&mut self, key: Key, result: io::Result<Outcome>) {
        let (mut outcome, failure) = match result {
            Ok(outcome) => (Some(outcome), None),
            Err(error) => (None, Some(error)),
        };
        while let Some(Barrier { waiter, sticks, .. }) = self.files[key].barriers.pop_answered() {
            if let (None, Some(error), true) = (&self.files[key].error, &failure, sticks) {
                self.note_loss(key, error, &[waiter]);
            }
            let result = match self.files[key].error.as_ref().or(failure.as_ref()) {
                Some(error) => Err(duplicate(error)),
                // Only syncs share an answer.
                None => Ok(outcome.take().unwrap_or(Outcome::Done)),
            };
            self.resolve(waiter, result);
            self.owed -= 1;
        }
        self.queue_barriers(key);
        self.remove_file_if_unused(key);
    }
}
