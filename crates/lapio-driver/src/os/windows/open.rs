//! Opening files, always for overlapped I/O.

use super::descriptor::Object;
use super::metadata;
use crate::os::{FileTraits, Handle, OpenFlags, Volume};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::{self, Path};
use std::ptr;
use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_CREATE, FILE_NO_INTERMEDIATE_BUFFERING, FILE_OPEN, FILE_OPEN_IF, FILE_WRITE_THROUGH,
    NtCreateFile,
};
use windows_sys::Win32::Foundation::{
    ERROR_DIRECTORY_NOT_SUPPORTED, OBJ_CASE_INSENSITIVE, OBJ_DONT_REPARSE, RtlNtStatusToDosError,
    UNICODE_STRING,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_ATTRIBUTE_COMPRESSED, FILE_ATTRIBUTE_ENCRYPTED, FILE_ATTRIBUTE_NORMAL,
    FILE_ATTRIBUTE_OFFLINE, FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS, FILE_ATTRIBUTE_REPARSE_POINT,
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_NO_BUFFERING, FILE_FLAG_OVERLAPPED,
    FILE_FLAG_WRITE_THROUGH, FILE_GENERIC_READ, FILE_GENERIC_WRITE, FILE_READ_ATTRIBUTES,
    FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE,
};

/// As on Unix, an open file stops nobody from writing, renaming or deleting it.
pub(super) const SHARE: u32 = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
/// A file with any of these is transformed or fetched as it is read, which makes the caller wait.
const INDIRECT: u32 = FILE_ATTRIBUTE_COMPRESSED
    | FILE_ATTRIBUTE_ENCRYPTED
    | FILE_ATTRIBUTE_OFFLINE
    | FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS
    | FILE_ATTRIBUTE_REPARSE_POINT;

pub(crate) fn open(path: &Path, flags: OpenFlags) -> io::Result<Handle> {
    let file = if flags.no_symlinks { without_links(path, flags) } else { plainly(path, flags) }?;
    let metadata = metadata::describe(&file, None)?;
    if metadata.is_dir() && flags.writes() {
        return Err(is_a_folder());
    }
    if metadata.is_file() && flags.truncate && metadata.len > 0 {
        file.set_len(0)?;
    }
    let metadata = if flags.truncate { metadata::refresh(&file, &metadata)? } else { metadata };
    let volume = if metadata.local { Volume::Disk } else { Volume::Remote };
    let overlaps =
        metadata.is_file() && metadata.local && file.metadata()?.file_attributes() & INDIRECT == 0;
    let traits = FileTraits {
        metadata,
        flags,
        volume,
        cache: Default::default(),
        length: Default::default(),
    };
    Ok(Handle::for_file(Object::File { file, overlaps }, traits))
}

pub(super) fn is_a_folder() -> io::Error {
    io::Error::from_raw_os_error(ERROR_DIRECTORY_NOT_SUPPORTED as i32)
}

fn only_if(wanted: bool, bits: u32) -> u32 {
    if wanted { bits } else { 0 }
}

fn access(flags: OpenFlags) -> u32 {
    FILE_READ_ATTRIBUTES
        | only_if(flags.read || !flags.writes(), FILE_GENERIC_READ)
        | only_if(flags.writes(), FILE_GENERIC_WRITE)
}

/// Opens a file or a folder only to ask about it, which nothing else that has it open can refuse.
pub(super) fn for_asking(path: &Path) -> io::Result<File> {
    File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

fn plainly(path: &Path, flags: OpenFlags) -> io::Result<File> {
    // Without the second, a folder cannot be opened.
    let options = FILE_FLAG_OVERLAPPED
        | FILE_FLAG_BACKUP_SEMANTICS
        | only_if(flags.direct, FILE_FLAG_NO_BUFFERING)
        | only_if(flags.dsync, FILE_FLAG_WRITE_THROUGH);
    File::options()
        .write(flags.writes())
        .create(flags.create)
        .create_new(flags.create_new)
        .access_mode(access(flags))
        .custom_flags(options)
        .open(path)
}

/// The kernel refuses any link or junction below the drive, in the one call that follows the path.
/// It starts at the drive's root because a drive letter is itself a link.
fn without_links(path: &Path, flags: OpenFlags) -> io::Result<File> {
    let path = path::absolute(path)?;
    let drive = path.ancestors().last().expect("a path is its own ancestor");
    let skipped = drive.as_os_str().encode_wide().count();
    let mut rest: Vec<u16> = path.as_os_str().encode_wide().skip(skipped).collect();
    if rest.is_empty() {
        return plainly(&path, flags);
    }
    let len = u16::try_from(size_of_val(&*rest)).map_err(|_| ErrorKind::InvalidFilename)?;
    let name = UNICODE_STRING { Length: len, MaximumLength: len, Buffer: rest.as_mut_ptr() };
    let drive = for_asking(drive)?;
    let target = OBJECT_ATTRIBUTES {
        Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
        RootDirectory: drive.as_raw_handle(),
        ObjectName: &name,
        Attributes: OBJ_CASE_INSENSITIVE | OBJ_DONT_REPARSE,
        ..Default::default()
    };
    let disposition = match (flags.create_new, flags.create) {
        (true, _) => FILE_CREATE,
        (false, true) => FILE_OPEN_IF,
        (false, false) => FILE_OPEN,
    };
    // A handle from this call is overlapped unless an option says otherwise.
    let options = only_if(flags.direct, FILE_NO_INTERMEDIATE_BUFFERING)
        | only_if(flags.dsync, FILE_WRITE_THROUGH);
    let mut handle = ptr::null_mut();
    // SAFETY: `target`, its name and its root outlive the call, which ends before it returns. A
    // handle that it makes is ours.
    unsafe {
        match NtCreateFile(
            &mut handle,
            access(flags),
            &target,
            &mut Default::default(),
            ptr::null(),
            FILE_ATTRIBUTE_NORMAL,
            SHARE,
            disposition,
            options,
            ptr::null(),
            0,
        ) {
            0.. => Ok(File::from_raw_handle(handle)),
            status => Err(io::Error::from_raw_os_error(RtlNtStatusToDosError(status) as i32)),
        }
    }
}
