//! Passes a response's body on piece by piece, and frees the backend from a client that falls behind.
//!
//! While the client keeps up, its connection reads or splices straight from the backend's. A task watches
//! that, and once the client is behind reads the rest into the spool, until the client has caught up.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::{io, mem};

use futures_util::{FutureExt, Stream};
use lapio::net::{Connection, Splice};
use lapio::task::{JoinHandle, yield_now};
use lapio::{Buf, Op, time};
use tokio::sync::Semaphore;

use super::exchange::Incoming;
use super::places::Place;
use super::spool::{Claim, Full, Spool};
use crate::error::Warnings;
use crate::limits::proxy as limits;
use crate::limits::{CHUNK_BYTES, FLOOR_BYTES, FLOOR_FILL_BYTES};
use crate::message::{Body, Budget, Headers, Lease, Part, Piece, Splicer};

const STEP: usize = limits::SPOOL_STEP_BYTES as usize;

thread_local! {
    /// Large pieces cost less to move, but a client that stalls keeps the one that it was given.
    static LARGE_PIECES: Rc<Budget> = Budget::new(limits::LARGE_PIECES_BUDGET, Default::default());
    static UNSENT: Rc<Budget> = Budget::new(limits::UNSENT_BUDGET, Default::default());
    static WRITES: Rc<Semaphore> = Rc::new(Semaphore::new(limits::SPOOL_WRITES));
    static WARNINGS: Warnings = Warnings::default();
}

pub(crate) struct Download {
    shared: Rc<RefCell<Shared>>,
    watcher: Option<JoinHandle<()>>,
    _place: Place,
}

struct Shared {
    /// Gone once it has ended or failed, and the backend is free.
    source: Option<Incoming>,
    /// What the client gets after the bytes that came before it.
    failure: Option<io::Error>,
    trailers: Option<Headers>,
    spool: Spool,
    is_spooling: bool,
    client: Client,
    /// The bytes that the client has been given.
    given: u64,
    /// Pays for a large piece, from when it is asked for until the client has taken it.
    lease: Option<Lease>,
    /// What a splice waits for while the client's socket is full.
    room: Option<Op<()>>,
    reader: Option<Waker>,
    watcher: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Given,
    /// Its connection has been told to send what it has, and has not asked for more since.
    Sending,
    Waiting,
}

impl Download {
    /// Unless it `may_spool`, the backend is read no faster than the client reads.
    pub fn body(source: Box<Incoming>, claim: Claim, may_spool: bool, place: Place) -> Body {
        let len = source.len();
        let shared = Rc::new(RefCell::new(Shared {
            source: Some(*source),
            failure: None,
            trailers: None,
            spool: Spool::new(claim),
            is_spooling: false,
            client: Client::Sending,
            given: 0,
            lease: None,
            room: None,
            reader: None,
            watcher: None,
        }));
        let watcher = may_spool.then(|| lapio::spawn(watch(shared.clone())));
        Body::of_parts(Download { shared: shared.clone(), watcher, _place: place }, len)
            .with_splicer(shared)
    }
}

impl Stream for Download {
    type Item = io::Result<Part>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let shared = &mut *self.shared.borrow_mut();
        // A connection gathers pieces for as long as they are ready. Making it send each one first
        // leaves a stalled client with only that one, and shows who is waiting for whom.
        if shared.client == Client::Given && !shared.is_over() {
            shared.client = Client::Sending;
            if !shared.awaits_event(cx) {
                cx.waker().wake_by_ref();
            }
            return Poll::Pending;
        }
        (shared.client, shared.lease) = (Client::Waiting, None);
        let piece = ready!(shared.poll_piece(cx))?;
        shared.client = Client::Given;
        shared.given += piece.as_ref().map_or(0, |piece| piece.len() as u64);
        shared.watcher.take().into_iter().for_each(Waker::wake);
        let part = piece.map(Piece::Bytes).map(Part::Piece);
        Poll::Ready(part.or_else(|| shared.trailers.take().map(Part::Trailers)).map(Ok))
    }
}

