//! Reads a range of a file ahead of its socket. It keeps more reads in flight while the disk is what
//! it waits for, and fewer while the socket is.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use lapio::{Buf, Op};

use super::budget::{Budget, Lease};
use super::file::{Fingerprint, Hasher, OpenFile, changed};
use crate::limits::{
    CHUNK_BYTES, FLOOR_FILL_BYTES, HASHED_BLOCK_BYTES as BLOCK, READ_AHEAD_DEPTH, WINDOW_BYTES,
};
use crate::os;

pub struct FileRange {
    pub source: Rc<OpenFile>,
    /// What has yet to be handed out.
    pub range: Range<u64>,
    /// Absent while nothing is being read, so that a transfer that waits its turn stays small.
    ahead: Option<Box<Ahead>>,
    /// Chosen when the first bytes are asked for.
    origin: Option<Origin>,
}

enum Origin {
    /// What is left of the range.
    Snapshot(Box<Buf>),
    File(Box<Sent>),
}

/// What has been handed out of the file itself.
struct Sent {
    hasher: Hasher,
    was_at_rest: bool,
    /// Shared by the ranges of one response. Each leaves its fingerprint, and the last checks all.
    together: Option<Rc<RefCell<Vec<Fingerprint>>>>,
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
        FileRange { source, range, ahead: None, origin: None }
    }

    /// Makes ranges that are sent one after another come from one version of their file.
    pub fn bind_together<'a>(ranges: impl Iterator<Item = &'a mut FileRange>) {
        let together = Rc::default();
        for file in ranges {
            let mut sent = Sent::new(&file.source, file.range.start);
            sent.together = Some(Rc::clone(&together));
            file.origin = Some(Origin::File(sent));
        }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn is_from_snapshot(&self) -> bool {
        matches!(self.origin, Some(Origin::Snapshot(_)))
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

    /// Hands out the next blocks as a range for `send_file`, if they are safe to send so.
    ///
    /// That leaves the file's own pages in the sockets, where a write still reaches them. So they must
    /// be followed by more copied bytes than sockets hold: then they have been read before the check.
    pub fn take_uncopied(&mut self) -> Option<Range<u64>> {
        let Some(Origin::File(sent)) = &mut self.origin else { return None };
        let (start, blocks) = (self.range.start, self.source.blocks.borrow());
        if !(sent.was_at_rest && blocks.contains_key(&start)) {
            return None;
        }
        let copied = os::socket_buffer_bytes()? + BLOCK;
        let end = self.range.end.saturating_sub(copied).min(start + WINDOW_BYTES);
        while self.range.start + BLOCK <= end
            && let Some(&hash) = blocks.get(&self.range.start)
        {
            sent.hasher.push_block(hash);
            (self.range.start, self.ahead) = (self.range.start + BLOCK, None);
        }
        Some(start..self.range.start).filter(|taken| !taken.is_empty())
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
        let FileRange { source, range, ahead: slot, origin } = self;
        let origin = origin.get_or_insert_with(|| match source.recall(range) {
            Some(bytes) => Origin::Snapshot(Box::new(bytes)),
            None => Origin::File(Sent::new(source, range.start)),
        });
        let sent = match origin {
            Origin::File(sent) => sent,
            Origin::Snapshot(rest) => {
                let part = rest.split_to(most.min(budget.part_bytes()).min(rest.len()));
                range.start += part.len() as u64;
                return Poll::Ready(Ok(part));
            }
        };
        let ahead = slot.get_or_insert_with(|| Box::new(Ahead::new(source, range.clone())));
        if ahead.chunk.is_empty() {
            ahead.start_reads(source, most, may_lease.then_some(budget));
            ready!(ahead.poll_chunk(cx, budget))?;
            if ahead.unread.is_empty() && ahead.reads.is_empty() && sent.is_last() {
                ahead.check = Some(sent.check(source.clone(), ahead.chunk.clone()));
            }
        }
        if let Some(check) = &mut ahead.check {
            let verdict = ready!(check.poll_unpin(cx));
            ahead.check = None;
            verdict?;
        }
        let part = ahead.chunk.split_to(most.min(ahead.chunk.len()));
        range.start += part.len() as u64;
        sent.note(source, &part, range.is_empty());
        if ahead.chunk.is_empty() {
            ahead.lease = None;
            if ahead.reads.is_empty() && ahead.depth == 1 {
                *slot = None;
            }
        }
        Poll::Ready(Ok(part))
    }
}

impl Sent {
    fn new(source: &OpenFile, start: u64) -> Box<Self> {
        let (hasher, was_at_rest) = (Hasher::at(start), source.is_at_rest());
        Box::new(Sent { hasher, was_at_rest, together: None })
    }

    fn is_last(&self) -> bool {
        self.together.as_ref().is_none_or(|together| Rc::strong_count(together) == 1)
    }

    fn note(&mut self, source: &OpenFile, part: &[u8], is_end: bool) {
        if !is_end {
            let keeps = self.was_at_rest && source.file.opened_metadata().is_local();
            let mut blocks = source.blocks.borrow_mut();
            self.hasher.push(part, |at, hash| blocks.extend(keeps.then_some((at, hash))));
        } else if let Some(together) = self.together.take() {
            together.borrow_mut().push(self.hasher.clone().finish_with(part));
        }
    }

    /// Shows that all that has been sent, and then `last`, are one version of the file.
    fn check(&self, source: Rc<OpenFile>, last: Buf) -> LocalBoxFuture<'static, io::Result<()>> {
        let (hasher, was_at_rest) = (self.hasher.clone(), self.was_at_rest);
        let earlier = self.together.as_ref().map(|it| it.borrow().clone()).unwrap_or_default();
        let sent = move || [earlier, vec![hasher.finish_with(&last)]].concat();
        Box::pin(async move { source.check(was_at_rest, sent).await })
    }
}

impl Ahead {
    fn new(source: &OpenFile, unread: Range<u64>) -> Self {
        let depth = if source.file.opened_metadata().is_local() { 1 } else { READ_AHEAD_DEPTH / 4 };
        let (reads, chunk) = Default::default();
        Ahead { unread, reads, chunk, lease: None, depth, waiting: None, check: None }
    }

    fn start_reads(&mut self, source: &OpenFile, most: usize, budget: Option<&Rc<Budget>>) {
        while self.reads.len() < self.depth && !self.unread.is_empty() {
            // No read crosses a block's end, so `take_uncopied` gets its chance at each.
            let end = self.unread.end.min((self.unread.start + 1).next_multiple_of(BLOCK));
            let wanted = (end - self.unread.start).min(CHUNK_BYTES as u64) as usize;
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
