//! Makes the spool's files, which have no name, and so go with their descriptor.

use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use lapio::fs::{self, File, OpenOptions};

use crate::conn::upstream::descriptors;
use crate::error::context;
use crate::limits::proxy::SPOOL_NAMES;

/// In `folder`, or else in the system's folder for large temporary files.
pub async fn create(folder: Option<PathBuf>) -> io::Result<File> {
    let _opening = descriptors::reserve()?;
    if let Some(folder) = folder {
        return create_in(&folder).await;
    }
    // Many systems keep /tmp in memory.
    if cfg!(unix)
        && std::env::var_os("TMPDIR").is_none()
        && let Ok(file) = create_in(Path::new("/var/tmp")).await
    {
        return Ok(file);
    }
    create_in(&std::env::temp_dir()).await
}

async fn create_in(folder: &Path) -> io::Result<File> {
    let failed = |error| context(format_args!("cannot spool in {}", folder.display()), error);
    let mut options = OpenOptions::new();
    options.read(true).write(true).create_new(true).mode(0o600);
    for attempt in 0..SPOOL_NAMES {
        let moment = lapio::time::system_time().duration_since(UNIX_EPOCH).unwrap_or_default();
        let path = folder.join(format!(".lapio-spool-{:x}-{attempt}", moment.as_nanos()));
        match options.open(&path).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(failed(error)),
            Ok(file) => return fs::remove_file(&path).await.map(|()| file).map_err(failed),
        }
    }
    Err(failed(io::ErrorKind::AlreadyExists.into()))
}
