//! What differs between platforms: mostly file names, which each spells in its own way.

pub mod notify;
mod windows_names;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Whether a file usually answers to names besides its own: another letter case, or a short name.
pub const NAMES_HAVE_ALIASES: bool = cfg!(any(windows, target_vendor = "apple"));

/// Whether `send_file` spares a copy. Elsewhere it would only lose the check before the last bytes.
pub const HAS_SENDFILE: bool = cfg!(target_os = "linux");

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
    SymlinkLoop,
    /// A socket, or a device with no driver.
    Special,
    OutOfDescriptors,
}

#[cfg(unix)]
pub fn open_failure(error: &std::io::Error) -> Option<OpenFailure> {
    match error.raw_os_error()? {
        libc::ELOOP => Some(OpenFailure::SymlinkLoop),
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
    match error.raw_os_error()? {
        CANT_RESOLVE_FILENAME => Some(OpenFailure::SymlinkLoop),
        CANT_ACCESS_FILE => Some(OpenFailure::Special),
        TOO_MANY_OPEN_FILES => Some(OpenFailure::OutOfDescriptors),
        _ => None,
    }
}
