//! Compressed copies of files, for all loops. A copy is found by a hash of the original bytes, so it
//! can be neither stale nor another file's.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_lc_rs::digest::{SHA256, digest};
use hashlink::LinkedHashMap;
use lapio::{Buf, time};
use tokio::sync::{OnceCell, Semaphore};

use super::Effort;
use super::codec::{self, Encoder};
use super::sightings::Sightings;
use crate::error::invalid;
use crate::limits::compress as limits;
use crate::message::{Body, Piece};
use crate::off_loop::off_loop;

/// The memory that an entry takes beside its bytes.
const OVERHEAD: usize = 256;

pub struct Cache {
    pub limit: usize,
    entries: Mutex<Entries>,
    compressions: Semaphore,
    made: AtomicU64,
    sightings: Sightings,
    pub(super) streams: Arc<Semaphore>,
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
    pub fn new(bytes: usize) -> io::Result<Self> {
        if !codec::IS_BUILT {
            return Err(invalid("compression needs the feature `compress` of lapio-http"));
        }
        Ok(Cache {
            limit: bytes,
            entries: Mutex::default(),
            compressions: Semaphore::new(limits::COMPRESSIONS),
            made: AtomicU64::new(0),
            sightings: Sightings::new(),
            streams: Arc::new(Semaphore::new(limits::STREAMS)),
        })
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
        let hash = self.sightings.recall(&file.source, time::system_time())?;
        let entry = self.entries().map.get(&(hash, encoding))?.0.clone();
        entry.bytes.initialized().then_some(entry)
    }

    /// Reads a file, and finds its copy, waits for whoever is making it, or makes it.
    pub(super) async fn get(
        &self,
        file: Piece,
        encoding: &'static str,
    ) -> io::Result<Arc<Compressed>> {
        let began = time::system_time();
        let original = Body::from(file.clone()).read_all().await?;
        let hashed = original.clone();
        let hash = move || digest(&SHA256, &hashed).as_ref().try_into().expect("it has 32 bytes");
        let is_small = original.len() <= limits::HASHED_IN_PLACE_BYTES;
        let key = (if is_small { hash() } else { off_loop(hash).await? }, encoding);
        if let Piece::File(file) = &file {
            self.sightings.note(&file.source, began, key.0).await;
        }
        let entry = self.entries().map.entry(key).or_insert_with(Default::default).0.clone();
        let made = entry.bytes.get_or_try_init(async || {
            let _turn = self.compressions.acquire().await;
            self.made.fetch_add(1, Relaxed);
            off_loop(move || compress(&original, encoding)).await?
        });
        let made = made.await.map(|bytes| bytes.as_ref().map_or(0, |bytes| bytes.len()));
        self.entries().book(&key, &entry, OVERHEAD + made.as_ref().unwrap_or(&0), self.limit);
        made.map(|_| entry)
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

fn compress(original: &[u8], encoding: &str) -> io::Result<Option<Buf>> {
    let len = original.len();
    let effort = if len <= limits::THOROUGH_BYTES { Effort::Thorough } else { Effort::Moderate };
    let mut bytes = Encoder::new(encoding, effort, Some(len as u64))?.finish(original)?;
    bytes.shrink_to_fit();
    Ok((bytes.len() < len - len / 20).then(|| bytes.into()))
}
