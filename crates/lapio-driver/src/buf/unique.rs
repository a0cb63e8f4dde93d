//! `BufMut`: a buffer with one owner, who may write to it.

use super::Buf;
use super::pool::Block;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::{fmt, io, slice};

/// A growable buffer from the thread's pool, for building a message or for an operation to fill.
///
/// Dropping it returns its memory to the pool, so making one per message allocates nothing once
/// the program is warm. A capacity of 4,096 bytes or more is aligned to 4,096, as direct I/O needs.
///
/// ```
/// # use lapio_driver::buf::BufMut;
/// use std::io::Write;
///
/// let mut reply = BufMut::with_capacity(64);
/// write!(reply, "{} bytes", 42)?;
/// assert_eq!(reply.freeze(), b"42 bytes");
/// # std::io::Result::Ok(())
/// ```
pub struct BufMut {
    /// The sole reference. Its first `len` bytes are initialised.
    block: Block,
    len: usize,
    /// At most the block's size.
    capacity: usize,
}

impl BufMut {
    /// An empty buffer with room for exactly `capacity` bytes.
    #[inline]
    pub fn with_capacity(capacity: usize) -> BufMut {
        BufMut { block: Block::take(capacity, 1), len: 0, capacity }
    }

    /// An empty buffer that starts at a multiple of `align`, and still does after it grows.
    ///
    /// # Panics
    ///
    /// If `align` is not a power of two.
    pub fn aligned(capacity: usize, align: usize) -> BufMut {
        assert!(align.is_power_of_two(), "an alignment must be a power of two, not {align}");
        BufMut { block: Block::take(capacity, align), len: 0, capacity }
    }

    /// # Safety
    ///
    /// `block` is the sole reference, and its first `len` bytes are initialised.
    pub(super) unsafe fn from_block(block: Block, len: usize) -> BufMut {
        BufMut { capacity: block.size(), block, len }
    }

    /// How many bytes it can hold before it has to grow. Operations fill it up to here.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Empties it, and keeps its memory.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Shortens it to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Makes room for at least `additional` more bytes.
    #[inline]
    pub fn reserve(&mut self, additional: usize) {
        if additional > self.capacity - self.len {
            self.grow(self.len.saturating_add(additional));
        }
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        if needed > self.block.size() {
            let mut larger = BufMut::aligned(needed.max(self.capacity * 2), self.block.align());
            larger.extend_from_slice(self);
            *self = larger;
        }
        self.capacity = self.block.size();
    }

    /// Sets its length, filling any new bytes with `value`.
    pub fn resize(&mut self, len: usize, value: u8) {
        let added = len.saturating_sub(self.len);
        self.reserve(added);
        self.spare()[..added].fill(MaybeUninit::new(value));
        self.len = len;
    }

    /// Appends `bytes`, growing if need be.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        // SAFETY: there is room for `bytes`, which cannot lie in a block that is borrowed mutably.
        unsafe { self.spare_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.len += bytes.len();
    }

    /// Makes it shareable, without copying. [`Buf::try_into_mut`] goes back.
    #[inline]
    pub fn freeze(self) -> Buf {
        // SAFETY: the first `len` bytes are initialised, and the only writer ends here.
        unsafe { Buf::from_block(self.block, self.len) }
    }

    /// The whole block that it lies in, and a number that no other block ever has.
    #[cfg(target_os = "linux")]
    #[inline]
    pub(crate) fn block(&mut self) -> (*mut [u8], u64) {
        let block =
            std::ptr::slice_from_raw_parts_mut(self.block.start().as_ptr(), self.block.size());
        (block, self.block.serial())
    }

    /// Where the next byte goes. The address stays put when the `BufMut` moves.
    #[inline]
    pub(crate) fn spare_ptr(&mut self) -> *mut u8 {
        self.block.start().as_ptr().wrapping_add(self.len)
    }

    #[inline]
    pub(crate) fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: `len..capacity` lies within the block, which nobody else refers to.
        unsafe { slice::from_raw_parts_mut(self.spare_ptr().cast(), self.capacity - self.len) }
    }

    /// # Safety
    ///
    /// The first `count` spare bytes have been written.
    #[inline]
    pub(crate) unsafe fn assume_filled(&mut self, count: usize) {
        assert!(count <= self.capacity - self.len);
        self.len += count;
    }
}

impl Deref for BufMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are initialised.
        unsafe { slice::from_raw_parts(self.block.start().as_ptr(), self.len) }
    }
}

impl DerefMut for BufMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the first `len` bytes are initialised, and nobody else refers to the block.
        unsafe { slice::from_raw_parts_mut(self.block.start().as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for BufMut {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for BufMut {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

// SAFETY: the chunk is the spare room, and advancing counts its first bytes as filled.
unsafe impl bytes::BufMut for BufMut {
    fn remaining_mut(&self) -> usize {
        isize::MAX as usize - self.len
    }

    #[inline]
    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller has written that many bytes of the chunk.
        unsafe { self.assume_filled(count) }
    }

    #[inline]
    fn chunk_mut(&mut self) -> &mut bytes::buf::UninitSlice {
        self.reserve(1);
        self.spare().into()
    }
}

impl io::Write for BufMut {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Write for BufMut {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

impl fmt::Debug for BufMut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}
