//! Symbolic links and hard links.

use super::{Metadata, change, query};
use crate::op::{Op, outcome};
use lapio_driver::proactor::{Outcome, PathChange, Request};
use std::path::{Path, PathBuf};

/// Makes `link` a symbolic link to `target`, which if relative starts from the link's folder.
///
/// On Windows it needs a privilege or developer mode, and a link to a folder needs that to exist.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> Op<()> {
    change(link.as_ref(), PathChange::Symlink { target: target.as_ref().into() })
}

/// Makes `link` another name of the file `original`, on the same file system.
pub fn hard_link(original: impl AsRef<Path>, link: impl AsRef<Path>) -> Op<()> {
    change(link.as_ref(), PathChange::HardLink { original: original.as_ref().into() })
}

/// The target of a symbolic link, as it was given.
pub fn read_link(path: impl AsRef<Path>) -> Op<PathBuf> {
    query(Request::ReadLink { path: path.as_ref().into() }, outcome!(Outcome::Path(to) => to))
}

/// As [`metadata`](super::metadata), but of the link itself if `path` is a symbolic link.
pub fn symlink_metadata(path: impl AsRef<Path>) -> Op<Metadata> {
    let request = Request::LinkMetadata { path: path.as_ref().into() };
    query(request, outcome!(Outcome::Metadata(found) => found))
}
