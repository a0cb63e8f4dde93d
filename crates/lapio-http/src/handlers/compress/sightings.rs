//! Remembers the hashes of files that are sent from the disk, so that one need not be read again to
//! find its copy. That is sound only where the file system would show any write in the metadata.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use hashlink::LruCache;
use lapio::fs::Metadata;
use lapio::runtime::{Backend, backend};

use super::cache::Hash;
use crate::limits::compress as limits;
use crate::message::OpenFile;
use crate::off_loop::off_loop;
use crate::os::notify::Volume;

/// By device and inode.
pub struct Sightings(Mutex<LruCache<(u64, u64), Sighting>>);

struct Sighting {
    metadata: Metadata,
    volume: Volume,
    read: SystemTime,
    hash: Hash,
}

impl Sightings {
    pub fn new() -> Self {
        Sightings(Mutex::new(LruCache::new(limits::KNOWN_VERSIONS)))
    }

    /// Notes the hash of all of `file`, from a read that began at `read`.
    pub async fn note(&self, file: &OpenFile, read: SystemTime, hash: Hash) {
        // A simulated file is on no real volume.
        let Some(path) = file.path.clone().filter(|_| backend() != Backend::Sim) else { return };
        let metadata = *file.file.opened_metadata();
        if let Ok(Ok(volume)) = off_loop(move || Volume::of(&path, metadata.id().0)).await {
            self.all().insert(metadata.id(), Sighting { metadata, volume, read, hash });
        }
    }

    pub fn recall(&self, file: &OpenFile) -> Option<Hash> {
        let (metadata, mut all) = (file.file.opened_metadata(), self.all());
        let seen = all.get(&metadata.id()).filter(|seen| seen.metadata == *metadata)?;
        let was_clean = crate::os::is_written_back(metadata.changed(), seen.read);
        (!seen.volume.may_hide_writes(was_clean)).then_some(seen.hash)
    }

    fn all(&self) -> MutexGuard<'_, LruCache<(u64, u64), Sighting>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_hash_is_recalled_only_for_a_file_that_was_clean_when_read_and_has_not_changed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let written = async |text| {
            lapio::fs::write(&path, text).await.unwrap();
            OpenFile::new(lapio::fs::File::open(&path).await.unwrap(), Some(path.clone().into()))
        };
        lapio::run(async {
            let (sightings, file, now) =
                (Sightings::new(), written("one").await, SystemTime::now());
            sightings.note(&file, now, [1; 32]).await;
            assert_eq!(sightings.recall(&file), None);

            let later = now + Duration::from_hours(24);
            // A tmpfs never shows a write through a mapping.
            let is_shown = !Volume::of(&path, 0).unwrap().may_hide_writes(true);
            sightings.note(&file, later, [1; 32]).await;
            assert_eq!(sightings.recall(&file), is_shown.then_some([1; 32]));
            assert_eq!(sightings.recall(&written("other").await), None);
        });
    }
}
