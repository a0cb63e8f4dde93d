//! `DirBuilder`.

use super::attributes::permission_bits;
use super::change;
use crate::Op;
use lapio_driver::proactor::PathChange;
use std::path::Path;

/// How to create a folder, as with [`std::fs::DirBuilder`].
#[derive(Clone, Debug)]
pub struct DirBuilder {
    recursive: bool,
    mode: u32,
}

impl DirBuilder {
    /// For one folder, with the mode `0o777`.
    pub fn new() -> DirBuilder {
        DirBuilder { recursive: false, mode: 0o777 }
    }

    /// Creates the folders above it too, and accepts those that exist.
    pub fn recursive(&mut self, recursive: bool) -> &mut Self {
        self.recursive = recursive;
        self
    }

    /// The mode that each new folder has from the start, less the umask. Windows ignores it.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.mode = permission_bits(mode);
        self
    }

    /// Creates the folder. Dropping the operation does not stop it.
    pub fn create(&self, path: impl AsRef<Path>) -> Op<()> {
        let mode = self.mode;
        match self.recursive {
            true => change(path.as_ref(), PathChange::CreateDirAll { mode }),
            false => change(path.as_ref(), PathChange::CreateDir { mode }),
        }
    }
}

impl Default for DirBuilder {
    fn default() -> DirBuilder {
        DirBuilder::new()
    }
}
