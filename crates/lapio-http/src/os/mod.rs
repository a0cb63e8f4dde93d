//! What differs between platforms: mostly file names, which each spells in its own way.

#[cfg(target_os = "linux")]
mod linux;
pub mod notify;
#[cfg(feature = "http3")]
pub mod udp;
mod windows_names;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

#[cfg(target_os = "linux")]
pub use self::linux::{flush_and_read, is_clean, socket_buffer_bytes, wait_for_writes, write_back};

const USUAL_WRITE_BACK: Duration = Duration::from_secs(60);

/// Whether a file usually answers to names besides its own: another letter case, or a short name.
pub const NAMES_HAVE_ALIASES: bool = cfg!(any(windows, target_vendor = "apple"));

/// Whether `name` means an entry of a folder here, and not a path, a device or a stream.
pub fn is_plain_name(name: &[u8]) -> bool {
    !cfg!(windows) || windows_names::is_plain(name)
}

#[cfg(unix)]
pub fn file_name(bytes: &[u8]) -> Option<&std::ffi::OsStr> {
    Some(std::os::unix::ffi::OsStrExt::from_bytes(bytes))
}

#[cfg(not(unix))]
pub fn file_name(bytes: &[u8]) -> Option<&std::ffi::OsStr> {
    str::from_utf8(bytes).ok().map(std::ffi::OsStr::new)
}

/// Elsewhere `send_file` spares no copy.
#[cfg(not(target_os = "linux"))]
pub fn socket_buffer_bytes() -> Option<u64> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn write_back() -> Option<Duration> {
    Some(USUAL_WRITE_BACK)
}

#[cfg(not(target_os = "linux"))]
pub fn is_clean(_: &lapio::fs::File) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub fn flush_and_read(_: &std::path::Path, _: &lapio::fs::Metadata) -> Option<Vec<u8>> {
    None
}

/// Whether the pages of a write at `written` must have been written back by `then`. After that, the
/// next write through a mapping moves the file's time stamps.
pub fn is_written_back(written: SystemTime, then: SystemTime) -> bool {
    write_back().is_some_and(|delay| written + delay < then)
}

/// POSIX and Windows make a read wait for a write that is under way.
#[cfg(not(target_os = "linux"))]
pub async fn wait_for_writes(_: &std::sync::Arc<std::path::Path>) {}

/// How many descriptors the process may have, if there is a limit.
pub fn descriptor_limit() -> Option<usize> {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current?.try_into().ok();
    #[cfg(not(unix))]
    None
}

static SHORTAGES: AtomicU64 = AtomicU64::new(0);

/// Asks all loops to close the descriptors that they can do without.
pub fn note_shortage() {
    SHORTAGES.fetch_add(1, Relaxed);
}

#[inline]
pub fn shortages() -> u64 {
    SHORTAGES.load(Relaxed)
}

/// What a failed open means, where `io::ErrorKind` does not say.
pub enum OpenFailure {
    /// A loop of symlinks, or one where none was to be followed.
    Symlink,
    /// A socket, or a device with no driver.
    Special,
    OutOfDescriptors,
}

#[cfg(unix)]
pub fn open_failure(error: &std::io::Error) -> Option<OpenFailure> {
    match error.raw_os_error()? {
        libc::ELOOP => Some(OpenFailure::Symlink),
        libc::ENXIO | libc::ENODEV | libc::EOPNOTSUPP => Some(OpenFailure::Special),
        libc::EMFILE | libc::ENFILE => Some(OpenFailure::OutOfDescriptors),
        _ => None,
    }
}

#[cfg(windows)]
pub fn open_failure(error: &std::io::Error) -> Option<OpenFailure> {
    const TOO_MANY_OPEN_FILES: i32 = 4;
    const CANT_ACCESS_FILE: i32 = 1920;
    const CANT_RESOLVE_FILENAME: i32 = 1921;
    const REPARSE_POINT_ENCOUNTERED: i32 = 4395;
    match error.raw_os_error()? {
        CANT_RESOLVE_FILENAME | REPARSE_POINT_ENCOUNTERED => Some(OpenFailure::Symlink),
        CANT_ACCESS_FILE => Some(OpenFailure::Special),
        TOO_MANY_OPEN_FILES => Some(OpenFailure::OutOfDescriptors),
        _ => None,
    }
}

/// The regular files that standard output and standard error are, and where, if the system says.
pub fn output_files() -> Vec<(std::fs::File, Option<std::path::PathBuf>)> {
    let (stdout, stderr) = (std::io::stdout(), std::io::stderr());
    #[cfg(unix)]
    let streams = [std::os::fd::AsFd::as_fd(&stdout), std::os::fd::AsFd::as_fd(&stderr)];
    #[cfg(windows)]
    let streams = {
        use std::os::windows::io::AsHandle;
        [stdout.as_handle(), stderr.as_handle()]
    };
    let file_of = |(number, stream): (u8, std::io::Result<_>)| {
        let file: std::fs::File = stream.ok()?;
        file.metadata().ok().filter(|it| it.is_file())?;
        Some((file, std::fs::read_link(format!("/proc/self/fd/{number}")).ok()))
    };
    (1..)
        .zip(streams.map(|it| it.try_clone_to_owned().map(Into::into)))
        .filter_map(file_of)
        .collect()
}

/// Whether this process may read the file or list the folder. It may wait for the disk.
pub fn may_read(path: &std::path::Path) -> bool {
    #[cfg(unix)]
    return rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok();
    #[cfg(not(unix))]
    path.exists()
}
