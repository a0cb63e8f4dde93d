//! The private files of every server in this process, which are not served under any name.
//!
//! They are known by path, and by device and inode, so a hard link, a bind mount or another letter
//! case gives nothing away. One that is renamed stays secret. Declaring a secret and judging a file
//! each cost the same however many there are.

mod registry;
mod rotation;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use lapio::fs::{self, File, Metadata};
use lapio::runtime::{Backend, backend};
use tokio::sync::OnceCell;

use self::registry::{Registry, Sighting};
use crate::off_loop::off_loop;
use crate::{limits, os};

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Keeps a file, or a folder and all in it, from being served for as long as the process runs. So
/// too whatever comes to be at `path` later. Call it again after replacing or reopening the file.
pub async fn declare(path: &Path) {
    declare_all([path]).await;
}

/// As [`declare`] for each, at a fraction of the cost.
pub async fn declare_all(paths: impl IntoIterator<Item = &Path>) {
    let absolute = |path| std::path::absolute(path).unwrap_or_else(|_| PathBuf::from(path));
    let paths: Vec<Arc<Path>> =
        paths.into_iter().map(|path: &Path| absolute(path).into()).collect();
    with_registry(|registry| paths.iter().for_each(|path| registry.declare(path)));
    if is_real() {
        look_at(paths).await;
    }
}

/// As [`declare`], and also hides what rotation has made of the log, such as `access.log.2.gz`.
pub async fn declare_log(path: &Path) {
    declare(path).await;
    // Rotation renames the name that it is given, which may be a link.
    let folder = std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned()));
    if let (Some(folder), Some(name)) = (folder, path.file_name()) {
        let named = fs::canonicalize(folder).await.map(|folder| folder.join(name));
        let places = [named, fs::canonicalize(path).await];
        with_registry(|registry| places.iter().flatten().for_each(|it| registry.add_log(it)));
    }
}

/// Hides the files that standard output and standard error are redirected to, which are logs.
pub async fn declare_own_output() {
    static DONE: OnceCell<()> = OnceCell::const_new();
    let declare_both = async || {
        for (file, path) in off_loop(os::output_files).await.unwrap_or_default() {
            if let Ok(file) = File::from_std(file).await {
                with_registry(|registry| registry.add_output(file.opened_metadata()));
            }
            if let Some(path) = path {
                declare_log(&path).await;
            }
        }
    };
    if is_real() {
        DONE.get_or_init(declare_both).await;
    }
}

/// Goes up when a file is found to be secret, after which no earlier verdict may be used.
#[inline]
pub fn generation() -> u64 {
    if is_real() { GENERATION.load(Relaxed) } else { 0 }
}

/// Whether the file at `real`, a path with no symlink, must not be served.
pub async fn include(real: &Path, file: &Metadata) -> bool {
    // A file cannot be made, linked or renamed to be a secret without its change time moving.
    if is_real() && registry().is_due_for(file.changed()) {
        Box::pin(refresh()).await;
    }
    are_known_to_include(real, file).await
}

/// Finds what the declared paths lead to now: all of a few, or the next in turn of many.
pub async fn refresh() {
    if is_real() {
        let (began, paths) = (SystemTime::now(), registry().next_paths(limits::SECRETS_IN_A_LOOK));
        look_at(paths).await;
        registry().looked = Some(began);
    }
}

/// As [`include`], as of the last [`refresh`].
pub async fn are_known_to_include(real: &Path, file: &Metadata) -> bool {
    let sighting = {
        let mut registry = registry();
        // Some FUSE and network file systems give each spelling of a name an inode of its own.
        if registry.covers(real, os::NAMES_HAVE_ALIASES || !file.is_local()) {
            return true;
        }
        registry.sighting(file).filter(|_| is_real())
    };
    match sighting {
        None => false,
        Some(Sighting::Open) => true,
        Some(Sighting::Seen { changed, .. }) if changed == file.changed() => true,
        Some(Sighting::Seen { created: then, .. }) => created(real).await == then,
    }
}

