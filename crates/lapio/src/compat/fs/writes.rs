//! A file's accepted writes. One pool thread at a time takes all that are queued, so they land in
//! order, and those that come meanwhile are joined.

use super::exit::ExitDelay;
use super::tether::Tether;
use super::unflushed::{self, DeferredCall};
use crate::Buf;
use crate::engine::duplicate;
use futures_channel::oneshot;
use lapio_driver::os::std_file::{FileId, StdFile};
use lapio_driver::threads::{self, Job, Lane};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

/// Bytes that may be queued behind the write that is under way. One write is always allowed.
const JOINED: usize = 256 << 10;
/// The same for `write_at`, whose caller cannot be made to wait.
const UNAWAITED: usize = 1 << 30;
/// Batches that a thread writes before the device's other files get their turn.
const BATCHES: usize = 16;

#[derive(Default)]
pub(super) struct Writes {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The file, once it has been written, unless it is a stream: whoever comes to a pipe next may be
    /// the reader that its writes are waiting for.
    id: Option<FileId>,
    queued: Batch,
    /// How many writes have been accepted, and how many of them are over. While these differ, a
    /// `Writer` is running or in its lane.
    accepted: u64,
    finished: u64,
    /// Some bytes have been written since the last failure. Until then none are joined, so that a
    /// file which cannot be written at all says so at the second write.
    has_written: bool,
    /// The first failure that has not been reported.
    error: Option<io::Error>,
    /// Each with the count of `finished` that it waits for.
    waiting: Vec<(u64, Waker)>,
    deferred: Vec<(u64, Arc<DeferredCall>)>,
    /// An emptied buffer, kept for its memory.
    spare: Vec<u8>,
}

#[derive(Default)]
struct Batch {
    /// `Some` unless it is empty.
    file: Option<Arc<StdFile>>,
    pieces: Vec<Piece>,
    bytes: usize,
}

enum Piece {
    AtPosition(Vec<u8>),
    AtOffset(u64, Buf, oneshot::Sender<io::Result<()>>),
}

impl State {
    fn wake_at(&mut self, finished: u64, waker: &Waker) {
        if !self.waiting.iter().any(|(at, known)| *at == finished && known.will_wake(waker)) {
            self.waiting.push((finished, waker.clone()));
        }
    }
}

