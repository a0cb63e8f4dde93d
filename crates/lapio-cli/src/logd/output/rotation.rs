//! When a file is set aside for a new one, and what it is called then.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lapio::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// From the Monday before 1 January 1970, so that weeks start on Mondays.
const SECONDS_BEFORE_EPOCH: i64 = 3 * 24 * 3600;
/// What the name of a compressed file gains.
pub const COMPRESSED: &str = "zst";

#[derive(Clone, PartialEq)]
pub struct Rotation {
    pub size: Option<u64>,
    pub every: Option<Duration>,
    /// How many older files, and older days, stay. Without it there is no rotation.
    pub keep: Option<usize>,
    pub compresses: bool,
    pub zone: TimeZone,
}

impl Rotation {
    pub fn is_wanted(&self) -> bool {
        self.size.is_some() || self.every.is_some()
    }

    /// Numbers the periods of `every`, counted by the local clock, so that days start at midnight.
    pub(super) fn period_of(&self, time: SystemTime) -> Option<i64> {
        let (every, time) = (self.every?, Timestamp::try_from(time).ok()?);
        let local = time.as_second() + i64::from(self.zone.to_offset(time).seconds());
        Some((local + SECONDS_BEFORE_EPOCH).div_euclid(every.as_secs() as i64))
    }
}

/// Gives each file the next number, compressed or not, up to the first that is free. At `keep` the
/// oldest goes. Returns those that are not compressed.
pub async fn shift(path: &Path, keep: usize) -> io::Result<Vec<PathBuf>> {
    let named = |number: usize, is_compressed: bool| match (number, is_compressed) {
        (0, _) => path.to_owned(),
        (_, false) => path.with_added_extension(number.to_string()),
        (_, true) => path.with_added_extension(format!("{number}.{COMPRESSED}")),
    };
    // If someone else has moved the file away, its name is free already.
    let mut found = Vec::new();
    for number in 0..=keep {
        let before = found.len();
        for is_compressed in [false, true].into_iter().take(1 + number) {
            match fs::symlink_metadata(named(number, is_compressed)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                there => found.push(there.map(|_| (number, is_compressed))?),
            }
        }
        if found.len() == before {
            break;
        }
    }
    let mut plain = Vec::new();
    for (number, is_compressed) in found.into_iter().rev() {
        let (from, to) = (named(number, is_compressed), named(number + 1, is_compressed));
        if number == keep {
            fs::remove_file(from).await?;
        } else {
            fs::rename(from, &to).await?;
            plain.extend((!is_compressed).then_some(to));
        }
    }
    Ok(plain)
}
