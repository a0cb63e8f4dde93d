//! Appends, which reach a file in call order: one write is in flight, and the small appends called
//! meanwhile are joined into the next.

use super::file::Change;
use super::waiter::Waiter;
use super::{Begun, Engine, Purpose, Ticket, duplicate, limits};
use lapio_driver::buf::{Buf, BufMut};
use lapio_driver::proactor::{Handle, Outcome, Request};
use lapio_driver::slots::Key;
use std::collections::VecDeque;
use std::{io, mem};

/// Small enough to stay in the processor's first cache.
const STAGED: usize = 16 << 10;

/// A file's unfinished appends.
pub(super) struct Appends {
    file: Handle,
    /// The first is in flight.
    writes: VecDeque<Write>,
}

/// It counts as one change, made when its first append was called. A sync that was called after any
/// of the others waits for that too.
struct Write {
    data: Joined,
    change: Change,
    waiters: Vec<Key>,
}

/// A write's bytes, in this order.
#[derive(Default)]
struct Joined {
    /// An append that nothing has joined, which is not copied.
    alone: Buf,
    bulk: Option<BufMut>,
    /// Small appends gather here and move to `bulk` together. The writing thread's core has the
    /// memory of `bulk` in its cache from earlier writes, and each small copy would wait for it.
    staged: Option<BufMut>,
}

impl Joined {
    #[inline]
    fn push(&mut self, data: &[u8]) {
        match &mut self.staged {
            Some(staged) if staged.len() + data.len() <= STAGED => staged.extend_from_slice(data),
            _ => self.make_room_and_push(data),
        }
    }

    fn make_room_and_push(&mut self, data: &[u8]) {
        let staged = self.staged.get_or_insert_with(|| BufMut::with_capacity(STAGED));
        for piece in [&mem::take(&mut self.alone), data] {
            if staged.len() + piece.len() <= STAGED {
                staged.extend_from_slice(piece);
            } else {
                let bulk =
                    self.bulk.get_or_insert_with(|| BufMut::with_capacity(limits::JOINED_APPENDS));
                bulk.extend_from_slice(staged);
                bulk.extend_from_slice(piece);
                staged.clear();
            }
        }
    }

    fn into_buf(self) -> Buf {
        match (self.bulk, self.staged) {
            (_, None) => self.alone,
            (None, Some(staged)) => staged.freeze(),
            (Some(mut bulk), Some(staged)) => {
                bulk.extend_from_slice(&staged);
                bulk.freeze()
            }
        }
    }
}

impl Appends {
    fn first_request(&mut self) -> Option<Request> {
        let data = mem::take(&mut self.writes.front_mut()?.data).into_buf();
        Some(Request::Append { file: self.file.clone(), data })
    }

    /// The write that `len` more bytes can join.
    #[inline]
    fn joinable(&mut self, len: usize) -> Option<&mut Write> {
        let is_waiting = self.writes.len() > 1;
        let last = self.writes.back_mut()?;
        let fits = last.change.bytes as usize + len <= limits::JOINED_APPENDS;
        (is_waiting && fits && last.waiters.len() < limits::JOINED_APPENDS).then_some(last)
    }
}

impl Engine {
    /// Starts an append, and takes `data` unless it is copied. If `check` refuses, that is a failed
    /// change too.
    #[inline]
    pub fn append_to_file(
        &mut self,
        key: Key,
        data: &mut Buf,
        check: impl FnOnce(&Handle, &[u8]) -> io::Result<()>,
    ) -> Begun {
        let len = data.len();
        if let Err(error) = self.admit_change(key, len, |file| check(file, data)) {
            return Begun::failed(error);
        }
        let file = &mut self.files[key];
        if let Some(error) = &file.error {
            // It would leave a gap in what the file says.
            return Begun::failed(duplicate(error));
        }
        let waiter = self.waiters.insert(Waiter::PATIENT);
        if let Some(write) = file.appends.as_mut().and_then(|appends| appends.joinable(len)) {
            write.data.push(data);
            write.waiters.push(waiter);
            write.change.bytes += len as u32;
            file.unwritten += len;
        } else {
            self.queue_write(key, mem::take(data), waiter);
        }
        Begun::Pending(Ticket::Work(waiter))
    }

    fn queue_write(&mut self, key: Key, data: Buf, waiter: Key) {
        let change = self.begin_change(key, data.len());
        let file = self.file_handle(key).expect("the change was admitted");
        let appends = (self.files[key].appends)
            .get_or_insert_with(|| Box::new(Appends { file, writes: VecDeque::new() }));
        let data = Joined { alone: data, ..Joined::default() };
        appends.writes.push_back(Write { data, change, waiters: vec![waiter] });
        if appends.writes.len() == 1 {
            self.queued.extend(appends.first_request().map(|it| (it, Purpose::Appends(key))));
            self.start_queued();
        }
    }

    pub(super) fn on_appended(&mut self, key: Key, result: io::Result<Outcome>) {
        let mut appends = self.files[key].appends.take().expect("a write was in flight");
        let written = appends.writes.pop_front();
        // After a failure, writing the rest would leave a gap in what the file says.
        let given_up =
            if result.is_err() { mem::take(&mut appends.writes) } else { VecDeque::new() };
        match appends.first_request() {
            Some(request) => {
                self.queued.push_back((request, Purpose::Appends(key)));
                self.files[key].appends = Some(appends);
            }
            // A close that follows must have the last handle.
            None => drop(appends),
        }
        for Write { change, waiters, .. } in written.into_iter().chain(given_up) {
            if let Err(error) = &result {
                self.note_loss(key, error, &waiters);
            }
            for waiter in waiters {
                self.resolve(waiter, result.as_ref().map(|_| Outcome::Done).map_err(duplicate));
            }
            self.end_change(change);
        }
    }
}
