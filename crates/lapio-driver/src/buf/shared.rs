//! `Buf`: bytes that are cheap to clone and slice, and never change.

use super::BufMut;
use super::foreign::Foreign;
use super::pool::Block;
use bytes::Bytes;
use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::{Bound, Deref, RangeBounds};
use std::ptr::NonNull;
use std::{fmt, slice};

/// Bytes that operations return and accept. Cloning and slicing copy nothing.
///
/// It may be kept for any time and sent to any thread. Dropping the last clone returns the memory
/// to the pool of the thread that drops it.
///
/// ```
/// # use lapio_driver::buf::Buf;
/// let mut line = Buf::from("key=value");
/// let key = line.split_to(3);
/// assert_eq!(key, b"key");
/// assert_eq!(line.slice(1..), b"value");
/// ```
#[derive(Clone)]
pub struct Buf(Repr);

#[derive(Clone)]
enum Repr {
    View(View),
    Foreign(Foreign),
}

/// `len` initialised bytes at `start`, within `block`. With no block they are static.
#[derive(Clone)]
struct View {
    start: NonNull<u8>,
    len: usize,
    block: Option<Block>,
}

// SAFETY: the bytes are static, or else live as long as `block`, which is `Send + Sync`, and are
// written only through a sole reference.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl View {
    fn end(&self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(self.len)
    }
}

impl Buf {
    /// No bytes.
    pub const fn new() -> Buf {
        Buf::from_static(&[])
    }

    #[inline]
    const fn from_static(bytes: &'static [u8]) -> Buf {
        let start = NonNull::from_ref(bytes).cast();
        Buf(Repr::View(View { start, len: bytes.len(), block: None }))
    }

    /// A copy of `bytes`, in memory from the pool.
    #[inline]
    pub fn copy_from_slice(bytes: &[u8]) -> Buf {
        let mut copy = BufMut::with_capacity(bytes.len());
        copy.extend_from_slice(bytes);
        copy.freeze()
    }

    /// # Safety
    ///
    /// The block's first `len` bytes are initialised, and nothing else will write to them.
    #[inline]
    pub(super) unsafe fn from_block(block: Block, len: usize) -> Buf {
        Buf(Repr::View(View { start: block.start(), len, block: Some(block) }))
    }

    /// A part of these bytes.
    ///
    /// # Panics
    ///
    /// If `range` is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Buf {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let len = self[bounds].len();
        let mut part = self.clone();
        part.advance(match bounds.0 {
            Bound::Included(start) => start,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        });
        part.truncate(len);
        part
    }

    /// Removes the first `count` bytes and returns them.
    ///
    /// # Panics
    ///
    /// If there are fewer.
    #[inline(always)]
    pub fn split_to(&mut self, count: usize) -> Buf {
        match &mut self.0 {
            Repr::View(view) if count < view.len => {
                let front = View { len: count, ..view.clone() };
                self.advance(count);
                Buf(Repr::View(front))
            }
            Repr::Foreign(Foreign(bytes)) if count < bytes.len() => bytes.split_to(count).into(),
            _ => {
                assert!(count == self.len(), "cannot split {count} bytes off {}", self.len());
                std::mem::take(self)
            }
        }
    }

    /// Discards the first `count` bytes.
    ///
    /// # Panics
    ///
    /// If there are fewer.
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.len(), "cannot advance {count} bytes in a Buf of {}", self.len());
        match &mut self.0 {
            Repr::View(view) => {
                // SAFETY: `count` is within the view, and so within its block.
                view.start = unsafe { view.start.add(count) };
                view.len -= count;
            }
            Repr::Foreign(Foreign(bytes)) => bytes::Buf::advance(bytes, count),
        }
    }

    /// Keeps at most the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        match &mut self.0 {
            Repr::View(view) => view.len = view.len.min(len),
            Repr::Foreign(Foreign(bytes)) => bytes.truncate(len),
        }
    }

    /// Takes the memory back for writing, if it is from the pool and no clone or slice is left.
    /// The bytes are kept, and the capacity is that of the whole block.
    pub fn try_into_mut(self) -> Result<BufMut, Buf> {
        let Repr::View(mut view) = self.0 else { return Err(self) };
        let Some(block) = view.block.take_if(Block::is_sole) else {
            return Err(Buf(Repr::View(view)));
        };
        // SAFETY: the reference is the sole one, and once the view has moved to the front of its
        // block, the first `len` bytes are initialised.
        unsafe {
            if view.start != block.start() {
                view.start.copy_to(block.start(), view.len);
            }
            Ok(BufMut::from_block(block, view.len))
        }
    }

    /// The size of the pool's block that it lies in, if it does.
    #[inline]
    fn block_size(&self) -> Option<usize> {
        let Repr::View(view) = &self.0 else { return None };
        view.block.as_ref().map(Block::size)
    }
}

