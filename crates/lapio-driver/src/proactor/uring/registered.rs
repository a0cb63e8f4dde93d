//! Buffers that are registered with the ring, so that a direct read need not pin their pages.
//!
//! Nobody asks for this. Blocks come back from the pool again and again, and one that is read into
//! often enough is registered. A registration is known by the block's serial, not its address, so one
//! that outlives its block is never used again: it only keeps the old pages until it is replaced.

use super::ring::Ring;
use crate::buf::BufMut;

/// Blocks that one ring keeps registered.
const SLOTS: usize = 128;
/// Registered memory counts against `ulimit -l`, and a large read gains little.
const LARGEST: usize = 16 << 10;
/// A block takes a slot after this many reads with no rival between, which pays for the call.
const READS: u8 = 4;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The serial of the block that the kernel has, or zero.
    holder: u64,
    candidate: u64,
    reads: u8,
}

#[derive(Default)]
pub(super) struct RegisteredBuffers {
    /// Empty until the first direct read.
    slots: Vec<Slot>,
    /// The kernel is too old, or the user may lock no more memory.
    is_refused: bool,
}

impl RegisteredBuffers {
    /// The index that `buffer` is registered at, if it is or has now earned it.
    #[inline]
    pub fn index_of(&mut self, ring: &Ring, buffer: &mut BufMut) -> Option<u16> {
        let (block, serial) = buffer.block();
        if self.is_refused || block.len() > LARGEST {
            return None;
        }
        let index = (serial % SLOTS as u64) as usize;
        let is_held = self.slots.get(index).is_some_and(|slot| slot.holder == serial);
        (is_held || self.consider(ring, index, block, serial)).then_some(index as u16)
    }

    #[cold]
    fn consider(&mut self, ring: &Ring, index: usize, block: *mut [u8], serial: u64) -> bool {
        if self.slots.is_empty() {
            self.is_refused = ring.submitter().register_buffers_sparse(SLOTS as u32).is_err();
            self.slots = vec![Slot::default(); SLOTS];
            return false;
        }
        let slot = &mut self.slots[index];
        slot.reads = if slot.candidate == serial { slot.reads + 1 } else { 1 };
        slot.candidate = serial;
        if slot.reads < READS {
            return false;
        }
        let memory = [libc::iovec { iov_base: block.cast(), iov_len: block.len() }];
        // SAFETY: the block is allocated. The kernel holds its pages from now on, and writes to
        // them only for a read that names this index, which takes a live block with this serial.
        let result =
            unsafe { ring.submitter().register_buffers_update(index as u32, &memory, None) };
        *slot = Slot { holder: serial, ..Slot::default() };
        if result.is_err() {
            self.give_up(ring);
        }
        !self.is_refused
    }

    /// Gives back what is locked, which other rings may need more. A read that names a buffer which
    /// has lost its slot, by this or to a rival, fails with `EFAULT` and has done nothing.
    fn give_up(&mut self, ring: &Ring) {
        self.is_refused = true;
        let _ = ring.submitter().unregister_buffers();
    }

    /// The kernel did not find `buffer` in its slot.
    pub fn forget(&mut self, buffer: &mut BufMut) {
        let serial = buffer.block().1;
        let slot = &mut self.slots[(serial % SLOTS as u64) as usize];
        if slot.holder == serial {
            slot.holder = 0;
        }
    }
}
