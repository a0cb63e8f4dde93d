//! From records to files. A loop gathers them in a `chunk` and passes it down the output's
//! `channel`. The `writer` gives it to the `files`, or to a `stream`, and says how that goes in the
//! `status`. A relay takes its chunks the same way.

mod channel;
mod chunk;
mod compress;
mod files;
mod folder;
mod log;
mod rotation;
mod status;
mod stream;
mod template;
mod writer;

pub use channel::{Feed, Inbox, channel};
pub use chunk::{Chunk, Draft, Receipt};
pub use log::{FILE_MODE, FOLDER_MODE, is_deleted, sync_folder};
pub use rotation::Rotation;
pub use status::{Retry, Status};
pub use template::Template;
pub use writer::Writer;

use super::failed;
use super::sink::Format;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

#[derive(Clone, PartialEq)]
pub enum Destination {
    Stdout,
    File(PathBuf),
    Template(Template),
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Destination::Stdout => f.write_str("standard output"),
            Destination::File(path) => path.display().fmt(f),
            Destination::Template(template) => template.fmt(f),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct FileSettings {
    pub destination: Destination,
    pub format: Format,
    pub rotation: Rotation,
    pub sync_interval: Duration,
    pub max_files: usize,
    pub max_open: usize,
}

impl FileSettings {
    /// What can be known without making a file.
    pub async fn check(&self) -> io::Result<()> {
        let Destination::File(path) = &self.destination else { return Ok(()) };
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        let found = lapio::fs::metadata(folder).await;
        found
            .map(drop)
            .map_err(|error| failed(format_args!("open {} (--output)", path.display()), error))
    }
}
