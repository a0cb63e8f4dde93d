//! Open files: a sync or a close waits for the changes called before it, and failures stick.
//!
//! Each sync or close starts an *epoch*, to which it and the writes after it belong. Writes start
//! at once. The sync starts when every earlier epoch has finished. That also keeps two syncs from
//! running together, when the kernel would tell only one of them of a failure.

use super::endpoint::closed;
use super::waiter::Waiter;
use super::{Begun, Engine, Purpose, Ticket, duplicate, limits};
use lapio_driver::proactor::{Handle, Outcome, Request};
use lapio_driver::slots::Key;
use std::collections::VecDeque;
use std::io;

pub(super) struct FileState {
    /// `None` once `close` has been called.
    handle: Option<Handle>,
    users: usize,
    /// The first failure of a change.
    error: Option<io::Error>,
    unwritten: usize,
    /// Only those with something unfinished, oldest first.
    epochs: VecDeque<Epoch>,
    /// The number of `epochs[0]`. It wraps.
    first_epoch: u32,
    pub appends: Option<Box<super::append::Appends>>,
}

#[derive(Default)]
struct Epoch {
    unfinished: usize,
    /// The sync or close that opens the epoch, until it starts.
    barrier: Option<(Request, Purpose)>,
}

/// A write, a sync or a close that has not finished.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    file: Key,
    waiter: Key,
    epoch: u32,
    bytes: u32,
    is_barrier: bool,
    /// Its failure loses data, and so fails later syncs.
    sticks: bool,
}

impl Engine {
    /// Takes over `handle`, with one user.
    pub fn add_file(&mut self, handle: Handle) -> Key {
        let (handle, epochs) = (Some(handle), VecDeque::new());
        let state = FileState {
            handle,
            users: 1,
            error: None,
            unwritten: 0,
            epochs,
            first_epoch: 0,
            appends: None,
        };
        self.files.insert(state)
    }

    pub fn add_file_user(&mut self, key: Key) {
        self.files[key].users += 1;
    }

    pub fn remove_file_user(&mut self, key: Key) {
        self.files[key].users -= 1;
        self.remove_file_if_unused(key);
    }

    fn remove_file_if_unused(&mut self, key: Key) {
        if self.files[key].users == 0 && self.files[key].epochs.is_empty() {
            self.files.remove(key);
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
        let handle = match self.file_handle(key) {
            Ok(handle) => handle,
            Err(error) => return Begun::failed(error),
        };
        let unwritten = self.files[key].unwritten;
        let request = if self.is_full() {
            Err(limits::too_many_operations())
        } else if unwritten > 0 && unwritten + bytes > limits::UNWRITTEN_BYTES {
            let message = format!("{unwritten} bytes are waiting for the disk: await some writes");
            Err(io::Error::new(io::ErrorKind::QuotaExceeded, message))
        } else {
            request(handle)
        };
        match (request, &self.files[key].error) {
            // It would leave a gap in what the file says.
            (Ok(Request::Append { .. }), Some(error)) => Begun::failed(duplicate(error)),
            (Ok(request), _) => self.track(key, request, bytes, false),
            (Err(error), _) => Begun::failed(duplicate_into(&mut self.files[key].error, error)),
        }
    }

    pub fn sync_file(&mut self, key: Key, data_only: bool) -> Begun {
        self.after_changes(key, |file| Request::Sync { file, data_only })
    }

    /// Starts `request` once the changes called before it are done. It fails if one of them did.
    pub fn after_changes(&mut self, key: Key, request: impl FnOnce(Handle) -> Request) -> Begun {
        match self.file_handle(key) {
            _ if self.is_full() => Begun::failed(limits::too_many_operations()),
            Ok(file) => self.track(key, request(file), 0, true),
            Err(error) => Begun::failed(error),
        }
    }

    /// Closes the file for all its handles.
    pub fn close_file(&mut self, key: Key) -> Begun {
        let file = self.files[key].handle.take();
        self.track(key, Request::Close { file }, 0, true)
    }

    /// As `close_file`, but the descriptor is handed over.
    pub fn give_up_file(&mut self, key: Key) -> Begun {
        match self.files[key].handle.take() {
            None => Begun::failed(closed()),
            file => self.track(key, Request::IntoStd { file }, 0, true),
        }
    }

    fn track(&mut self, key: Key, request: Request, bytes: usize, is_barrier: bool) -> Begun {
        let file = &mut self.files[key];
        let must_wait = is_barrier && !file.epochs.is_empty();
        if is_barrier || file.epochs.is_empty() {
            file.epochs.push_back(Epoch::default());
        }
        let waiter = self.waiters.insert(Waiter::PATIENT);
        let epoch = file.first_epoch.wrapping_add(file.epochs.len() as u32 - 1);
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let sticks = !matches!(
            request,
            Request::Allocate { .. } | Request::SetAttribute { .. } | Request::TryLock { .. }
        );
        let change = Change { file: key, waiter, epoch, bytes, is_barrier, sticks };
        file.unwritten += bytes as usize;
        self.owed += 1;
        let epoch = file.epochs.back_mut().expect("there is one by now");
        epoch.unfinished += 1;
        match request {
            Request::Append { file, data } => self.queue_append(key, file, data, change),
            _ if must_wait => epoch.barrier = Some((request, Purpose::Change(change))),
            _ => self.queued.push_back((request, Purpose::Change(change))),
        }
        self.start_queued();
        Begun::Pending(Ticket::Work(waiter))
    }

    pub(super) fn on_changed(&mut self, change: Change, result: io::Result<Outcome>) {
        self.owed -= 1;
        let file = &mut self.files[change.file];
        file.unwritten -= change.bytes as usize;
        let result = match (result, &file.error) {
            (_, Some(earlier)) if change.is_barrier => Err(duplicate(earlier)),
            (Err(error), _) if change.sticks => {
                if self.waiters.get(change.waiter).is_none() {
                    let warning =
                        format!("a change to a file failed, with nobody waiting: {error}");
                    self.warnings.push(warning);
                }
                Err(duplicate_into(&mut file.error, error))
            }
            (done, _) => done,
        };
        file.epochs[change.epoch.wrapping_sub(file.first_epoch) as usize].unfinished -= 1;
        // A later epoch cannot be finished yet, since its barrier has not started.
        if file.epochs[0].unfinished == 0 {
            file.epochs.pop_front();
            file.first_epoch = file.first_epoch.wrapping_add(1);
            self.queued.extend(file.epochs.front_mut().and_then(|next| next.barrier.take()));
        }
        self.resolve(change.waiter, result);
        self.remove_file_if_unused(change.file);
    }
}

/// Keeps a copy of `error` if it is the first.
fn duplicate_into(first: &mut Option<io::Error>, error: io::Error) -> io::Error {
    first.get_or_insert_with(|| duplicate(&error));
    error
}
