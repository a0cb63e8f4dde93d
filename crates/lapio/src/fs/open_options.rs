//! `OpenOptions`.

use super::File;
use crate::op::{Op, outcome};
use lapio_driver::proactor::{OpenFlags, Outcome, Request};
use std::io;
use std::path::Path;

/// How to open a file, as with [`std::fs::OpenOptions`]. Everything starts off.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions(OpenFlags);

impl OpenOptions {
    /// Options with nothing turned on.
    pub fn new() -> OpenOptions {
        OpenOptions::default()
    }

    /// Allows reading.
    pub fn read(&mut self, read: bool) -> &mut Self {
        self.0.read = read;
        self
    }

    /// Allows writing.
    pub fn write(&mut self, write: bool) -> &mut Self {
        self.0.write = write;
        self
    }

    /// Allows [`File::append`], which writes at the end of the file, in place of `write_at`.
    pub fn append(&mut self, append: bool) -> &mut Self {
        self.0.append = append;
        self
    }

    /// Empties the file if it exists.
    pub fn truncate(&mut self, truncate: bool) -> &mut Self {
        self.0.truncate = truncate;
        self
    }

    /// Creates the file if it does not exist.
    pub fn create(&mut self, create: bool) -> &mut Self {
        self.0.create = create;
        self
    }

    /// Creates the file, and fails with `AlreadyExists` if anything has its name.
    pub fn create_new(&mut self, create_new: bool) -> &mut Self {
        self.0.create_new = create_new;
        self
    }

    /// The mode of a file that the open creates, less the umask. It is `0o666` unless set. On
    /// Windows only the owner's right to write counts: without it the file is read-only.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.0.mode = Some(super::attributes::permission_bits(mode) as u16);
        self
    }

    /// Bypasses the page cache. Offsets, lengths and buffer addresses must then be multiples of the
    /// device's sector size: 4,096 suits every device, and [`BufMut`](crate::BufMut) aligns to it.
    pub fn direct(&mut self, direct: bool) -> &mut Self {
        self.0.direct = direct;
        self
    }

    /// Makes each write complete only once its data is durable.
    pub fn dsync(&mut self, dsync: bool) -> &mut Self {
        self.0.dsync = dsync;
        self
    }

    /// With `false`, a symbolic link anywhere in the path fails the open, even one that is put
    /// there meanwhile. The error is `ELOOP`, and on Windows `ERROR_REPARSE_POINT_ENCOUNTERED`.
    pub fn follow_symlinks(&mut self, follow: bool) -> &mut Self {
        self.0.no_symlinks = !follow;
        self
    }

    /// Opens `path`. It opens folders too, and does not wait for a FIFO's other end.
    ///
    /// Dropping the operation closes the file. One that may create or empty it still does so.
    pub fn open(&self, path: impl AsRef<Path>) -> Op<File> {
        let (path, flags) = (path.as_ref().into(), self.0);
        let changes = flags.create || flags.create_new || flags.truncate;
        let refusal = if !flags.read && !flags.writes() {
            Some("a file must be opened for `read`, `write` or `append`")
        } else if changes && !flags.writes() {
            Some("creating or truncating a file needs `write` or `append`")
        } else {
            None
        };
        let request = Request::Open { path, flags };
        Op::start(
            |engine| match refusal {
                Some(refusal) => Err(io::Error::new(io::ErrorKind::InvalidInput, refusal)),
                None if changes => Ok(engine.command(request)),
                None => Ok(engine.query(request)),
            },
            outcome!(Outcome::Opened(file) => File::new(file)),
        )
    }
}
