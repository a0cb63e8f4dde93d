//! Makes an entry from the disk, and caches it if a later change is sure to show.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use lapio::fs::Metadata;
use lapio::{Buf, time};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::entry::{Content, Entry, Kind, Witness};
use super::{Found, Store, root};
use crate::handlers::files::conditions::Validators;
use crate::handlers::path;
use crate::message::{FileRange, OpenFile, Piece};
use crate::{limits, os};

/// What one look at a path found.
enum Look {
    Found(Rc<Entry>),
    Refused(StatusCode),
    /// The file is being written. Look again after this long.
    Changing(Duration),
}

impl Store {
    /// `climb` is how many folders up to look for one that can witness an absence.
    pub(super) async fn load(self: &Rc<Self>, key: &[u8], climb: usize) -> Found {
        let full: Arc<Path> = self.site.root.locate(key).ok_or(StatusCode::NOT_FOUND)?.into();
        let mut attempt = 0;
        let found = loop {
            attempt += 1;
            match self.look(key, &full, attempt == 1).await {
                Ok(Look::Found(entry)) => break Ok(entry),
                Ok(Look::Refused(status)) => break Err(status),
                Ok(Look::Changing(wait)) if attempt < limits::LOAD_ATTEMPTS => {
                    time::sleep(wait).await
                }
                Ok(Look::Changing(_)) => break Err(StatusCode::SERVICE_UNAVAILABLE),
                Err(error) => match self.status_of(key, &error) {
                    StatusCode::NOT_FOUND => {
                        let began = time::now();
                        let witness = self.witness_absence(key, climb).await;
                        break Ok(Entry::new(Kind::Missing, witness, began));
                    }
                    status => break Err(status),
                },
            }
        };
        self.cache.set(key, found.as_ref().ok().filter(|entry| entry.witness.is_some()));
        found
    }

    async fn look(&self, key: &[u8], full: &Arc<Path>, may_wait: bool) -> io::Result<Look> {
        let _permit = self.loads.acquire().await;
        let (turn, began, clock) = (lapio::runtime::turn(), time::now(), time::system_time());
        let Some((file, real)) = self.site.root.open(full).await? else {
            return Ok(Look::Refused(StatusCode::NOT_FOUND));
        };
        let real: Arc<Path> = if real == **full { full.clone() } else { real.into() };
        let metadata = *file.opened_metadata();
        if crate::cache::secrets::include(&real, &metadata).await {
            return Ok(Look::Refused(StatusCode::NOT_FOUND));
        }
        let unsettled = unsettled_for(metadata.changed(), clock);
        let kind = if metadata.is_dir() {
            Kind::Folder(real)
        } else if !metadata.is_file() {
            return Ok(Look::Refused(StatusCode::FORBIDDEN));
        } else if metadata.len() <= limits::SMALL_FILE_BYTES {
            let read = file.read_at(0, metadata.len() as usize).await?;
            if file.metadata().await? != metadata {
                return Ok(Look::Changing(Duration::from_millis(1)));
            }
            // The key is part of the hash so that each encoding has a tag of its own.
            let hash = xxh3_64_with_seed(&read, xxh3_64(key));
            let validators = Validators::new(hash, true, metadata.modified(), time::system_time());
            // A copy of the exact size, since the read's buffer belongs to a pool.
            self.describe(key, real, Piece::Bytes(Buf::from(read.to_vec())), validators)
        } else if let Some(wait) = unsettled.filter(|&wait| may_wait && wait <= limits::CLOCK_TICK)
        {
            // A moment's wait earns a file that was just written a strong tag.
            return Ok(Look::Changing(wait));
        } else {
            // The tag of a file that may yet change unseen is weak, and never given again.
            let state =
                [Some(metadata.modified()), Some(metadata.changed()), unsettled.and(Some(clock))];
            let hash = hash_state(key, &metadata, state);
            let validators = Validators::new(hash, unsettled.is_none(), metadata.modified(), clock);
            let file = Rc::new(OpenFile::new(file, Some(real.clone())));
            self.describe(
                key,
                real,
                Piece::File(FileRange::new(file, 0..metadata.len())),
                validators,
            )
        };
        // A remote entry needs no evidence, since it is fetched again every second.
        let witness = (unsettled.is_none() || !metadata.is_local())
            .then(|| Rc::new(Witness { path: full.clone(), metadata, turn: Cell::new(turn) }));
        Ok(Look::Found(Entry::new(kind, witness, began)))
    }

    fn describe(&self, key: &[u8], real: Arc<Path>, body: Piece, validators: Validators) -> Kind {
        let headers = self.site.file_headers(key, &validators);
        Kind::File(Box::new(Content { body, validators, headers, real }))
    }

    /// Finds the folder that will change when `key` comes to exist.
    async fn witness_absence(self: &Rc<Self>, key: &[u8], climb: usize) -> Option<Rc<Witness>> {
        let parent = self.find(path::parent(key)?, climb.checked_sub(1)?).await.ok()?;
        let witness = parent.witness.clone()?;
        if let Kind::Folder(folder) = &parent.kind {
            // Asked again, because the name may have appeared before the folder was looked at, or be
            // a dangling symlink, which comes to life with no change to this folder.
            let name = os::file_name(path::names(key).next_back()?)?;
            let _permit = self.loads.acquire().await;
            let error = root::open_exactly(&folder.join(name)).await.err()?;
            (error.kind() == ErrorKind::NotFound).then_some(())?;
        }
        Some(witness)
    }
}

/// How much longer another write could leave the time stamp `changed` as it is.
fn unsettled_for(changed: SystemTime, now: SystemTime) -> Option<Duration> {
    let has_fraction =
        changed.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() != 0);
    let tick = if has_fraction { limits::CLOCK_TICK } else { limits::COARSE_CLOCK_TICK };
    match now.duration_since(changed) {
        Ok(age) => tick.checked_sub(age),
        // Far in the future, the stamp is from another clock, and a write now would change it.
        Err(ahead) => (ahead.duration() <= tick).then_some(tick),
    }
}

/// The inode and the change time tell apart two builds with one size and a fixed modification time.
fn hash_state(key: &[u8], metadata: &Metadata, times: [Option<SystemTime>; 3]) -> u64 {
    let nanos =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let numbers = times.into_iter().flatten().map(nanos).chain([metadata.len(), metadata.id().1]);
    numbers.fold(xxh3_64(key), |hash, number| xxh3_64_with_seed(&number.to_le_bytes(), hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_settles_one_tick_after_it_was_made() {
        let at = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        for (changed, now, wait) in [
            (9_001, 9_006, Some(20)),
            (9_001, 9_100, None),
            (9_000, 9_500, Some(1500)),
            (9_000, 12_000, None),
            (9_005, 9_001, Some(25)),
            (99_001, 9_001, None),
        ] {
            let wait = wait.map(Duration::from_millis);
            assert_eq!(unsettled_for(at(changed), at(now)), wait, "{changed} at {now}");
        }
    }
}
