//! A whole file in one call.

use super::{change, query};
use crate::Buf;
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Outcome, PathChange, Request};
use std::path::Path;

/// All of a file, or of a pipe. Over 1 GiB is `FileTooLarge`: use
/// [`File::read_ahead`](super::File::read_ahead). Dropping the operation cancels it.
pub fn read(path: impl AsRef<Path>) -> Op<Buf> {
    let request = Request::ReadWhole { path: path.as_ref().into(), opened: None, as_text: false };
    query(request, outcome!(Outcome::Data(content) => content))
}

/// As [`read`], for UTF-8 text. Anything else is `InvalidData`.
pub fn read_to_string(path: impl AsRef<Path>) -> Op<String> {
    let request = Request::ReadWhole { path: path.as_ref().into(), opened: None, as_text: true };
    query(request, outcome!(Outcome::Text(text) => text))
}

/// Creates or empties a file, and writes `data`. **Dropping the operation does not stop it.**
///
/// It does not sync, and a reader may see a part of `data`: [`replace`] has neither fault.
pub fn write(path: impl AsRef<Path>, data: impl Into<Buf>) -> Op<()> {
    change(path.as_ref(), PathChange::Write(data.into()))
}

/// Creates or replaces a file, atomically and durably: a reader, or a restart after a power cut,
/// finds all of the old content or all of the new, and the new once this has succeeded.
/// **Dropping the operation does not stop it.**
///
/// It writes and syncs `.lapio-*.tmp` in the same folder, which only a crash leaves behind, renames
/// it, and syncs the folder. On Unix the file keeps its mode, and its owner and group as far as this
/// user may set them. A symbolic link to a file is followed. Other hard links keep the old content.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("settings");
/// lapio::fs::replace(&path, "threads = 4").wait()?;
/// assert_eq!(lapio::fs::read_to_string(&path).wait()?, "threads = 4");
/// # std::io::Result::Ok(())
/// ```
pub fn replace(path: impl AsRef<Path>, data: impl Into<Buf>) -> Op<()> {
    change(path.as_ref(), PathChange::Replace(data.into()))
}

/// Copies a regular file's content and mode, over any file at `to`, and gives its length. The kernel
/// moves the bytes where it can. **Dropping the operation does not stop it.**
///
/// Copying a file onto itself is `InvalidInput`, and leaves it as it was.
pub fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Op<u64> {
    let request = Request::Copy { from: from.as_ref().into(), to: to.as_ref().into() };
    Op::start(|engine| Ok(engine.command(request)), outcome!(Outcome::Length(len) => len))
}
