//! The provided-buffer ring: memory that the kernel picks from when data arrives, so that a
//! waiting receive holds none.
//!
//! The kernel takes the buffers in turn, so each one on offer is another page that the processor's
//! caches must hold. Only as many are offered as a turn of the loop has lately needed.

use super::ring::Ring;
use crate::buf::{self, Buf, BufMut};
use io_uring::types::BufRingEntry;
use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

pub(super) const GROUP: u16 = 0;
/// The most buffers on offer. It is a power of two.
const COUNT: u16 = 256;
/// The fewest.
const FEWEST: u16 = 32;
/// After this many receives with no shortage, half as many buffers are offered.
const CALM_RECEIVES: u32 = 1 << 14;

pub(super) struct ProvidedBuffers {
    /// Owns the page that `entries` points to.
    _page: BufMut,
    entries: *mut BufRingEntry,
    tail: u16,
    /// By buffer id. The kernel may write to each until a completion names it.
    blocks: Vec<BufMut>,
    /// The ids that are not on offer.
    resting: Vec<u16>,
    /// How many should be on offer.
    wanted: u16,
    /// Receives since `wanted` last changed.
    receives: u32,
}

impl ProvidedBuffers {
    /// # Safety
    ///
    /// The result is dropped only when `ring` has no receive in flight, and will get no other.
    pub unsafe fn register(ring: &Ring) -> io::Result<ProvidedBuffers> {
        let size = usize::from(COUNT) * size_of::<BufRingEntry>();
        let mut page = BufMut::aligned(size, rustix::param::page_size());
        let entries = page.spare_ptr().cast::<BufRingEntry>();
        page.resize(size, 0);
        // SAFETY: the page is aligned and holds `COUNT` entries. The kernel looks at it only for a
        // receive, and the caller keeps it while there can be one.
        unsafe { ring.submitter().register_buf_ring_with_flags(entries as u64, COUNT, GROUP, 0) }?;
        let blocks = (0..COUNT).map(|_| BufMut::with_capacity(buf::RECV_BLOCK)).collect();
        let (resting, wanted, receives) = ((0..COUNT).rev().collect(), 0, 0);
        let mut buffers =
            ProvidedBuffers { _page: page, entries, tail: 0, blocks, resting, wanted, receives };
        buffers.want(FEWEST);
        Ok(buffers)
    }

    /// A receive has found no buffer.
    pub fn note_shortage(&mut self) {
        self.want(2 * self.wanted);
    }

    /// More are offered at once. Fewer come to be as the kernel hands them back.
    #[cold]
    fn want(&mut self, count: u16) {
        (self.wanted, self.receives) = (count.clamp(FEWEST, COUNT), 0);
        while self.in_use() < self.wanted
            && let Some(id) = self.resting.pop()
        {
            self.provide(id);
        }
    }

    /// The buffers that are on offer, or named by a completion that has yet to be handled.
    #[inline]
    fn in_use(&self) -> u16 {
        COUNT - self.resting.len() as u16
    }

    /// Takes the bytes out of a buffer and offers it, or a replacement, to the kernel again
    /// if it is still wanted.
    ///
    /// # Safety
    ///
    /// A completion has just said that the kernel wrote `len` bytes to buffer `id`.
    #[inline]
    pub unsafe fn take(&mut self, id: u16, len: usize) -> Buf {
        let block = &mut self.blocks[usize::from(id)];
        // SAFETY: the caller's promise.
        unsafe { block.assume_filled(len) };
        let data = buf::take_received(block);
        if self.in_use() > self.wanted {
            self.resting.push(id)
        } else {
            self.provide(id)
        }
        self.receives += 1;
        if self.receives == CALM_RECEIVES {
            self.want(self.wanted / 2);
        }
        data
    }

    #[inline]
    fn provide(&mut self, id: u16) {
        // SAFETY: the index is within the page. There are as many entries as buffers, so the one
        // at the tail is not on offer, and the kernel reads it only after the store below.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(self.blocks[usize::from(id)].spare_ptr() as u64);
        entry.set_len(buf::RECV_BLOCK as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned `u16` within the page, which only this thread writes.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) }
            .store(self.tail, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    /// Takes `count` buffers in the order that the kernel would, and says how many different ones.
    fn receive(buffers: &mut ProvidedBuffers, head: &mut u16, count: u32) -> usize {
        let take = |_| {
            // SAFETY: the index is within the page, and no bytes are claimed to be written.
            let id = unsafe {
                let id = (*buffers.entries.add(usize::from(*head % COUNT))).bid();
                buffers.take(id, 0);
                id
            };
            *head = head.wrapping_add(1);
            assert_eq!(buffers.tail.wrapping_sub(*head), buffers.in_use());
            id
        };
        (0..count).map(take).collect::<HashSet<_>>().len()
    }

    #[test]
    #[ignore = "needs io_uring"]
    fn more_are_offered_after_a_shortage_and_fewer_after_a_calm() {
        let ring = Ring::new(8).unwrap();
        // SAFETY: the ring never gets a receive.
        let (buffers, head) = (&mut unsafe { ProvidedBuffers::register(&ring) }.unwrap(), &mut 0);
        assert_eq!(receive(buffers, head, 1000), usize::from(FEWEST));
        (0..10).for_each(|_| buffers.note_shortage());
        assert_eq!(receive(buffers, head, 1000), usize::from(COUNT));
        receive(buffers, head, 5 * CALM_RECEIVES);
        assert_eq!(receive(buffers, head, 1000), usize::from(FEWEST));
    }
}
