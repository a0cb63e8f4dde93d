//! The private files of every server in this process, which are not served under any name.
//!
//! They are known by device and inode, so a hard link, a bind mount or another letter case gives
//! nothing away. One that is renamed, as a rotated log is, stays secret.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use lapio::fs::{self, Metadata};
use lapio::runtime::{Backend, backend};

use crate::off_loop::off_loop;
use crate::{limits, os};

type Id = (u64, u64);

struct Registry {
    declared: Vec<PathBuf>,
    known: Option<Arc<Secrets>>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { declared: Vec::new(), known: None });
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// What the declared paths led to at one moment, and before it.
pub struct Secrets {
    began: (Instant, SystemTime),
    /// The paths, free of symlinks.
    places: Vec<PathBuf>,
    files: HashMap<Id, Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    /// When it was last at a declared path.
    seen: Instant,
    changed: SystemTime,
    /// Tells it from a later file that is given its inode.
    created: Option<SystemTime>,
}

/// Keeps a file, or a folder and all in it, from being served for as long as the process runs. So
/// too whatever comes to be at `path` later. Call it again after replacing or reopening the file.
pub async fn declare(path: &Path) {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    {
        let mut registry = registry();
        if !registry.declared.contains(&path) {
            registry.declared.push(path);
        }
    }
    if backend() != Backend::Sim {
        look().await;
    }
}

/// Goes up when a file is found to be secret, after which no earlier verdict may be used.
#[inline]
pub fn generation() -> u64 {
    if backend() == Backend::Sim { 0 } else { GENERATION.load(Relaxed) }
}

/// Whether the file at `real`, a path with no symlink, must not be served.
pub async fn include(real: &Path, file: &Metadata) -> bool {
    // A file cannot be made, linked or renamed to be a secret without its change time moving.
    let is_stale = |known: &Secrets| {
        known.began.0.elapsed() >= limits::MAX_STALENESS
            || file.changed() + limits::COARSE_CLOCK_TICK >= known.began.1
    };
    match known(is_stale).await {
        Some(known) => known.include(real, file).await,
        None => false,
    }
}

/// The secrets as they are now, with which to judge many files. `None` if there are none.
pub async fn current() -> Option<Arc<Secrets>> {
    known(|_| true).await
}

async fn known(is_stale: impl Fn(&Secrets) -> bool) -> Option<Arc<Secrets>> {
    // Simulated files have no identity in this process, and a run must not depend on another.
    if backend() == Backend::Sim {
        let (began, places) = ((Instant::now(), SystemTime::now()), registry().declared.clone());
        return Some(Arc::new(Secrets { began, places, files: HashMap::new() }));
    }
    let known = registry().known.clone()?;
    Some(if is_stale(&known) { Box::pin(look()).await } else { known })
}

impl Secrets {
    pub async fn include(&self, real: &Path, file: &Metadata) -> bool {
        if self.places.iter().any(|place| is_within(real, place, file)) {
            return true;
        }
        match self.files.get(&file.id()) {
            Some(sighting) if sighting.changed == file.changed() => true,
            Some(sighting) => created(real).await == sighting.created,
            None => false,
        }
    }
}

fn is_within(real: &Path, place: &Path, file: &Metadata) -> bool {
    // Some FUSE and network file systems give each spelling of a name an inode of its own.
    if os::NAMES_HAVE_ALIASES || !file.is_local() {
        let lower = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        return lower(real).starts_with(lower(place));
    }
    real.starts_with(place)
}

/// Finds what the declared paths lead to now.
async fn look() -> Arc<Secrets> {
    let (began, declared, before) = {
        let registry = registry();
        ((Instant::now(), SystemTime::now()), registry.declared.clone(), registry.known.clone())
    };
    let mut found = Secrets { began, places: Vec::new(), files: HashMap::new() };
    for path in declared {
        let Ok(place) = fs::canonicalize(path).await else { continue };
        for (path, file) in files_at(&place).await {
            let created = match before.as_ref().and_then(|before| before.files.get(&file.id())) {
                Some(earlier) if earlier.changed == file.changed() => earlier.created,
                _ => created(&path).await,
            };
            let sighting = Sighting { seen: began.0, changed: file.changed(), created };
            found.files.insert(file.id(), sighting);
        }
        found.places.push(place);
    }
    publish(found)
}

/// The file at `place`, or those in that folder. A device, such as a log on a terminal, is not one.
async fn files_at(place: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut all = Vec::from_iter(fs::metadata(place).await.map(|it| (place.to_owned(), it)));
    let mut next = 0;
    while let Some((path, metadata)) = all.get(next).cloned() {
        next += 1;
        if metadata.is_dir() {
            let entries = fs::read_dir(&path).await.unwrap_or_default();
            let inside = entries.iter().filter(|it| !(it.is_symlink() && it.metadata().is_dir()));
            let inside = inside.map(|entry| (path.join(entry.name()), *entry.metadata()));
            all.extend(inside.take(limits::SECRET_FILES.saturating_sub(all.len())));
        }
    }
    all.retain(|(_, metadata)| metadata.is_file());
    all
}

/// Joins `found` to what other looks have found, which may have begun later.
fn publish(mut found: Secrets) -> Arc<Secrets> {
    let mut registry = registry();
    let is_news = registry.known.as_ref().is_none_or(|known| {
        found.files.keys().any(|id| !known.files.contains_key(id))
            || found.places.iter().any(|place| !known.places.contains(place))
    });
    if let Some(known) = &registry.known {
        if known.began.0 > found.began.0 {
            (found.began, found.places) = (known.began, known.places.clone());
        }
        // With no time of creation, a file that has moved on cannot be told from its inode's heir.
        let mut earlier: Vec<_> = known.files.iter().collect();
        earlier.retain(|(_, it)| it.created.is_some() || it.seen >= found.began.0);
        earlier.sort_by_key(|(_, sighting)| std::cmp::Reverse(sighting.seen));
        for (&id, &sighting) in earlier.into_iter().take(limits::SECRET_FILES) {
            let newest = found.files.entry(id).or_insert(sighting);
            *newest = std::cmp::max_by_key(sighting, *newest, |it| it.seen);
        }
    }
    GENERATION.fetch_add(is_news.into(), Relaxed);
    registry.known.insert(Arc::new(found)).clone()
}

async fn created(path: &Path) -> Option<SystemTime> {
    let path = path.to_owned();
    off_loop(move || path.metadata()?.created()).await.flatten().ok()
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}
