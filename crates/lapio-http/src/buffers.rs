//! Putting received bytes together.

use lapio::{Buf, BufMut};

/// `front` followed by `back`. Joining again and again takes time in proportion to the bytes added.
#[inline]
pub fn join(front: Buf, back: Buf) -> Buf {
    if front.is_empty() {
        return back;
    }
    let mut joined = front.try_into_mut().unwrap_or_else(|front| {
        let mut copy = BufMut::with_capacity(front.len() + back.len());
        copy.extend_from_slice(&front);
        copy
    });
    joined.extend_from_slice(&back);
    joined.freeze()
}