impl Writes {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Accepts the first `limit` bytes of `pieces`, unless an earlier write has failed.
    #[inline]
    pub fn poll_write(
        self: &Arc<Self>,
        cx: &mut Context<'_>,
        file: &Arc<StdFile>,
        pieces: &[IoSlice<'_>],
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let len = pieces.iter().fold(0, |sum: usize, piece| sum.saturating_add(piece.len()));
        let (len, mut state) = (len.min(limit), self.state());
        if let Some(error) = state.error.take() {
            return Poll::Ready(Err(error));
        }
        let has_room = state.queued.bytes == 0 || state.queued.bytes + len <= JOINED.min(limit);
        if state.finished < state.accepted && !(state.has_written && has_room) {
            let next = state.finished + 1;
            state.wake_at(next, cx.waker());
            return Poll::Pending;
        }
        if !matches!(state.queued.pieces.last(), Some(Piece::AtPosition(_))) {
            let buffer = mem::take(&mut state.spare);
            state.queued.pieces.push(Piece::AtPosition(buffer));
        }
        if let Some(Piece::AtPosition(joined)) = state.queued.pieces.last_mut() {
            let end = joined.len() + len;
            for piece in pieces {
                joined.extend_from_slice(&piece[..piece.len().min(end - joined.len())]);
            }
        }
        self.accept(state, file, len);
        Poll::Ready(Ok(len))
    }

    pub fn write_at(
        self: &Arc<Self>,
        file: &Arc<StdFile>,
        offset: u64,
        data: Buf,
        reply: oneshot::Sender<io::Result<()>>,
    ) {
        let (len, mut state) = (data.len(), self.state());
        if state.queued.bytes > 0 && state.queued.bytes + len > UNAWAITED {
            let message = format!("{UNAWAITED} bytes are waiting for the disk: await some writes");
            let error = io::Error::new(ErrorKind::QuotaExceeded, message);
            state.error.get_or_insert_with(|| duplicate(&error));
            return drop(reply.send(Err(error)));
        }
        state.queued.pieces.push(Piece::AtOffset(offset, data, reply));
        self.accept(state, file, len);
    }

    /// Counts a write that was just queued, and sees to it that a thread comes for it.
    #[inline]
    fn accept(self: &Arc<Self>, mut state: MutexGuard<'_, State>, file: &Arc<StdFile>, len: usize) {
        state.queued.file.get_or_insert_with(|| file.clone());
        state.queued.bytes += len;
        state.accepted += 1;
        if state.accepted == state.finished + 1 {
            state.id = file.id();
            state.id.inspect(|&id| unflushed::set(id, self, true));
            drop(state);
            let (writes, lane) = (self.clone(), file.data_lane());
            let _delays = (ExitDelay::new(), Tether::new());
            threads::run(lane, Box::new(Writer { writes, lane, _delays }));
        }
    }

    /// Ready when no write is unfinished.
    pub fn poll_idle(&self, cx: &mut Context<'_>) -> Poll<()> {
        let accepted = self.state().accepted;
        self.poll_finished(cx, accepted)
    }

    /// Waits for the writes that were accepted before it is first polled.
    pub async fn finished(&self) {
        let accepted = self.state().accepted;
        poll_fn(|cx| self.poll_finished(cx, accepted)).await;
    }

    fn poll_finished(&self, cx: &mut Context<'_>, count: u64) -> Poll<()> {
        let mut state = self.state();
        if state.finished >= count {
            return Poll::Ready(());
        }
        state.wake_at(count, cx.waker());
        Poll::Pending
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state();
        state.finished == state.accepted
    }

    /// Keeps `call` until the writes that have been accepted are over.
    pub fn hold(&self, call: Arc<DeferredCall>) {
        let mut state = self.state();
        if state.finished < state.accepted {
            let accepted = state.accepted;
            state.deferred.push((accepted, call));
        }
    }

    /// Reports a failure, which is then forgotten.
    pub fn take_error(&self) -> io::Result<()> {
        self.state().error.take().map_or(Ok(()), Err)
    }

    pub fn peek_error(&self) -> io::Result<()> {
        self.state().error.as_ref().map_or(Ok(()), |error| Err(duplicate(error)))
    }

    /// Hands all that is queued to `write`, and says whether more has been queued by the end.
    fn write_batch(
        self: &Arc<Self>,
        write: impl Fn(&StdFile, Option<u64>, &[u8]) -> io::Result<()>,
    ) -> bool {
        let mut state = self.state();
        let (Batch { file, pieces, bytes }, count) = (mem::take(&mut state.queued), state.accepted);
        drop(state);
        let (file, mut spare, mut replies) =
            (file.expect("it has a write"), Vec::new(), Vec::new());
        let mut failure = None;
        for piece in pieces {
            match piece {
                // It would leave a gap in what the file says.
                Piece::AtPosition(_) if failure.is_some() => {}
                Piece::AtPosition(data) => {
                    failure = write(&file, None, &data).err();
                    spare = data;
                }
                Piece::AtOffset(offset, data, reply) => {
                    let result = write(&file, Some(offset), &data);
                    failure = failure.or(result.as_ref().err().map(duplicate));
                    replies.push((reply, result));
                }
            }
        }
        // Whoever is woken may close the file, and must find that this has let go of it.
        drop(file);
        spare.clear();
        let has_more = self.finish(count, failure.map_or(Ok(bytes), Err), spare);
        replies.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
        has_more
    }

    fn finish(self: &Arc<Self>, count: u64, written: io::Result<usize>, spare: Vec<u8>) -> bool {
        let mut state = self.state();
        (state.finished, state.spare) = (count, spare);
        state.has_written = written.as_ref().is_ok_and(|&bytes| bytes > 0 || state.has_written);
        if let Err(error) = written {
            state.error.get_or_insert(error);
            // These were accepted after the failure, and would leave a gap in what the file says.
            state.queued.pieces.retain(|piece| matches!(piece, Piece::AtOffset(..)));
        }
        let has_more = count < state.accepted;
        state.id.filter(|_| !has_more).inspect(|&id| unflushed::set(id, self, false));
        let woken: Vec<_> = state.waiting.extract_if(.., |(at, _)| *at <= count).collect();
        let deferred: Vec<_> = state.deferred.extract_if(.., |(at, _)| *at <= count).collect();
        drop((state, deferred));
        woken.into_iter().for_each(|(_, waker)| waker.wake());
        has_more
    }
}

impl Drop for Writes {
    fn drop(&mut self) {
        if let Err(error) = self.take_error() {
            tracing::warn!("a write to a file failed, and the file was not flushed: {error}");
        }
    }
}

struct Writer {
    writes: Arc<Writes>,
    lane: Lane,
    _delays: (ExitDelay, Tether),
}

impl Job for Writer {
    fn run(self: Box<Self>) {
        let write = |file: &StdFile, offset, data: &[u8]| {
            file.learn();
            file.write_all(offset, data)
        };
        if (0..BATCHES).all(|_| self.writes.write_batch(write)) {
            threads::run(self.lane, self);
        }
    }

    fn fail(self: Box<Self>, error: io::Error) {
        while self.writes.write_batch(|_, _, _| Err(duplicate(&error))) {}
    }
}
