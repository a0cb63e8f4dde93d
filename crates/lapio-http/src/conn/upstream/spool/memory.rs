//! The part of a spool that is in memory.

use std::collections::VecDeque;
use std::mem;

use lapio::{Buf, BufMut};

use crate::buffers::join;
use crate::limits::FLOOR_BYTES;

/// Large pieces stay in the blocks that they came in, and small ones are joined.
#[derive(Default)]
pub struct Memory {
    pieces: VecDeque<Buf>,
    len: usize,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, bytes: Buf) {
        self.len += bytes.len();
        match self.pieces.back_mut() {
            Some(last) if last.len() + bytes.len() <= FLOOR_BYTES => {
                *last = join(mem::take(last), bytes);
            }
            _ => self.pieces.push_back(bytes),
        }
    }

    pub fn put_back(&mut self, bytes: Buf) {
        if !bytes.is_empty() {
            self.len += bytes.len();
            self.pieces.push_front(bytes);
        }
    }

    /// The first piece, or its first `most` bytes.
    pub fn take(&mut self, most: usize) -> Buf {
        let mut first = self.pieces.pop_front().unwrap_or_default();
        self.len -= first.len();
        let taken = first.split_to(most.min(first.len()));
        self.put_back(first);
        taken
    }

    /// The first bytes, at most `most`, in a piece that is worth a write.
    pub fn take_joined(&mut self, most: usize) -> Buf {
        let len = most.min(self.len);
        if self.pieces.front().is_none_or(|first| first.len() >= len) {
            return self.take(len);
        }
        let mut joined = BufMut::with_capacity(len);
        while joined.len() < len {
            joined.extend_from_slice(&self.take(len - joined.len()));
        }
        joined.freeze()
    }
}