impl Splicer for RefCell<Shared> {
    fn poll_splice(
        &self,
        to: &Rc<dyn Connection>,
        most: u64,
        cx: &mut Context,
    ) -> Poll<io::Result<u64>> {
        let shared = &mut *self.borrow_mut();
        loop {
            if let Some(room) = &mut shared.room {
                let sent = ready!(room.poll_unpin(cx));
                shared.room = None;
                sent?;
            }
            let may_splice = !shared.is_spooling
                && shared.spool.len() == 0
                && UNSENT.with(|budget| budget.lease(1).is_some());
            let Some(source) = shared.source.as_mut().filter(|_| may_splice) else {
                return Poll::Ready(Ok(0));
            };
            let lease = shared.lease.take();
            shared.client = Client::Waiting;
            let splice = ready!(source.poll_splice(&**to, most, cx))?;
            shared.client = Client::Sending;
            match splice {
                Splice::Moved { count, queued } => {
                    shared.given += count as u64;
                    shared.lease =
                        (queued > 0).then(|| UNSENT.with(|budget| budget.charge(queued)));
                    return Poll::Ready(Ok(count as u64));
                }
                Splice::AwaitsRoom(room) => {
                    (shared.room, shared.lease) = (Some(room), lease);
                    shared.watcher.take().into_iter().for_each(Waker::wake);
                }
                _ => return Poll::Ready(Ok(0)),
            }
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.watcher.iter().for_each(JoinHandle::abort);
    }
}

async fn watch(shared: Rc<RefCell<Shared>>) {
    loop {
        poll_fn(|cx| shared.borrow_mut().poll_client_is_busy(cx)).await;
        let before = shared.borrow().given;
        time::sleep(limits::PACE_CHECK).await;
        let given = shared.borrow().given;
        if given - before >= limits::FAST_BYTES {
            continue;
        }
        // The connection may only be waiting for its turn on a busy loop, or for an event.
        shared.borrow_mut().reader.take().into_iter().for_each(Waker::wake);
        yield_now().await;
        yield_now().await;
        if shared.borrow().given == given && shared.borrow().client != Client::Waiting {
            shared.borrow_mut().is_spooling = true;
            let mut spooling = pin!(spool(&shared));
            poll_fn(|cx| {
                shared.borrow_mut().watcher = Some(cx.waker().clone());
                if shared.borrow().is_spooling {
                    spooling.as_mut().poll(cx)
                } else {
                    Poll::Ready(())
                }
            })
            .await;
        }
    }
}

/// Reads the backend into the spool, until it is dropped. Bytes stay in the kernel until the file has
/// room for them and it is their turn, so any number of responses can wait for the disk.
async fn spool(shared: &RefCell<Shared>) {
    let (writes, mut most) = (WRITES.with(Rc::clone), FLOOR_FILL_BYTES);
    loop {
        poll_fn(|cx| shared.borrow_mut().poll_has_bytes(cx)).await;
        let turn = writes.acquire().await;
        let room = poll_fn(|cx| shared.borrow_mut().spool.poll_room(cx)).await;
        let Ok(room) = room.inspect_err(Full::report) else {
            drop(turn);
            // The client makes room as it reads.
            let given = shared.borrow().given;
            poll_fn(
                |_| if shared.borrow().given > given { Poll::Ready(()) } else { Poll::Pending },
            )
            .await;
            continue;
        };
        poll_fn(|cx| shared.borrow_mut().take_arrived(room.min(most), cx)).await;
        let _ = poll_fn(|cx| shared.borrow_mut().poll_write(cx)).await;
        // What a full disk refuses stays in memory, so the first writes are small.
        most = (2 * most).min(CHUNK_BYTES);
    }
}

impl Shared {
    /// Whether only the end is left. A failure is not, since what came before it is to be sent first.
    fn is_over(&self) -> bool {
        let has_ended = self.source.as_ref().is_none_or(Incoming::has_ended);
        has_ended && self.failure.is_none() && self.spool.len() == 0
    }

