//! Makes an entry from the disk, and caches it if a later change is sure to show.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lapio::fs::{File, Metadata};
use lapio::{Buf, time};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::entry::{Content, Entry, Kind, Version};
use super::folder::Folder;
use super::root::{self, Fault};
use super::validator::{self, Began, Validator};
use super::view::{Finder, Found};
use super::{key, secrets, source};
use crate::message::{FileRange, OpenFile, Piece};
use crate::{limits, os};

/// What one look at a path found.
enum Look<T> {
    Found(Rc<Entry<T>>),
    Refused(Fault),
    /// The file is being written. Look again after this long.
    Changing(Duration),
}

impl<T: 'static> Finder<T> {
    /// `climb` is how many folders up to look for one whose change would end an absence.
    pub async fn load(self: &Rc<Self>, key: &[u8], climb: usize) -> Found<T> {
        let full: Arc<Path> = self.root.locate(key).ok_or(Fault::Hidden)?.into();
        let (generation, began) = (secrets::generation(), self.begin());
        let mut attempt = 0;
        let mut found = loop {
            attempt += 1;
            match self.look(key, &full, attempt).await {
                Ok(Look::Found(entry)) => break Ok(entry),
                Ok(Look::Refused(fault)) => break Err(fault),
                Ok(Look::Changing(wait)) if attempt < limits::LOAD_ATTEMPTS => {
                    time::sleep(wait).await
                }
                Ok(Look::Changing(_)) => break Err(Fault::Busy),
                Err(error) => match self.report(key, &error) {
                    Fault::Hidden => {
                        let validator = Box::pin(self.absence_validator(key, climb)).await;
                        break Ok(self.entry(key, Kind::Missing, 0, validator, began));
                    }
                    fault => break Err(fault),
                },
            }
        };
        match &mut found {
            Ok(entry) if entry.validator.is_some() && generation == secrets::generation() => {
                self.cache.keep(entry);
            }
            _ => self.cache.table.borrow_mut().remove(self.id, key),
        }
        let validator = found.as_ref().ok().and_then(|entry| entry.validator.as_ref());
        // Once the folder is known, the files beside this one need not follow its symlinks again.
        if validator.is_some_and(|it| it.metadata.is_local() && !Arc::ptr_eq(&it.path, &it.real))
            && found.as_ref().is_ok_and(|entry| entry.content().is_some())
            && let Some(folder) = key::parent(key)
        {
            drop(Box::pin(self.find(folder, 0)).await);
        }
        found
    }

    async fn look(&self, key: &[u8], full: &Arc<Path>, attempt: usize) -> io::Result<Look<T>> {
        let _permit = self.cache.loads.acquire().await;
        let began = self.begin();
        let opened = match self.open_in_known_folder(key, full).await? {
            Some(Ok(opened)) => Some(opened),
            Some(Err(parent)) => {
                let missing = || self.entry(key, Kind::Missing, 0, parent.validator.clone(), began);
                if let Kind::Folder(folder) = &parent.kind {
                    folder.note_miss(missing).await;
                }
                return Ok(Look::Found(missing()));
            }
            None => self.root.open(full).await?,
        };
        let Some((file, real)) = opened else { return Ok(Look::Refused(Fault::Hidden)) };
        let metadata = *file.opened_metadata();
        if secrets::include(&real, &metadata).await {
            return Ok(Look::Refused(Fault::Hidden));
        }
        let unsettled = unsettled_for(metadata.changed(), began.clock);
        let mut was_clean = false;
        let (kind, cost) = if metadata.is_dir() {
            (Kind::Folder(Folder::new(real.clone())), limits::NAME_FILTER_BYTES)
        } else if !metadata.is_file() {
            return Ok(Look::Refused(Fault::Forbidden));
        } else if self.root.runs(key, &real) {
            (Kind::Script(real.clone()), 0)
        } else if self.root.has_scripts
            && (self.root.hides_as_source(key, &real)
                || source::starts_as_source(&file.read_at(0, limits::SOURCE_START_BYTES).await?))
        {
            return Ok(Look::Refused(Fault::Hidden));
        } else if metadata.len() <= limits::SMALL_FILE_BYTES {
            // A full cache turns most files away, and then the answer would be of no use.
            let may_ask = self.cache.table.borrow().has_room();
            was_clean = validator::is_clean(&file, began.clock, may_ask);
            let Some(read) = read_whole(&file, &real, attempt).await? else {
                return Ok(Look::Changing(Duration::from_millis(1)));
            };
            // The key is part of the hash so that no two keys have one version.
            let hash = xxh3_64_with_seed(&read, xxh3_64(key));
            let (modified, seen) = (metadata.modified(), time::system_time());
            let version = Version { hash, is_exact: true, modified, seen };
            self.content(key, Piece::Bytes(read.clone()), version, &read)
        } else if let Some(wait) =
            unsettled.filter(|&wait| attempt == 1 && wait <= limits::CLOCK_TICK)
        {
            // A moment's wait earns a file that was just written an exact version.
            return Ok(Look::Changing(wait));
        } else {
            // The version of a file that may yet change unseen is never given again.
            let (modified, seen) = (metadata.modified(), began.clock);
            let times = [Some(modified), Some(metadata.changed()), unsettled.and(Some(seen))];
            let hash = hash_state(key, &metadata, times);
            let version = Version { hash, is_exact: unsettled.is_none(), modified, seen };
            let start = match self.annotator.needs_start(key) {
                true => file.read_at(0, limits::SMALL_FILE_BYTES as usize).await?,
                false => Buf::new(),
            };
            self.cache.find_room_for_file()?;
            let mut file = OpenFile::new(file, Some(real.clone()));
            // A remote entry does not last long enough to pay for a snapshot.
            if version.is_exact && metadata.is_local() {
                file = file.with_snapshot_in(&self.cache.table.borrow().snapshots);
            }
            let body = Piece::File(FileRange::new(Rc::new(file), 0..metadata.len()));
            self.content(key, body, version, &start)
        };
        // A write may leave an unsettled stamp as it is. A remote entry does not rely on its stamp.
        let validator = (unsettled.is_none() || !metadata.is_local())
            .then(|| Validator::new(full.clone(), real, metadata, began));
        validator.iter().for_each(|validator| validator.was_clean.set(was_clean));
        Ok(Look::Found(self.entry(key, kind, cost, validator, began)))
    }

    /// Opens `key` by way of its folder, if that is watched: then no symlink above it need be
    /// followed. If the name is not there, it gives the folder's entry. `None` if it cannot tell.
    async fn open_in_known_folder(
        &self,
        key: &[u8],
        full: &Arc<Path>,
    ) -> io::Result<Option<Result<(File, Arc<Path>), Rc<Entry<T>>>>> {
        let parent = key::parent(key).and_then(|key| self.cache.table.borrow().get(self.id, key));
        let Some((parent, name)) = parent.zip(full.file_name()) else { return Ok(None) };
        let (Kind::Folder(_), Some(folder)) = (&parent.kind, &parent.validator) else {
            return Ok(None);
        };
        if !(folder.metadata.is_local()
            && folder.holds(&self.cache, None).await
            && folder.is_watched())
        {
            return Ok(None);
        }
        let is_direct = Arc::ptr_eq(&folder.path, &folder.real);
        let real = if is_direct { full.clone() } else { folder.real.join(name).into() };
        match root::open_exactly(&real).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(Err(parent))),
            Err(error) if root::met_symlink(&error) => Ok(None),
            opened => Ok(Some(Ok((opened?, real)))),
        }
    }

    fn begin(&self) -> Began {
        Began { turn: lapio::runtime::turn(), moment: self.cache.now(), clock: time::system_time() }
    }

    fn content(&self, key: &[u8], body: Piece, version: Version, start: &[u8]) -> (Kind<T>, usize) {
        let (notes, cost) = self.annotator.annotate(key, version, start);
        (Kind::File(Content { body, notes }), cost)
    }

    fn entry(
        &self,
        key: &[u8],
        kind: Kind<T>,
        cost: usize,
        validator: Option<Rc<Validator>>,
        began: Began,
    ) -> Rc<Entry<T>> {
        Entry::new(self.id, key, kind, cost, validator, began.moment)
    }

    /// Finds the folder that will change when `key` comes to exist.
    async fn absence_validator(self: &Rc<Self>, key: &[u8], climb: usize) -> Option<Rc<Validator>> {
        let parent = self.find(key::parent(key)?, climb.checked_sub(1)?).await.ok()?;
        let validator = parent.validator.clone()?;
        if let Kind::Folder(folder) = &parent.kind {
            // Asked again, because the name may have appeared before the folder was looked at, or be
            // a dangling symlink, which comes to life with no change to this folder.
            let name = os::file_name(key::names(key).next_back()?)?;
            let _permit = self.cache.loads.acquire().await;
            let error = root::open_exactly(&folder.real.join(name)).await.err()?;
            (error.kind() == ErrorKind::NotFound).then_some(())?;
        }
        Some(validator)
    }
}

/// All of a small file. `None` if it is being written, so that the bytes may be of two versions.
async fn read_whole(file: &File, real: &Arc<Path>, attempt: usize) -> io::Result<Option<Buf>> {
    let opened = file.opened_metadata();
    let read = file.read_at(0, opened.len() as usize).await?;
    let age =
        time::system_time().duration_since(opened.changed()).unwrap_or_else(|it| it.duration());
    if age < limits::LONGEST_WRITE && opened.is_local() {
        // A write moves the stamp as it begins, so the one that did may not have ended.
        os::wait_for_writes(real).await;
        // A file that has grown may be half written. One that never stops growing is a log.
        let beyond = usize::from(attempt < limits::LOAD_ATTEMPTS);
        return Ok((file.read_at(0, read.len() + beyond).await? == read).then_some(read));
    }
    Ok((file.metadata().await? == *opened).then_some(read))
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
