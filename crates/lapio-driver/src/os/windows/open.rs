//! Opening files, always for overlapped I/O.

use super::descriptor::Object;
use super::file::reopen;
use super::{attributes, metadata};
use crate::os::{FileTraits, Handle, Metadata, OpenFlags, Volume};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::{self, Path};
use std::ptr;
use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_CREATE, FILE_INFORMATION_CLASS, FILE_NO_INTERMEDIATE_BUFFERING, FILE_OPEN, FILE_OPEN_IF,
    FILE_SYNCHRONOUS_IO_ALERT, FILE_SYNCHRONOUS_IO_NONALERT, FILE_WRITE_THROUGH,
    FileAccessInformation, FileModeInformation, NtCreateFile, NtQueryInformationFile,
};
use windows_sys::Win32::Foundation::{
    ERROR_DIRECTORY_NOT_SUPPORTED, OBJ_CASE_INSENSITIVE, OBJ_DONT_REPARSE, RtlNtStatusToDosError,
    UNICODE_STRING,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_APPEND_DATA, FILE_ATTRIBUTE_COMPRESSED, FILE_ATTRIBUTE_ENCRYPTED, FILE_ATTRIBUTE_OFFLINE,
    FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS, FILE_ATTRIBUTE_REPARSE_POINT, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_NO_BUFFERING, FILE_FLAG_OVERLAPPED, FILE_FLAG_WRITE_THROUGH, FILE_GENERIC_READ,
    FILE_GENERIC_WRITE, FILE_READ_ATTRIBUTES, FILE_READ_DATA, FILE_SHARE_DELETE, FILE_SHARE_READ,
    FILE_SHARE_WRITE, FILE_WRITE_DATA,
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
    let overlaps =
        metadata.is_file() && metadata.local && file.metadata()?.file_attributes() & INDIRECT == 0;
    Ok(handle(file, metadata, flags, overlaps))
}

fn handle(file: File, metadata: Metadata, flags: OpenFlags, overlaps: bool) -> Handle {
    let volume = if metadata.local { Volume::Disk } else { Volume::Remote };
    let traits = FileTraits {
        metadata,
        flags,
        volume,
        cache: Default::default(),
        length: Default::default(),
    };
    Handle::for_file(Object::File { file, overlaps }, traits)
}

/// The handle stays as it was opened, which for `std` is not overlapped, so threads serve it.
pub(crate) fn from_std(file: File) -> io::Result<Handle> {
    let (access, mode) = (query(&file, FileAccessInformation)?, query(&file, FileModeInformation)?);
    let flags = OpenFlags {
        read: access & FILE_READ_DATA != 0,
        write: access & FILE_WRITE_DATA != 0,
        append: access & (FILE_WRITE_DATA | FILE_APPEND_DATA) == FILE_APPEND_DATA,
        direct: mode & FILE_NO_INTERMEDIATE_BUFFERING != 0,
        dsync: mode & FILE_WRITE_THROUGH != 0,
        ..OpenFlags::default()
    };
    let metadata = metadata::describe(&file, None)?;
    Ok(handle(file, metadata, flags, false))
}

/// `std` cannot use a handle that is overlapped, so for one of those the file is opened anew.
pub(crate) fn into_std(handle: Handle) -> io::Result<File> {
    let (file, flags) = (handle.descriptor().file(), *handle.open_flags());
    let waits = FILE_SYNCHRONOUS_IO_ALERT | FILE_SYNCHRONOUS_IO_NONALERT;
    let given = match query(file, FileModeInformation)? & waits {
        // Without the right to write anywhere, every write goes to the end.
        0 => reopen(file, access(flags) & !only_if(flags.append, FILE_WRITE_DATA)),
        _ => file.try_clone(),
    }?;
    handle.close().map(|()| given)
}

/// Asks for one of the facts about a handle that are a single word.
fn query(file: &File, class: FILE_INFORMATION_CLASS) -> io::Result<u32> {
    let mut word = 0u32;
    let (out, size) = (ptr::from_mut(&mut word).cast(), size_of::<u32>() as u32);
    // SAFETY: the handle is open, and the call writes at most `size` bytes. The kernel answers
    // these itself, so none is left pending.
    unsafe {
        match NtQueryInformationFile(
            file.as_raw_handle(),
            &mut Default::default(),
            out,
            size,
            class,
        ) {
            0.. => Ok(word),
            status => Err(io::Error::from_raw_os_error(RtlNtStatusToDosError(status) as i32)),
        }
    }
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
        .attributes(attributes::for_mode(flags.new_mode().into()))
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
            attributes::for_mode(flags.new_mode().into()),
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
