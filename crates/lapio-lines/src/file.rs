//! A file or stream that lines are appended to.

use crate::{Target, os, whole_len};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

/// An inherited pipe may be non-blocking. Its being full is no failure.
const PIPE_FULL_DELAY: Duration = Duration::from_millis(1);

/// An append that stopped early.
#[derive(Debug)]
pub struct Shortfall {
    /// The length of the whole lines that were written.
    pub written: usize,
    /// Why the rest were not.
    pub error: io::Error,
}

/// An open [`Target`]. No line is ever joined to part of another. Its calls block.
#[derive(Debug)]
pub struct LineFile {
    file: File,
    target: Target,
    /// A file on a disk, which can be synced and shortened, unlike a pipe or a terminal.
    is_regular: bool,
    /// It had a name when it was opened, which a temporary file that captures output does not.
    was_named: bool,
    /// It may end in the middle of a line, which the next write must end first.
    is_torn: bool,
}

impl LineFile {
    /// Opens `target` for appending.
    pub fn open(target: Target) -> io::Result<LineFile> {
        let (file, path) = match &target {
            Target::Stdout => (os::duplicate(io::stdout())?, Path::new(os::STDOUT_PATH)),
            Target::Stderr => (os::duplicate(io::stderr())?, Path::new(os::STDERR_PATH)),
            Target::File { path, mode } => (os::open(path, *mode)?, path.as_path()),
        };
        let is_regular = os::is_regular(&file)?;
        // If the end cannot be read, an empty line is the lesser harm.
        let is_torn =
            is_regular && file.metadata()?.len() > 0 && last_byte(path).ok() != Some(b'\n');
        let was_named = is_regular && os::links(&file)? > 0;
        Ok(LineFile { file, target, is_regular, was_named, is_torn })
    }

    /// Opens the path afresh, if there is one. A failure changes nothing.
    pub fn reopen(&mut self) -> io::Result<()> {
        if let Target::File { .. } = self.target {
            *self = LineFile::open(self.target.clone())?;
        }
        Ok(())
    }

    /// What was opened.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The file's size and times, unless it is a pipe or a terminal.
    pub fn metadata(&self) -> io::Result<Option<std::fs::Metadata>> {
        self.is_regular.then(|| self.file.metadata()).transpose()
    }

    /// Whether the file has lost its last name since it was opened.
    pub fn is_deleted(&self) -> bool {
        self.was_named && os::links(&self.file).is_ok_and(|links| links == 0)
    }

    /// Appends whole `lines`. Part of a line that a failure leaves is taken back, so a full disk
    /// holds only whole lines, whether the file is next rotated, truncated or read.
    pub fn append(&mut self, lines: &[u8]) -> Result<(), Shortfall> {
        if self.is_torn {
            self.write(b"\n").map_err(|error| Shortfall { written: 0, error })?;
            self.is_torn = false;
        }
        let mut sent = 0;
        while sent < lines.len() {
            match self.write(&lines[sent..]) {
                Ok(len) => sent += len,
                Err(error) => {
                    let written = whole_len(&lines[..sent]);
                    self.is_torn = written < sent && self.take_back(sent - written).is_none();
                    return Err(Shortfall { written, error });
                }
            }
        }
        Ok(())
    }

    /// Waits until what was appended is on the disk. A pipe or a terminal has nothing to wait for.
    pub fn sync(&mut self) -> io::Result<()> {
        let synced = if self.is_regular { os::sync(&self.file) } else { Ok(()) };
        // The disk may now lack the last line's end, though reading the file still shows it.
        self.is_torn |= synced.is_err();
        synced
    }

    /// Writes at least one of `bytes`, and returns how many.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            let written = match self.target {
                // `std` converts the text for a Windows console.
                Target::Stderr => io::stderr().write(bytes),
                _ => self.file.write(bytes),
            };
            match written {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(PIPE_FULL_DELAY);
                }
                written => return written,
            }
        }
    }

    /// Removes the last `len` bytes written, if it can.
    fn take_back(&mut self, len: usize) -> Option<()> {
        let file_len = self.metadata().ok()??.len();
        // If the end has moved, the last bytes are someone else's.
        (self.file.stream_position().ok()? == file_len).then_some(())?;
        let start = file_len.checked_sub(len as u64)?;
        os::shorten(&self.file, &self.target, start).ok()?;
        self.file.seek(SeekFrom::Start(start)).ok().map(drop)
    }
}

fn last_byte(path: &Path) -> io::Result<u8> {
    let (mut file, mut byte) = (File::open(path)?, [0]);
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut byte)?;
    Ok(byte[0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    fn open(path: &Path) -> LineFile {
        LineFile::open(Target::File { path: path.into(), mode: 0o600 }).unwrap()
    }

    #[test]
    fn unfinished_line_is_ended_before_the_next() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        for (before, after) in [("", "b\n"), ("a\n", "a\nb\n"), ("a", "a\nb\n")] {
            fs::write(&path, before).unwrap();
            open(&path).append(b"b\n").unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), after);
        }
    }

    #[test]
    fn only_its_own_last_bytes_are_taken_back() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let mut file = open(&path);
        file.write(b"whole\npar").unwrap();
        assert_eq!(file.take_back(3), Some(()));
        file.write(b"par").unwrap();
        File::options().append(true).open(&path).unwrap().write_all(b"other\n").unwrap();
        assert_eq!(file.take_back(3), None);
        assert_eq!(fs::read_to_string(&path).unwrap(), "whole\nparother\n");
    }
}
