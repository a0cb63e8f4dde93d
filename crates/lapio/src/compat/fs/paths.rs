//! The functions that take a path. Each does what its namesake in [`std::fs`] does.

use super::pool::Effect::{Change, Query};
use super::pool::{self, on_path, on_paths};
#[cfg(feature = "sim")]
use super::simulated::{between, mode_of, on, stand_in};
use super::{INLINE_COPY, budget, unflushed};
use lapio_driver::os::std_file::{self, device_of};
use lapio_driver::threads::Lane;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// What `attempt` finds in memory, unless that would overtake a write.
pub(super) async fn if_cached<T>(
    path: &Path,
    attempt: impl FnOnce(&Path) -> Option<T>,
) -> Option<T> {
    budget::proceed().await;
    if !unflushed::are_none() && !unflushed::writes_to(std_file::id_cached(path)?).is_empty() {
        return None;
    }
    attempt(path)
}

/// All of a file.
pub async fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    if_simulated!(on(path.as_ref(), crate::fs::read).await.map(|content| content.to_vec()));
    let (path, mut opened) = (path.as_ref(), None);
    match if_cached(path, |path| std_file::read_whole_cached(path, INLINE_COPY, &mut opened)).await
    {
        Some(content) => content.inspect(|content| budget::spend(content.len())),
        None => {
            pool::opening(Query, Lane::Data, path, |path| std_file::read_whole(&path, opened)).await
        }
    }
}

/// All of a file, which must be UTF-8.
pub async fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    if_simulated!(on(path.as_ref(), crate::fs::read_to_string).await);
    let (path, mut opened) = (path.as_ref(), None);
    match if_cached(path, |path| std_file::read_whole_cached(path, INLINE_COPY, &mut opened)).await
    {
        Some(content) => {
            content.inspect(|content| budget::spend(content.len())).and_then(std_file::text)
        }
        None => {
            let read = |path: PathBuf| std_file::read_whole(&path, opened).and_then(std_file::text);
            pool::opening(Query, Lane::Data, path, read).await
        }
    }
}

/// Creates or empties a file, and writes `contents`.
pub async fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    // What is owned already is not copied.
    let contents = castaway::cast!(contents, Vec<u8>)
        .or_else(|contents| castaway::cast!(contents, String).map(String::into_bytes))
        .unwrap_or_else(|contents| contents.as_ref().to_vec());
    if_simulated!(on(path.as_ref(), |path| crate::fs::write(path, contents)).await);
    pool::opening(Change, Lane::Data, path.as_ref(), |path| fs::write(path, contents)).await
}

/// Copies a file's content and permissions, over any file at `to`, and gives its length.
pub async fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<u64> {
    if_simulated!(between([from.as_ref(), to.as_ref()], crate::fs::copy).await);
    let paths = [from.as_ref(), to.as_ref()];
    on_paths(Lane::between(device_of(paths[0]), device_of(paths[1])), paths, fs::copy).await
}

/// The metadata of what `path` leads to.
pub async fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    if_simulated!(on(path.as_ref(), crate::fs::metadata).await.and_then(stand_in));
    let path = path.as_ref();
    match if_cached(path, |path| std_file::metadata_cached(path, true)).await {
        Some(found) => found,
        None => on_path(Query, Lane::Names, path, fs::metadata).await,
    }
}

/// As [`metadata`], but of the link itself if `path` is a symbolic link.
pub async fn symlink_metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    if_simulated!(on(path.as_ref(), crate::fs::symlink_metadata).await.and_then(stand_in));
    let path = path.as_ref();
    match if_cached(path, |path| std_file::metadata_cached(path, false)).await {
        Some(found) => found,
        None => on_path(Query, Lane::Names, path, fs::symlink_metadata).await,
    }
}

/// Whether `path` leads to anything. It is an error if that cannot be told.
pub async fn try_exists(path: impl AsRef<Path>) -> io::Result<bool> {
    if_simulated!(match on(path.as_ref(), crate::fs::metadata).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        found => found.map(|_| true),
    });
    let path = path.as_ref();
    match if_cached(path, |path| std_file::metadata_cached(path, true)).await {
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => Ok(false),
        Some(found) => found.map(|_| true),
        None => on_path(Query, Lane::Names, path, fs::exists).await,
    }
}

/// The absolute form of `path`, with every symbolic link followed.
pub async fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    if_simulated!(on(path.as_ref(), crate::fs::canonicalize).await);
    on_path(Query, Lane::Names, path.as_ref(), fs::canonicalize).await
}

/// The target of a symbolic link.
pub async fn read_link(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    if_simulated!(on(path.as_ref(), crate::fs::read_link).await);
    on_path(Query, Lane::Names, path.as_ref(), fs::read_link).await
}

/// Sets the permissions of what `path` leads to.
pub async fn set_permissions(path: impl AsRef<Path>, perm: Permissions) -> io::Result<()> {
    if_simulated!(
        on(path.as_ref(), move |at| crate::fs::set_permissions(at, mode_of(&perm))).await
    );
    on_path(Change, Lane::Names, path.as_ref(), |path| fs::set_permissions(path, perm)).await
}

/// Gives a file or a folder another name, replacing any file that has it.
pub async fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    if_simulated!(between([from.as_ref(), to.as_ref()], crate::fs::rename).await);
    let paths = [from.as_ref(), to.as_ref()];
    on_paths(Lane::Names(device_of(paths[0])), paths, fs::rename).await
}

/// Makes `link` another name of the file `original`.
pub async fn hard_link(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    if_simulated!(between([original.as_ref(), link.as_ref()], crate::fs::hard_link).await);
    let paths = [original.as_ref(), link.as_ref()];
    on_paths(Lane::Names(device_of(paths[0])), paths, fs::hard_link).await
}

/// Removes a file's name, or a symbolic link.
pub async fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    if_simulated!(on(path.as_ref(), crate::fs::remove_file).await);
    on_path(Change, Lane::Names, path.as_ref(), fs::remove_file).await
}

/// Creates a folder in one that exists.
pub async fn create_dir(path: impl AsRef<Path>) -> io::Result<()> {
    if_simulated!(on(path.as_ref(), crate::fs::create_dir).await);
    on_path(Change, Lane::Names, path.as_ref(), fs::create_dir).await
}

/// Creates a folder and those above it, unless they exist.
pub async fn create_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    if_simulated!(on(path.as_ref(), crate::fs::create_dir_all).await);
    on_path(Change, Lane::Names, path.as_ref(), fs::create_dir_all).await
}

/// Removes an empty folder.
pub async fn remove_dir(path: impl AsRef<Path>) -> io::Result<()> {
    if_simulated!(on(path.as_ref(), crate::fs::remove_dir).await);
    on_path(Change, Lane::Names, path.as_ref(), fs::remove_dir).await
}

/// Removes a folder and all that it holds. It does not follow symbolic links.
pub async fn remove_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    if_simulated!(on(path.as_ref(), crate::fs::remove_dir_all).await);
    on_path(Change, Lane::Data, path.as_ref(), fs::remove_dir_all).await
}
