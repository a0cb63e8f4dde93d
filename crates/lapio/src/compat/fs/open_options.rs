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
    /// The same for the simulator, unless they came from `std`, which does not tell them.
    pub(super) own: Option<crate::fs::OpenOptions>,
    #[cfg_attr(not(feature = "sim"), allow(dead_code))]
    appends: bool,
    reads: bool,
    /// Some other option has been set, so the open is left to `std`.
    has_others: bool,
}

impl OpenOptions {
    /// Options with nothing turned on.
    pub fn new() -> OpenOptions {
        let own = Some(crate::fs::OpenOptions::new());
        OpenOptions { own, has_others: false, ..fs::OpenOptions::new().into() }
    }

    /// Allows reading.
    pub fn read(&mut self, read: bool) -> &mut OpenOptions {
        self.own.as_mut().map(|own| own.read(read));
        self.std.read(read);
        self.reads = read;
        self
    }

    /// Allows writing.
    pub fn write(&mut self, write: bool) -> &mut OpenOptions {
        self.own.as_mut().map(|own| own.write(write));
        self.set(fs::OpenOptions::write, write)
    }

    /// Allows writing, always at the end.
    pub fn append(&mut self, append: bool) -> &mut OpenOptions {
        self.own.as_mut().map(|own| own.append(append));
        self.appends = append;
        self.set(fs::OpenOptions::append, append)
    }

    /// Empties the file if it exists.
    pub fn truncate(&mut self, truncate: bool) -> &mut OpenOptions {
        self.own.as_mut().map(|own| own.truncate(truncate));
        self.set(fs::OpenOptions::truncate, truncate)
    }

    /// Creates the file if it does not exist.
    pub fn create(&mut self, create: bool) -> &mut OpenOptions {
        self.own.as_mut().map(|own| own.create(create));
        self.set(fs::OpenOptions::create, create)
    }

    /// Creates the file, and fails if anything has its name.
    pub fn create_new(&mut self, create_new: bool) -> &mut OpenOptions {
        self.own.as_mut().map(|own| own.create_new(create_new));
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
        if_simulated!({
            use super::simulated::{self, refusal};
            let own = self.own.clone().ok_or_else(|| refusal("an open with `std`'s options"))?;
            simulated::File::open(path.as_ref(), own, self.appends).await.map(File::simulated)
        });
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
        OpenOptions { std: options, own: None, appends: false, reads: false, has_others: true }
    }
}
