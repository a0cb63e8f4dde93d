//! Takes in a request's body before a backend is asked, so that a slow client holds none, and so
//! that the body goes on with a length. WSGI and CGI take a body with no length for an empty one.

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

pub enum Failure {
    Client(io::Error),
    /// It has no length, and is longer than the spool and its share of memory take.
    TooLong,
    /// It has no length, and others have taken the room that it needs.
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

/// Replaces `body` with one that has the same bytes and a length. All of them have arrived, unless it
/// had a length already, and they did not fit.
pub async fn gather(body: &mut Body, claim: Claim) -> Result<(), Failure> {
    let (spool, rest) = (Spool::new(claim), mem::take(body));
    let mut gathering = Gathering { spool, rest, stage: Stage::InMemory, lease: None };
    poll_fn(|cx| gathering.poll_fill(cx)).await?;
    let trailers = gathering.rest.trailers_to_send().map_err(Failure::Client)?;
    let len = gathering.rest.remaining().map(|left| left.saturating_add(gathering.spool.len()));
    let is_small = len <= Some(limits::GATHERED_BYTES as u64);
    *body = match is_small.then(|| gathering.spool.take_all()).flatten() {
        Some(whole) => whole.into(),
        None => Body::of_parts(stream::poll_fn(move |cx| gathering.poll_part(cx)), len),
    };
    if let Some(trailers) = trailers {
        *body = mem::take(body).with_trailers(trailers);
    }
    Ok(())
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
        if self.rest.remaining().is_some() {
            return Ok(false);
        } else if self.spool.unwritten() > limits::OVERFLOW_BYTES {
            return Err(Failure::TooLong);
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