/// Notes what is at each path, and in it, where that has changed since the last look.
async fn look_at(mut paths: Vec<Arc<Path>>) {
    while !paths.is_empty() {
        let mut changed = Vec::new();
        for path in paths.split_off(paths.len().saturating_sub(limits::SECRETS_IN_A_LOOK)) {
            let Ok(found) = fs::metadata(&path).await else { continue };
            // A device, such as a log on a terminal, is nothing to hide.
            if (found.is_file() || found.is_dir()) && !registry().knows(&path, &found) {
                changed.push((path, found));
            }
        }
        for (path, found, real, created) in resolve(changed).await {
            let real = match real {
                Some(real) => real,
                // The runtime's own knows a way round for some of Windows' drives.
                None => match fs::canonicalize(&path).await {
                    Ok(real) => real,
                    Err(_) => continue,
                },
            };
            if found.is_dir() {
                let inside = Vec::from_iter(entries(&real).await.into_iter().map(Arc::from));
                with_registry(|registry| inside.iter().for_each(|path| registry.declare(path)));
                paths.extend(inside);
            }
            with_registry(|registry| registry.note(&path, &real, found, created));
        }
    }
}

/// Adds each file's real path and its time of creation, in one trip to another thread for them all.
async fn resolve(
    files: Vec<(Arc<Path>, Metadata)>,
) -> Vec<(Arc<Path>, Metadata, Option<PathBuf>, Option<SystemTime>)> {
    if files.is_empty() {
        return Vec::new();
    }
    let resolved = files.into_iter().map(|(path, found)| {
        let (real, created) = (path.canonicalize(), path.metadata().and_then(|it| it.created()));
        (path, found, real.ok(), created.ok())
    });
    off_loop(move || resolved.collect()).await.unwrap_or_default()
}

/// What is in a folder, but for links to other folders.
async fn entries(folder: &Path) -> Vec<PathBuf> {
    let (mut scan, mut paths) = (fs::scan_dir(folder), Vec::new());
    while let Ok(Some(entry)) = scan.next_entry().await {
        let path = folder.join(entry.name());
        if !entry.is_symlink() || fs::metadata(&path).await.is_ok_and(|it| it.is_file()) {
            paths.push(path);
        }
    }
    paths
}

async fn created(path: &Path) -> Option<SystemTime> {
    let path = path.to_owned();
    off_loop(move || path.metadata()?.created()).await.flatten().ok()
}

/// Simulated files have no identity in this process, and a run must not depend on another.
fn is_real() -> bool {
    backend() != Backend::Sim
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_registry(change: impl FnOnce(&mut Registry)) {
    let mut registry = registry();
    change(&mut registry);
    GENERATION.store(registry.discoveries, Relaxed);
}

#[cfg(all(test, unix))]
mod tests {
    use lapio::runtime::metrics;

    use super::*;

    #[test]
    fn declaring_and_judging_cost_the_same_among_many_secrets() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &dyn std::fmt::Display| folder.path().join(name.to_string());
        lapio::run(async {
            let (count, before) = (10 * limits::SECRETS_IN_A_LOOK as u64, metrics().operations);
            for key in 0..count {
                std::fs::write(path(&key), "key").unwrap();
                declare(&path(&key)).await;
            }
            assert!(metrics().operations - before <= 4 * count);

            std::fs::write(path(&"page"), "page").unwrap();
            std::fs::hard_link(path(&300), path(&"link")).unwrap();
            for (name, is_secret) in [("page", false), ("link", true), ("7", true)] {
                let real = path(&name).canonicalize().unwrap();
                let (file, before) = (fs::metadata(&real).await.unwrap(), metrics().operations);
                assert_eq!(include(&real, &file).await, is_secret, "{name}");
                assert!(metrics().operations - before < count / 2);
            }
        });
    }
}
