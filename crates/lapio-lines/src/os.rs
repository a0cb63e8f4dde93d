//! What differs between platforms about a file that is appended to.

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

#[cfg(unix)]
mod unix {
    use crate::Target;
    use rustix::io::Errno;
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
    use std::path::Path;

    /// These open, for reading, the files that the streams were redirected to.
    pub const STDOUT_PATH: &str = "/dev/stdout";
    pub const STDERR_PATH: &str = "/dev/stderr";

    /// A standard stream, with no buffer in between.
    pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
        Ok(stream.as_fd().try_clone_to_owned()?.into())
    }

    pub fn open(path: &Path, mode: u32) -> io::Result<File> {
        File::options().append(true).create(true).mode(mode).open(path)
    }

    pub fn is_regular(file: &File) -> io::Result<bool> {
        Ok(file.metadata()?.is_file())
    }

    pub fn links(file: &File) -> io::Result<u64> {
        Ok(file.metadata()?.nlink())
    }

    pub fn sync(file: &File) -> io::Result<()> {
        file.sync_data().or_else(|error| match Errno::from_io_error(&error) {
            // On macOS `std` asks for `F_FULLFSYNC`, which SMB and some others lack.
            Some(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) if cfg!(target_vendor = "apple") => {
                Ok(rustix::fs::fsync(file)?)
            }
            _ => Err(error),
        })
    }

    pub fn shorten(file: &File, _: &Target, len: u64) -> io::Result<()> {
        file.set_len(len)
    }
}

#[cfg(windows)]
mod windows {
    use crate::Target;
    use std::fs::File;
    use std::io;
    use std::os::windows::io::AsHandle;
    use std::path::Path;

    /// No path leads to a standard stream, so its end cannot be read.
    pub const STDOUT_PATH: &str = "";
    pub const STDERR_PATH: &str = "";

    /// A standard stream, with no buffer in between.
    pub fn duplicate(stream: impl AsHandle) -> io::Result<File> {
        Ok(stream.as_handle().try_clone_to_owned()?.into())
    }

    /// A new file takes its permissions from its folder.
    pub fn open(path: &Path, _mode: u32) -> io::Result<File> {
        File::options().append(true).create(true).open(path)
    }

    /// `std` takes a pipe for a file.
    pub fn is_regular(file: &File) -> io::Result<bool> {
        Ok(winapi_util::file::typ(file)?.is_disk())
    }

    pub fn links(file: &File) -> io::Result<u64> {
        Ok(winapi_util::file::information(file)?.number_of_links())
    }

    pub fn sync(file: &File) -> io::Result<()> {
        file.sync_data()
    }

    /// A handle that appends lacks the right to set the length, so this opens another.
    pub fn shorten(file: &File, target: &Target, len: u64) -> io::Result<()> {
        let Target::File { path, .. } = target else { return file.set_len(len) };
        let identity = |file: &File| {
            winapi_util::file::information(file)
                .map(|info| (info.volume_serial_number(), info.file_index()))
        };
        let writable = File::options().write(true).open(path)?;
        if identity(&writable)? != identity(file)? {
            return Err(io::Error::other("the file has been renamed"));
        }
        writable.set_len(len)
    }
}
