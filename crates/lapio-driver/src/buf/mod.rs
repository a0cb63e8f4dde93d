//! Owned buffers. An operation owns its buffer, which is what makes dropping it safe.

mod foreign;
mod pool;
mod shared;
mod unique;

pub use foreign::{next_postponed, postponing_drops};
pub use pool::{blocks_in_use, free_cached_blocks};
pub use shared::{Buf, compact, join, with_room};
pub use unique::BufMut;

/// The most that one `Request::Recv` brings at a time.
pub const RECV_BLOCK: usize = 32 << 10;

/// Sets up this thread's buffer state, which then outlives the thread-locals that are set up later.
pub fn prepare_thread() {
    blocks_in_use();
    drop(next_postponed());
}

/// Takes what the kernel wrote out of a receive block.
///
/// A short message is copied and the block stays for the next receive, so that a `Buf` never pins
/// more than four times its length. A long one takes the block, and a new block takes its place.
#[inline]
pub(crate) fn take_received(block: &mut BufMut) -> Buf {
    if block.len() > block.capacity() / 4 {
        return std::mem::replace(block, BufMut::with_capacity(block.capacity())).freeze();
    }
    let copy = Buf::copy_from_slice(block);
    block.clear();
    copy
}
