//! What only some platforms have.

#[cfg(unix)]
pub use unix::symlink;
#[cfg(windows)]
pub use windows::{symlink_dir, symlink_file};

use super::pool::{self, Effect};
use lapio_driver::threads::Lane;
use std::io;
use std::path::{Path, PathBuf};

lapio_driver::impl_from_raw!(super::File);

async fn link(
    make: fn(PathBuf, PathBuf) -> io::Result<()>,
    original: &Path,
    link: &Path,
) -> io::Result<()> {
    if_simulated!(super::simulated::between([original, link], crate::fs::symlink).await);
    let original = original.to_owned();
    pool::on_path(Effect::Change, Lane::Names, link, move |link| make(original, link)).await
}

#[cfg(any(windows, target_vendor = "apple"))]
impl super::FileTimes {
    /// Sets the time that the file was made.
    pub fn set_created(self, t: std::time::SystemTime) -> Self {
        #[cfg(target_vendor = "apple")]
        use std::os::darwin::fs::FileTimesExt;
        #[cfg(windows)]
        use std::os::windows::fs::FileTimesExt;
        Self(self.0.set_created(t))
    }
}

#[cfg(unix)]
mod unix {
    use crate::compat::fs::{DirBuilder, DirEntry, File, OpenOptions};
    use std::io;
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
    use std::os::unix::fs::{self, DirBuilderExt, DirEntryExt, OpenOptionsExt};
    use std::path::Path;

    /// Makes `link` a symbolic link to `original`.
    pub async fn symlink(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        super::link(fs::symlink, original.as_ref(), link.as_ref()).await
    }

    impl OpenOptions {
        /// The mode of a file that the open creates, less the umask.
        pub fn mode(&mut self, mode: u32) -> &mut OpenOptions {
            self.own.as_mut().map(|own| own.mode(mode));
            self.set(OpenOptionsExt::mode, mode)
        }

        /// More flags for `open(2)`.
        pub fn custom_flags(&mut self, flags: i32) -> &mut OpenOptions {
            self.set(OpenOptionsExt::custom_flags, flags)
        }
    }

    impl DirBuilder {
        /// The mode of the new folders, less the umask.
        pub fn mode(&mut self, mode: u32) -> &mut DirBuilder {
            self.mode = Some((DirBuilderExt::mode, mode));
            self
        }
    }

    impl DirEntry {
        /// The inode's number, as the folder records it.
        pub fn ino(&self) -> u64 {
            self.real().expect("a simulated entry has no inode").ino()
        }
    }

    impl From<OwnedFd> for File {
        fn from(fd: OwnedFd) -> File {
            File::from_std(fd.into())
        }
    }

    impl AsFd for File {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.target.file.std().as_fd()
        }
    }

    impl AsRawFd for File {
        fn as_raw_fd(&self) -> RawFd {
            self.as_fd().as_raw_fd()
        }
    }
}

#[cfg(windows)]
mod windows {
    use crate::compat::fs::{File, OpenOptions};
    use std::io;
    use std::os::windows::fs::{self, OpenOptionsExt};
    use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle, RawHandle};
    use std::path::Path;

    /// Makes `link` a symbolic link to the folder `original`.
    pub async fn symlink_dir(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        super::link(fs::symlink_dir, original.as_ref(), link.as_ref()).await
    }

    /// Makes `link` a symbolic link to the file `original`.
    pub async fn symlink_file(
        original: impl AsRef<Path>,
        link: impl AsRef<Path>,
    ) -> io::Result<()> {
        super::link(fs::symlink_file, original.as_ref(), link.as_ref()).await
    }

    impl OpenOptions {
        /// The `dwDesiredAccess` of `CreateFile`, in place of `read`, `write` and `append`.
        pub fn access_mode(&mut self, access: u32) -> &mut OpenOptions {
            self.set(OpenOptionsExt::access_mode, access)
        }

        /// The `dwShareMode` of `CreateFile`.
        pub fn share_mode(&mut self, share: u32) -> &mut OpenOptions {
            self.set(OpenOptionsExt::share_mode, share)
        }

        /// More flags for `CreateFile`.
        pub fn custom_flags(&mut self, flags: u32) -> &mut OpenOptions {
            self.set(OpenOptionsExt::custom_flags, flags)
        }

        /// The attributes of a file that the open creates.
        pub fn attributes(&mut self, attributes: u32) -> &mut OpenOptions {
            self.set(OpenOptionsExt::attributes, attributes)
        }

        /// How far a named pipe's server may act as this client.
        pub fn security_qos_flags(&mut self, flags: u32) -> &mut OpenOptions {
            self.set(OpenOptionsExt::security_qos_flags, flags)
        }
    }

    impl From<OwnedHandle> for File {
        fn from(handle: OwnedHandle) -> File {
            File::from_std(handle.into())
        }
    }

    impl AsHandle for File {
        fn as_handle(&self) -> BorrowedHandle<'_> {
            self.target.file.std().as_handle()
        }
    }

    impl AsRawHandle for File {
        fn as_raw_handle(&self) -> RawHandle {
            self.as_handle().as_raw_handle()
        }
    }
}
