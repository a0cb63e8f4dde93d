//! Takes in a request's body before a backend is asked, so that a slow client holds none, and so
//! that the body goes on with a length. WSGI and CGI take a body with no length for an empty one.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::thread::LocalKey;
use std::{io, mem};

use futures_util::{StreamExt, stream};

use super::spool::{Claim, Spool};
use crate::limits::proxy as limits;
use crate::message::{Body, Budget, Lease, Part, Piece};

thread_local! {
    static HELD: Rc<Budget> = Budget::new(limits::HELD_BUDGET, Default::default());
    static OVERFLOW: Rc<Budget> = Budget::new(limits::OVERFLOW_BUDGET, Default::default());
}

/// A body that found no room, and goes on with no length. A backend that does not understand that
/// answers before it can have read it, since more is on its way than the sockets hold.
#[derive(Clone, Default)]
pub struct Unsized {
    has_ended: Rc<Cell<bool>>,
}

pub enum Failure {
    Client(io::Error),
    /// It has no length, and neither the spool nor memory has room for it.
    NoRoom,
}

struct Gathering {
    spool: Spool,
    /// What has yet to come.
    rest: Body,
    stage: Stage,
    /// Pays for the memory beyond what every body may have.
    lease: Option<Lease>,
}

#[derive(PartialEq)]
enum Stage {
    InMemory,
    OnDisk,
    /// The disk takes no more.
    Overflowing,
}

/// Replaces `body` with one that has the same bytes, as many of which as fit have arrived.
pub async fn gather(body: &mut Body, claim: Claim) -> Result<Option<Unsized>, Failure> {
    let (spool, rest) = (Spool::new(claim), mem::take(body));
    let mut gathering = Gathering { spool, rest, stage: Stage::InMemory, lease: None };
    poll_fn(|cx| gathering.poll_fill(cx)).await?;
    // Only chunks can be followed by trailers.
    let has_trailers = gathering.rest.trailers().is_some();
    if !has_trailers
        && gathering.spool.len() <= limits::GATHERED_BYTES as u64
        && let Some(whole) = gathering.spool.take_all()
    {
        *body = whole.into();
        return Ok(None);
    }
    let len = gathering.rest.remaining().map(|left| left.saturating_add(gathering.spool.len()));
    let (is_cut_off, len) = (len.is_none(), len.filter(|_| !has_trailers));
    let progress = Unsized::default();
    let has_ended = progress.has_ended.clone();
    let parts = stream::poll_fn(move |cx| {
        let part = ready!(gathering.poll_part(cx));
        has_ended.set(gathering.spool.len() == 0 && gathering.rest.is_finished());
        Poll::Ready(part)
    });
    *body = Body::of_parts(parts, len);
    Ok(is_cut_off.then_some(progress))
}

impl Unsized {
    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }
}

impl Gathering {
    /// The disk writes one piece while the next arrives.
    fn poll_fill(&mut self, cx: &mut Context) -> Poll<Result<(), Failure>> {
        loop {
            if self.stage == Stage::InMemory && !self.may_hold() {
                self.stage = Stage::OnDisk;
            }
            if self.stage == Stage::OnDisk {
                let must_wait = self.rest.is_finished()
                    || self.spool.unwritten() as u64 >= limits::SPOOL_STEP_BYTES;
                match self.spool.poll_write(cx) {
                    Poll::Pending if must_wait => return Poll::Pending,
                    Poll::Pending => {}
                    Poll::Ready(Ok(())) => self.lease = None,
                    Poll::Ready(Err(full)) => {
                        self.stage = Stage::Overflowing;
                        full.report();
                    }
                }
            }
            let is_full = self.stage == Stage::Overflowing;
            if self.rest.is_finished() || (is_full && !self.may_overflow()?) {
                return Poll::Ready(Ok(()));
            }
            if let Some(chunk) = ready!(self.rest.poll_next_unpin(cx)) {
                self.spool.push(chunk.map_err(Failure::Client)?);
            }
        }
    }

    /// Most uploads are of a modest size, and a file would double their cost.
    fn may_hold(&mut self) -> bool {
        let bytes = self.spool.unwritten();
        if bytes <= limits::GATHERED_BYTES {
            return true;
        }
        let least = self.rest.remaining().unwrap_or(0).saturating_add(bytes as u64);
        least <= limits::HELD_BYTES && self.pay(&HELD)
    }

    fn pay(&mut self, budget: &'static LocalKey<Rc<Budget>>) -> bool {
        self.lease = None;
        self.lease = budget.with(|budget| budget.lease(self.spool.unwritten()));
        self.lease.is_some()
    }

    /// A body that has a length can just as well stream.
    fn may_overflow(&mut self) -> Result<bool, Failure> {
        if self.rest.remaining().is_some() || self.spool.unwritten() >= limits::OVERFLOW_BYTES {
            return Ok(false);
        }
        if self.pay(&OVERFLOW) { Ok(true) } else { Err(Failure::NoRoom) }
    }

    fn poll_part(&mut self, cx: &mut Context) -> Poll<Option<io::Result<Part>>> {
        if let Some(chunk) = ready!(self.spool.poll_read(limits::SPOOL_STEP_BYTES as usize, cx))? {
            return Poll::Ready(Some(Ok(Part::Piece(Piece::Bytes(chunk)))));
        }
        self.spool.release();
        self.lease = None;
        self.rest.poll_part(cx)
    }
}
