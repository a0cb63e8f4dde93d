//! Certificates and keys that have been read, so that a reload reads only the files that changed.

use std::collections::HashMap;
use std::mem;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use lapio::fs::File;
use lapio::time;
use lapio::tls::Identity;

use crate::config::TlsFiles;
use crate::limits;

#[derive(Default)]
pub struct KeyCache(Mutex<HashMap<TlsFiles, Entry>>);

struct Entry {
    identity: Identity,
    validators: [Validator; 2],
    is_used: bool,
}

/// What tells one version of a file from another.
#[derive(PartialEq)]
struct Validator {
    id: (u64, u64),
    len: u64,
    modified: SystemTime,
    changed: SystemTime,
}

impl KeyCache {
    /// What `files` held before, if they have not changed since. Otherwise what `loading` gives.
    pub async fn get_or<E>(
        &self,
        files: &TlsFiles,
        loading: impl Future<Output = Result<Identity, E>>,
    ) -> Result<Identity, E> {
        // Taken before the files are read, so that a change in between shows at the next reload.
        let both = Validator::of(&files.certificate).await.zip(Validator::of(&files.key).await);
        let Some(validators) = both.map(<[_; 2]>::from) else { return loading.await };
        if let Some(entry) = self.entries().get_mut(files).filter(|it| it.validators == validators)
        {
            entry.is_used = true;
            return Ok(entry.identity.clone());
        }
        let identity = loading.await?;
        let entry = Entry { identity: identity.clone(), validators, is_used: true };
        self.entries().insert(files.clone(), entry);
        Ok(identity)
    }

    /// Drops the keys that have not been asked for since the last call.
    pub fn forget_unused(&self) {
        self.entries().retain(|_, entry| mem::take(&mut entry.is_used));
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<TlsFiles, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Validator {
    /// `None` for a file so new that another write might leave its times as they are. It is opened,
    /// since only that makes a network file system ask its server.
    async fn of(path: &Path) -> Option<Validator> {
        let now = time::system_time();
        let file = *File::open(path).await.ok()?.opened_metadata();
        let (id, len, modified, changed) = (file.id(), file.len(), file.modified(), file.changed());
        let has_settled = changed + limits::COARSE_CLOCK_TICK < now;
        has_settled.then_some(Validator { id, len, modified, changed })
    }
}

#[cfg(feature = "acme")]
#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use lapio::fs;

    use super::*;

    #[test]
    fn files_are_read_again_only_if_they_may_have_changed() {
        let made = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
        let identity =
            Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem()).unwrap();
        lapio::sim::Simulator::new().check(0..5, async || {
            let (cache, files) =
                (KeyCache::default(), TlsFiles { certificate: "/c".into(), key: "/k".into() });
            let reads = async || {
                let has_read = Cell::new(false);
                let loading = async {
                    has_read.set(true);
                    Ok::<_, ()>(identity.clone())
                };
                cache.get_or(&files, loading).await.unwrap();
                has_read.get()
            };
            let settle = || time::sleep(limits::COARSE_CLOCK_TICK * 2);
            fs::write("/c", "1").await.unwrap();
            fs::write("/k", "1").await.unwrap();
            for path in ["/c", "/k"] {
                assert_eq!([reads().await, reads().await], [true, true]);
                settle().await;
                assert_eq!([reads().await, reads().await], [true, false]);
                fs::write(path, "2").await.unwrap();
                settle().await;
                assert_eq!([reads().await, reads().await], [true, false]);
                fs::write(path, "3").await.unwrap();
            }
            settle().await;
            assert!(reads().await);
            cache.forget_unused();
            assert!(!reads().await);
            cache.forget_unused();
            cache.forget_unused();
            assert!(reads().await);
        });
    }
}