/// The same bytes, copied if they would otherwise pin a block of four times their length or more.
#[inline]
pub fn compact(bytes: Buf) -> Buf {
    match bytes.block_size() {
        _ if bytes.is_empty() => Buf::new(),
        Some(size) if bytes.len() <= size / 4 && size > 4096 => Buf::copy_from_slice(&bytes),
        _ => bytes,
    }
}

/// `front`, with at least `room` to append to: in its own block if it can, or else in a new one of
/// `capacity`.
pub fn with_room(front: Buf, room: usize, capacity: usize) -> BufMut {
    let fits = front.block_size().is_some_and(|size| size - front.len() >= room);
    (if fits { front.try_into_mut() } else { Err(front) }).unwrap_or_else(|front| {
        let mut copy = BufMut::with_capacity(capacity.max(front.len() + room));
        copy.extend_from_slice(&front);
        copy
    })
}

/// `front` followed by `back`. Joining again and again takes time in proportion to the bytes added.
#[inline]
pub fn join(front: Buf, back: Buf) -> Buf {
    match (front.is_empty(), back.is_empty()) {
        (true, _) => back,
        (_, true) => front,
        _ => join_both(front, back),
    }
}

fn join_both(mut front: Buf, back: Buf) -> Buf {
    // Neighbours in one block, as when a dropped receive gives its bytes back.
    if let (Repr::View(first), Repr::View(second)) = (&mut front.0, &back.0)
        && let (Some(block), Some(other)) = (&first.block, &second.block)
        && block.start() == other.start()
        && first.end() == second.start.as_ptr()
    {
        first.len += second.len;
        return front;
    }
    let doubled = 2 * front.len();
    let mut joined = with_room(front, back.len(), doubled);
    joined.extend_from_slice(&back);
    joined.freeze()
}

impl Default for Buf {
    #[inline]
    fn default() -> Buf {
        Buf::new()
    }
}

impl Deref for Buf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            // SAFETY: a view's bytes are initialised, and unchanged while its block is shared.
            Repr::View(view) => unsafe { slice::from_raw_parts(view.start.as_ptr(), view.len) },
            Repr::Foreign(Foreign(bytes)) => bytes,
        }
    }
}

impl AsRef<[u8]> for Buf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Buf {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl bytes::Buf for Buf {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn chunk(&self) -> &[u8] {
        self
    }

