//! A path with every link followed and every name in its stored form.

use super::is;
use super::open::for_asking;
use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::AsRawHandle;
use std::path::{self, Component, Path, PathBuf, Prefix};
use windows_sys::Win32::Foundation::ERROR_INVALID_FUNCTION;
use windows_sys::Win32::Storage::FileSystem::{GetFinalPathNameByHandleW, VOLUME_NAME_NT};

/// No path is longer, in UTF-16 units.
const LONGEST_PATH: usize = 1 << 15;

pub(crate) fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| match is(&error, ERROR_INVALID_FUNCTION) {
        true => on_unlisted_drive(path).ok_or(error),
        false => Err(error),
    })
}

/// Some RAM disks do not tell the mount manager of their letter, so the system knows the real path
/// only from the device on. The letter is then the one in `path`, if the path stays on that drive.
fn on_unlisted_drive(path: &Path) -> Option<PathBuf> {
    let path = path::absolute(path).ok()?;
    let Component::Prefix(drive) = path.components().next()? else { return None };
    let (Prefix::Disk(letter) | Prefix::VerbatimDisk(letter)) = drive.kind() else { return None };
    let root = PathBuf::from(format!(r"\\?\{}:\", char::from(letter)));
    let within = from_device(&path)?.strip_prefix(from_device(&root)?).ok()?.to_owned();
    Some(root.join(within))
}

fn from_device(path: &Path) -> Option<PathBuf> {
    let (file, mut name) = (for_asking(path).ok()?, vec![0u16; LONGEST_PATH]);
    let (handle, room) = (file.as_raw_handle(), LONGEST_PATH as u32);
    // SAFETY: the handle is open, and the call writes at most `room` units.
    let len = unsafe { GetFinalPathNameByHandleW(handle, name.as_mut_ptr(), room, VOLUME_NAME_NT) };
    (1..room).contains(&len).then(|| OsString::from_wide(&name[..len as usize]).into())
}
