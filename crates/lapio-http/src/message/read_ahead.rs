//! Reads a range of a file ahead of its socket. It keeps more reads in flight while the disk is what
//! it waits for, and fewer while the socket is.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use lapio::{Buf, Op};

use super::budget::{Budget, Lease};
use super::file::{OpenFile, changed};
use crate::limits::{CHUNK_BYTES, FLOOR_FILL_BYTES, READ_AHEAD_DEPTH};

pub struct FileRange {
    pub source: Rc<OpenFile>,
    /// What has yet to be handed out.
    pub range: Range<u64>,
    /// Absent while nothing is being read, so that a transfer that waits its turn stays small.
    ahead: Option<Box<Ahead>>,
}

/// What memory a transfer holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    Nothing,
    /// Chunks that the budget pays for.
    Leased,
    /// The one small buffer that needs no budget.
    Floor,
}

struct Ahead {
    unread: Range<u64>,
    reads: VecDeque<Read>,
    /// What is left of the chunk that is being handed out, and what pays for it.
    chunk: Buf,
    lease: Option<Lease>,
    depth: usize,
    /// Counts this transfer among those that wait for the disk.
    waiting: Option<Rc<()>>,
    /// No read starts until this has made it possible to check what is read.
    preparing: Option<LocalBoxFuture<'static, io::Result<()>>>,
    /// The last chunk is withheld until this has shown that the file did not change.
    check: Option<LocalBoxFuture<'static, io::Result<()>>>,
}

struct Read {
    op: Op<Buf>,
    len: usize,
    lease: Option<Lease>,
}

impl FileRange {
    pub fn new(source: Rc<OpenFile>, range: Range<u64>) -> Self {
        FileRange { source, range, ahead: None }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn holding(&self) -> Holding {
        let Some(ahead) = &self.ahead else { return Holding::Nothing };
        let lease = match ahead.reads.front() {
            _ if !ahead.chunk.is_empty() => &ahead.lease,
            Some(read) => &read.lease,
            None => return Holding::Nothing,
        };
        if lease.is_some() { Holding::Leased } else { Holding::Floor }
    }

    /// Gives up what has been read ahead. It is read again when it is needed.
    pub fn shed(&mut self) {
        self.ahead = None;
    }

    /// The next bytes of a range that is not empty, at most `most`. Without `may_lease` it reads no
    /// more than those. It fails in place of the last chunk if the file has changed, so that a client
    /// never holds a complete response made of two versions.
    pub fn poll_read(
        &mut self,
        cx: &mut Context,
        most: usize,
        budget: &Rc<Budget>,
        may_lease: bool,
    ) -> Poll<io::Result<Buf>> {
        let FileRange { source, range, ahead: slot } = self;
        let ahead = slot.get_or_insert_with(|| Box::new(Ahead::new(source, range.clone())));
        if ahead.chunk.is_empty() {
            ready!(ahead.poll_prepared(source, cx))?;
            ahead.start_reads(source, most, may_lease.then_some(budget));
            ready!(ahead.poll_chunk(cx, budget))?;
            if ahead.unread.is_empty() && ahead.reads.is_empty() {
                let source = source.clone();
                ahead.check = Some(Box::pin(async move { source.check_unchanged().await }));
            }
        }
        if let Some(check) = &mut ahead.check {
            let verdict = ready!(check.poll_unpin(cx));
            ahead.check = None;
            verdict?;
        }
        let part = ahead.chunk.split_to(most.min(ahead.chunk.len()));
        range.start += part.len() as u64;
        if ahead.chunk.is_empty() {
            ahead.lease = None;
            if ahead.reads.is_empty() && ahead.depth == 1 {
                *slot = None;
            }
        }
        Poll::Ready(Ok(part))
    }
}

impl Ahead {
    fn new(source: &OpenFile, unread: Range<u64>) -> Self {
        let depth = if source.file.opened_metadata().is_local() { 1 } else { READ_AHEAD_DEPTH / 4 };
        let (reads, chunk) = Default::default();
        Ahead {
            unread,
            reads,
            chunk,
            lease: None,
            depth,
            waiting: None,
            preparing: None,
            check: None,
        }
    }

    fn poll_prepared(&mut self, source: &Rc<OpenFile>, cx: &mut Context) -> Poll<io::Result<()>> {
        let reach = self.unread.start + (READ_AHEAD_DEPTH * CHUNK_BYTES) as u64;
        let next = self.unread.start..self.unread.end.min(reach);
        if self.preparing.is_none() && !source.is_prepared(&next) {
            let source = source.clone();
            self.preparing = Some(Box::pin(async move { source.prepare(next).await }));
        }
        let prepared =
            ready!(self.preparing.as_mut().map_or(Poll::Ready(Ok(())), |it| it.poll_unpin(cx)));
        self.preparing = None;
        Poll::Ready(prepared)
    }

    fn start_reads(&mut self, source: &OpenFile, most: usize, budget: Option<&Rc<Budget>>) {
        while self.reads.len() < self.depth && !self.unread.is_empty() {
            let wanted = (self.unread.end - self.unread.start).min(CHUNK_BYTES as u64) as usize;
            let budget = budget.filter(|budget| match self.reads.back() {
                Some(last) => last.lease.is_some() && budget.allows_depth(),
                None => true,
            });
            // The pool's blocks come in powers of two.
            let lease = budget.and_then(|budget| budget.lease(wanted.next_power_of_two()));
            let len = match lease {
                Some(_) => wanted,
                None if self.reads.is_empty() => wanted.min(most).min(FLOOR_FILL_BYTES),
                None => return,
            };
            let op = source.file.read_at(self.unread.start, len);
            self.reads.push_back(Read { op, len, lease });
            self.unread.start += len as u64;
        }
    }

    /// Makes the oldest read the chunk, and sets the depth by whether it had to wait.
    fn poll_chunk(&mut self, cx: &mut Context, budget: &Budget) -> Poll<io::Result<()>> {
        let read = self.reads.front_mut().expect("a range that is not empty has a read");
        let Poll::Ready(result) = read.op.poll_unpin(cx) else {
            if self.waiting.is_none() {
                // The transfers that wait share the depth: together they already keep the disk busy,
                // and more would only make each turn longer for everyone else.
                let share = READ_AHEAD_DEPTH / Rc::strong_count(&budget.waiting);
                self.depth = (self.depth * 2).min(share.max(2));
                self.waiting = Some(budget.waiting.clone());
            }
            return Poll::Pending;
        };
        if self.waiting.take().is_none() {
            self.depth = (self.depth - 1).max(1);
        }
        let Read { len, lease, .. } = self.reads.pop_front().expect("it was just polled");
        (self.chunk, self.lease) = (result?, lease);
        Poll::Ready(if self.chunk.len() == len { Ok(()) } else { Err(changed()) })
    }
}