    fn advance(&mut self, count: usize) {
        Buf::advance(self, count);
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Buf {
    fn eq(&self, other: &T) -> bool {
        self[..] == *other.as_ref()
    }
}

impl Eq for Buf {}

impl Hash for Buf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl fmt::Debug for Buf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

macro_rules! from_without_copying {
    ($($source:ty),*) => {$(
        impl From<$source> for Buf {
            #[inline]
            fn from(bytes: $source) -> Buf {
                Buf(Repr::Foreign(Foreign(bytes.into())))
            }
        }
    )*};
}
from_without_copying!(Bytes, Vec<u8>, Box<[u8]>, String);

impl From<&'static [u8]> for Buf {
    #[inline]
    fn from(bytes: &'static [u8]) -> Buf {
        Buf::from_static(bytes)
    }
}

impl From<&'static str> for Buf {
    #[inline]
    fn from(text: &'static str) -> Buf {
        Buf::from_static(text.as_bytes())
    }
}

impl<const N: usize> From<&'static [u8; N]> for Buf {
    fn from(bytes: &'static [u8; N]) -> Buf {
        Buf::from(&bytes[..])
    }
}

impl From<BufMut> for Buf {
    #[inline]
    fn from(bytes: BufMut) -> Buf {
        bytes.freeze()
    }
}

impl From<Buf> for Bytes {
    fn from(buf: Buf) -> Bytes {
        match buf.0 {
            Repr::Foreign(mut foreign) => std::mem::take(&mut foreign.0),
            Repr::View(View { start, len, block: None }) => {
                // SAFETY: a view with no block is of static bytes.
                Bytes::from_static(unsafe { slice::from_raw_parts(start.as_ptr(), len) })
            }
            pooled => Bytes::from_owner(Buf(pooled)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buf::blocks_in_use;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    #[test]
    fn memory_is_writable_again_only_once_unshared() {
        let whole = Buf::copy_from_slice(b"head tail");
        let tail = whole.slice(5..).try_into_mut().unwrap_err();
        drop(whole);
        assert_eq!(&tail.try_into_mut().unwrap()[..], b"tail");
    }

    #[test]
    fn static_bytes_are_never_copied_or_written() {
        let text = "head tail";
        let tail = Buf::from(text).slice(5..).try_into_mut().unwrap_err();
        assert_eq!(Bytes::from(compact(tail)).as_ptr(), text[5..].as_ptr());
        assert_eq!(join(text.into(), "!".into()), "head tail!");
    }

    #[test]
    fn large_buffers_start_on_a_page() {
        for len in [4096, 5000, 256 << 10, (3 << 20) + 1] {
            assert_eq!(with_room("head".into(), len, 0).as_ptr().addr() % 4096, 0);
        }
    }

    #[test]
    fn dropped_block_is_used_again() {
        let before = blocks_in_use();
        let first = Buf::copy_from_slice(&[1; 5000]);
        let address = first.as_ptr();
        assert_eq!(blocks_in_use(), before + 1);
        drop(first);
        assert_eq!(blocks_in_use(), before);
        assert_eq!(BufMut::with_capacity(6000).as_ptr(), address);
    }

    #[test]
    fn alignment_survives_growth() {
        let mut buffer = BufMut::aligned(10, 1 << 16);
        buffer.resize(3 << 20, 7);
        assert_eq!(buffer.as_ptr().addr() % (1 << 16), 0);
        assert!(buffer.iter().all(|&byte| byte == 7));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn splitting_and_joining_match_a_vec(
            steps in prop::collection::vec(
                (prop::collection::vec(any::<u8>(), 0..300), any::<Index>(), 0..4u8),
                0..40,
            ),
        ) {
            let (mut buf, mut model, mut kept) = (Buf::new(), Vec::new(), Vec::new());
            for (bytes, cut, action) in steps {
                model.extend_from_slice(&bytes);
                let more = if action == 0 { bytes.into() } else { Buf::copy_from_slice(&bytes) };
                buf = join(buf, more);
                let front = buf.split_to(cut.index(model.len() + 1));
                match action {
                    1 => buf = join(front, buf),
                    2 => drop(model.drain(..front.len())),
                    _ => kept.push((model.drain(..front.len()).collect::<Vec<_>>(), front)),
                }
                prop_assert_eq!(&buf[..], &model[..]);
            }
            for (expected, front) in kept {
                prop_assert_eq!(front, expected);
            }
        }
    }
}
