//! One open file of records: appending, syncing and rotating it.

use super::Status;
use crate::logd::limits::COMPLAINT_INTERVAL;
use crate::logd::{failed, os};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lapio_lines::{LineFile, Shortfall, Target, whole_len};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, mem};

/// From the Monday before 1 January 1970, so that weeks start on Mondays.
const SECONDS_BEFORE_EPOCH: i64 = 3 * 24 * 3600;

/// When a file is set aside for a new one.
#[derive(Clone)]
pub struct Rotation {
    pub size: Option<u64>,
    pub every: Option<Duration>,
    /// How many older files, and older days, stay. Without it there is no rotation.
    pub keep: Option<usize>,
    pub zone: TimeZone,
}

impl Rotation {
    pub fn is_wanted(&self) -> bool {
        self.size.is_some() || self.every.is_some()
    }

    /// Numbers the periods of `every`, counted by the local clock, so that days start at midnight.
    fn period_of(&self, time: SystemTime) -> Option<i64> {
        let time = Timestamp::try_from(time).ok()?;
        let local = time.as_second() + i64::from(self.zone.to_offset(time).seconds());
        Some((local + SECONDS_BEFORE_EPOCH).div_euclid(self.every?.as_secs() as i64))
    }
}

pub struct Log {
    file: LineFile,
    is_unsynced: bool,
    /// How many of the folders above it have yet to be synced. A file whose name is not on the
    /// disk does not survive a power cut.
    unsynced_folders: usize,
    /// The period of the last write.
    period: Option<i64>,
    /// Set when it could not be rotated.
    grows_until: Option<Instant>,
    pub last_used: Instant,
}

impl Log {
    /// `folders` is how many of those above it may be new, or have a new name in them.
    pub fn open(target: Target, folders: usize, rotation: &Rotation) -> io::Result<Log> {
        let file = LineFile::open(target)?;
        let modified = file.metadata()?.and_then(|metadata| metadata.modified().ok());
        Ok(Log {
            file,
            is_unsynced: false,
            unsynced_folders: folders,
            period: modified.and_then(|time| rotation.period_of(time)),
            grows_until: None,
            last_used: Instant::now(),
        })
    }

    /// Whether it is a file on a disk, unlike a pipe or a terminal.
    pub fn is_regular(&self) -> bool {
        matches!(self.file.metadata(), Ok(Some(_)))
    }

    /// Whether it has lost its last name, so that nobody can read what it is given.
    pub fn is_deleted(&self) -> bool {
        self.file.is_deleted()
    }

    /// How much of `lines` belongs in this file. None of it does if it must be rotated first.
    pub fn room_for(&mut self, lines: &[u8], rotation: &Rotation) -> usize {
        self.last_used = Instant::now();
        if !rotation.is_wanted() || self.grows_until.is_some_and(|until| self.last_used < until) {
            return lines.len();
        }
        let Ok(Some(metadata)) = self.file.metadata() else { return lines.len() };
        let period = rotation.period_of(SystemTime::now());
        let is_empty = metadata.len() == 0;
        // A clock that goes back starts no new period.
        if !is_empty && period > self.period {
            return 0;
        }
        self.period = period;
        let room = rotation.size.map_or(u64::MAX, |size| size.saturating_sub(metadata.len()));
        match whole_len(&lines[..room.min(lines.len() as u64) as usize]) {
            // A record that is larger than the size gets a file to itself.
            0 if is_empty => memchr::memchr(b'\n', lines).map_or(lines.len(), |end| end + 1),
            len => len,
        }
    }

    pub fn append(&mut self, lines: &[u8]) -> Result<(), Shortfall> {
        let appended = self.file.append(lines);
        self.is_unsynced |= !matches!(appended, Err(Shortfall { written: 0, .. }));
        appended.map_err(|Shortfall { written, error }| Shortfall {
            written,
            error: failed(format_args!("write to {}", self.file.target()), error),
        })
    }

    pub fn sync(&mut self, status: &Status) {
        if !mem::take(&mut self.is_unsynced) {
            return;
        }
        let synced = self.file.sync().and_then(|()| match self.file.target() {
            Target::File { path, .. } if self.unsynced_folders > 0 && self.is_regular() => {
                os::sync_folders(path, self.unsynced_folders)
            }
            _ => Ok(()),
        });
        match synced {
            Ok(()) => self.unsynced_folders = 0,
            Err(error) => status.note_failed_sync(failed(
                format_args!("sync {}, which may lack records", self.file.target()),
                error,
            )),
        }
        status.note_progress();
    }

    /// Syncs the file and renames it to `NAME.1`. If that fails, says so and lets it grow a while.
    pub fn set_aside(&mut self, rotation: &Rotation, status: &Status) -> bool {
        self.sync(status);
        let shifted = match (self.file.target(), rotation.keep) {
            (Target::File { path, .. }, Some(keep)) => shift(path, keep),
            _ => unreachable!("the flags that rotate require --keep, and a file"),
        };
        if let Err(error) = &shifted {
            tracing::error!("cannot rotate {}, so it grows on: {error}", self.file.target());
            self.grows_until = Some(Instant::now() + COMPLAINT_INTERVAL);
        }
        shifted.is_ok()
    }
}

/// Gives each file the next number, up to the first that is free. At `keep` the oldest is replaced.
fn shift(path: &Path, keep: usize) -> io::Result<()> {
    let numbered = |number: usize| -> PathBuf {
        if number == 0 { path.into() } else { path.with_added_extension(number.to_string()) }
    };
    let is_free = |number: &usize| {
        fs::symlink_metadata(numbered(*number)).is_err_and(|e| e.kind() == io::ErrorKind::NotFound)
    };
    // If someone else has moved the file away, its name is free already.
    let last = (0..keep).find(is_free).unwrap_or(keep);
    (0..last).rev().try_for_each(|number| fs::rename(numbered(number), numbered(number + 1)))
}
