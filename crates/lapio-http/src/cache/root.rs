//! Opens files without ever leaving the root.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lapio::Op;
use lapio::fs::{self, File, OpenOptions};

use super::{key, secrets, source};
use crate::os::{self, OpenFailure};

/// A folder that is served, and what of it may be.
#[derive(Clone)]
pub struct Root {
    /// Absolute, but with its symlinks left in: they may point elsewhere by the next request.
    pub path: Arc<Path>,
    pub dotfiles: bool,
    pub external_symlinks: bool,
    /// Whether PHP is run from it, so that its source must not be sent.
    pub has_scripts: bool,
}

/// Why a key gives nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It does not exist, or is to seem so.
    Hidden,
    Forbidden,
    /// It may be had in a moment.
    Busy,
    Failed,
}

impl Root {
    pub async fn new(folder: &Path) -> io::Result<Self> {
        let refuse = |kind, why: &dyn std::fmt::Display| {
            io::Error::new(kind, format!("cannot serve {}: {why}", folder.display()))
        };
        let failed = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => refuse(error.kind(), &"no such folder (name one that exists)"),
            kind => refuse(kind, &error),
        };
        let path = std::path::absolute(folder).map_err(failed)?;
        let real = fs::canonicalize(&path).await.map_err(failed)?;
        if !fs::metadata(&real).await.map_err(failed)?.is_dir() {
            let why = "it is not a folder (name the folder that holds it)";
            return Err(refuse(ErrorKind::NotADirectory, &why));
        }
        secrets::declare_own_output().await;
        Ok(Root {
            path: path.into(),
            dotfiles: false,
            external_symlinks: false,
            has_scripts: false,
        })
    }

    pub async fn exists(&self) -> bool {
        fs::metadata(&self.path).await.is_ok_and(|metadata| metadata.is_dir())
    }

    pub fn permits(&self, key: &[u8]) -> bool {
        key::is_servable(key, self.dotfiles)
    }

    /// Whether the file with this key, which is at `real`, must not be sent because of its name.
    pub fn hides_as_source(&self, key: &[u8], real: &Path) -> bool {
        self.has_scripts && names_of(key, real).into_iter().any(source::is_named_as_source)
    }

    /// Whether it is to be run. A link with a script's name does not make one of an upload.
    pub fn runs(&self, key: &[u8], real: &Path) -> bool {
        self.has_scripts && names_of(key, real).into_iter().all(source::is_script)
    }

    /// The full path for a key, unless it names something hidden.
    pub fn locate(&self, key: &[u8]) -> Option<PathBuf> {
        let room = self.path.as_os_str().len() + key.len();
        let mut full = self.permits(key).then(|| PathBuf::with_capacity(room))?;
        full.push(&self.path);
        for name in key::names(key) {
            full.push(os::file_name(name)?);
        }
        Some(full)
    }

    /// Opens a located path, and gives the path that it really is. `None` if a symlink leads to
    /// where the server may not go.
    pub async fn open(&self, full: &Arc<Path>) -> io::Result<Option<(File, Arc<Path>)>> {
        // An alias hides a file's real name just as a symlink does, and no open refuses one.
        if !os::NAMES_HAVE_ALIASES {
            match open_exactly(full).await {
                Err(error) if met_symlink(&error) => {}
                opened => return Ok(Some((opened?, full.clone()))),
            }
        }
        let Some(real) = self.resolve(full).await? else { return Ok(None) };
        // A symlink swapped in since the check fails this open too.
        Ok(Some((open_exactly(&real).await?, real.into())))
    }

    /// Where the symlinks in `full` lead, if the server may go there.
    pub async fn resolve(&self, full: &Path) -> io::Result<Option<PathBuf>> {
        // The root is replaced first by what it is now, so that one that is flipped meanwhile cannot
        // make a file of the new release seem to be outside the old one.
        let root = fs::canonicalize(&self.path).await?;
        let real =
            fs::canonicalize(root.join(full.strip_prefix(&self.path).unwrap_or(full))).await?;
        let permitted =
            key_under(&root, &real).map_or(self.external_symlinks, |key| self.permits(&key));
        Ok(permitted.then_some(real))
    }
}

/// Opens a file or a folder whose path holds no symlink.
pub fn open_exactly(path: &Path) -> Op<File> {
    OpenOptions::new().read(true).follow_symlinks(false).open(path)
}

/// Whether that is why [`open_exactly`] failed.
pub fn met_symlink(error: &io::Error) -> bool {
    matches!(os::open_failure(error), Some(OpenFailure::Symlink))
}

fn names_of<'a>(key: &'a [u8], real: &'a Path) -> [&'a [u8]; 2] {
    let real = real.file_name().unwrap_or_default().as_encoded_bytes();
    [key::names(key).next_back().unwrap_or_default(), real]
}

fn key_under(root: &Path, path: &Path) -> Option<Vec<u8>> {
    let names = path.strip_prefix(root).ok()?.iter();
    Some(names.flat_map(|name| b"/".iter().chain(name.as_encoded_bytes())).copied().collect())
}

impl From<&io::Error> for Fault {
    fn from(error: &io::Error) -> Self {
        match (error.kind(), os::open_failure(error)) {
            (ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename, _)
            | (_, Some(OpenFailure::Symlink)) => Fault::Hidden,
            (ErrorKind::PermissionDenied, _) | (_, Some(OpenFailure::Special)) => Fault::Forbidden,
            (ErrorKind::QuotaExceeded, _) | (_, Some(OpenFailure::OutOfDescriptors)) => Fault::Busy,
            _ => Fault::Failed,
        }
    }
}
