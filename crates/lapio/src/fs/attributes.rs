//! Setting modes and times.

use super::{File, FileTimes, change};
use crate::Op;
use lapio_driver::proactor::{Attribute, PathChange, Request};
use std::path::Path;

/// Drops the bits that say what kind of file it is, which a mode from `std` has.
pub(super) fn permission_bits(mode: u32) -> u32 {
    mode & 0o7777
}

/// Gives what `path` leads to exactly this mode, such as `0o600`. On Windows only the owner's right
/// to write counts: without it the file is read-only.
pub fn set_permissions(path: impl AsRef<Path>, mode: u32) -> Op<()> {
    change(path.as_ref(), PathChange::Set(Attribute::Mode(permission_bits(mode))))
}

/// Sets the times of what `path` leads to.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let copy = folder.path().join("copy");
/// use lapio::fs;
///
/// let original = fs::metadata("Cargo.toml").wait()?;
/// fs::copy("Cargo.toml", &copy).wait()?;
/// fs::set_times(&copy, (&original).into()).wait()?;
/// assert_eq!(fs::metadata(&copy).wait()?.modified(), original.modified());
/// # std::io::Result::Ok(())
/// ```
pub fn set_times(path: impl AsRef<Path>, times: FileTimes) -> Op<()> {
    change(path.as_ref(), PathChange::Set(Attribute::Times(times)))
}

/// As [`set_times`], but of the link itself if `path` is a symbolic link.
pub fn set_symlink_times(path: impl AsRef<Path>, times: FileTimes) -> Op<()> {
    change(path.as_ref(), PathChange::SetLinkTimes(times))
}

impl File {
    /// As [`fs::set_permissions`](set_permissions), once the writes called before it are done. It
    /// fails if one of them did. Dropping it does not stop it.
    pub fn set_permissions(&self, mode: u32) -> Op<()> {
        self.set(Attribute::Mode(permission_bits(mode)))
    }

    /// Sets the file's times once the writes called before it are done, so that they cannot undo
    /// it. It fails if one of them did. Dropping it does not stop it.
    pub fn set_times(&self, times: FileTimes) -> Op<()> {
        self.set(Attribute::Times(times))
    }

    fn set(&self, attribute: Attribute) -> Op<()> {
        let request = |file| Request::SetAttribute { file, attribute };
        Op::start(|engine| Ok(engine.after_changes(self.key, request)), drop)
    }
}
