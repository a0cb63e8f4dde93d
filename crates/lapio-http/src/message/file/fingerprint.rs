//! A hash of a range of a file. It is made of the hashes of the file's blocks, so a block whose hash
//! is known need not be read.

use std::ops::Range;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

use crate::limits::HASHED_BLOCK_BYTES as BLOCK;

#[derive(Clone, Debug, PartialEq)]
pub struct Fingerprint {
    pub range: Range<u64>,
    hash: u64,
}

#[derive(Clone)]
pub struct Hasher {
    /// Its hash is of the blocks that have ended.
    so_far: Fingerprint,
    block: Xxh3Default,
}

impl Hasher {
    pub fn at(offset: u64) -> Self {
        Hasher { so_far: Fingerprint { range: offset..offset, hash: 0 }, block: Xxh3Default::new() }
    }

    /// Takes the next bytes. `note` is told the offset and the hash of each block that it has seen whole.
    pub fn push(&mut self, mut bytes: &[u8], mut note: impl FnMut(u64, u64)) {
        while !bytes.is_empty() {
            let range = &mut self.so_far.range;
            let room = (BLOCK - range.end % BLOCK) as usize;
            let (part, rest) = bytes.split_at(room.min(bytes.len()));
            self.block.update(part);
            (range.end, bytes) = (range.end + part.len() as u64, rest);
            if part.len() == room {
                let hash = std::mem::take(&mut self.block).digest();
                if range.end - BLOCK >= range.start {
                    note(range.end - BLOCK, hash);
                }
                self.chain(hash);
            }
        }
    }

    /// Takes the next block by its hash.
    pub fn push_block(&mut self, hash: u64) {
        assert!(self.so_far.range.end.is_multiple_of(BLOCK), "it is within a block");
        self.so_far.range.end += BLOCK;
        self.chain(hash);
    }

    pub fn finish_with(mut self, bytes: &[u8]) -> Fingerprint {
        self.push(bytes, |_, _| {});
        self.chain(self.block.digest());
        self.so_far
    }

    fn chain(&mut self, hash: u64) {
        self.so_far.hash = xxh3_64_with_seed(&hash.to_le_bytes(), self.so_far.hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_depends_on_the_bytes_and_not_on_how_they_were_taken() {
        let mut bytes = Vec::from_iter((0..BLOCK as u32 + 300).map(|at| (at % 251) as u8));
        let (start, mut blocks) = (BLOCK - 100, Vec::new());
        let whole = Hasher::at(start).finish_with(&bytes);

        let mut hasher = Hasher::at(start);
        bytes.chunks(70_001).for_each(|it| hasher.push(it, |at, hash| blocks.push((at, hash))));
        assert_eq!(hasher.finish_with(&[]), whole);

        let [(BLOCK, hash)] = blocks[..] else { panic!("{blocks:?}") };
        let mut hasher = Hasher::at(start);
        hasher.push(&bytes[..100], |_, _| {});
        hasher.push_block(hash);
        assert_eq!(hasher.finish_with(&bytes[100 + BLOCK as usize..]), whole);

        bytes[5000] ^= 1;
        assert_ne!(Hasher::at(start).finish_with(&bytes), whole);
    }
}
