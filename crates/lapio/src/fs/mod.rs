//! Files and folders.
//!
//! What is known not to wait, such as a small read from the page cache, is done within the call.
//! The rest goes to the kernel or a pool thread, with a separate queue for each device.
//!
//! Changes by path, such as [`rename`], are finished even if their operations are dropped. They
//! run in any order, so await one before starting another that depends on it.
//!
//! On Windows a mode is only the owner's right to write, `symlink` needs a privilege or developer
//! mode, and `into_std` opens the file anew, which loses its lock.

mod attributes;
mod dir_builder;
mod file;
mod lines;
mod links;
mod lock;
mod open_options;
mod read_ahead;
mod scan_dir;
mod whole;

pub use attributes::{set_permissions, set_symlink_times, set_times};
pub use dir_builder::DirBuilder;
pub use file::File;
pub use lapio_driver::proactor::{DirEntry, FileTimes, Metadata, ScanEntry};
pub use lines::Lines;
pub use links::{hard_link, read_link, symlink, symlink_metadata};
pub use open_options::OpenOptions;
pub use read_ahead::ReadAhead;
#[cfg(all(feature = "hyper", feature = "tokio"))]
pub(crate) use read_ahead::offsets;
pub use scan_dir::{ScanDir, scan_dir};
pub use whole::{copy, read, read_to_string, replace, write};

use crate::op::{Op, outcome};
use lapio_driver::proactor::{Outcome, PathChange, Request};
use std::path::{Path, PathBuf};

/// Starts a request that changes nothing, and is cancelled if its operation is dropped.
#[inline]
fn query<T>(request: Request, convert: fn(Outcome) -> T) -> Op<T> {
    Op::start(|engine| Ok(engine.query(request)), convert)
}

/// The metadata of what `path` leads to. It is done within the call where Linux has a local path
/// in memory.
pub fn metadata(path: impl AsRef<Path>) -> Op<Metadata> {
    let request = Request::PathMetadata { path: path.as_ref().into() };
    query(request, outcome!(Outcome::Metadata(found) => found))
}

/// The absolute form of `path`, with every symbolic link followed.
pub fn canonicalize(path: impl AsRef<Path>) -> Op<PathBuf> {
    query(Request::Canonicalize { path: path.as_ref().into() }, outcome!(Outcome::Path(p) => p))
}

/// A folder's entries with their metadata, in no order. Over 4,194,304 of them is an error.
/// Where names and kinds will do, [`scan_dir`] is several times faster.
pub fn read_dir(path: impl AsRef<Path>) -> Op<Vec<DirEntry>> {
    query(Request::ReadDir { path: path.as_ref().into() }, outcome!(Outcome::Entries(all) => all))
}

fn change(path: &Path, change: PathChange) -> Op<()> {
    let request = Request::ChangePath { path: path.into(), change };
    Op::start(|engine| Ok(engine.command(request)), drop)
}

/// Gives a file or a folder another name, in one step, replacing any file that has it.
/// [`replace`] uses this to give a file new content safely.
pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Op<()> {
    change(from.as_ref(), PathChange::Rename { to: to.as_ref().into() })
}

/// Removes a file's name, or a symbolic link.
pub fn remove_file(path: impl AsRef<Path>) -> Op<()> {
    change(path.as_ref(), PathChange::RemoveFile)
}

/// Creates a folder in one that exists.
pub fn create_dir(path: impl AsRef<Path>) -> Op<()> {
    DirBuilder::new().create(path)
}

/// Creates a folder and those above it, unless they exist.
pub fn create_dir_all(path: impl AsRef<Path>) -> Op<()> {
    DirBuilder::new().recursive(true).create(path)
}

/// Removes an empty folder.
pub fn remove_dir(path: impl AsRef<Path>) -> Op<()> {
    change(path.as_ref(), PathChange::RemoveDir)
}

/// Removes a folder and all that it holds. It does not follow symbolic links.
pub fn remove_dir_all(path: impl AsRef<Path>) -> Op<()> {
    change(path.as_ref(), PathChange::RemoveDirAll)
}

/// Makes the names in a folder durable. Syncing a file does not do that for its name, so a create,
/// a rename or a removal needs this to survive a power cut. An empty path is the current folder,
/// as [`Path::parent`] gives it.
pub fn sync_dir(path: impl AsRef<Path>) -> Op<()> {
    let path = Some(path.as_ref()).filter(|path| !path.as_os_str().is_empty());
    change(path.unwrap_or(Path::new(".")), PathChange::SyncDir)
}
