//! `OpenOptions`.

use super::File;
use super::paths::if_cached;
use super::pool::{self, Effect};
use lapio_driver::os::std_file::StdFile;
use lapio_driver::threads::Lane;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// How to open a file. Each option means what it does in [`std::fs::OpenOptions`].
#[derive(Clone, Debug)]
pub struct OpenOptions {
    std: fs::OpenOptions,
    reads: bool,
    /// Some other option has been set, so the open is left to `std`.
    has_others: bool,
}

impl OpenOptions {
    /// Options with nothing turned on.
    pub fn new() -> OpenOptions {
        OpenOptions { std: fs::OpenOptions::new(), reads: false, has_others: false }
    }

    /// Allows reading.
    pub fn read(&mut self, read: bool) -> &mut OpenOptions {
        self.std.read(read);
        self.reads = read;
        self
    }

    /// Allows writing.
    pub fn write(&mut self, write: bool) -> &mut OpenOptions {
        self.set(fs::OpenOptions::write, write)
    }

    /// Allows writing, always at the end.
    pub fn append(&mut self, append: bool) -> &mut OpenOptions {
        self.set(fs::OpenOptions::append, append)
    }

    /// Empties the file if it exists.
    pub fn truncate(&mut self, truncate: bool) -> &mut OpenOptions {
        self.set(fs::OpenOptions::truncate, truncate)
    }

    /// Creates the file if it does not exist.
    pub fn create(&mut self, create: bool) -> &mut OpenOptions {
        self.set(fs::OpenOptions::create, create)
    }

    /// Creates the file, and fails if anything has its name.
    pub fn create_new(&mut self, create_new: bool) -> &mut OpenOptions {
        self.set(fs::OpenOptions::create_new, create_new)
    }

    pub(super) fn set<T>(
        &mut self,
        option: fn(&mut fs::OpenOptions, T) -> &mut fs::OpenOptions,
        value: T,
    ) -> &mut OpenOptions {
        option(&mut self.std, value);
        self.has_others = true;
        self
    }

    /// Opens `path`.
    pub async fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let (path, only_reads) = (path.as_ref(), self.reads && !self.has_others);
        if only_reads && let Some(opened) = if_cached(path, StdFile::open_cached).await {
            return opened.map(File::new);
        }
        let options = self.std.clone();
        let open = move |path: PathBuf| {
            let file = StdFile::new(options.open(&path)?);
            file.learn();
            Ok(File::new(file))
        };
        let effect = if only_reads { Effect::Query } else { Effect::Change };
        pool::opening(effect, Lane::Names, path, open).await
    }
}

impl Default for OpenOptions {
    fn default() -> OpenOptions {
        OpenOptions::new()
    }
}

impl From<fs::OpenOptions> for OpenOptions {
    fn from(options: fs::OpenOptions) -> OpenOptions {
        OpenOptions { std: options, reads: false, has_others: true }
    }
}