    /// Between the small pieces of a stream of events, the next one wakes the connection soon enough.
    fn awaits_event(&mut self, cx: &mut Context) -> bool {
        if self.is_spooling
            || self.spool.len() > 0
            || self.source.as_ref().is_none_or(|source| source.is_bulk() || source.len().is_some())
        {
            return false;
        }
        let Poll::Ready(next) = self.poll_source(None, cx) else {
            let waker = self.reader.take().filter(|waker| waker.will_wake(cx.waker()));
            self.reader = waker.or_else(|| Some(cx.waker().clone()));
            return true;
        };
        self.source.iter_mut().zip(next).for_each(|(source, next)| source.put_back(next));
        false
    }

    fn poll_piece(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Buf>>> {
        loop {
            if self.spool.len() > 0 {
                self.reader = Some(cx.waker().clone());
                let piece = ready!(self.spool.poll_read(FLOOR_FILL_BYTES, cx));
                let piece = piece.inspect_err(|error| WARNINGS.with(|it| it.emit(error)))?;
                // A slice would keep its whole block for as long as the client takes.
                let copy = piece.map(|piece| Buf::copy_from_slice(&piece));
                return if copy.is_some() { Poll::Ready(Ok(copy)) } else { Poll::Pending };
            } else if mem::take(&mut self.is_spooling) {
                self.spool.release();
                self.watcher.take().into_iter().for_each(Waker::wake);
            }
            let is_short = LARGE_PIECES.with(|budget| budget.lease(STEP).is_none());
            let Poll::Ready(piece) = self.poll_source(is_short.then_some(FLOOR_FILL_BYTES), cx)
            else {
                if !is_short && self.source.as_ref().is_some_and(Incoming::is_bulk) {
                    self.lease =
                        LARGE_PIECES.with(|budget| budget.lease(limits::AWAITED_PIECE_BYTES));
                }
                return Poll::Pending;
            };
            let Some(piece) = piece else {
                return Poll::Ready(self.failure.take().map_or(Ok(None), Err));
            };
            if piece.len() > FLOOR_BYTES {
                self.lease =
                    LARGE_PIECES.with(|budget| budget.lease(piece.len().next_power_of_two()));
            }
            if piece.len() <= FLOOR_BYTES || self.lease.is_some() {
                return Poll::Ready(Ok(Some(piece)));
            }
            self.spool.push(piece);
        }
    }

    /// `None` at the end, and at a failure.
    fn poll_source(&mut self, most: Option<usize>, cx: &mut Context) -> Poll<Option<Buf>> {
        let Some(source) = &mut self.source else { return Poll::Ready(None) };
        match ready!(source.poll_chunk(most, cx)) {
            Ok(Some(chunk)) => return Poll::Ready(Some(chunk)),
            Ok(None) => self.trailers = source.take_trailers(),
            Err(error) => self.failure = Some(error),
        }
        self.source = None;
        Poll::Ready(None)
    }

    fn poll_client_is_busy(&mut self, cx: &mut Context) -> Poll<()> {
        if self.client != Client::Waiting && !self.is_over() {
            return Poll::Ready(());
        }
        self.watcher = Some(cx.waker().clone());
        Poll::Pending
    }

    fn poll_has_bytes(&mut self, cx: &mut Context) -> Poll<()> {
        if self.spool.unwritten() == 0 {
            let Some(start) = ready!(self.poll_source(Some(limits::PEEKED_BYTES), cx)) else {
                return Poll::Pending;
            };
            self.spool.push(start);
        }
        Poll::Ready(())
    }

    /// It is always ready.
    fn take_arrived(&mut self, most: usize, cx: &mut Context) -> Poll<()> {
        while let left @ 1.. = most.saturating_sub(self.spool.unwritten())
            && let Poll::Ready(Some(chunk)) = self.poll_source(Some(left), cx)
        {
            self.spool.push(chunk);
        }
        // A large receive would go on after this turn.
        self.source.iter_mut().for_each(Incoming::stop_receiving);
        Poll::Ready(())
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<Result<(), Full>> {
        let written = self.spool.poll_write(cx);
        if self.client == Client::Waiting {
            self.reader.take().into_iter().for_each(Waker::wake);
        }
        written
    }
}
