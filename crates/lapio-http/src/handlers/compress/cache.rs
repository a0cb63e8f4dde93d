//! Compressed copies of files, for all loops. A copy is found by a hash of the original bytes, so it
//! can be neither stale nor another file's.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_lc_rs::digest::{Context, SHA256, digest};
use bytes::Bytes;
use hashlink::LinkedHashMap;
use lapio::{Buf, time};
use tokio::sync::{OnceCell, Semaphore};

use super::Effort;
use super::codec::Encoder;
use super::sightings::Sightings;
use crate::limits::compress as limits;
use crate::message::{Body, Piece, Quota};
use crate::off_loop::off_loop;

/// The memory that an entry takes beside its bytes.
const OVERHEAD: usize = 256;

pub struct Cache {
    pub limit: usize,
    entries: Mutex<Entries>,
    /// The bytes of all copies, also those that were dropped here and are still being sent.
    alive: Arc<AtomicUsize>,
    /// One for each class of size, so that no file waits for much larger ones.
    turns: [Semaphore; limits::SIZE_CLASSES],
    made: AtomicU64,
    sightings: Sightings,
    pub(super) streams: Arc<Quota>,
}

pub type Hash = [u8; 32];
/// With the name of the encoding.
type Key = (Hash, &'static str);

#[derive(Default)]
struct Entries {
    /// Each with its cost, the next to be looked at for room first.
    map: LinkedHashMap<Key, (Arc<Compressed>, usize)>,
    bytes: usize,
}

#[derive(Default)]
pub struct Compressed {
    /// `None` if the file gains too little.
    bytes: OnceCell<Option<Buf>>,
    /// Since it was last looked at for room. This spares a hit the lock.
    was_used: AtomicBool,
}

impl Compressed {
    pub fn bytes(&self) -> Option<Buf> {
        self.was_used.store(true, Relaxed);
        self.bytes.get()?.clone()
    }
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        Cache {
            limit: bytes,
            entries: Mutex::default(),
            alive: Arc::default(),
            turns: std::array::from_fn(|_| Semaphore::new(1)),
            made: AtomicU64::new(0),
            sightings: Sightings::new(),
            streams: Quota::new(limits::STREAMS),
        }
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        self.entries().bytes
    }

    pub fn compressions_made(&self) -> u64 {
        self.made.load(Relaxed)
    }

    /// The copy of a file, if that is known without reading it.
    pub(super) fn recall(&self, file: &Piece, encoding: &'static str) -> Option<Arc<Compressed>> {
        let Piece::File(file) = file else { return None };
        let hash = self.sightings.recall(&file.source)?;
        let entry = self.entries().map.get(&(hash, encoding))?.0.clone();
        entry.bytes.initialized().then_some(entry)
    }

    /// Hashes a file, and finds its copy, waits for whoever is making it, or makes it.
    pub(super) async fn get(
        &self,
        file: Piece,
        encoding: &'static str,
    ) -> io::Result<Arc<Compressed>> {
        let began = time::system_time();
        let key = (hash(file.clone()).await?, encoding);
        if let Piece::File(file) = &file {
            self.sightings.note(&file.source, began, key.0).await;
        }
        let entry = self.entries().map.entry(key).or_insert_with(Default::default).0.clone();
        let made = entry.bytes.get_or_try_init(|| self.make(file, key));
        let made = made.await.map(|bytes| bytes.as_ref().map_or(0, |bytes| bytes.len()));
        self.entries().book(&key, &entry, OVERHEAD + made.as_ref().unwrap_or(&0), self.limit);
        made.map(|_| entry)
    }

    async fn make(&self, file: Piece, key: Key) -> io::Result<Option<Buf>> {
        let len = file.len() as usize;
        let _turn = self.turns[size_class(file.len())].acquire().await;
        if self.alive.load(Relaxed) + len > self.limit.saturating_mul(limits::ALIVE_CACHES) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let (mut body, mut original) = (Body::from(file), Vec::with_capacity(len));
        while let Some(chunk) = body.next().await? {
            original.extend_from_slice(&chunk);
        }
        self.made.fetch_add(1, Relaxed);
        let bytes = off_loop(move || compress(&original, key)).await??;
        if len > limits::THOROUGH_BYTES {
            // The allocator would keep the compressor's tables, once for each thread that has had some.
            lapio::spawn(lapio::runtime::release_memory());
        }
        Ok(bytes.map(|bytes| Counted::share(bytes, &self.alive)))
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    /// Sets an entry's cost, and drops others to pay for it.
    fn book(&mut self, key: &Key, entry: &Arc<Compressed>, cost: usize, limit: usize) {
        entry.was_used.store(true, Relaxed);
        let replaced = self.map.insert(*key, (entry.clone(), cost));
        self.bytes = self.bytes + cost - replaced.map_or(0, |(_, cost)| cost);
        let mut reprieves = self.map.len();
        while self.bytes > limit
            && let Some((key, (entry, cost))) = self.map.pop_front()
        {
            // One with no cost is still being made.
            if reprieves > 0 && (entry.was_used.swap(false, Relaxed) || cost == 0) {
                reprieves -= 1;
                self.map.insert(key, (entry, cost));
            } else {
                self.bytes -= cost;
            }
        }
    }
}

/// Each class has files up to four times the size of those in the one before.
pub fn size_class(len: u64) -> usize {
    let steps_below_largest = (limits::LARGEST_FILE_BYTES / len.max(1)).ilog(4) as usize;
    steps_below_largest.min(limits::SIZE_CLASSES - 1)
}

/// Holds only a chunk at a time, since many files may be asked for at once.
async fn hash(file: Piece) -> io::Result<Hash> {
    let (mut body, mut context) = (Body::from(file), Context::new(&SHA256));
    while let Some(chunk) = body.next().await? {
        let is_small = chunk.len() <= limits::HASHED_IN_PLACE_BYTES;
        let update = move || {
            context.update(&chunk);
            context
        };
        context = if is_small { update() } else { off_loop(update).await? };
    }
    Ok(context.finish().as_ref().try_into().expect("it has 32 bytes"))
}

fn compress(original: &[u8], (hash, encoding): Key) -> io::Result<Option<Vec<u8>>> {
    if digest(&SHA256, original).as_ref() != hash {
        return Err(io::Error::other("the file has changed since it was hashed"));
    }
    let len = original.len();
    let effort = if len <= limits::THOROUGH_BYTES { Effort::Thorough } else { Effort::Moderate };
    let mut bytes = Encoder::new(encoding, effort, Some(len as u64))?.finish(original)?;
    bytes.shrink_to_fit();
    Ok((bytes.len() < len - len / 20).then_some(bytes))
}

/// A copy's bytes, which are counted until the cache and the last client have let go of them.
struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl Counted {
    fn share(bytes: Vec<u8>, count: &Arc<AtomicUsize>) -> Buf {
        count.fetch_add(bytes.len(), Relaxed);
        Bytes::from_owner(Counted(bytes, count.clone())).into()
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}
