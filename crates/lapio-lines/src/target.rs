//! `Target`.

use std::fmt;
use std::path::PathBuf;

/// Where lines go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// A file, which is created if need be.
    File {
        /// Its name, now and at each reopening.
        path: PathBuf,
        /// The permissions of a new file on Unix, before the umask.
        mode: u32,
    },
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Stdout => f.write_str("standard output"),
            Target::Stderr => f.write_str("standard error"),
            Target::File { path, .. } => path.display().fmt(f),
        }
    }
}
